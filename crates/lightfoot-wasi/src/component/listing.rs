//! A component's listing of a directory.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use lightfoot::{DirEntry, Errno, FileType, ReadDir, Result};

use crate::descriptor::Descriptor;
use crate::guest::Guest;
use crate::wait::{Mode, Pending, hop};

/// How many entries one hop fetches.
const BATCH: usize = 256;

type Batch = VecDeque<Result<DirEntry>>;

pub(crate) struct Listing {
    /// `None` while a hop has it.
    entries: Option<ReadDir>,
    hops: bool,
    pending: Option<Pending<(ReadDir, Batch)>>,
    batch: Batch,
    /// A listing keeps the directory open and holds a batch of names, so it counts as a descriptor.
    _counted: Arc<Guest>,
}

impl Listing {
    pub(crate) fn new(mode: Mode, dir: &Descriptor) -> Result<Listing> {
        if !dir.is_dir() {
            return Err(Errno::ENOTDIR.into());
        }
        Ok(Listing {
            _counted: dir.guest.report(dir.guest.reserve())?,
            entries: Some(dir.file.read_dir(0)),
            hops: mode.hops(dir),
            pending: None,
            batch: Batch::new(),
        })
    }

    /// A name that is not UTF-8 is an error, after which the listing goes on.
    pub(crate) fn poll_next(
        &mut self,
        context: &mut Context,
    ) -> Poll<Result<Option<(FileType, String)>>> {
        let next = match self.hops {
            true => ready!(self.poll_batch(context)),
            false => self.entries.as_mut().and_then(Iterator::next),
        };
        let Some(entry) = next.transpose()? else { return Poll::Ready(Ok(None)) };
        let name = str::from_utf8(entry.name()).map_err(|_| Errno::EILSEQ)?;
        Poll::Ready(Ok(Some((entry.file_type(), name.to_owned()))))
    }

    fn poll_batch(&mut self, context: &mut Context) -> Poll<Option<Result<DirEntry>>> {
        if let Some(mut entries) = self.entries.take_if(|_| self.batch.is_empty()) {
            self.pending = Some(hop(move || {
                let batch = entries.by_ref().take(BATCH).collect();
                (entries, batch)
            }));
        }
        if let Some(pending) = &mut self.pending {
            let (entries, batch) = ready!(pending.as_mut().poll(context));
            (self.entries, self.batch, self.pending) = (Some(entries), batch, None);
        }
        Poll::Ready(self.batch.pop_front())
    }
}
