//! Passing signals on to the command, and its end on to the caller.

use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use anyhow::Result;
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions};
use signal_hook::consts::{
    SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH,
};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::inside::Child;

/// Starts the command, and waits for it.
pub fn forward_while_running(child: &mut Child) -> Result<ExitStatus> {
    let caught = [SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH];
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(caught)?;
    child.release();
    // It is reaped only here, so its id is never another's when a signal is sent.
    loop {
        if let Some(status) = child.process.try_wait()? {
            return Ok(status);
        }
        stop_like(Pid::from_child(&child.process));
        for info in signals.wait() {
            // The terminal has sent these to the whole process group, the command included.
            let has_it = info.si_code == libc::SI_KERNEL
                && [SIGINT, SIGQUIT, SIGWINCH].contains(&info.si_signo);
            if let Some(signal) = Signal::from_named_raw(info.si_signo)
                .filter(|&signal| signal != Signal::CHILD && !has_it)
            {
                let _ = process::kill_process(Pid::from_child(&child.process), signal);
            }
        }
    }
}

/// The caller's shell takes the terminal back only when this process stops.
fn stop_like(command: Pid) {
    let news =
        process::waitid(WaitId::Pid(command), WaitIdOptions::STOPPED | WaitIdOptions::NOHANG);
    if news.ok().flatten().and_then(|news| news.stopping_signal()) == Some(libc::SIGTSTP) {
        let _ = signal_hook::low_level::raise(libc::SIGTSTP);
        let _ = process::kill_process(command, Signal::CONT);
    }
}

/// A shell stops its loop on Ctrl-C only if the signal itself ends the process that it waits for.
pub fn end_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else { return (status.code().unwrap_or(1) as u8).into() };
    let _ = process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    let _ = signal_hook::low_level::emulate_default_handler(signal);
    (128 + signal as u8).into()
}
