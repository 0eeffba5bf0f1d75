//! Times one guest on lightfoot and on stock wasmtime-wasi over a kernel tmpfs. The cases take
//! turns in short rounds, and each keeps its best.
//!
//!     cargo run --profile wasm -p lightfoot-wasi --example wasi_speed -- [ROUNDS [TMPFS_DIR]]

#[path = "../tests/guests/allocator.rs"]
mod allocator;
#[path = "../tests/guests/crowd.rs"]
mod crowd;
#[path = "../tests/guests/host.rs"]
mod host;

use std::path::Path;
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use crowd::GUESTS;
use host::{Filesystem, Guest, Program};
use lightfoot::{Host, Task};
use wasmtime::error::Context;
use wasmtime::{Config, Engine, Result, ensure};

const TMPFS_MAGIC: u64 = 0x0102_1994;
const OPERATIONS: [&str; 3] = ["stat", "open-close", "create-unlink"];
const SYSTEMS: [System; 2] = [System::Lightfoot, System::Stock];
/// A label, the guest's source, its preview, and whether stock Wasmtime hands each call to another thread, as it does by default.
const GUEST_KINDS: [(&str, &str, u8, bool); 6] = [
    ("preview 1", "workloads", 1, false),
    ("preview 1, async", "workloads", 1, true),
    ("preview 2, adapter", "workloads", 2, false),
    ("preview 2", "direct", 2, false),
    ("preview 3", "direct", 3, true),
    ("preview 3, in place", "direct", 3, false),
];

#[derive(Clone, Copy)]
enum System {
    Lightfoot,
    Stock,
}

struct Trees<'a> {
    shared: Task,
    real: &'a Path,
}

impl Trees<'_> {
    /// Stock Wasmtime gets fewer steps, so that its rounds are about as short.
    fn start(
        &self,
        (program, is_async): (&Program, bool),
        system: System,
        member: usize,
        (operation, steps): (&str, usize),
    ) -> Result<(Guest, usize)> {
        let (on, steps) = match system {
            System::Lightfoot => (crowd::member(&self.shared)?, steps),
            System::Stock => {
                let own = self.real.join(format!("tmp/{member}"));
                std::fs::create_dir_all(&own)?;
                let dirs = vec![(self.real.join("data"), "/data"), (own, "/tmp")];
                (Filesystem::Stock(dirs), steps / 20)
            }
        };
        Ok((program.start(on, is_async, &[operation, &steps.to_string()])?, steps))
    }

    /// In ns an operation, by the guest's own clock.
    fn time_one(&self, program: (&Program, bool), system: System, operation: &str) -> Result<f64> {
        let (mut guest, steps) = self.start(program, system, 0, (operation, 40_000))?;
        Ok(guest.run()?.parse::<f64>()? / steps as f64)
    }

    /// In ns a copy, over all guests. Each runs to its end on whichever thread is free.
    fn time_crowd(&self, program: &Program, system: System, threads: usize) -> Result<f64> {
        let start = |member| self.start((program, false), system, member, ("copy", 1000));
        let mut guests = (0..GUESTS).map(start).collect::<Result<Vec<_>>>()?;
        let steps: usize = guests.iter().map(|(_, steps)| steps).sum();
        let queue = Mutex::new(guests.iter_mut());
        let next = || queue.lock().unwrap().next();
        let work = || std::iter::from_fn(next).try_for_each(|(guest, _)| guest.run().map(drop));
        let began = Instant::now();
        thread::scope(|scope| {
            let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
            workers.into_iter().try_for_each(|worker| worker.join().unwrap())
        })?;
        Ok(began.elapsed().as_nanos() as f64 / steps as f64)
    }
}

fn main() -> Result<()> {
    let mut args = std::env::args().skip(1);
    let rounds = args.next().map_or(Ok(10), |text| text.parse::<u32>()).context("ROUNDS")?;
    ensure!(rounds > 0, "ROUNDS must be at least 1");
    let place = args.next().unwrap_or("/dev/shm".into());
    let kind = rustix::fs::statfs(&place).with_context(|| place.clone())?.f_type;
    ensure!(kind as u64 == TMPFS_MAGIC, "{place} is not in a tmpfs");
    let real = tempfile::tempdir_in(place)?;
    crowd::fill(&Task::new(Host::open(&real)?))?;
    let trees = Trees { shared: crowd::shared_tree()?, real: real.path() };

    let programs = GUEST_KINDS.map(|(_, source, preview, _)| {
        let engine = Engine::new(Config::new().concurrency_support(preview == 3)).unwrap();
        Program::new(&engine, &host::build(source, preview), preview)
    });
    let mut single = [[[f64::INFINITY; 2]; OPERATIONS.len()]; GUEST_KINDS.len()];
    let mut crowds = [[f64::INFINITY; 2]; 2];
    for _ in 0..rounds {
        for (program, best) in programs.iter().zip(GUEST_KINDS.map(|kind| kind.3)).zip(&mut single)
        {
            for (operation, best) in OPERATIONS.into_iter().zip(best) {
                for (system, best) in SYSTEMS.into_iter().zip(best) {
                    *best = best.min(trees.time_one(program, system, operation)?);
                }
            }
        }
        for (system, best) in SYSTEMS.into_iter().zip(&mut crowds) {
            for (threads, best) in (1..).zip(best) {
                *best = best.min(trees.time_crowd(&programs[0], system, threads)?);
            }
        }
    }

    println!("{:<34}{:>10}{:>10}{:>8}", "ns an operation", "lightfoot", "stock", "ratio");
    for ((label, ..), best) in GUEST_KINDS.into_iter().zip(single) {
        for (operation, [ours, stock]) in OPERATIONS.into_iter().zip(best) {
            let ratio = stock / ours;
            println!("{label:<20}{operation:<14}{ours:>10.0}{stock:>10.0}{ratio:>8.1}");
        }
    }
    let title = format!("{GUESTS} guests, ns a copy");
    println!("\n{title:<34}{:>10}{:>10}{:>8}", "1 thread", "2 threads", "gain");
    for (system, [one, two]) in ["lightfoot", "stock"].into_iter().zip(crowds) {
        println!("{system:<34}{one:>10.0}{two:>10.0}{:>8.2}", one / two);
    }
    let bytes = crowd::bytes_apiece(&programs[0])?;
    println!("\nfilesystem state of a guest that has only read: {bytes} bytes");
    Ok(())
}
