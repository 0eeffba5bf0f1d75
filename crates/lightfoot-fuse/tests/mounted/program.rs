//! Another process, which makes the calls that a test dictates: see `program.py`.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use crate::soon;

pub struct Program {
    child: Child,
    answers: Receiver<String>,
}

impl Program {
    pub fn start(dir: &Path) -> Program {
        let mut command = Command::new("python3");
        command.args(["-I", "-c", include_str!("program.py")]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (lines, (sender, answers)) = (BufReader::new(child.stdout.take().unwrap()), channel());
        std::thread::spawn(move || lines.lines().try_for_each(|line| sender.send(line.unwrap())));
        let program = Program { child, answers };
        program.does(&format!("os.chdir({dir:?})"));
        program
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn begin(&self, expression: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{expression}").unwrap();
    }

    #[track_caller]
    pub fn answer(&self) -> String {
        self.answers.recv_timeout(Duration::from_secs(60)).unwrap()
    }

    #[track_caller]
    pub fn ask(&self, expression: &str) -> String {
        self.begin(expression);
        self.answer()
    }

    #[track_caller]
    pub fn does(&self, expression: &str) {
        assert_eq!(self.ask(expression), "ok", "{expression}");
    }

    /// Opens a file, and gives the descriptor a name.
    #[track_caller]
    pub fn open(&self, name: &str, arguments: &str) {
        self.ask(&format!("({name} := opened({arguments}))")).parse::<u32>().unwrap();
    }

    /// Returns once the program is asleep in `fcntl` or `flock`.
    #[track_caller]
    pub fn waits_in(&self, expression: &str) {
        self.begin(expression);
        soon(|| {
            let call = std::fs::read_to_string(format!("/proc/{}/syscall", self.id())).unwrap();
            let number = call.split(' ').next().unwrap().parse();
            matches!(number, Ok(libc::SYS_fcntl | libc::SYS_flock))
        });
        assert_eq!(self.answers.try_recv().ok(), None, "{expression}");
    }

    pub fn interrupt(&self) {
        let pid = rustix::process::Pid::from_child(&self.child);
        rustix::process::kill_process(pid, rustix::process::Signal::USR1).unwrap();
    }
}

/// Dropping a program kills it.
impl Drop for Program {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        if !std::thread::panicking() {
            soon(|| self.child.try_wait().unwrap().is_some());
        }
    }
}
