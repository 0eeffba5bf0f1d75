//! The answers to the [echo](crate::echo) thread's requests. None of those changes anything.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use lightfoot::{Errno, FileType, Result};
use parking_lot::Mutex;

use super::{Entry, Server};
use crate::attributes::blank_attr;

/// The node id of a file that has gone before the kernel knew it.
const PHANTOM: u64 = u64::MAX - 1;

/// What the echo thread's next lookup of a name is to find.
#[derive(Clone, Copy)]
pub(crate) enum Former {
    Nothing,
    /// A file of this type. With a node id, the kernel has the very inode.
    File(FileType, Option<u64>),
}

/// A directory, a name in it, and the answer.
type Lie = (u64, Box<[u8]>, Former);

#[derive(Default)]
pub(crate) struct Pretence {
    /// The echo thread's id, or 0.
    pub(crate) thread: AtomicU32,
    /// A request has come with that id, so the kernel numbers threads as this process does.
    pub(crate) is_recognised: AtomicBool,
    pub(crate) former: Mutex<Option<Lie>>,
    /// The kernel has been told of a former file, so its removal is not of a cached name.
    pub(crate) is_told: AtomicBool,
}

impl Pretence {
    pub(crate) fn is_echo(&self, thread: u32) -> bool {
        let is_echo = thread != 0 && self.thread.load(SeqCst) == thread;
        is_echo.then(|| self.is_recognised.store(true, SeqCst)).is_some()
    }
}

fn uncached(attributes: fuser::FileAttr) -> Entry {
    Entry { attributes, entry_ttl: Duration::ZERO, attr_ttl: Duration::ZERO }
}

impl Server {
    /// It tells the truth where a lie would take a name from a directory or a file that programs may be using.
    pub(crate) fn pretend_lookup(&self, parent: u64, name: &[u8]) -> Result<Entry> {
        let pretence = self.pretence.former.lock();
        let now = self.describe_name(parent, name);
        match pretence.as_ref().filter(|at| (at.0, &*at.1) == (parent, name)).map(|at| at.2) {
            Some(Former::Nothing)
                if now.is_some_and(|(id, _)| self.nodes.with(id, |_| ()).is_none()) =>
            {
                Ok(uncached(blank_attr(0, FileType::File)))
            }
            Some(Former::File(file_type, id)) if now.is_none_or(|(_, found)| !found.is_dir()) => {
                let id = id.filter(|&id| self.nodes.count_lookup(id)).unwrap_or(PHANTOM);
                let attributes =
                    self.attributes(id).map_or_else(|_| blank_attr(id, file_type), |found| found.0);
                self.pretence.is_told.store(true, SeqCst);
                let (uid, gid) = self.attributes(parent).map(|(dir, _)| (dir.uid, dir.gid))?;
                Ok(uncached(fuser::FileAttr { nlink: 1, uid, gid, ..attributes }))
            }
            _ => {
                self.pretence.is_told.store(false, SeqCst);
                self.lookup(parent, name)
            }
        }
    }

    pub(crate) fn pretend_removal(&self) -> Result<()> {
        if self.pretence.is_told.swap(false, SeqCst) { Ok(()) } else { Err(Errno::ENOENT.into()) }
    }

    /// The node id and the type of the file at a name.
    pub(crate) fn describe_name(&self, parent: u64, name: &[u8]) -> Option<(u64, FileType)> {
        let dir = self.nodes.handle(parent).ok()?;
        Some((
            self.id_at(dir.at(name))?,
            self.task.handle(dir.at(name).follow(false)).ok()?.file_type(),
        ))
    }
}
