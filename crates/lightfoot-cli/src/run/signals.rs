//! Making `run` transparent to signals: they are forwarded to the command, and `run` stops or ends
//! in the way that the command does.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus};

use anyhow::Result;
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions};
use signal_hook::consts::{
    SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH,
};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use crate::signal_disposition::is_ignored;

/// All but SIGCHLD are forwarded. That one wakes the loop that waits for the command.
const CAUGHT: [i32; 9] =
    [SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH];

pub struct Forwarder(SignalsInfo<WithRawSiginfo>);

impl Forwarder {
    /// Starts catching signals. Call this before `command` is spawned, so that none is missed. The command
    /// still starts with the dispositions that this process was given, as by `nohup`.
    #[expect(unsafe_code)]
    pub fn install(command: &mut Command) -> Result<Forwarder> {
        let original = CAUGHT
            .map(|signal| (signal, if is_ignored(signal) { libc::SIG_IGN } else { libc::SIG_DFL }));
        let restore = move || {
            for (signal, disposition) in original {
                // SAFETY: the disposition is SIG_IGN or SIG_DFL, so no handler is installed.
                unsafe { libc::signal(signal, disposition) };
            }
            Ok(())
        };
        // SAFETY: the hook calls only `signal`, which is async-signal-safe.
        unsafe { command.pre_exec(restore) };
        Ok(Forwarder(SignalsInfo::new(CAUGHT)?))
    }

    /// Forwards signals to the command until it exits.
    pub fn wait(mut self, child: &mut Child) -> Result<ExitStatus> {
        // The command is reaped only here, so its process id cannot have been reused when a signal is
        // sent.
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            stop_like(Pid::from_child(child));
            for info in self.0.wait() {
                // The terminal has sent these to the whole process group, the command included.
                let is_from_terminal = info.si_code == libc::SI_KERNEL
                    && [SIGINT, SIGQUIT, SIGWINCH].contains(&info.si_signo);
                if let Some(signal) = Signal::from_named_raw(info.si_signo)
                    .filter(|&signal| signal != Signal::CHILD && !is_from_terminal)
                {
                    let _ = process::kill_process(Pid::from_child(child), signal);
                }
            }
        }
    }
}

/// If the command has suspended itself, this process stops too, and continues the command when it
/// is continued. The caller's shell takes the terminal back only when this process stops.
fn stop_like(command: Pid) {
    let status =
        process::waitid(WaitId::Pid(command), WaitIdOptions::STOPPED | WaitIdOptions::NOHANG);
    if status.ok().flatten().and_then(|status| status.stopping_signal()) == Some(libc::SIGTSTP) {
        let _ = signal_hook::low_level::raise(libc::SIGTSTP);
        let _ = process::kill_process(command, Signal::CONT);
    }
}

/// Gives the command's exit code, or dies of the signal that ended the command, without a core
/// dump. A shell leaves a loop on Ctrl-C only if the signal itself ends the process that it waits
/// for.
pub fn exit_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else { return (status.code().unwrap_or(1) as u8).into() };
    let _ = process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    let _ = signal_hook::low_level::emulate_default_handler(signal);
    (128 + signal as u8).into()
}
