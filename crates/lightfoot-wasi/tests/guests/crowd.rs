//! Guests that share one read-only tree at `/data`, each with 64 MiB of its own at `/tmp`.

use lightfoot::{MountOptions, Task, Tmpfs};
use lightfoot_wasi::Files;

use crate::allocator::IN_USE;
use crate::host::{Filesystem, Program};

pub const GUESTS: usize = 200;

/// The tree that `workloads.c` expects.
pub fn fill(task: &Task) -> lightfoot::Result<()> {
    task.create_dir("/tmp")?;
    for module in 0..8 {
        task.create_dir_all(format!("/data/src/module-{module}"))?;
        for file in 0..8 {
            task.write(format!("/data/src/module-{module}/file-{file}.txt"), [b'x'; 1024])?;
        }
    }
    Ok(())
}

pub fn shared_tree() -> lightfoot::Result<Task> {
    let task = Task::new(Tmpfs::new());
    fill(&task)?;
    task.remount("/", MountOptions::new().read_only(true))?;
    Ok(task)
}

pub fn member(shared: &Task) -> lightfoot::Result<Filesystem> {
    let task = shared.spawn().own_namespace().start()?;
    task.mount("/tmp", Tmpfs::new().max_bytes(64 << 20))?;
    Ok(Filesystem::Lightfoot(Files::new(task).preopen("/data", "/data")?.preopen("/tmp", "/tmp")?))
}

/// What each guest's filesystem takes, once the guest has read the whole tree.
pub fn bytes_apiece(workloads: &Program) -> wasmtime::Result<usize> {
    let shared = shared_tree()?;
    let read = || -> wasmtime::Result<Files> {
        let mut guest = workloads.start(member(&shared)?, false, &["fetch", "64"])?;
        guest.run()?;
        Ok(guest.into_files())
    };
    // The first pays for what Wasmtime and this thread set up once.
    read()?;
    lightfoot::reclaim();
    let before = IN_USE.get();
    let _all = (0..GUESTS).map(|_| read()).collect::<wasmtime::Result<Vec<_>>>()?;
    Ok(usize::try_from(IN_USE.get() - before)? / GUESTS)
}
