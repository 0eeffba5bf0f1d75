//! Tests a function that saves a file, on forks of one fixture, with each of its calls failing.

use lightfoot::overlay::{Fault, Frozen, Operation};
use lightfoot::{Errno, Result, Task, Tmpfs};

/// The code under test, which promises the old settings or the new, and never a part.
fn save(task: &Task, settings: &str) -> Result<()> {
    task.write("/etc/app.conf.new", settings)?;
    task.open("/etc/app.conf.new")?.sync_all()?;
    task.rename("/etc/app.conf.new", "/etc/app.conf")
}

fn main() -> Result<()> {
    let builder = Task::new(Tmpfs::new());
    builder.create_dir("/etc")?;
    builder.write("/etc/app.conf", "old")?;
    let fixture = Frozen::new(&builder, "/")?;

    for (fault, expected) in [
        (Fault::short_write(1), "new"),
        (Fault::error(Operation::Write, Errno::ENOSPC), "old"),
        (Fault::error(Operation::Sync, Errno::EIO), "old"),
        (Fault::error(Operation::Close, Errno::EDQUOT).path("*.new"), "old"),
    ] {
        let fork = fixture.fork();
        fork.faults().add(fault);
        let task = Task::new(fork);
        println!("{:?}", save(&task, "new"));
        assert_eq!(task.read_to_string("/etc/app.conf")?, expected);
    }
    Ok(())
}

#[test]
fn the_settings_are_always_whole() {
    main().unwrap();
}
