//! `lightfoot diff`, `log` and `checkpoint` from inside a run.
//!
//! Inside, the overlay covers the real tree, and a protected command cannot see the set at all. So the inner command
//! sends its arguments, its standard output and its standard error to the server, which acts on them outside.
//!
//! A request is a list of words that each end in NUL: how the set was chosen (`default`, `named` or `placed`), its name or
//! path, the verb, and the client's arguments. The reply is one byte, the exit status.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result};
use lightfoot_sandbox::{Sandbox, Server, Session};

use super::scm_rights;
use crate::review::{SetArgs, history};

/// An environment variable for the command that is run outside. It holds the path of the set to show.
const SET_VARIABLE: &str = "LIGHTFOOT_RUNNING_SET";
const MAX_REQUEST: u64 = 4 << 20;
/// The reply for a set that does not belong to this run. The client then looks for that set itself.
const DECLINED: u8 = 255;

/// Any user can use an abstract socket, so each end checks the other.
fn is_same_user(peer: &UnixStream) -> bool {
    rustix::net::sockopt::socket_peercred(peer)
        .is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}

/// The set to show, if this process was started by a server for a request from inside.
pub fn requested_set() -> Result<Option<Sandbox>> {
    let open = |upper| Ok(Sandbox::builder(std::env::current_dir()?).changes_dir(upper).open()?);
    std::env::var_os(SET_VARIABLE).map(open).transpose()
}

/// Has the enclosing run carry this process's command line out. See [`request_words`].
pub fn request(set: &SetArgs) -> Result<Option<ExitCode>> {
    request_words(set, std::env::args_os().skip(1))
}

/// Returns the exit status. `None` if this process is not in a run, or if `set` is not one of that run's tree.
pub fn request_words(
    set: &SetArgs,
    words: impl Iterator<Item = OsString>,
) -> Result<Option<ExitCode>> {
    let server = std::env::var_os(SET_VARIABLE).is_none().then(Session::connect_out).flatten();
    let Some(mut server) = server.filter(is_same_user) else { return Ok(None) };
    // What programs have written to memory mappings reaches the server only now.
    let _ = File::open(".").map(rustix::fs::syncfs);
    scm_rights::send(&server, &[io::stdout().as_fd(), io::stderr().as_fd()])?;
    let (choice, which) = match (set.name(), set.changes_dir()) {
        (Some(name), _) => ("named", name.into()),
        (_, Some(dir)) => ("placed", std::path::absolute(dir)?.into()),
        _ => ("default", OsString::new()),
    };
    let words = [choice.into(), which].into_iter().chain(words);
    server.write_all(&Vec::from_iter(words.flat_map(|word| [word.as_bytes(), b"\0"].concat())))?;
    server.shutdown(Shutdown::Write)?;
    let mut status = [0];
    server.read_exact(&mut status).context("the run has ended")?;
    Ok((status[0] != DECLINED).then(|| status[0].into()))
}

/// Answers requests, on threads of its own, until the process ends.
pub fn serve(server: &Server, sandbox: &Sandbox) -> Result<()> {
    let ((listener, is_protected), sandbox) = (server.listen_inside()?, sandbox.clone());
    std::thread::spawn(move || {
        for client in listener.incoming().flatten().filter(is_same_user) {
            let sandbox = sandbox.clone();
            std::thread::spawn(move || answer(client, &sandbox, is_protected));
        }
    });
    Ok(())
}

/// The set that a request means. A protected command can ask only about its own.
fn set_of(choice: &OsStr, which: &Path, own: &Path, is_protected: bool) -> Option<PathBuf> {
    let set = match choice.to_str()? {
        "named" => own.with_file_name(which.to_str().filter(|name| Sandbox::is_valid_name(name))?),
        "placed" => {
            (which.canonicalize().ok()? == own.canonicalize().ok()?).then(|| own.to_owned())?
        }
        _ => own.to_owned(),
    };
    (set == own || !is_protected && set.exists()).then_some(set)
}

fn answer(mut client: UnixStream, sandbox: &Sandbox, is_protected: bool) -> Result<()> {
    let Ok([output, errors]) = <[_; 2]>::try_from(scm_rights::receive(&client)?) else {
        return Ok(());
    };
    let mut request = Vec::new();
    (&client).take(MAX_REQUEST).read_to_end(&mut request)?;
    let words = Vec::from_iter(
        request
            .strip_suffix(b"\0")
            .unwrap_or_default()
            .split(|&byte| byte == 0)
            .map(OsStr::from_bytes),
    );
    let [choice, which, verb, arguments @ ..] = &words[..] else { return Ok(()) };
    let own = sandbox.changes_dir();
    let status =
        match (set_of(choice, which.as_ref(), own, is_protected), verb.to_str(), arguments) {
            (Some(set), Some("checkpoint"), [message]) if set == own => {
                match history::make_checkpoint(
                    sandbox,
                    &message.to_string_lossy(),
                    File::from(errors.try_clone()?),
                ) {
                    Ok(()) => 0,
                    Err(error) => writeln!(File::from(errors), "lightfoot: {error:#}")
                        .map(|()| crate::TROUBLE)?,
                }
            }
            (Some(set), Some("diff" | "log"), _) => {
                let mut command = Command::new("/proc/self/exe");
                command
                    .arg0("lightfoot")
                    .arg(verb)
                    .args(arguments)
                    .current_dir(sandbox.tree())
                    .env(SET_VARIABLE, set);
                let status = command.stdin(Stdio::null()).stdout(output).stderr(errors).status()?;
                status.code().map_or(crate::TROUBLE, |code| code as u8)
            }
            _ => DECLINED,
        };
    Ok(client.write_all(&[status])?)
}
