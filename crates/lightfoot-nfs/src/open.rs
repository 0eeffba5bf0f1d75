//! Opening and closing, of which the server is not told.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use lightfoot::backend::{Call, Inode};
use lightfoot::{Credentials, Errno, OpenFlags, Result};
use parking_lot::Mutex;

use crate::client::Client;
use crate::data::Reads;
use crate::listing::Cursor;
use crate::node::Node;
use crate::rpc::Caller;

/// Who has a file open. Its lock is held while the file loses a name, so an open comes either
/// before that, and the file is kept, or after, and is doubted.
#[derive(Default)]
pub struct Users {
    count: usize,
    pub writers: Vec<Credentials>,
    /// The number of its `.nfs` name.
    pub kept_as: Option<u64>,
    /// It has lost a name, perhaps its last, which a lookup under way may still have found.
    pub is_doubted: bool,
}

impl Users {
    pub fn need_a_name(&self) -> bool {
        self.count > 0 && self.kept_as.is_none()
    }
}

/// An open file or directory.
pub struct Open {
    /// All I/O is made in this user's name.
    pub(crate) opener: Credentials,
    pub(crate) reads: Mutex<Reads>,
    pub(crate) cursor: Mutex<Cursor>,
    is_file: bool,
    is_writer: bool,
    failures_seen: AtomicU64,
}

impl Open {
    fn directory(opener: &Credentials) -> Open {
        let (reads, cursor, failures_seen) = Default::default();
        Open {
            opener: opener.clone(),
            reads,
            cursor,
            is_file: false,
            is_writer: false,
            failures_seen,
        }
    }

    pub(crate) fn file(
        node: &Node,
        users: &mut Users,
        opener: &Credentials,
        flags: OpenFlags,
    ) -> Open {
        users.count += 1;
        users.writers.extend(flags.writes().then(|| opener.clone()));
        let failures_seen = node.failure_count().into();
        Open { is_file: true, is_writer: flags.writes(), failures_seen, ..Open::directory(opener) }
    }

    /// As on Linux, each file that was open when a write failed is told so once.
    pub(crate) fn check_writes(&self, node: &Node) -> Result<()> {
        match &*node.failures.lock() {
            Some((count, error)) if self.failures_seen.swap(*count, Relaxed) != *count => {
                Err(error.clone())
            }
            _ => Ok(()),
        }
    }
}

impl Client {
    pub fn open(&self, call: &Call, node: Inode<Arc<Node>>, flags: OpenFlags) -> Result<Open> {
        let caller = Caller::of(call);
        let mut users = caller.lock(&node.users)?;
        // A name has just been looked up afresh, and that has brought the attributes.
        if users.is_doubted || !call.is_by_name() {
            let (attributes, lease) = self.fetch_attributes(caller, &node)?;
            // A server may still answer for a file that it has removed.
            if attributes.nlink == 0 && users.kept_as.is_none() {
                return Err(Errno::ESTALE.into());
            }
            node.report(&attributes, lease);
            users.is_doubted = false;
        }
        Ok(match node.metadata().is_dir() {
            true => Open::directory(caller.who),
            false => Open::file(&node, &mut users, caller.who, flags),
        })
    }

    pub fn sync(&self, caller: Caller, node: &Node, open: &Open) -> Result<()> {
        self.commit(caller, node)?;
        open.check_writes(node)
    }

    pub fn close(&self, caller: Caller, node: &Node, open: &Open) -> Result<()> {
        if !open.is_file {
            return Ok(());
        }
        let synced = if open.is_writer { self.sync(caller, node, open) } else { Ok(()) };
        let mut users = caller.lock(&node.users)?;
        users.count -= 1;
        let own = users.writers.iter().position(|writer| open.is_writer && *writer == open.opener);
        own.map(|at| users.writers.swap_remove(at));
        if users.count == 0 {
            self.let_go(caller, &mut users);
        }
        synced
    }
}
