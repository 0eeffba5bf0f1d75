//! The state of one open file or directory. NFSv3 has no OPEN call, so all of it is the client's.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use lightfoot::{Credentials, OpenFlags, Result};

use crate::dir_cursor::DirCursor;
use crate::lock::FairMutex;
use crate::node::{Node, OpenState};
use crate::read_ahead::ReadAhead;

/// An open file or directory.
pub struct OpenFile {
    /// All I/O is sent with these credentials.
    pub(crate) opener: Credentials,
    pub(crate) reads: FairMutex<ReadAhead>,
    pub(crate) cursor: FairMutex<DirCursor>,
    pub(crate) is_file: bool,
    pub(crate) is_writer: bool,
    write_errors_seen: AtomicU64,
}

impl OpenFile {
    pub(crate) fn directory(opener: &Credentials) -> OpenFile {
        let (reads, cursor, write_errors_seen) = Default::default();
        OpenFile {
            opener: opener.clone(),
            reads,
            cursor,
            is_file: false,
            is_writer: false,
            write_errors_seen,
        }
    }

    pub(crate) fn file(
        node: &Node,
        open_state: &mut OpenState,
        opener: &Credentials,
        flags: OpenFlags,
    ) -> OpenFile {
        open_state.count += 1;
        open_state.writers.extend(flags.writes().then(|| opener.clone()));
        let write_errors_seen = node.write_errors.count().into();
        OpenFile {
            is_file: true,
            is_writer: flags.writes(),
            write_errors_seen,
            ..OpenFile::directory(opener)
        }
    }

    /// Reports a failed write. As on Linux, each file that was open at the time reports it once.
    pub(crate) fn check_writes(&self, node: &Node) -> Result<()> {
        match &*node.write_errors.0.lock() {
            Some((count, error)) if self.write_errors_seen.swap(*count, Relaxed) != *count => {
                Err(error.clone())
            }
            _ => Ok(()),
        }
    }
}
