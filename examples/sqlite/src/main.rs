//! Real SQLite on a lightfoot tmpfs, with two writers on two threads. Only lightfoot's byte-range locks keep
//! them apart.
//!
//! ```sh
//! cargo run --manifest-path examples/sqlite/Cargo.toml
//! ```
//!
//! Building it needs a C compiler and libclang.

mod locking;
#[cfg(test)]
mod power_cuts;
mod vfs;

use std::sync::Barrier;
use std::thread;

use anyhow::{Result, ensure};
use lightfoot::{Task, Tmpfs};
use rusqlite::{Connection, OpenFlags};

const PATH: &str = "/ledger.db";
const WRITERS: u32 = 2;
const ROWS_EACH: u32 = 1000;

fn main() -> Result<()> {
    let task = Task::new(Tmpfs::new());
    vfs::register("lightfoot", task.clone())?;
    let db = create("lightfoot")?;

    let round = &Barrier::new(WRITERS as usize);
    thread::scope(|threads| {
        let start = |writer| threads.spawn(move || write_rows(writer, round));
        let writers: Vec<_> = (0..WRITERS).map(start).collect();
        writers.into_iter().try_for_each(|writer| writer.join().expect("a writer has panicked"))
    })?;

    let verdict: String = db.query_row("PRAGMA integrity_check", [], |row| row.get(0))?;
    ensure!(verdict == "ok", "the database is damaged: {verdict}");
    let count = "SELECT count(*), count(DISTINCT writer || '/' || number), max(serial) FROM ledger";
    let counts: [u32; 3] =
        db.query_row(count, [], |row| Ok([row.get(0)?, row.get(1)?, row.get(2)?]))?;
    ensure!(counts == [WRITERS * ROWS_EACH; 3], "rows are lost: {counts:?}");
    let bytes = task.metadata(PATH)?.len();
    println!(
        "SQLite {}: {} rows in {bytes} bytes, integrity {verdict}",
        rusqlite::version(),
        counts[0]
    );
    Ok(())
}

fn connect(vfs: &str) -> Result<Connection> {
    let mut db = Connection::open_with_flags_and_vfs(PATH, OpenFlags::default(), vfs)?;
    // SQLite never waits for a lock. It asks this whether to try again.
    db.busy_handler(Some(|_| {
        thread::yield_now();
        true
    }))?;
    Ok(db)
}

fn create(vfs: &str) -> Result<Connection> {
    let db = connect(vfs)?;
    db.execute_batch("CREATE TABLE ledger (serial UNIQUE, writer, number, filler)")?;
    Ok(db)
}

/// Adds each row in a transaction of its own, which reads what the other writer has added.
fn write_rows(writer: u32, round: &Barrier) -> Result<()> {
    let db = connect("lightfoot").expect("the database exists");
    let mut result = Ok(());
    for number in 0..ROWS_EACH {
        // The writers start each transaction together, so that they contend. One that has failed still
        // comes here, or the other would wait for ever.
        round.wait();
        result = result.and_then(|()| {
            db.execute_batch(&format!(
                "BEGIN IMMEDIATE;
                 INSERT INTO ledger
                     SELECT coalesce(max(serial), 0) + 1, {writer}, {number}, randomblob(500) FROM ledger;
                 COMMIT"
            ))
            .inspect_err(|_| drop(db.execute_batch("ROLLBACK")))
        });
    }
    Ok(result?)
}

#[cfg(test)]
mod tests {
    use rusqlite::ErrorCode::DatabaseBusy;

    use super::*;

    #[test]
    fn two_writers_lose_no_row() {
        main().unwrap();
    }

    #[test]
    fn each_level_of_lock_keeps_out_what_it_should() {
        vfs::register("levels", Task::new(Tmpfs::new())).unwrap();
        let [writer, reader, late] = [create, connect, connect].map(|open| {
            let mut db = open("levels").unwrap();
            db.busy_handler(Some(|_| false)).unwrap();
            db
        });
        let refusal = |db: &Connection, sql| db.execute_batch(sql).unwrap_err().sqlite_error_code();
        let rows = |db: &Connection| {
            db.query_row("SELECT count(*) FROM ledger", [], |row| row.get::<_, u32>(0))
        };

        writer.execute_batch("BEGIN IMMEDIATE; INSERT INTO ledger (serial) VALUES (1)").unwrap();
        assert_eq!(refusal(&late, "BEGIN IMMEDIATE"), Some(DatabaseBusy));
        reader.execute_batch("BEGIN").unwrap();
        assert_eq!(rows(&reader), Ok(0));
        assert_eq!(refusal(&writer, "COMMIT"), Some(DatabaseBusy));
        assert_eq!(rows(&late).unwrap_err().sqlite_error_code(), Some(DatabaseBusy));
        reader.execute_batch("COMMIT").unwrap();
        writer.execute_batch("COMMIT").unwrap();
        assert_eq!(rows(&late), Ok(1));
    }
}
