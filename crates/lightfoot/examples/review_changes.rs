//! Lets a guest loose on a real directory, lists what it changed, and applies that if asked to.
//!
//!     cargo run --example review_changes -- DIR [--apply]

#[cfg(target_os = "linux")]
mod sandbox {
    use std::path::Path;

    use lightfoot::overlay::{Applied, Apply, ChangeSet, Options};
    use lightfoot::{Result, Task, Tmpfs};

    /// Stands for an agent, a build or a WebAssembly module.
    fn work(guest: &Task) -> Result<()> {
        println!("the guest sees .env: {}", guest.exists(".env")?);
        guest.create_dir_all("notes")?;
        guest.write("notes/todo.txt", "write more tests\n")
    }

    pub fn run(dir: &Path, applies: bool) -> Result<ChangeSet> {
        let overlay = Options::new().hide(".env\n*.pem").max_bytes(64 << 20).over_host(dir)?;
        let changes = overlay.changes();
        let task = Task::new(Tmpfs::new());
        task.create_dir("/project")?;
        task.mount("/project", overlay)?;
        work(&task.spawn().own_namespace().current_dir("/project").start()?)?;

        for change in changes.diff()? {
            println!("{:?} {:?}", change.kind(), change.path());
        }
        if applies && let Applied::Conflicts(conflicts) = changes.apply(&Apply::new())? {
            println!("nothing was applied: {conflicts:?}");
        }
        Ok(changes)
    }

    #[test]
    fn the_real_tree_changes_only_on_request() {
        let dir = tempfile::tempdir().unwrap();
        for (applies, left) in [(false, 2), (true, 0)] {
            assert_eq!(run(dir.path(), applies).unwrap().diff().unwrap().len(), left);
            assert_eq!(dir.path().join("notes/todo.txt").exists(), applies);
        }
    }
}

fn main() -> lightfoot::Result<()> {
    #[cfg(target_os = "linux")]
    {
        let mut arguments = std::env::args_os().skip(1);
        let dir = arguments.next().unwrap_or(".".into());
        sandbox::run(dir.as_ref(), arguments.any(|argument| argument == "--apply"))?;
    }
    Ok(())
}
