//! Running the command in a directory of its own.

use std::path::PathBuf;
use std::process::Command;

use lightfoot::{Host, Task};
use tempfile::TempDir;

pub struct Shell(TempDir);

impl Shell {
    pub fn new() -> Shell {
        Shell(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lightfoot"));
        command.current_dir(&self.0).args(line.split(' '));
        command
    }

    pub fn host(&self) -> Task {
        Task::new(Host::open(&self.0).unwrap())
    }

    /// The status, and what was printed on both outputs.
    pub fn run(&self, line: &str) -> (i32, String) {
        let done = self.command(line).output().unwrap();
        (
            done.status.code().unwrap(),
            String::from_utf8([done.stdout, done.stderr].concat()).unwrap(),
        )
    }

    #[track_caller]
    pub fn succeed(&self, line: &str) -> String {
        let (status, text) = self.run(line);
        assert_eq!(status, 0, "{line}: {text}");
        text
    }

    #[track_caller]
    pub fn fail(&self, line: &str, status: i32, message: &str) {
        let got = self.run(line);
        assert!(got.0 == status && got.1.contains(message), "{line}: {got:?}");
    }
}
