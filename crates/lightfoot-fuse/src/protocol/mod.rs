//! Between `fuser` and the [`Server`]: this file runs a request and sends its reply, and `requests`
//! decodes each kind.
//!
//! Every request must be recorded in [`Arrivals`], which [`Protocol::serve`] does.

mod requests;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use fuser::{
    FileHandle, FopenFlags, Generation, INodeNo, ReplyCreate, ReplyEmpty, ReplyEntry, ReplyXattr,
    Request,
};
use lightfoot::{Errno, File, Location, Result};
use parking_lot::RwLock;

use crate::arrivals::Arrivals;
use crate::busy_poll::BusyPoll;
use crate::invalidate::Invalidator;
use crate::server::{Creator, Entry, Lock, Server};
use crate::waiters::Waiters;
use crate::watchdog::Watchdog;

/// The server, or `None` once it has been stopped.
pub(crate) type SharedServer = RwLock<Option<Server>>;

pub(crate) struct Protocol {
    server: Arc<SharedServer>,
    pub(crate) busy_poll: Arc<BusyPoll>,
    pub(crate) watchdog: Arc<Watchdog>,
    arrivals: Arrivals,
    features: Features,
}

/// The options that decide which requests the kernel sends.
pub(crate) struct Features {
    pub(crate) skips_opens: bool,
    pub(crate) local_locks: bool,
    pub(crate) ignores_acls: bool,
    pub(crate) shuns_expiry: bool,
}

/// No node id is given to another file while the kernel holds it, so none needs a generation.
const GENERATION: Generation = Generation(0);

/// What is left to do once a lock has been tried without waiting.
enum Tried {
    Done,
    /// The program has the lock, but must not go on until the kernel has dropped its stale data.
    MustInvalidate(Arc<Invalidator>),
    MustWait(Arc<Waiters>, Arc<File>),
}

/// Sends `$result` through `$reply`, and then waits until this thread should read the next request.
macro_rules! answer {
    ($protocol:ident, $reply:ident, $result:expr, $value:pat => $send:expr) => {{
        match $result {
            Ok($value) => $send,
            Err(errno) => $reply.error(errno),
        }
        $protocol.busy_poll.end_request();
    }};
}
use answer;

fn errno(error: lightfoot::Error) -> fuser::Errno {
    // After ENOSYS from one back end, the kernel would stop sending this request for all of them.
    let errno = if error == Errno::ENOSYS { Errno::EOPNOTSUPP } else { error.errno() };
    fuser::Errno::from_i32(errno.raw())
}

impl Protocol {
    pub(crate) fn new(server: Arc<SharedServer>, features: Features) -> Protocol {
        Protocol {
            server,
            busy_poll: Arc::default(),
            watchdog: Arc::default(),
            arrivals: Arrivals::new(),
            features,
        }
    }

    fn serve<T>(
        &self,
        request: &Request,
        work: impl FnOnce(&Server) -> Result<T>,
    ) -> Result<T, fuser::Errno> {
        self.arrivals.record(request.request_id());
        self.busy_poll.begin_request();
        self.watchdog.note_caller(request.pid());
        let server = self.server.read();
        let server = server.as_ref().ok_or(fuser::Errno::ENOTCONN)?;
        server.invalidator.serve_on_this_thread();
        work(server).map_err(errno)
    }

    /// Lets the RELEASE of a file that was closed before this request end its locks first.
    fn wait_for_releases(&self, request: &Request, server: &Server, file: FileHandle) {
        if server.has_other_lock_files(file.0) {
            self.arrivals.wait_for_all_before(request.request_id());
        }
    }

    /// Takes or ends a lock. If it has to wait, another thread does that and sends the reply.
    fn reply_lock(
        &self,
        request: &Request,
        reply: ReplyEmpty,
        file: FileHandle,
        lock: Lock,
        may_wait: bool,
    ) {
        let tried = self.serve(request, |server| {
            self.wait_for_releases(request, server, file);
            let file = server.lock_file(file.0)?;
            // A lock on a host directory invalidates the file, which its last holder may have changed.
            match server.invalidator.forward_events(|| lock.set(&file, false)) {
                (Err(error), _) if may_wait && error == Errno::EAGAIN => {
                    Ok(Tried::MustWait(Arc::clone(&server.waiters), file))
                }
                (Ok(()), true) => Ok(Tried::MustInvalidate(Arc::clone(&server.invalidator))),
                (outcome, _) => outcome.map(|()| Tried::Done),
            }
        });
        answer!(self, reply, tried, tried => match tried {
            Tried::Done => reply.ok(),
            Tried::MustInvalidate(invalidator) => invalidator.after_queued(|| reply.ok()),
            Tried::MustWait(waiters, file) => {
                waiters.start(request.request_id(), reply, move || lock.set(&file, true).map_err(errno));
            }
        });
    }

    fn reply_empty(
        &self,
        request: &Request,
        reply: ReplyEmpty,
        work: impl FnOnce(&Server) -> Result<()>,
    ) {
        answer!(self, reply, self.serve(request, work), () => reply.ok());
    }

    fn reply_entry(
        &self,
        request: &Request,
        reply: ReplyEntry,
        work: impl FnOnce(&Server) -> Result<Entry>,
    ) {
        answer!(self, reply, self.serve(request, work), Entry { attributes, entry_ttl, attr_ttl } => {
            reply.entry_with_ttls(&attr_ttl, &entry_ttl, &attributes, GENERATION);
        });
    }

    fn make(
        &self,
        request: &Request,
        reply: ReplyEntry,
        at: (INodeNo, &OsStr),
        creator: Creator,
        make: impl FnOnce(lightfoot::Task, Location) -> Result<()>,
    ) {
        self.reply_entry(request, reply, |server| {
            let is_echo = server.pretence.is_echo(request.pid());
            server.make(at.0.0, at.1.as_bytes(), |at| {
                if is_echo { Ok(()) } else { make(server.creator_task(creator)?, at) }
            })
        });
    }

    fn remove(&self, request: &Request, reply: ReplyEmpty, at: (INodeNo, &OsStr), is_dir: bool) {
        self.reply_empty(request, reply, |server| match server.pretence.is_echo(request.pid()) {
            true => server.pretend_removal(),
            false => server.remove(at.0.0, at.1.as_bytes(), is_dir),
        });
    }

    fn reply_create(
        &self,
        request: &Request,
        reply: ReplyCreate,
        work: impl FnOnce(&Server) -> Result<(Entry, (u64, FopenFlags))>,
    ) {
        answer!(self, reply, self.serve(request, work), (Entry { attributes, entry_ttl, attr_ttl }, (fh, flags)) => {
            reply.created_with_ttls(&attr_ttl, &entry_ttl, &attributes, GENERATION, FileHandle(fh), flags);
        });
    }

    fn reply_xattr(
        &self,
        request: &Request,
        reply: ReplyXattr,
        capacity: u32,
        work: impl FnOnce(&Server) -> Result<Vec<u8>>,
    ) {
        answer!(self, reply, self.serve(request, work), data => match capacity as usize {
            0 => reply.size(data.len() as u32),
            capacity if capacity < data.len() => reply.error(fuser::Errno::ERANGE),
            _ => reply.data(&data),
        });
    }
}
