//! `lightfoot diff` from inside a run.
//!
//! Inside, the overlay covers the real tree, so there is nothing to compare with. The inner `diff`
//! therefore sends its arguments, its standard output and its standard error to the `lightfoot run`
//! process, which runs `lightfoot diff` again outside. That process listens on an abstract Unix
//! socket named after the session's id, which can be read from the mount table in any directory of
//! the overlay.
//!
//! A request is a list of words that each end in NUL: how the set was chosen (`default`, `named` or
//! `placed`), the set's path, the client's working directory, and the client's arguments. The reply
//! is one byte, the exit status.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result};
use lightfoot_sandbox::Session;

use super::scm_rights;
use crate::review::SetArgs;

/// An environment variable for the `diff` that is run outside. It holds the path of the set to
/// show.
pub const SET_VARIABLE: &str = "LIGHTFOOT_RUNNING_SET";
const MAX_REQUEST: u64 = 4 << 20;
/// The reply for a set that does not belong to this run. The client then shows that set itself.
const DECLINED: u8 = 255;

/// Connects to the run whose overlay the current directory is on.
fn connect() -> Option<UnixStream> {
    UnixStream::connect_addr(&SocketAddr::from_abstract_name(Session::id_at(".")?).ok()?).ok()
}

/// Any user can use an abstract socket, so each end checks the other.
fn is_same_user(peer: &UnixStream) -> bool {
    rustix::net::sockopt::socket_peercred(peer)
        .is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}

/// Has the enclosing run print the diff, and returns its exit status. `None` if this process is not
/// in a run, or if `set` is not one of that run's tree.
pub fn request(set: &SetArgs) -> Result<Option<ExitCode>> {
    let Some(mut server) = connect().filter(is_same_user) else { return Ok(None) };
    scm_rights::send(&server, &[io::stdout().as_fd(), io::stderr().as_fd()])?;
    let choice = if set.has_name() {
        "named"
    } else if set.has_upper() {
        "placed"
    } else {
        "default"
    };
    let first =
        [choice.into(), set.locate().unwrap_or_default().into(), std::env::current_dir()?.into()];
    for word in first.into_iter().chain(std::env::args_os().skip(1)) {
        server.write_all(&[word.as_bytes(), b"\0"].concat())?;
    }
    server.shutdown(Shutdown::Write)?;
    let mut status = [0];
    server.read_exact(&mut status).context("the run has ended")?;
    Ok((status[0] != DECLINED).then(|| status[0].into()))
}

/// Answers requests, on threads of its own, until the process ends.
pub fn serve(id: &str, tree: &Path, upper: &Path) -> Result<()> {
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(id)?)?;
    let paths = [tree, upper].map(Path::to_owned);
    std::thread::spawn(move || {
        for client in listener.incoming().flatten().filter(is_same_user) {
            let [tree, upper] = paths.clone();
            std::thread::spawn(move || answer(client, &tree, &upper));
        }
    });
    Ok(())
}

fn answer(mut client: UnixStream, tree: &Path, upper: &Path) -> Result<()> {
    let Ok([output, errors]) = <[_; 2]>::try_from(scm_rights::receive(&client)?) else {
        return Ok(());
    };
    let mut request = Vec::new();
    (&client).take(MAX_REQUEST).read_to_end(&mut request)?;
    let words: Vec<_> = request
        .strip_suffix(b"\0")
        .unwrap_or_default()
        .split(|&byte| byte == 0)
        .map(OsStr::from_bytes)
        .collect();
    let [choice, set, dir, verb, arguments @ ..] = &words[..] else { return Ok(()) };
    let (set, is_at_top) = (PathBuf::from(set), *dir == tree);
    // In a subdirectory, the tree's set is meant unless the subdirectory has one of its own.
    let set = match choice.to_str() {
        Some("default") if is_at_top || !set.exists() => Some(upper.to_owned()),
        Some("named") if !is_at_top && !set.exists() => {
            set.file_name().map(|name| upper.with_file_name(name))
        }
        Some("named") => is_at_top.then_some(set),
        _ => {
            set.canonicalize().ok().filter(|set| upper.canonicalize().is_ok_and(|own| own == *set))
        }
    };
    let status = match set.filter(|_| *verb == "diff") {
        Some(set) => {
            let mut command = Command::new("/proc/self/exe");
            command
                .arg0("lightfoot")
                .arg(verb)
                .args(arguments)
                .current_dir(tree)
                .env(SET_VARIABLE, set);
            let status = command.stdin(Stdio::null()).stdout(output).stderr(errors).status()?;
            status.code().map_or(crate::TROUBLE, |code| code as u8)
        }
        None => DECLINED,
    };
    Ok(client.write_all(&[status])?)
}
