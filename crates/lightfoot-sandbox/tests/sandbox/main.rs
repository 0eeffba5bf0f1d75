//! The crate as another program uses it. The test harness is that program: it has several threads,
//! and is not the `lightfoot` command.
//!
//! `sets` needs no privileges. `sessions` and `git` need FUSE and git, so their tests are ignored by default.

mod git;
mod sessions;
mod sets;

use std::fs;
use std::path::PathBuf;

use lightfoot_sandbox::{
    Applied, ApplyOptions, ApplyOutcome, Builder, ConflictKind, ReviewOptions, Sandbox,
};
use tempfile::TempDir;

/// A tree and a state directory, side by side in a temporary directory.
struct Project(TempDir);

impl Project {
    fn new(files: &[(&str, &str)]) -> Project {
        let project = Project(tempfile::tempdir().unwrap());
        fs::create_dir(project.tree()).unwrap();
        files.iter().for_each(|(path, text)| project.write(path, text));
        project
    }

    fn tree(&self) -> PathBuf {
        self.0.path().join("tree")
    }

    fn builder(&self) -> Builder {
        Sandbox::builder(self.tree()).state_dir(self.0.path().join("state"))
    }

    fn sandbox(&self) -> Sandbox {
        self.builder().open().unwrap()
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.tree().join(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }

    fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.tree().join(path)).ok()
    }
}

fn listed(sandbox: &Sandbox) -> String {
    sandbox.review(&ReviewOptions::new()).unwrap().summary().to_string()
}

#[track_caller]
fn applied(sandbox: &Sandbox, options: ApplyOptions) -> Applied {
    match sandbox.apply(&options).unwrap() {
        ApplyOutcome::Applied(applied) => applied,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn conflicts(sandbox: &Sandbox, options: ApplyOptions) -> Vec<ConflictKind> {
    match sandbox.apply(&options).unwrap() {
        ApplyOutcome::Conflicts { conflicts, .. } => {
            conflicts.iter().map(|one| one.kind()).collect()
        }
        other => panic!("{other:?}"),
    }
}
