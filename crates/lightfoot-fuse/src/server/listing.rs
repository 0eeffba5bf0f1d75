//! The requests on open directories: OPENDIR and READDIR.
//!
//! The offsets that the kernel sees are the back end's cookies. Lightfoot's listings have no `.` or
//! `..`, so those two are added here, with offsets of their own.

use std::sync::Arc;

use fuser::FopenFlags;
use lightfoot::{FileType, OpenFlags, OpenOptions, Result};
use parking_lot::Mutex;

use super::Server;
use crate::fh_table::NO_FH;
use crate::open::OpenDir;

/// The offsets after `.` and after `..`. A back end's cookie equals one of them with a chance of
/// 2⁻⁶².
const AFTER_DOTS: [u64; 2] = [i64::MAX as u64 - 2, i64::MAX as u64 - 1];

pub(crate) struct DirEntry<'a> {
    pub(crate) name: &'a [u8],
    pub(crate) id: u64,
    pub(crate) file_type: FileType,
    /// The offset at which the listing resumes after this entry.
    pub(crate) next: u64,
}

impl Server {
    fn new_open_dir(&self, id: u64) -> Result<OpenDir> {
        let options = OpenOptions::from_flags(OpenFlags::DIRECTORY);
        Ok(OpenDir {
            dir: self
                .on_node(id, |dir| self.task.open_with(dir, &options))?
                .keeping_process_locks(),
            cursor: Mutex::new(None),
        })
    }

    /// The open directory for a request. With `NO_FH`, a listing from offset 0 opens it again.
    pub(crate) fn get_dir(&self, id: u64, fh: u64, offset: u64) -> Result<Arc<OpenDir>> {
        if fh != NO_FH {
            return self.dirs.get(fh);
        }
        match self.cached_dirs.get(id).filter(|_| offset != 0) {
            Some(cached) => Ok(cached),
            None => Ok(self.cached_dirs.insert(id, Arc::new(self.new_open_dir(id)?))),
        }
    }

    pub(crate) fn open_dir(&self, id: u64) -> Result<(u64, FopenFlags)> {
        let open_dir = self.new_open_dir(id)?;
        let handle = open_dir.dir.handle();
        // The kernel drops a cached listing when the directory's mtime changes, or on a
        // notification.
        let is_cached = !handle.has_faults()
            && !self.mount_of(&handle)?.is_virtual
            && !handle.attribute_lease().remaining().is_zero();
        let flags = if is_cached {
            FopenFlags::FOPEN_CACHE_DIR | FopenFlags::FOPEN_KEEP_CACHE
        } else {
            FopenFlags::empty()
        };
        Ok((self.dirs.add(open_dir), flags))
    }

    /// Passes each entry from `offset` on to `emit`, until `emit` returns false because the reply
    /// is full.
    pub(crate) fn list(
        &self,
        id: u64,
        fh: u64,
        mut offset: u64,
        mut emit: impl FnMut(DirEntry) -> bool,
    ) -> Result<()> {
        let open_dir = self.get_dir(id, fh, offset)?;
        let parent = self.nodes.with(id, |node| Some(node.names.last()?.0)).flatten().unwrap_or(id);
        for (from, name, id, next) in
            [(0, &b"."[..], id, AFTER_DOTS[0]), (AFTER_DOTS[0], b"..", parent, AFTER_DOTS[1])]
        {
            if offset == from {
                if !emit(DirEntry { name, id, file_type: FileType::Directory, next }) {
                    return Ok(());
                }
                offset = next;
            }
        }
        let (ino_map, mut cursor) =
            (self.mount_of(&open_dir.dir.handle())?.ino_map, open_dir.cursor.lock());
        let cookie = if offset == AFTER_DOTS[1] { 0 } else { offset };
        let known = cursor.take().filter(|cursor| cursor.0 == cookie && cookie != 0);
        let (cookie, entries) = cursor
            .insert(known.unwrap_or_else(|| (cookie, open_dir.dir.read_dir(cookie).peekable())));
        while let Some(entry) = entries.peek() {
            let entry = entry.as_ref().map_err(Clone::clone)?;
            if !emit(DirEntry {
                name: entry.name(),
                id: self.nodes.id(ino_map, entry.ino()),
                file_type: entry.file_type(),
                next: entry.cookie(),
            }) {
                break;
            }
            *cookie = entry.cookie();
            entries.next();
        }
        Ok(())
    }
}
