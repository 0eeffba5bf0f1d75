//! Real directories in which scripts may leave immutable and append-only files.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use lightfoot::{FileFlags, Host, Task};
use tempfile::TempDir;

pub struct Scratch(TempDir);

impl Scratch {
    pub fn new_in(parent: &Path) -> Self {
        let directory = tempfile::tempdir_in(parent).unwrap();
        fs::set_permissions(&directory, Permissions::from_mode(0o755)).unwrap();
        Self(directory)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let task = Task::new(Host::open(self.path()).unwrap());
        for_each_flagged(&task, Path::new("/"), &|path, _| {
            task.set_file_flags(path, FileFlags::empty()).unwrap();
        });
    }
}

/// `cp -a`, and then the flags, which that leaves out.
pub fn copy_tree(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
    let [from, to] = [from, to].map(|tree| Task::new(Host::open(tree).unwrap()));
    for_each_flagged(&from, Path::new("/"), &|path, flags| to.set_file_flags(path, flags).unwrap());
}

fn for_each_flagged(task: &Task, path: &Path, visit: &impl Fn(&Path, FileFlags)) {
    let metadata = task.symlink_metadata(path).unwrap();
    if metadata.flags() != FileFlags::empty() && (metadata.is_file() || metadata.is_dir()) {
        visit(path, metadata.flags());
    }
    if metadata.is_dir() {
        for entry in task.read_dir(path).unwrap() {
            for_each_flagged(task, &entry.unwrap().path(), visit);
        }
    }
}
