//! The socket through which a set's server is joined, asked for a checkpoint, or asked to lend the set.
//!
//! A server holds an `flock` on the set's directory from before it opens the set until after it has closed it. So a
//! caller who finds that lock and no socket waits, since the server is starting or ending. A message is a length and
//! then JSON; descriptors come with the length.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::mounts;
use super::options::Restrictions;
use crate::error::{Error, ErrorKind, public};

pub const SOCKET: &str = "server";
/// A kept server may be of another release than its clients.
const VERSION: u32 = 1;
const MAX_MESSAGE: u32 = 16 << 20;
const CONTROL_SPACE: usize = rustix::cmsg_space!(ScmRights(8));
const RETRY: Duration = Duration::from_millis(2);
const PATIENCE: Duration = Duration::from_secs(10);

/// A session on a set.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct User {
    /// The process that has it.
    pub pid: u32,
    /// Its commands so far, for a person. It is safe to show on a terminal.
    pub command: String,
}

/// The server's first message on each connection.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub version: u32,
    pub id: String,
}

impl Hello {
    pub fn new(id: &str) -> Hello {
        Hello { version: VERSION, id: id.into() }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Join {
        restrictions: Restrictions,
        keep: Option<Duration>,
    },
    /// It has no reply.
    Spawned(String),
    Leave,
    Checkpoint(String),
    /// The server gives up the set until the client shuts the socket down.
    Lend,
    Users,
    Stop,
}

#[derive(Serialize, Deserialize)]
pub struct Joined {
    pub is_resumed: bool,
    pub is_shared: bool,
    pub has_git: bool,
    /// The descriptors that follow are the namespace's, and then for a protected session Landlock's.
    pub is_protected: bool,
    pub no_network: bool,
    pub has_user_namespace: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Left {
    pub has_server_ended: bool,
    pub has_left_processes: bool,
    pub has_changes: bool,
    pub checkpoint: Option<u64>,
    /// Why no checkpoint could be made.
    pub warning: Option<String>,
}

/// A reply's error: whether the set is busy, and the message.
pub type Refusal = (bool, String);

pub struct Connection(pub UnixStream);

impl Connection {
    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let (text, mut space) =
            (serde_json::to_vec(message)?, [MaybeUninit::uninit(); CONTROL_SPACE]);
        let (bytes, mut control) = (
            [&(text.len() as u32).to_le_bytes()[..], &text].concat(),
            SendAncillaryBuffer::new(&mut space),
        );
        if !descriptors.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        let send = || {
            net::sendmsg(&self.0, &[IoSlice::new(&bytes)], &mut control, net::SendFlags::NOSIGNAL)
        };
        (&self.0).write_all(&bytes[rustix::io::retry_on_intr(send)?..])
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let (mut len, mut space) = ([0; 4], [MaybeUninit::uninit(); CONTROL_SPACE]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let receive = || {
            net::recvmsg(
                &self.0,
                &mut [IoSliceMut::new(&mut len)],
                &mut control,
                net::RecvFlags::CMSG_CLOEXEC,
            )
        };
        let count = rustix::io::retry_on_intr(receive)?.bytes;
        (&self.0).read_exact(&mut len[count..])?;
        let descriptors = control.drain().filter_map(|message| match message {
            RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
            _ => None,
        });
        let (descriptors, mut text) = (
            descriptors.flatten().collect(),
            vec![0; u32::from_le_bytes(len).min(MAX_MESSAGE) as usize],
        );
        (&self.0).read_exact(&mut text)?;
        Ok((serde_json::from_slice(&text)?, descriptors))
    }

    /// `None` if the server has ended without an answer.
    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<Option<(T, Vec<OwnedFd>)>> {
        match self.send(request, &[]).and_then(|()| self.receive::<Result<T, Refusal>>()) {
            Ok((Ok(reply), descriptors)) => Ok(Some((reply, descriptors))),
            Ok((Err((is_busy, message)), _)) => {
                bail!(Error::new(if is_busy { ErrorKind::Busy } else { ErrorKind::Other }, message))
            }
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::InvalidData | io::ErrorKind::WouldBlock
                ) =>
            {
                Err(error.into())
            }
            Err(_) => Ok(None),
        }
    }

    /// The other end's process, if that is this user's.
    pub fn peer(&self) -> Option<u32> {
        let peer = net::sockopt::socket_peercred(&self.0).ok()?;
        (peer.uid == rustix::process::geteuid()).then_some(peer.pid.as_raw_pid() as u32)
    }
}

/// The set's directory, open. Its path may be too long for a socket's address.
pub struct SetDir(File);

impl SetDir {
    pub fn open(upper: &Path) -> io::Result<SetDir> {
        use std::os::unix::fs::OpenOptionsExt;
        File::options().read(true).custom_flags(libc::O_DIRECTORY).open(upper).map(SetDir)
    }

    fn socket(&self) -> String {
        format!("/proc/self/fd/{}/{SOCKET}", self.0.as_raw_fd())
    }

