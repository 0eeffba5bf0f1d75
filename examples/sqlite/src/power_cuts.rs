//! SQLite's promises, with the power cut at each step of its transactions.

use lightfoot::Task;
use lightfoot_test::{Disk, Failure};

use crate::{connect, create, vfs};

/// It cuts the power at each step after the first `spared` commits.
fn cut_at_each_step(synchronous: &str, spared: usize) -> Result<(), Failure> {
    let disk = Disk::new();
    let recorder = disk.recorder();
    vfs::register(synchronous, Task::new(disk)).unwrap();
    let db = create(synchronous).unwrap();
    let start = recorder.sync();

    // With so small a cache, a transaction writes to the database before it commits.
    db.execute_batch(&format!("PRAGMA synchronous = {synchronous}; PRAGMA cache_size = 2"))
        .unwrap();
    let commit = |serial| {
        let insert = format!("INSERT INTO ledger VALUES ({serial}, 0, 0, printf('%.6000c', 'x'))");
        db.execute_batch(&format!("BEGIN; {insert}; UPDATE ledger SET number = {serial}; COMMIT"))
            .unwrap();
        recorder.steps()
    };
    let commits: Vec<_> = (1..=4).map(commit).collect();

    recorder.try_each_step(commits[..spared].last().copied().unwrap_or(start).., |crash| {
        let name = format!("{synchronous}-{}-{}", crash.step(), crash.seed());
        vfs::register(&name, crash.task().clone())?;
        let db = connect(&name)?;
        let verdict: String = db.query_row("PRAGMA integrity_check", [], |row| row.get(0))?;
        let count = "SELECT count(*), count(*) FILTER (WHERE number = (SELECT count(*) FROM ledger)) FROM ledger";
        let [rows, updated]: [u32; 2] = db.query_row(count, [], |row| Ok([row.get(0)?, row.get(1)?]))?;
        let committed = commits.iter().filter(|&&step| step <= crash.step()).count() as u32;
        if rows < committed {
            Err(format!("{rows} of {committed} committed rows are left").into())
        } else if verdict != "ok" || rows != updated {
            Err(format!("{updated} of {rows} rows are updated, and the integrity check says {verdict}").into())
        } else {
            Ok(())
        }
    })
}

#[test]
fn with_synchronous_extra_every_committed_row_survives() {
    cut_at_each_step("EXTRA", 0).unwrap();
}

#[test]
fn with_synchronous_off_it_is_caught_losing_one() {
    // An earlier cut would find the database damaged instead.
    let failure = cut_at_each_step("OFF", 1).unwrap_err().to_string();
    assert!(failure.starts_with("0 of 1 committed rows are left"), "{failure}");
}
