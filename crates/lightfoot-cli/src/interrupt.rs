//! Holds back Ctrl-C, SIGTERM and SIGHUP until the work has cleaned up after itself. A second signal ends
//! the process at once, as the work may be waiting for a server that is dead.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

use crate::signal_disposition::is_ignored;

/// What the signal handlers share with the work.
struct Flags {
    /// The signal that arrived, or 0.
    arrived: Arc<AtomicUsize>,
    /// It has been [answered](defer).
    is_deferred: AtomicBool,
    /// Whether the next signal ends the process at once.
    may_end: Arc<AtomicBool>,
}

static FLAGS: OnceLock<Flags> = OnceLock::new();

/// Runs `work`, in which a signal makes `check` fail. The signal ends the process once `work` has
/// returned.
pub fn after_cleanup<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    hold()?;
    let outcome = work();
    release()?;
    outcome
}

/// Holds signals back until [`release`], for work that starts and ends in a callback.
pub fn hold() -> io::Result<()> {
    if let Some(flags) = FLAGS.get() {
        flags.may_end.store(check().is_err(), Relaxed);
        return Ok(());
    }
    register(true).map(drop)
}

/// As [`hold`], but a second signal counts only half a second after the first. `timeout` sends two at once.
#[cfg(feature = "wasm")]
pub fn hold_patiently() -> io::Result<()> {
    let (flags, nap) =
        (register(false)?, |millis| std::thread::sleep(std::time::Duration::from_millis(millis)));
    let arm = move || {
        while flags.arrived.load(Relaxed) == 0 {
            nap(50);
        }
        nap(500);
        flags.may_end.store(true, Relaxed);
    };
    std::thread::Builder::new().name("signals".into()).spawn(arm).map(drop)
}

fn register(second_ends: bool) -> io::Result<&'static Flags> {
    let flags = FLAGS.get_or_init(|| Flags {
        arrived: Arc::default(),
        is_deferred: AtomicBool::new(false),
        may_end: Arc::default(),
    });
    for signal in [SIGINT, SIGTERM].into_iter().chain((!is_ignored(SIGHUP)).then_some(SIGHUP)) {
        // The handlers run in the order of their registration. So the first signal finds `may_end`
        // clear and sets it, and a second one ends the process.
        flag::register_conditional_default(signal, Arc::clone(&flags.may_end))?;
        second_ends.then(|| flag::register(signal, Arc::clone(&flags.may_end))).transpose()?;
        flag::register_usize(signal, Arc::clone(&flags.arrived), signal as usize)?;
    }
    Ok(flags)
}

/// Ends the process if a signal has been held back. Otherwise the next signal ends it at once.
pub fn release() -> io::Result<()> {
    let Some(flags) = FLAGS.get() else { return Ok(()) };
    flags.may_end.store(true, Relaxed);
    match flags.arrived.load(Relaxed) {
        0 => Ok(()),
        signal => low_level::emulate_default_handler(signal as i32),
    }
}

/// Keeps the signal that has arrived for [`release`], and lets the cleanup go on as if there had been none.
#[cfg(feature = "wasm")]
pub fn defer() {
    if let Some(flags) = FLAGS.get() {
        flags.is_deferred.store(check().is_err(), Relaxed);
    }
}

/// Fails if a signal is being held back. Long work calls this often.
pub fn check() -> Result<()> {
    ensure!(FLAGS.get().is_none_or(|flags| flags.arrived.load(Relaxed) == 0 || flags.is_deferred.load(Relaxed)), "interrupted");
    Ok(())
}
