//! Measures the client's three speed targets, each as a ratio within this run. It needs libnfs's
//! `nfs-cp`, and a server:
//!
//!     tests/with-server cargo run --release -p lightfoot-nfs --example nfs_speed

use std::error::Error;
use std::hint::black_box;
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use lightfoot::{Task, Tmpfs};
use lightfoot_nfs::Nfs;
use test_support::nfs::{Fate, Ganesha, Proxy, Server};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const FILE_MIB: usize = 256;

fn main() -> Result {
    let server = Ganesha::start();
    warm_lstat(&server.url())?;
    parallel_misses(&server.url())?;
    transfers(&server.url())
}

fn timed(work: impl FnOnce() -> Result) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64())
}

/// Runs two rivals in turn, and returns the median of the seconds that each reports.
fn race(rounds: usize, mut run: impl FnMut(usize) -> Result<f64>) -> Result<[f64; 2]> {
    let mut times = [Vec::new(), Vec::new()];
    for turn in 0..2 * rounds {
        times[turn % 2].push(run(turn % 2)?);
    }
    Ok(times.map(|mut times| *times.select_nth_unstable_by(rounds / 2, f64::total_cmp).1))
}

fn warm_lstat(url: &str) -> Result {
    const PASSES: usize = 20;
    let tasks = [Task::new(Nfs::connect(url)?), Task::new(Tmpfs::new())];
    let mut paths: Vec<_> =
        (0..1000).map(|file| format!("/usr/lib/package-{}/module-{file}.py", file / 50)).collect();
    for task in &tasks {
        for path in &paths {
            task.create_dir_all(Path::new(path).with_file_name(""))?;
            task.write(path, "")?;
        }
    }
    fastrand::shuffle(&mut paths);
    let times = race(201, |rival| {
        let pass = || {
            paths.iter().try_for_each(|path| {
                tasks[rival].symlink_metadata(path).map(|found| _ = black_box(found))
            })
        };
        // This renews the leases that have ended.
        pass()?;
        timed(|| Ok((0..PASSES).try_for_each(|_| pass())?))
    })?;
    let [nfs, tmpfs] = times.map(|time| time * 1e9 / (PASSES * paths.len()) as f64);
    println!(
        "warm lstat   {:5.2} x tmpfs's time  (at most 1.3)   {nfs:.0} ns, {tmpfs:.0} ns",
        nfs / tmpfs
    );
    Ok(())
}

fn parallel_misses(url: &str) -> Result {
    const EACH: usize = 200;
    let maker = Task::new(Nfs::connect(url)?);
    maker.create_dir("/many")?;
    (0..16 * EACH).try_for_each(|number| maker.write(format!("/many/{number}"), ""))?;
    let proxy = Proxy::start(url);
    proxy.set_rule(|_, _| Fate::Delay(Duration::from_millis(2)));
    let times = race(5, |rival| {
        let (task, threads) = (&Task::new(Nfs::connect(proxy.url())?), [16, 1][rival]);
        task.exists("/many/absent")?;
        let miss = |first| {
            (first..first + EACH)
                .try_for_each(|number| task.metadata(format!("/many/{number}")).map(drop))
        };
        timed(|| {
            thread::scope(|scope| {
                let crew: Vec<_> =
                    (0..threads).map(|index| scope.spawn(move || miss(index * EACH))).collect();
                crew.into_iter().try_for_each(|member| {
                    Ok(member.join().map_err(|_| "a thread has panicked")??)
                })
            })
        })
    })?;
    let (many, one) = ((16 * EACH) as f64 / times[0], EACH as f64 / times[1]);
    println!(
        "16 x misses  {:5.2} x one thread    (at least 12)   {many:.0}/s, {one:.0}/s",
        many / one
    );
    Ok(())
}

/// Both sides mount, copy between the export and a local tmpfs, and close.
fn transfers(url: &str) -> Result {
    let scratch = tempfile::tempdir_in("/dev/shm")?;
    let [original, copy] =
        ["original", "copy"].map(|name| format!("{}/{name}", scratch.path().display()));
    let mut data = vec![0; FILE_MIB << 20];
    fastrand::fill(&mut data);
    fs::write(&original, &data)?;
    let (remote, checker) = (url.replace('?', "/large?"), Task::new(Nfs::connect(url)?));
    let report = |what: &str, times: [f64; 2]| {
        let [own, libnfs] = times.map(|time| FILE_MIB as f64 / time);
        println!(
            "{what}      {:5.2} x nfs-cp's rate (at least 1)    {own:.0} MiB/s, {libnfs:.0} MiB/s",
            own / libnfs
        );
    };
    let writes = race(7, |rival| {
        let _ = checker.remove_file("/large");
        let time = timed(|| match rival {
            0 => {
                let file = Task::new(Nfs::connect(url)?).create("/large")?;
                pump(fs::File::open(&original)?, &file)?;
                Ok(file.close()?)
            }
            _ => nfs_cp(&original, &remote),
        })?;
        (checker.read("/large")? == data).then_some(time).ok_or("the copy differs".into())
    })?;
    report("writing", writes);
    let reads = race(7, |rival| {
        let _ = fs::remove_file(&copy);
        let time = timed(|| match rival {
            0 => pump(Task::new(Nfs::connect(url)?).open("/large")?, fs::File::create(&copy)?),
            _ => nfs_cp(&remote, &copy),
        })?;
        (fs::read(&copy)? == data).then_some(time).ok_or("the copy differs".into())
    })?;
    report("reading", reads);
    Ok(())
}

fn pump(mut from: impl Read, mut to: impl Write) -> Result {
    let mut buffer = vec![0; 128 << 10];
    while let count @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..count])?;
    }
    Ok(())
}

fn nfs_cp(from: &str, to: &str) -> Result {
    let status = Command::new("nfs-cp").args([from, to]).stdout(Stdio::null()).status();
    match status.map_err(|error| format!("cannot run nfs-cp: {error}"))?.success() {
        true => Ok(()),
        false => Err("nfs-cp has failed".into()),
    }
}
