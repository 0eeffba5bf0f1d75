//! The process that serves a set. It is not `run`'s own, because it has to outlive that for a second run or for `--keep`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::process;

use anyhow::{Context, Result};
use lightfoot_sandbox::{RunOptions, Sandbox, Server};

use super::{TROUBLE, inside, say};

const READY: u8 = 0;
const FAILED: u8 = 1;

/// Starts a server unless the set has one by now. Returns false if that has failed, which the server has then explained.
///
/// This process must have no other thread, and own no descriptor but the standard three.
#[expect(unsafe_code)]
pub fn start(sandbox: &Sandbox, options: &RunOptions) -> Result<bool> {
    let (mut outcome, report) = io::pipe()?;
    // SAFETY: there is only this thread, so the child can do anything.
    match unsafe { libc::fork() } {
        0 => {
            drop(outcome);
            // SAFETY: no value owns any other descriptor.
            unsafe { close_inherited(report.as_raw_fd()) };
            serve(sandbox, options, report)
        }
        ..0 => return Err(io::Error::last_os_error()).context("cannot start a process"),
        _ => drop(report),
    }
    let mut status = [FAILED];
    outcome.read_exact(&mut status).context("the server has died")?;
    Ok(status == [READY])
}

/// A pipe of the caller's would otherwise stay open for as long as the server is kept.
///
/// # Safety
/// No value may own a descriptor above 2, other than `kept`.
#[expect(unsafe_code)]
unsafe fn close_inherited(kept: RawFd) {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let all = Vec::from_iter(
        entries.filter_map(|entry| entry.file_name().to_str()?.parse::<RawFd>().ok()),
    );
    for fd in all.into_iter().filter(|&fd| fd > 2 && fd != kept) {
        // SAFETY: the caller vouches for it. The listing's own descriptor is closed already, and gives EBADF.
        unsafe { libc::close(fd) };
    }
}

fn serve(sandbox: &Sandbox, options: &RunOptions, mut report: io::PipeWriter) -> ! {
    // The terminal's signals, and those for the command's process group, are not for the server.
    let _ = rustix::process::setsid();
    // SAFETY: the default disposition installs no handler. git is waited for, which needs that.
    #[expect(unsafe_code)]
    unsafe {
        libc::signal(libc::SIGCHLD, libc::SIG_DFL)
    };
    // SAFETY: it only sets a parameter. Otherwise each thread's heap grows by a system call for each page.
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code)]
    unsafe {
        libc::mallopt(libc::M_TOP_PAD, 4 << 20)
    };
    let server = sandbox.serve(options).unwrap_or_else(|error| {
        say(error);
        let _ = report.write_all(&[FAILED]);
        process::exit(TROUBLE.into())
    });
    if let Some(server) = &server {
        server.warnings().iter().for_each(|warning| say(format_args!("warning: {warning}")));
        if let Err(error) = inside::serve(server, sandbox) {
            say(format_args!(
                "warning: `lightfoot diff` and `checkpoint` will not work inside: {error:#}"
            ));
        }
    }
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        let _ = (
            rustix::stdio::dup2_stdin(&null),
            rustix::stdio::dup2_stdout(&null),
            rustix::stdio::dup2_stderr(&null),
        );
    }
    let _ = report.write_all(&[READY]);
    drop(report);
    server.into_iter().for_each(Server::wait);
    process::exit(0)
}
