//! A script's tasks, of which one makes the calls at a time, and their processes.
//!
//! Between two lines no call runs: each blocking call has ended or is asleep. That is what makes
//! results independent of timing.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use lightfoot::{Errno, File, Result, Task};

use super::blocking::{BlockingCall, Outcome, Step};
use super::call::Turn;
use super::handles::Handles;
use super::result::Value;
use super::words::excerpt;

const FIRST: &str = "main";

struct Member {
    task: Task,
    /// The name of its process, which is that of the process's first task.
    process: String,
}

pub struct Tasks {
    /// First, so that these calls end before what they use is dropped.
    blocked: BTreeMap<String, BlockingCall>,
    /// The results of calls that were blocked, until the script asks for them.
    results: BTreeMap<String, Result<Value>>,
    present: String,
    members: BTreeMap<String, Member>,
    /// Each process's handles.
    handles: BTreeMap<String, Handles>,
}

impl Tasks {
    pub fn new(task: Task) -> Self {
        Self {
            blocked: BTreeMap::new(),
            results: BTreeMap::new(),
            present: FIRST.into(),
            members: [(FIRST.into(), Member { task, process: FIRST.into() })].into(),
            handles: [(FIRST.into(), Handles::default())].into(),
        }
    }

    pub fn present(&self) -> (&Task, &Handles) {
        let member = &self.members[&self.present];
        (&member.task, &self.handles[&member.process])
    }

    /// The task that holds the present process's POSIX locks. The library sees every task of a
    /// script as a process, since its threads could not have credentials of their own.
    pub fn lock_owner(&self) -> &Task {
        &self.members[&self.members[&self.present].process].task
    }

    pub fn name_of_process(&self, id: u32) -> Option<&str> {
        let member = self.members.values().find(|member| member.task.process_id() == id)?;
        Some(&member.process)
    }

    pub fn replace_present(&mut self, task: Task) {
        self.members.get_mut(&self.present).expect("the present task cannot exit").task = task;
    }

    /// Gives a file a name, and closes the one that had it.
    pub fn bind(&mut self, name: &str, file: File) {
        self.replace(&self.present.clone(), name, Some(file));
    }

    pub fn close(&mut self, name: &str) -> Result<()> {
        self.replace(&self.present.clone(), name, None).ok_or(Errno::EBADF)?.close()
    }

    /// Changes one of `task`'s handles, and returns its old file for the caller to close.
    fn replace(&mut self, task: &str, name: &str, file: Option<File>) -> Option<File> {
        let process = &self.members[task].process;
        let old = self.handles.get_mut(process)?.replace(name, file)?;
        if self.members.iter().any(|(name, member)| member.process == *process && name != process) {
            // Another task may have opened it, and then its close would miss the owner's locks.
            drop(old.used_by(&self.members[process].task));
        }
        Some(old)
    }

    pub fn check_not_blocked(&self) -> anyhow::Result<()> {
        let name = excerpt(&self.present);
        ensure!(
            !self.is_blocked(&self.present),
            "task {name} is blocked until `wait {name}` or `interrupt {name}` gives its result"
        );
        Ok(())
    }

    fn is_blocked(&self, name: &str) -> bool {
        self.blocked.contains_key(name) || self.results.contains_key(name)
    }

    /// Takes the present task's call as far as it goes.
    pub fn finish(&mut self, step: Step) -> anyhow::Result<Result<Value>> {
        let name = self.present.clone();
        match step {
            Step::Done(outcome) => self.conclude(&name, outcome),
            Step::MayBlock(job) => {
                let call = BlockingCall::start(job).context("cannot start a thread")?;
                self.blocked.insert(name.clone(), call);
            }
        }
        Ok(self.collect(&name))
    }

    fn conclude(&mut self, task: &str, outcome: Outcome) {
        let result = match outcome {
            Outcome::Value(result) => result,
            // An older handle of this name is closed only now, because the path may have started
            // from it.
            Outcome::Opened { handle, file } => {
                let (file, result) = match file {
                    Ok(file) => (Some(file), Ok(Value::Nothing)),
                    Err(error) => (None, Err(error)),
                };
                self.replace(task, &handle, file);
                result
            }
        };
        self.results.insert(task.into(), result);
    }

    fn collect(&mut self, name: &str) -> Result<Value> {
        self.settle();
        self.results.remove(name).unwrap_or_else(|| Ok(Value::Text("blocked".into())))
    }

    /// Waits until no call runs. One may wake another, so all must be seen in the same sleep twice.
    fn settle(&mut self) {
        let mut before = None;
        while !self.blocked.is_empty() {
            let mut calls = self.blocked.iter_mut();
            let ended = calls.find_map(|(name, call)| Some((call.take_outcome()?, name.clone())));
            if let Some((outcome, name)) = ended {
                self.blocked.remove(&name);
                self.conclude(&name, outcome);
                continue;
            }
            let sleeps: Option<Vec<_>> = self.blocked.values().map(BlockingCall::sleep).collect();
            match sleeps {
                None => thread::sleep(Duration::from_micros(10)),
                Some(_) if sleeps == before => return,
                Some(_) => before = sleeps,
            }
        }
    }

    pub fn take_turn(&mut self, turn: Turn, name: &str) -> anyhow::Result<Result<Value>> {
        let (exists, shown) = (self.members.contains_key(name), excerpt(name));
        let done = match turn {
            Turn::Switch => {
                let process = self.members[&self.present].process.clone();
                let added = if exists { Ok(()) } else { self.spawn(name, process) };
                added.map(|()| self.present = name.into())
            }
            Turn::Fork if exists => bail!("there is a task {shown} already"),
            Turn::Fork => self.spawn(name, name.into()).map(|()| {
                let inherited = self.present().1.inherited_by(&self.members[name].task);
                self.handles.insert(name.into(), inherited);
            }),
            Turn::Exit => Ok(self.exit(name)?),
            Turn::Wait | Turn::Interrupt => {
                ensure!(self.is_blocked(name), "task {shown} is not blocked");
                if let (Turn::Interrupt, Some(call)) = (turn, self.blocked.get(name)) {
                    call.interrupt();
                }
                return Ok(self.collect(name));
            }
        };
        Ok(done.map(Value::from))
    }

    fn spawn(&mut self, name: &str, process: String) -> Result<()> {
        let task = self.present().0.spawn().start()?;
        self.members.insert(name.into(), Member { task, process });
        Ok(())
    }

    fn exit(&mut self, process: &str) -> anyhow::Result<()> {
        let shown = excerpt(process);
        let Some(handles) = self.handles.get(process).filter(|_| process != FIRST) else {
            bail!("no process {shown} has been forked");
        };
        let mut tasks = self.members.iter().filter(|(_, member)| member.process == process);
        let is_busy = tasks.any(|(name, _)| *name == self.present || self.is_blocked(name));
        ensure!(!is_busy, "process {shown} has the present task, or a blocked one");
        for name in handles.names() {
            self.replace(process, &name, None);
        }
        self.handles.remove(process);
        self.members.retain(|_, member| member.process != process);
        self.settle();
        Ok(())
    }
}
