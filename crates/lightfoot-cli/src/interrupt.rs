//! Holds back Ctrl-C and SIGTERM until the work has cleaned up after itself. A second signal ends
//! the process at once, as the work may be waiting for a server that is dead.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

/// The signal that arrived, or 0.
static SIGNAL: OnceLock<Arc<AtomicUsize>> = OnceLock::new();

/// Runs `work`, in which a signal makes `check` fail. The signal ends the process once `work` has
/// returned.
pub fn after_cleanup<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let arrived = SIGNAL.get_or_init(Arc::default);
    let may_end = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        // The handlers run in the order of their registration. So the first signal finds `may_end`
        // clear and sets it, and a second one ends the process.
        flag::register_conditional_default(signal, Arc::clone(&may_end))?;
        flag::register(signal, Arc::clone(&may_end))?;
        flag::register_usize(signal, Arc::clone(arrived), signal as usize)?;
    }

    let outcome = work();
    may_end.store(true, Relaxed);
    match arrived.load(Relaxed) {
        0 => {}
        signal => low_level::emulate_default_handler(signal as i32)?,
    }
    outcome
}

/// Fails if a signal has arrived during [`after_cleanup`]. Long work calls this often.
pub fn check() -> Result<()> {
    ensure!(SIGNAL.get().is_none_or(|signal| signal.load(Relaxed) == 0), "interrupted");
    Ok(())
}
