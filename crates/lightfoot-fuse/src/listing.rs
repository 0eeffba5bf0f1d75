//! Open directories.

use std::iter::Peekable;
use std::sync::Arc;

use fuser::FopenFlags;
use lightfoot::{File, FileType, OpenFlags, OpenOptions, ReadDir, Result};
use parking_lot::Mutex;

use crate::files::UNOPENED;
use crate::numbered::Numbered;
use crate::server::Server;

/// The offsets after `.` and after `..`. A cookie is either by a chance of 2⁻⁶².
const AFTER_DOTS: [u64; 2] = [i64::MAX as u64 - 2, i64::MAX as u64 - 1];

pub(crate) type Listings = Numbered<Listing>;

pub(crate) struct Listing {
    pub(crate) dir: File,
    /// Where the last request ended, which is where the next starts as a rule.
    rest: Mutex<Option<(u64, Peekable<ReadDir>)>>,
}

pub(crate) struct Listed<'a> {
    pub(crate) name: &'a [u8],
    pub(crate) id: u64,
    pub(crate) file_type: FileType,
    /// The offset that resumes after it.
    pub(crate) next: u64,
}

impl Server {
    fn new_listing(&self, id: u64) -> Result<Listing> {
        let options = OpenOptions::from_flags(OpenFlags::DIRECTORY);
        Ok(Listing {
            dir: self.task.open_with(self.nodes.handle(id)?, &options)?,
            rest: Mutex::new(None),
        })
    }

    pub(crate) fn listing(&self, id: u64, number: u64, offset: u64) -> Result<Arc<Listing>> {
        if number != UNOPENED {
            return self.listings.get(number);
        }
        match self.kept_listings.get(id).filter(|_| offset != 0) {
            Some(kept) => Ok(kept),
            None => Ok(self.kept_listings.keep(id, Arc::new(self.new_listing(id)?))),
        }
    }

    pub(crate) fn open_dir(&self, id: u64) -> Result<(u64, FopenFlags)> {
        let listing = self.new_listing(id)?;
        let handle = listing.dir.handle();
        // The kernel drops a listing when the directory's time changes, or when it is told to.
        let is_cached =
            !self.mount(&handle)?.is_virtual && !handle.attribute_lease().remaining().is_zero();
        let flags = if is_cached {
            FopenFlags::FOPEN_CACHE_DIR | FopenFlags::FOPEN_KEEP_CACHE
        } else {
            FopenFlags::empty()
        };
        Ok((self.listings.add(listing), flags))
    }

    /// Offers `take` each entry from `offset`, until it has no room for one.
    pub(crate) fn list(
        &self,
        id: u64,
        number: u64,
        mut offset: u64,
        mut take: impl FnMut(Listed) -> bool,
    ) -> Result<()> {
        let listing = self.listing(id, number, offset)?;
        let parent = self.nodes.with(id, |node| Some(node.names.last()?.0)).flatten().unwrap_or(id);
        for (from, name, id, next) in
            [(0, &b"."[..], id, AFTER_DOTS[0]), (AFTER_DOTS[0], b"..", parent, AFTER_DOTS[1])]
        {
            if offset == from {
                if !take(Listed { name, id, file_type: FileType::Directory, next }) {
                    return Ok(());
                }
                offset = next;
            }
        }
        let (numbering, mut rest) =
            (self.mount(&listing.dir.handle())?.numbering, listing.rest.lock());
        let cookie = if offset == AFTER_DOTS[1] { 0 } else { offset };
        let known = rest.take().filter(|rest| rest.0 == cookie && cookie != 0);
        let (cookie, entries) =
            rest.insert(known.unwrap_or_else(|| (cookie, listing.dir.read_dir(cookie).peekable())));
        while let Some(entry) = entries.peek() {
            let entry = entry.as_ref().map_err(Clone::clone)?;
            if !take(Listed {
                name: entry.name(),
                id: numbering.id(entry.ino()),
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
