//! Holds back Ctrl-C and SIGTERM until the work has cleaned up after itself. A second signal ends
//! the process at once, as the work may be waiting for a server that is dead.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

/// What the signal handlers share with the work.
struct Flags {
    /// The signal that arrived, or 0.
    arrived: Arc<AtomicUsize>,
    /// A signal that has been [answered](defer), or 0.
    deferred: AtomicUsize,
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
    let flags = FLAGS.get_or_init(|| Flags {
        arrived: Arc::default(),
        deferred: AtomicUsize::new(0),
        may_end: Arc::default(),
    });
    for signal in [SIGINT, SIGTERM] {
        // The handlers run in the order of their registration. So the first signal finds `may_end`
        // clear and sets it, and a second one ends the process.
        flag::register_conditional_default(signal, Arc::clone(&flags.may_end))?;
        flag::register(signal, Arc::clone(&flags.may_end))?;
        flag::register_usize(signal, Arc::clone(&flags.arrived), signal as usize)?;
    }
    Ok(())
}

/// Ends the process if a signal has been held back. Otherwise the next signal ends it at once.
pub fn release() -> io::Result<()> {
    let Some(flags) = FLAGS.get() else { return Ok(()) };
    flags.may_end.store(true, Relaxed);
    match flags.arrived.load(Relaxed).max(flags.deferred.load(Relaxed)) {
        0 => Ok(()),
        signal => low_level::emulate_default_handler(signal as i32),
    }
}

/// Keeps the signal that has arrived for [`release`], and lets the cleanup go on as if there had been none.
#[cfg(feature = "wasm")]
pub fn defer() {
    if let Some(flags) = FLAGS.get() {
        flags.deferred.fetch_max(flags.arrived.swap(0, Relaxed), Relaxed);
        flags.may_end.store(false, Relaxed);
    }
}

/// Fails if a signal is being held back. Long work calls this often.
pub fn check() -> Result<()> {
    ensure!(FLAGS.get().is_none_or(|flags| flags.arrived.load(Relaxed) == 0), "interrupted");
    Ok(())
}
