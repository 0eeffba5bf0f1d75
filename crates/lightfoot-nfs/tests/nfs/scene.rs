//! A client behind a proxy, and the checks that many tests make.

use std::thread;
use std::time::{Duration, Instant};

use lightfoot::{Errno, File, OpenOptions, Result, Task};
use lightfoot_nfs::{Nfs, Options};
use test_support::nfs::{Procedure, Proxy, Server};

pub const HOUR: Duration = Duration::from_secs(3600);

pub fn client(server: &impl Server) -> Task {
    Task::new(Nfs::connect(server.url()).unwrap())
}

/// A client whose leases outlast any test.
pub fn watched(server: &impl Server) -> (Task, Proxy) {
    watched_with(server, Options::new().attribute_timeout(HOUR))
}

pub fn watched_with(server: &impl Server, options: Options) -> (Task, Proxy) {
    let proxy = Proxy::start(&server.url());
    (Task::new(options.connect(proxy.url()).unwrap()), proxy)
}

/// The calls since the proxy was last asked.
pub fn calls(proxy: &Proxy) -> Vec<Procedure> {
    proxy.take_calls().into_iter().map(|(procedure, _)| procedure).collect()
}

pub fn count(calls: &[Procedure], procedure: Procedure) -> usize {
    calls.iter().filter(|&&call| call == procedure).count()
}

#[track_caller]
pub fn errno<T>(result: Result<T>) -> Errno {
    result.err().expect("the call has succeeded").errno()
}

pub fn names(task: &Task, dir: &str) -> Vec<String> {
    let entries = task.read_dir(dir).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

pub fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::fill(&mut bytes);
    bytes
}

pub fn open_rw(task: &Task, path: &str) -> File {
    task.open_with(path, OpenOptions::new().read(true).write(true).create(true)).unwrap()
}

pub fn contents(file: &File) -> Result<Vec<u8>> {
    let (mut all, mut buffer) = (Vec::new(), vec![0; 50_000]);
    while let count @ 1.. = file.read_at(&mut buffer, all.len() as u64)? {
        all.extend(&buffer[..count]);
    }
    Ok(all)
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(30), "it has not come about");
        thread::sleep(Duration::from_millis(5));
    }
}
