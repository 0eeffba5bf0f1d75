//! The workloads on /proc. lightfoot's tasks have the ids of real child processes, so that both
//! systems read the same paths.

use std::ffi::{CStr, CString};
use std::hint::black_box;
use std::io::{self, PipeWriter};
use std::mem::MaybeUninit;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use lightfoot::{Proc, Program, Task, Tmpfs};
use rustix::fs::{self, Mode, OFlags, RawDir};

use super::crew::{Seat, Subject};
use super::embedded::Embedded;
use super::kernel::Kernel;
use super::lap::Lap;
use super::system::System;
use super::workload::{Group, Workload};

const TASKS: usize = 200;
const USER: u32 = 1000;
/// Each child runs `lightfoot script` on a pipe that stays empty, so it exits when this process
/// ends, even by a kill.
const ARGUMENTS: [&str; 2] = ["script", "-"];

pub struct Children {
    pipe: Option<PipeWriter>,
    all: Vec<Child>,
}

impl Children {
    pub fn start() -> Result<Self> {
        let (program, (input, pipe)) = (std::env::current_exe()?, io::pipe()?);
        let mut children = Self { pipe: Some(pipe), all: Vec::new() };
        for _ in 0..TASKS {
            let mut command = Command::new(&program);
            command.args(ARGUMENTS).stdin(input.try_clone()?).stdout(Stdio::null());
            children.all.push(command.spawn().context("cannot start processes for /proc to show")?);
        }
        Ok(children)
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        self.pipe = None;
        self.all.iter_mut().for_each(|child| drop(child.wait()));
    }
}

/// What the workloads need of a /proc.
pub trait Reader: Sync {
    const NAME: &'static str;

    fn enter_thread(&self) {}
    /// Returns whether the path is a regular file.
    fn stat(&self, path: &CStr) -> Result<bool>;
    /// Opens, reads once and closes.
    fn read(&self, path: &CStr, buffer: &mut [u8]) -> Result<usize>;
    fn list_proc(&self, each: impl FnMut(&[u8])) -> Result<()>;
}

pub struct Tasks {
    reader: Task,
    _shown: Vec<Task>,
}

impl Tasks {
    pub fn like(children: &Children) -> Result<Self> {
        let first = Task::new(Tmpfs::new());
        first.create_dir("/proc")?;
        first.mount("/proc", Proc::new(&first))?;
        let program = Program::new(std::env::current_exe()?).args(ARGUMENTS);
        let start = |child: &Child| {
            first.spawn().user(USER, USER).id(child.id()).program(program.clone()).start()
        };
        let shown = children.all.iter().map(start).collect::<Result<_, _>>()?;
        Ok(Self { reader: first.spawn().user(USER, USER).start()?, _shown: shown })
    }
}

impl Reader for Tasks {
    const NAME: &'static str = Embedded::NAME;

    fn stat(&self, path: &CStr) -> Result<bool> {
        match self.reader.metadata(path.to_bytes()) {
            Ok(ref metadata) => Ok(black_box(metadata).is_file()),
            Err(error) => Err(error.into()),
        }
    }

    fn read(&self, path: &CStr, buffer: &mut [u8]) -> Result<usize> {
        Ok(self.reader.open(path.to_bytes())?.read_next(buffer)?)
    }

    fn list_proc(&self, mut each: impl FnMut(&[u8])) -> Result<()> {
        Ok(self
            .reader
            .read_dir("/proc")?
            .try_for_each(|entry| entry.map(|entry| each(entry.name())))?)
    }
}

impl Reader for Kernel {
    const NAME: &'static str = <Kernel as System>::NAME;

    fn enter_thread(&self) {
        System::enter_thread(self);
    }

    fn stat(&self, path: &CStr) -> Result<bool> {
        Ok(fs::FileType::from_raw_mode(black_box(&fs::stat(path)?).st_mode).is_file())
    }

    fn read(&self, path: &CStr, buffer: &mut [u8]) -> Result<usize> {
        Ok(rustix::io::read(fs::open(path, OFlags::RDONLY, Mode::empty())?, buffer)?)
    }

    fn list_proc(&self, mut each: impl FnMut(&[u8])) -> Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 32 << 10];
        let mut entries =
            RawDir::new(fs::open(c"/proc", OFlags::DIRECTORY, Mode::empty())?, &mut buffer);
        while let Some(entry) = entries.next() {
            each(entry?.file_name().to_bytes());
        }
        Ok(())
    }
}

struct Paths {
    id: u32,
    stat: CString,
    status: CString,
    cmdline: CString,
}

pub struct Processes<R> {
    reader: R,
    /// The paths for each task, sorted by its id.
    tasks: Vec<Paths>,
}

impl<R: Reader> Processes<R> {
    pub fn new(reader: R, children: &Children) -> Result<Self> {
        let paths = |child: &Child| {
            let path = |name| CString::new(format!("/proc/{}/{name}", child.id()));
            Ok(Paths {
                id: child.id(),
                stat: path("stat")?,
                status: path("status")?,
                cmdline: path("cmdline")?,
            })
        };
        let mut tasks = children.all.iter().map(paths).collect::<Result<Vec<_>>>()?;
        tasks.sort_by_key(|task| task.id);
        Ok(Self { reader, tasks })
    }

    fn read(&self, path: &CStr, buffer: &mut [u8]) -> Result<()> {
        ensure!(self.reader.read(black_box(path), buffer)? > 0, "{path:?} is empty");
        black_box(buffer);
        Ok(())
    }

    /// Lists /proc, and keeps only the benchmark's own tasks in `found`.
    fn list<'a>(&'a self, found: &mut Vec<&'a Paths>) -> Result<()> {
        self.reader.list_proc(|name| {
            let id = str::from_utf8(name).ok().and_then(|name| name.parse::<u32>().ok());
            let at = id.and_then(|id| self.tasks.binary_search_by_key(&id, |task| task.id).ok());
            found.extend(at.map(|at| &self.tasks[at]));
        })?;
        ensure!(found.len() == TASKS, "listed {} tasks of {TASKS}", found.len());
        Ok(())
    }
}

impl<R: Reader> Subject for Processes<R> {
    fn name(&self) -> &'static str {
        R::NAME
    }

    fn supports(&self, workload: Workload, _threads: usize) -> bool {
        workload.group() == Group::Proc
    }

    fn enter_thread(&self) {
        self.reader.enter_thread();
    }

    fn run(&self, workload: Workload, seat: Seat, lap: &mut Lap) -> Result<()> {
        let mut random = fastrand::Rng::with_seed(seat.seed);
        let mut pick = || &self.tasks[random.usize(..TASKS)];
        let (mut buffer, mut listed) = ([0; 4096], Vec::new());
        match workload {
            Workload::ProcStat => lap.repeat(|| {
                ensure!(self.reader.stat(&pick().status)?, "`status` is no file");
                Ok(())
            }),
            Workload::ProcRead => lap.repeat(|| self.read(&pick().stat, &mut buffer)),
            _ => lap.repeat(|| {
                if listed.is_empty() {
                    self.list(&mut listed)?;
                }
                let Paths { stat, status, cmdline, .. } = listed.pop().context("none is listed")?;
                [stat, status, cmdline]
                    .into_iter()
                    .try_for_each(|path| self.read(path, &mut buffer))
            }),
        }
    }
}
