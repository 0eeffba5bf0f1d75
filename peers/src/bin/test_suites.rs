//! The speed of what test suites use: snapshots, archives and `lightfoot-std`. The kernel's side runs in `/dev/shm`.

use std::hint::black_box;
use std::time::Instant;

use anyhow::Result;
use lightfoot::overlay::Frozen;
use lightfoot::{Task, Tmpfs};

/// The seconds that one of `count` calls takes.
fn time<T>(count: u32, mut call: impl FnMut() -> Result<T>) -> Result<f64> {
    let start = Instant::now();
    (0..count).try_for_each(|_| call().map(|result| drop(black_box(result))))?;
    Ok(start.elapsed().as_secs_f64() / f64::from(count))
}

fn median(rounds: usize, round: impl FnMut(usize) -> Result<f64>) -> Result<f64> {
    let mut all = (0..rounds).map(round).collect::<Result<Vec<_>>>()?;
    all.sort_by(f64::total_cmp);
    Ok(all[rounds / 2])
}

fn snapshots() -> Result<()> {
    let empty = Frozen::new(&Task::new(Tmpfs::new()), "/")?;
    for changed in [0, 100_000] {
        let fork = empty.fork();
        let (changes, task) = (fork.changes(), Task::new(fork));
        (0..changed).try_for_each(|number| task.write(number.to_string(), "data"))?;
        let each = median(21, |_| time(1000, || Ok(changes.snapshot()?)))?;
        println!("a snapshot of {changed} changes: {:.0} ns", each * 1e9);
        if changed == 0 {
            continue;
        }
        let mut kept = Vec::new();
        for count in [0, 1000] {
            for number in kept.len()..count {
                task.write(number.to_string(), "other")?;
                kept.push(changes.snapshot()?);
            }
            let cold = median(21, |_| {
                let (fork, mut names) = (Task::new(changes.snapshot()?.fork()), 0..);
                time(2000, || Ok(fork.metadata(names.next().unwrap_or(0).to_string())?))
            })?;
            let warm = median(21, |_| time(100_000, || Ok(task.metadata("/500")?)))?;
            println!(
                "a lookup after {count} snapshots: {:.0} ns cold, {:.0} ns warm",
                cold * 1e9,
                warm * 1e9
            );
        }
    }
    Ok(())
}

fn unpacking() -> Result<()> {
    let (source, mut archive) = (Task::new(Tmpfs::new()), Vec::new());
    for number in 0..9000 {
        let dir = format!("/{}/{}", number % 900 / 30, number % 30);
        source.create_dir_all(&dir)?;
        source.write(format!("{dir}/{number}"), vec![7; number * 7919 % 12_000])?;
    }
    lightfoot_tar::pack(&source, "/", &mut archive)?;
    let own = median(9, |_| {
        let task = Task::new(Tmpfs::new());
        time(1, || Ok(lightfoot_tar::Unpack::new().run(&archive[..], &task, "/")?))
    })?;
    let other = median(9, |_| {
        let dir = tempfile::tempdir_in("/dev/shm")?;
        time(1, || Ok(tar::Archive::new(&archive[..]).unpack(&dir)?))
    })?;
    println!(
        "unpacking 9,000 files: {:.0} ms, {:.1} times as fast as `tar`",
        own * 1e3,
        other / own
    );
    Ok(())
}

fn overhead<A, B>(
    name: &str,
    plain: impl Fn() -> std::io::Result<A>,
    wrapped: impl Fn() -> std::io::Result<B>,
) -> Result<()> {
    let (plain, wrapped) = (|| time(200, || Ok(plain()?)), || time(200, || Ok(wrapped()?)));
    let ratio = median(2001, |round| match round % 2 {
        0 => Ok(wrapped()? / plain()?),
        _ => Ok(plain()?.recip() * wrapped()?),
    })?;
    println!("lightfoot-std adds {:+.1}% to `{name}`", (ratio - 1.0) * 100.0);
    Ok(())
}

fn main() -> Result<()> {
    snapshots()?;
    unpacking()?;
    let file = tempfile::NamedTempFile::new_in("/dev/shm")?;
    let path = file.path();
    overhead("write", || std::fs::write(path, "x"), || lightfoot_std::fs::write(path, "x"))?;
    overhead("read", || std::fs::read(path), || lightfoot_std::fs::read(path))?;
    overhead("open", || std::fs::File::open(path), || lightfoot_std::fs::File::open(path))?;
    overhead("metadata", || std::fs::metadata(path), || lightfoot_std::fs::metadata(path))
}
