//! Tasks start, exit, change user and reuse ids under readers.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use lightfoot::{Credentials, Errno, Program, Result, Task};

use crate::scene::{beside, rounds, user, with_proc};

const IDS: std::ops::Range<u32> = 10..14;

/// Everything about task `serial` says so: its name, environment, directory and descriptor.
fn start(first: &Task, id: u32, serial: usize) -> Task {
    let dir = format!("/{}", serial % 64);
    let program = Program::new(serial.to_string()).env("N", serial.to_string());
    let task =
        first.spawn().id(id).user(1000, 1000).current_dir(&dir).program(program).start().unwrap();
    task.descriptors().insert(task.open(".").unwrap(), false).unwrap();
    task
}

fn read_one_task(reader: &Task, id: u32, born: usize) -> Result<()> {
    let dir = reader.handle(format!("/proc/{id}"))?;
    let serial: usize = reader.read_to_string(dir.at("comm"))?.trim().parse().unwrap();
    assert!(serial >= born, "task {serial} had exited before task {born} began");
    let stat = reader.read_to_string(dir.at("stat"))?;
    assert!(stat.starts_with(&format!("{id} ({serial}) ")), "{stat} is not task {serial}");
    for link in ["cwd", "fd/0"] {
        assert_eq!(reader.read_link(dir.at(link))?.to_str().unwrap(), format!("/{}", serial % 64));
    }
    let environment = reader.read_to_string(dir.at("environ"))?;
    assert!(environment.is_empty() || environment == format!("N={serial}\0"));
    Ok(())
}

#[test]
fn no_reader_sees_the_wrong_task() {
    let first = with_proc(&[]);
    (0..64).for_each(|dir| first.create_dir(format!("/{dir}")).unwrap());
    let (reader, whole_reads) = (user(&first, 1000), AtomicUsize::new(0));
    let born: Vec<_> = (0..IDS.end).map(|_| AtomicUsize::new(0)).collect();
    let read = |random: &mut fastrand::Rng| {
        let id = random.u32(IDS);
        match read_one_task(&reader, id, born[id as usize].load(SeqCst))
            .map_err(|error| error.errno())
        {
            Ok(()) => _ = whole_reads.fetch_add(1, SeqCst),
            Err(errno) => {
                assert!([Errno::ENOENT, Errno::ESRCH, Errno::EACCES].contains(&errno), "{errno}")
            }
        }
    };
    let (mut random, mut tasks) = (fastrand::Rng::with_seed(3), std::collections::HashMap::new());
    beside(&[&read, &read], || {
        let mut serial = 0;
        while serial.min(whole_reads.load(SeqCst)) < rounds(5000) {
            assert!(serial < rounds(5_000_000), "the readers have stopped");
            let (id, status) =
                random.choice(IDS).map(|id| (id, format!("/proc/{id}/status"))).unwrap();
            serial += 1;
            tasks.remove(&id);
            assert!(!reader.exists(&status).unwrap());
            born[id as usize].store(serial, SeqCst);
            let task = tasks.entry(id).or_insert(start(&first, id, serial));
            for uid in [1001, 1000] {
                task.set_credentials(Credentials::new(uid, 1000));
                assert_eq!(reader.metadata(&status).unwrap().uid(), uid);
                assert_eq!(reader.metadata(format!("/proc/{id}/fd/0")).is_ok(), uid == 1000);
            }
        }
    });
}