    /// For a disk that is full, or has no sockets.
    fn other_address(&self) -> io::Result<SocketAddr> {
        let dir = self.0.metadata()?;
        SocketAddr::from_abstract_name(format!("lightfoot-set-{}-{}", dir.dev(), dir.ino()))
    }

    /// False if another server has the lock. A filesystem that has no such locks leaves only the overlay's own.
    pub fn lock(&self) -> bool {
        !matches!(self.0.try_lock(), Err(std::fs::TryLockError::WouldBlock))
    }

    fn has_server(&self) -> bool {
        let is_locked = matches!(self.0.try_lock_shared(), Err(std::fs::TryLockError::WouldBlock));
        let _ = self.0.unlock();
        is_locked
    }

    /// Unless `may_be_abstract`, the socket must be where the commands cannot reach it.
    pub fn listen(&self, may_be_abstract: bool) -> io::Result<UnixListener> {
        self.remove_socket();
        UnixListener::bind(self.socket()).or_else(|error| {
            if may_be_abstract {
                UnixListener::bind_addr(&self.other_address()?)
            } else {
                Err(error)
            }
        })
    }

    pub fn remove_socket(&self) {
        let _ = std::fs::remove_file(self.socket());
    }
}

impl Drop for SetDir {
    fn drop(&mut self) {
        // A child that is between fork and exec would otherwise keep the lock for a moment.
        let _ = self.0.unlock();
    }
}

/// A server's reply, with the connection and the server's id.
pub struct Answer<T> {
    pub reply: T,
    pub descriptors: Vec<OwnedFd>,
    pub connection: Connection,
    pub id: String,
}

/// Asks the set's server. `None` if it has none.
pub fn ask<T: DeserializeOwned>(upper: &Path, request: &Request) -> Result<Option<Answer<T>>> {
    let Ok(dir) = SetDir::open(upper) else { return Ok(None) };
    let mut refusals = 0;
    loop {
        let socket = UnixStream::connect(dir.socket())
            .or_else(|_| UnixStream::connect_addr(&dir.other_address()?));
        let is_denied = socket.as_ref().is_ok_and(|socket| {
            net::sockopt::socket_peercred(socket)
                .is_ok_and(|peer| peer.uid != rustix::process::geteuid())
        });
        if let Some(connection) = socket.ok().map(Connection).filter(|_| !is_denied) {
            let is_quick = matches!(request, Request::Users);
            connection.0.set_read_timeout(is_quick.then_some(Duration::from_secs(1)))?;
            if let Ok((Hello { version, id }, _)) = connection.receive() {
                check_usable(version, &id, request)?;
                if let Some((reply, descriptors)) = connection.ask(request)? {
                    return Ok(Some(Answer { reply, descriptors, connection, id }));
                }
            }
        } else if !dir.has_server() {
            return Ok(None);
        }
        // A server takes long to start only for a large set. One that is out of reach never answers.
        refusals += 1;
        if is_denied || RETRY * refusals > PATIENCE * 6 {
            bail!(Error::new(
                ErrorKind::Busy,
                format_args!("{upper:?} is in use by a run that cannot be reached")
            ));
        }
        std::thread::sleep(RETRY);
    }
}

fn check_usable(version: u32, id: &str, request: &Request) -> Result<()> {
    let refusal = match request {
        _ if version != VERSION => "these changes are in use by another release of lightfoot",
        // It would wait for the very server that it has stopped.
        Request::Join { .. } | Request::Lend | Request::Stop if mounts::has_source(id) => {
            "these changes are in use by the run that this is in; do this from outside"
        }
        _ => return Ok(()),
    };
    bail!(Error::new(ErrorKind::Busy, refusal))
}

/// While this lives, the set's server has given up the set's locks, and holds its commands back.
pub struct Loan(Connection);

impl Loan {
    /// `None` if the set has no server.
    pub fn take(upper: &Path) -> crate::Result<Option<Loan>> {
        public(|| Ok(ask::<()>(upper, &Request::Lend)?.map(|answer| Loan(answer.connection))))
    }
}

impl Drop for Loan {
    /// Waits until the commands see what has been done.
    fn drop(&mut self) {
        let mut socket = &self.0.0;
        let _ = socket
            .shutdown(std::net::Shutdown::Write)
            .and_then(|()| socket.set_read_timeout(Some(PATIENCE)));
        let _ = socket.read(&mut [0]);
    }
}

/// Has the set's server make a checkpoint. `None` if it has none.
pub fn checkpoint(upper: &Path, message: &str) -> Result<Option<u64>> {
    Ok(ask(upper, &Request::Checkpoint(message.into()))?.map(|answer| answer.reply))
}

/// `None` if the set has no server. One that does not answer at once counts as having no sessions.
pub fn users(upper: &Path) -> Option<Vec<User>> {
    ask(upper, &Request::Users).map_or(Some(Vec::new()), |answer| Some(answer?.reply))
}
