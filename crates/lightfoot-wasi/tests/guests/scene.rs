//! The compiled programs, and the filesystems that they run on.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{LazyLock, Mutex, OnceLock};

use lightfoot::{Host, Task, Tmpfs};
use lightfoot_wasi::Files;
use test_support::Snapshot;
use wasmtime::{Config, Engine, OptLevel};

use crate::host::{Filesystem, Program, build};

pub const PREVIEWS: [u8; 3] = [1, 2, 3];

pub static ENGINE: LazyLock<Engine> =
    LazyLock::new(|| Engine::new(Config::new().cranelift_opt_level(OptLevel::None)).unwrap());

/// Each is compiled once.
pub fn program(name: &'static str, preview: u8) -> &'static Program {
    type Programs = HashMap<(&'static str, u8), &'static OnceLock<Program>>;
    static PROGRAMS: LazyLock<Mutex<Programs>> = LazyLock::new(Mutex::default);
    let new = || &*Box::leak(Box::default());
    let slot = *PROGRAMS.lock().unwrap().entry((name, preview)).or_insert_with(new);
    slot.get_or_init(|| Program::new(&ENGINE, &build(name, preview), preview))
}

/// What the guest prints in a synchronous store, which preview 3 does without.
#[track_caller]
pub fn run(name: &'static str, preview: u8, case: &str, on: Filesystem) -> String {
    program(name, preview).start(on, false, &[case]).unwrap().run().unwrap()
}

pub fn memory() -> Task {
    Task::new(Tmpfs::new())
}

pub fn real(dir: impl AsRef<Path>) -> Task {
    Task::new(Host::open(dir).unwrap())
}

pub fn whole(task: &Task) -> Filesystem {
    Filesystem::Lightfoot(Files::new(task.clone()).preopen("/", "/").unwrap())
}

pub fn stock(dir: impl AsRef<Path>) -> Filesystem {
    Filesystem::Stock(vec![(dir.as_ref().to_owned(), "/")])
}

/// Without owners and permissions, which WASI does not have.
pub fn tree(task: &Task, top: &str) -> Snapshot {
    Snapshot::of(task, top)
        .masked(|object| (object.owner, object.mode) = ((0, 0), object.mode >> 12))
}

/// What follows the last colon of each line.
pub fn results(output: &str) -> Vec<&str> {
    output.lines().map(|line| line.rsplit(": ").next().unwrap()).collect()
}
