//! The modification times that applied files get.
//!
//! A build tool takes a source for unchanged if it is older than the file that was built from it,
//! and the user may have built something while the change was pending. So each time that lies
//! between the start of the changes and now is moved to the present. The times keep their order, so
//! a file that was up to date inside the overlay stays so.

use std::time::{Duration, SystemTime};

use super::draft::Draft;
use crate::fs::overlay::view::{Likeness, LowerFile, MergedView};
use crate::types::{Clock, CoarseClock, Timestamp};

#[derive(Default)]
pub(crate) struct NewTimes {
    /// The times that are moved, sorted. Each becomes `now` plus its index in nanoseconds.
    moved: Vec<Timestamp>,
    now: Timestamp,
}

impl NewTimes {
    /// `since` is when the changes began, and `all` has every time that the apply would set.
    pub(super) fn new(
        clock: Option<&dyn Clock>,
        since: Timestamp,
        all: impl Iterator<Item = Timestamp>,
    ) -> NewTimes {
        // A caller's clock has nothing to do with the lower tree's, so no time is moved.
        if let Some(clock) = clock {
            return NewTimes { moved: Vec::new(), now: clock.now() };
        }
        let now = SystemTime::now().into();
        let mut moved: Vec<_> = all.filter(|time| (since..=now).contains(time)).collect();
        moved.sort_unstable();
        moved.dedup();
        NewTimes { moved, now }
    }

    fn of_rank(&self, rank: usize) -> Timestamp {
        Timestamp::from_nanos(self.now.to_nanos().saturating_add(rank as i64))
    }

    pub(crate) fn moved(&self, time: Timestamp) -> Timestamp {
        self.moved.binary_search(&time).map_or(time, |rank| self.of_rank(rank))
    }

    /// A time that is later than all the moved ones.
    pub(crate) fn latest(&self) -> Timestamp {
        self.of_rank(self.moved.len())
    }

    /// Waits until the coarse clock, which filesystems read and which lags by a few milliseconds,
    /// has passed the new times. A file that is written just after the apply must not look older
    /// than the applied ones.
    pub(crate) fn wait_until_past(&self) {
        for _ in 0..20 {
            if !self.moved.is_empty() && CoarseClock.now() <= self.latest() {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }
}

/// The paths and times of the lower text files that the user has edited since the program read
/// them, and later than `oldest`. The files that the program built from them are out of date, and
/// must still look so once their times have moved. So these times move too.
pub(super) fn edited_sources(view: MergedView, oldest: Timestamp) -> Vec<(Vec<u8>, Timestamp)> {
    let is_text = |file: &LowerFile| {
        let mut start = [0; 1024];
        let read = view.lower().open(&file.handle).and_then(|file| file.read_at(&mut start, 0));
        read.is_ok_and(|len| !start[..len].contains(&0))
    };
    view.store().filter_map_reads(|_, last_read| {
        if last_read.path.is_empty() || last_read.predates_reset {
            return None;
        }
        let (file, _) = view.lower().examine(&view.lower().handle(&last_read.path).ok()?).ok()?;
        let is_source = file.attributes.modified > oldest
            && file.attributes.file_type.is_file()
            && file.attributes.mode & 0o111 == 0
            && view.lower().likeness(&file, &last_read.fingerprint) == Likeness::Changed
            && is_text(&file);
        is_source.then(|| (last_read.path.clone(), file.attributes.modified))
    })
}

impl Draft<'_> {
    /// The modification times that the overlay has set on the files and directories that are
    /// written.
    pub(super) fn own_times(&self) -> impl Iterator<Item = Timestamp> {
        let items = self
            .changes
            .iter()
            .map(|change| change.item)
            .chain(self.settings.iter().map(|setting| setting.0));
        let new = items
            .chain(self.dir_items.iter().map(|dir| dir.1))
            .filter_map(|item| self.items[item as usize].new.as_ref());
        new.filter_map(|new| {
            if new.has_original { new.differences.as_ref()?.modified } else { Some(new.modified) }
        })
    }
}
