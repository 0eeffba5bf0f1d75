//! Runs the guest on a thread of its own, so that it can be stopped wherever it is.
//!
//! Wasmtime's way to interrupt a guest slows all its code, and does not end a wait for the standard input. So a guest that
//! is to stop is cut off instead: it has its own copy of the mounts, which is unmounted by force, and its thread halts at
//! its next call. That thread ends with the process.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use lightfoot::{Errno, Handle, Interrupt, Task, Unmount};

use super::limits::Limits;
use crate::interrupt;

/// How often the signals and the time are looked at.
const TICK: Duration = Duration::from_millis(20);

/// How long a filesystem, such as a dead NFS server, may hold up the end of a guest that was stopped.
const PATIENCE: Duration = Duration::from_secs(5);

static IS_STOPPED: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn halt_if_stopped() {
    while IS_STOPPED.load(Relaxed) {
        thread::park();
    }
}

pub enum Ending {
    /// An error is a trap or an exit.
    Returned(wasmtime::Result<()>),
    Interrupted,
    TimedOut,
}

/// A task, and the roots of its mounts with children before their parents. Handles stay right when the guest renames a
/// directory above a mount.
struct Namespace(Task, Vec<Handle>);

impl Namespace {
    fn of(task: Task) -> Result<Namespace> {
        let mut points =
            Vec::from_iter(task.mounts()?.into_iter().map(|mount| mount.mount_point().to_owned()));
        points.sort();
        let roots =
            points.iter().rev().map(|point| task.handle(point)).collect::<Result<_, _>>()?;
        Ok(Namespace(task, roots))
    }

    /// Waits for the calls that are under way, and fails all later ones. It goes on after an error, and returns the first.
    fn unmount(&self) -> lightfoot::Result<()> {
        let Namespace(task, roots) = self;
        let each = roots.iter().map(|root| task.unmount_with(root, Unmount::Forced));
        // EINVAL is for a mount that has gone already.
        let is_gone = |result: &lightfoot::Result<()>| {
            result.as_ref().is_err_and(|error| *error == Errno::EINVAL)
        };
        each.filter(|result| !is_gone(result)).reduce(Result::and).unwrap_or(Ok(()))
    }
}

pub struct Supervisor {
    own: Namespace,
    guest: Namespace,
}

impl Supervisor {
    pub fn new(task: &Task) -> Result<Supervisor> {
        let guest = task.spawn().start()?;
        guest.unshare_mounts()?;
        Ok(Supervisor { own: Namespace::of(task.clone())?, guest: Namespace::of(guest)? })
    }

    /// The task for the guest.
    pub fn guest(&self) -> Task {
        self.guest.0.clone()
    }

    /// Once this returns, the guest changes no file any more.
    pub fn run(
        &self,
        limits: &Limits,
        guest: impl FnOnce() -> wasmtime::Result<()> + Send + 'static,
    ) -> Result<Ending> {
        let ((sender, ended), start) = (channel(), Instant::now());
        let thread = thread::Builder::new().name("guest".into()).stack_size(limits.whole_stack());
        thread
            .spawn(move || sender.send(guest()))
            .context("cannot make a thread with that --max-stack")?;
        let ending = loop {
            match ended.recv_timeout(TICK) {
                Ok(result) => break Ending::Returned(result),
                Err(RecvTimeoutError::Disconnected) => bail!("the guest's thread has panicked"),
                _ if interrupt::check().is_err() => break Ending::Interrupted,
                _ if limits.timeout.is_some_and(|limit| start.elapsed() >= limit) => {
                    break Ending::TimedOut;
                }
                _ => {}
            }
        };
        if !matches!(ending, Ending::Returned(_)) {
            IS_STOPPED.store(true, Relaxed);
            self.guest.unmount()?;
        }
        interrupt::defer();
        Ok(ending)
    }

    /// Writes everything back and shuts the filesystems down, which a guest that was stopped would keep open.
    pub fn finish(self, ending: &Ending) -> Result<()> {
        if matches!(ending, Ending::Returned(_)) {
            return Ok(());
        }
        let Namespace(task, roots) = &self.own;
        let sync = |root| task.open(root).map_or(Ok(()), |root| root.sync_filesystem());
        let synced = roots
            .iter()
            .map(|root| within(PATIENCE, || sync(root)))
            .reduce(Result::and)
            .unwrap_or(Ok(()));
        self.own.unmount().and(synced).context("cannot save the guest's files")
    }
}

/// Runs `work`, whose wait is interrupted after `span`.
fn within<T>(span: Duration, work: impl FnOnce() -> T) -> T {
    let (interrupt, (is_running, has_ended)) = (Interrupt::new(), channel::<()>());
    let alarm = interrupt.clone();
    thread::spawn(move || {
        while has_ended.recv_timeout(span) == Err(RecvTimeoutError::Timeout) {
            alarm.raise();
        }
    });
    let outcome = interrupt.scope(work);
    drop(is_running);
    outcome
}
