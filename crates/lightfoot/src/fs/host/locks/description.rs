//! The open file description that carries one holder's locks on the host.
//!
//! The kernel ends a description's locks only when every process has closed it, and a fork copies each descriptor.
//! So the child of a fork closes these at once, or it would keep the locks after its parent's death. For the same
//! reason a holder unlocks before it closes: a child that is about to `exec` may still have its copy.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::fs::OFlags;

use crate::fs::host::reach::{Open, reopen};
use crate::fs::host::{as_owner, sys};
use crate::sync::{Creator, Inheritance, Mutex};
use crate::types::{Errno, Error, LockKind, Result};

/// Owns the descriptors that were opened for holders. A fork waits for this lock.
static OPENED: Mutex<BTreeMap<RawFd, OwnedFd>> = Mutex::new(BTreeMap::new());

pub(super) struct Description {
    fd: RawFd,
    /// `RDONLY`, `WRONLY` or `RDWR`.
    access: OFlags,
    /// The open file whose own descriptor this is, and the index into its `is_lent`. With none, it is in `OPENED`.
    lender: Option<(Arc<Open>, usize)>,
    creator: Creator,
}

#[expect(unsafe_code)]
fn close_in_children() {
    extern "C" fn close_all() {
        drop(std::mem::take(&mut *OPENED.lock()));
    }

    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    if !IS_REGISTERED.load(Acquire) {
        // SAFETY: the handler takes no arguments and does not unwind. It runs after those of `sync::fork`, which
        // were registered earlier, and so may lock. If two threads both register it, it merely runs twice.
        unsafe { libc::pthread_atfork(None, None, Some(close_all)) };
        IS_REGISTERED.store(true, Release);
    }
}

impl Description {
    /// Opens the file of `open` again, with the first of the access modes that it is allowed.
    fn reopen(open: &Open, modes: &[OFlags]) -> Result<Description> {
        let attempt = |access: OFlags| {
            // An append-only file needs `APPEND`. Without `NONBLOCK`, another process's lease would block this.
            let fd = reopen(&open.fd, access | OFlags::APPEND | OFlags::NONBLOCK)?;
            Result::<_>::Ok((fd, access))
        };
        let first = || match *modes {
            [preferred, other] => attempt(preferred).or_else(|_| attempt(other)),
            _ => attempt(modes[0]),
        };
        close_in_children();
        let (owned, access) = as_owner::retry(first)?;
        let fd = owned.as_raw_fd();
        OPENED.lock().insert(fd, owned);
        Ok(Description { fd, access, lender: None, creator: Creator::here(Inheritance::Never) })
    }

    /// A description for a holder of ranges, or else of a `flock`, that can take any lock that `open` can. With
    /// `must_read` it can take shared locks too.
    ///
    /// If the file's mode or the limit on descriptors forbids opening it again, `open` lends its own. That serves one
    /// holder of each kind, and a forked child shares it.
    pub(super) fn new(
        open: &Arc<Open>,
        is_for_ranges: bool,
        must_read: bool,
    ) -> Result<Description> {
        let access = sys(|| rustix::fs::fcntl_getfl(&open.fd))? & OFlags::RWMODE;
        let modes: &[OFlags] = match access {
            // An exclusive lock cannot be handed to another description, so be ready for a later shared one.
            OFlags::WRONLY if must_read => &[OFlags::RDWR],
            OFlags::WRONLY if is_for_ranges => &[OFlags::RDWR, OFlags::WRONLY],
            _ => &[access],
        };
        Description::reopen(open, modes).or_else(|error| {
            let index = usize::from(is_for_ranges);
            let may_lend = modes.contains(&access) && open.creator.refusal().is_none();
            if !may_lend || open.is_lent[index].swap(true, Relaxed) {
                let reason = format!("a lock needs the host's file to be opened again: {error}");
                return Err(Error::with_reason(Errno::ENOLCK, reason));
            }
            let lender = Some((Arc::clone(open), index));
            Ok(Description { fd: open.fd.as_raw_fd(), access, lender, creator: open.creator })
        })
    }

    /// `None` in the child of a fork, to which the locks do not belong.
    pub(super) fn fd(&self) -> Option<RawFd> {
        self.creator.refusal().is_none().then_some(self.fd)
    }

    /// Whether its access mode lets it lock a range in this way.
    pub(super) fn allows(&self, kind: LockKind) -> bool {
        self.access != if kind == LockKind::Shared { OFlags::WRONLY } else { OFlags::RDONLY }
    }
}

impl Drop for Description {
    fn drop(&mut self) {
        match &self.lender {
            Some((open, index)) => open.is_lent[*index].store(false, Relaxed),
            None => {
                // A close may block, so it comes after unlocking.
                let owned = self.fd().and_then(|fd| OPENED.lock().remove(&fd));
                drop(owned);
            }
        }
    }
}
