//! Reads inotify events and ends the leases that they affect. This runs on the watcher's thread as
//! events arrive, and on any thread that calls `catch_up`.

use std::collections::BTreeSet;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, ReadFlags};
use rustix::io::retry_on_intr;

use super::Shared;
use super::table::WatchTable;
use crate::fs::host::recent;
use crate::names::announce_after;

/// The size of an event without its name.
const EVENT_BYTES: u64 = 16;

/// The cached answers that a batch of events has made out of date.
#[derive(Default)]
struct Invalidations {
    everything: bool,
    names: BTreeSet<Vec<u8>>,
    /// Subtrees, in the order of their events. While lightfoot is moving a directory, the cache has
    /// it either still at the old path or already at the new one, so this order cannot miss it.
    trees: Vec<Vec<u8>>,
}

impl Shared {
    pub(super) fn listen(&self) {
        while !self.must_stop.load(SeqCst) {
            let mut sources = [
                PollFd::new(&self.inotify, PollFlags::IN),
                PollFd::new(&self.mounts[0], PollFlags::PRI),
                PollFd::new(&self.wake, PollFlags::IN),
            ];
            if poll(&mut sources, None).is_ok() && !sources[2].revents().is_empty() {
                let _ = rustix::io::read(&self.wake, &mut [0; 8]);
            }
            self.process_events();
        }
    }

    pub(super) fn ask_thread(&self, request: &AtomicBool) {
        request.store(true, SeqCst);
        let _ = rustix::io::write(&self.wake, &1_u64.to_ne_bytes());
    }

    /// Returns once every lease that is affected by an event so far has ended.
    pub(super) fn process_events(&self) {
        announce_after(|| self.end_leases());
    }

    fn end_leases(&self) {
        let _guard = self.event_lock.lock();
        let mut invalid = self.gather();
        invalid.everything |=
            self.must_invalidate_all.swap(false, SeqCst) | self.mounts_have_changed();
        if invalid.everything || !invalid.trees.is_empty() {
            self.moved_at.store(recent::now(), Relaxed);
        }
        if invalid.everything {
            return self.invalidate(b"", true);
        }
        // Subtrees first. Once a name's lease has ended, a lookup may detach what is cached below
        // it, and that could then no longer be found by path.
        invalid.trees.iter().for_each(|path| self.invalidate(path, true));
        invalid.names.iter().for_each(|path| self.invalidate(path, false));
    }

    fn invalidate(&self, path: &[u8], subtree: bool) {
        self.listeners.iter().for_each(|invalidator| invalidator.path(path, subtree));
    }

    /// The kernel does not say which mount has come or gone.
    fn mounts_have_changed(&self) -> bool {
        let mut table = [PollFd::new(&self.mounts[1], PollFlags::PRI)];
        retry_on_intr(|| poll(&mut table, Some(&Timespec::default()))) != Ok(0)
    }

    /// Reads the events that are queued now, and few more, so that a process which makes changes
    /// without pause cannot keep this thread here.
    fn gather(&self) -> Invalidations {
        let mut invalid = Invalidations::default();
        let mut waiting = rustix::io::ioctl_fionread(&self.inotify).unwrap_or(u64::MAX);
        let mut buffer = [MaybeUninit::uninit(); 8 << 10];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        while waiting > 0 || !events.is_buffer_empty() {
            let event = match events.next() {
                Ok(event) => event,
                Err(rustix::io::Errno::INTR) => continue,
                Err(_) => break,
            };
            let name = event.file_name().map_or(&[][..], |name| name.to_bytes());
            waiting = waiting.saturating_sub(EVENT_BYTES + name.len() as u64);
            let mut table = self.table.lock();
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                table.clear(&self.inotify);
                invalid.everything = true;
            } else {
                invalid.add(&mut table, event.wd(), event.events(), name);
            }
        }
        invalid
    }
}

impl Invalidations {
    /// `name` is empty if the event is about the watched file or directory itself.
    fn add(&mut self, table: &mut WatchTable, number: i32, flags: ReadFlags, name: &[u8]) {
        // No lease depends on a watch that has been removed.
        let Some(watch) = table.get_mut(number) else { return };
        watch.token.revoke();
        let has_ended = flags.contains(ReadFlags::IGNORED);
        // A directory that is removed or replaced is empty, and each name in it had its own event.
        let is_tree = flags.contains(ReadFlags::ISDIR)
            && flags.intersects(ReadFlags::MOVED_FROM | ReadFlags::MOVED_TO)
            || flags.contains(ReadFlags::UNMOUNT)
            || has_ended && watch.has_ambiguous_id;
        for dir in watch.paths() {
            let slash: &[u8] = if dir.is_empty() || name.is_empty() { b"" } else { b"/" };
            let path = [dir, slash, name].concat();
            if is_tree {
                self.trees.push(path);
            } else {
                self.names.insert(path);
            }
        }
        if has_ended {
            table.forget(number);
        }
    }
}
