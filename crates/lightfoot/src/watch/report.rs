//! Which watches hear of which call: Linux's `fsnotify_*` hooks.
//!
//! Each function does nothing but one load unless the filesystem has a watch.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::marks::{Marks, Occurrence};
use super::subtree::{self, Origin};
use crate::backend::Changes;
use crate::mount::Place;
use crate::names::{ActiveCall, Entry, TreeLock};
use crate::sync::{Shared, pin};
use crate::types::{FileType, SetTime, WatchMask};

/// A name, and the directory that it is in.
pub(crate) type Named<'a> = (&'a Shared<Entry>, &'a [u8]);

fn origin<'a>(op: &'a ActiveCall, lock: Option<&TreeLock>) -> Origin<'a> {
    Origin { sb: op.sb, gate: op.call.gate, has_tree_lock: lock.is_some() }
}

/// An open, a close or I/O on the file that is open at `place`.
#[inline(always)]
pub(crate) fn file_used(place: &Place, mask: WatchMask) {
    if place.sb().watched.are_any() {
        on_file(
            Origin { sb: place.sb(), gate: place.mount.gate(), has_tree_lock: false },
            &place.entry,
            mask,
            true,
        );
    }
}

/// A change to a file that is not made through an open file.
#[inline(always)]
pub(crate) fn file_changed(op: &ActiveCall, entry: &Shared<Entry>, mask: WatchMask) {
    if op.sb.watched.are_any() {
        on_file(origin(op, None), entry, mask, false);
    }
}

#[inline(always)]
pub(crate) fn attributes_changed(op: &ActiveCall, entry: &Shared<Entry>, changes: &Changes) {
    if op.sb.watched.are_any() {
        on_file(origin(op, None), entry, mask_of(changes), false);
    }
}

#[cold]
fn mask_of(changes: &Changes) -> WatchMask {
    // Setting just one of the times counts as the access or the write that would have set it.
    let times = match [changes.accessed, changes.modified].map(|time| time != SetTime::Keep) {
        [true, true] => WatchMask::ATTRIB,
        [true, false] => WatchMask::ACCESS,
        [false, true] => WatchMask::MODIFY,
        [false, false] => WatchMask::empty(),
    };
    let is_attribute =
        changes.mode.or(changes.uid).or(changes.gid).is_some() || changes.flags.is_some();
    times | WatchMask::ATTRIB.when(is_attribute) | WatchMask::MODIFY.when(changes.size.is_some())
}

#[inline(always)]
pub(crate) fn created(op: &ActiveCall, at: Named, entry: &Entry, lock: Option<&TreeLock>) {
    if op.sb.watched.are_any() {
        on_name(origin(op, lock), at, entry, WatchMask::CREATE, 0);
    }
}

pub(crate) fn linked(op: &ActiveCall, at: Named, source: &Shared<Entry>) {
    if op.sb.watched.are_any() {
        on_self(source, WatchMask::ATTRIB);
        on_name(origin(op, None), at, source, WatchMask::CREATE, 0);
    }
}

#[inline(always)]
pub(crate) fn removed(op: &ActiveCall, at: Named, entry: &Shared<Entry>) {
    #[cold]
    fn report(op: &ActiveCall, at: Named, entry: &Shared<Entry>) {
        if !entry.is_dir() {
            on_self(entry, WatchMask::ATTRIB);
        }
        // Linux lets go of an entry that nobody else uses before it reports the removal.
        if entry.is_sole() {
            entry.node().entry_released();
        }
        on_name(origin(op, None), at, entry, WatchMask::DELETE, 0);
    }
    if op.sb.watched.are_any() {
        report(op, at, entry);
    }
}

/// `entry` has moved, and has taken the place of `replaced`.
#[inline(always)]
pub(crate) fn moved(
    op: &ActiveCall,
    [from, to]: [Named; 2],
    entry: &Shared<Entry>,
    replaced: Option<&Shared<Entry>>,
    lock: Option<&TreeLock>,
) {
    static LAST_COOKIE: AtomicU32 = AtomicU32::new(0);
    if op.sb.watched.are_any() {
        std::hint::cold_path();
        let cookie = LAST_COOKIE.fetch_add(1, Relaxed) % u32::MAX + 1;
        on_name(origin(op, lock), from, entry, WatchMask::MOVED_FROM, cookie);
        on_name(origin(op, lock), to, entry, WatchMask::MOVED_TO, cookie);
        replaced.inspect(|replaced| on_self(replaced, WatchMask::ATTRIB | dir_bit(replaced)));
        on_self(entry, WatchMask::MOVE_SELF);
    }
}

fn dir_bit(entry: &Entry) -> WatchMask {
    WatchMask::ISDIR.when(entry.is_dir())
}

/// Tells the watches on the node of `entry` itself.
fn tell(entry: &Shared<Entry>, event: &Occurrence) {
    if let Some(marks) = entry.node().extension::<Marks>() {
        marks.deliver(event);
        marks.let_go();
    }
}

#[cold]
fn on_self(entry: &Shared<Entry>, mask: WatchMask) {
    tell(entry, &Occurrence { mask, cookie: 0, name: b"", is_unlinked: false });
}

#[cold]
fn on_name(origin: Origin, (dir, name): Named, entry: &Entry, mask: WatchMask, cookie: u32) {
    in_directory(
        origin,
        dir,
        &Occurrence { mask: mask | dir_bit(entry), cookie, name, is_unlinked: false },
    );
}

/// Tells the watches on the directory that `entry` is in, and then those on the file.
#[cold]
fn on_file(origin: Origin, entry: &Shared<Entry>, mask: WatchMask, is_io: bool) {
    let is_unlinked = is_io && entry.is_detached();
    let event = Occurrence { mask: mask | dir_bit(entry), cookie: 0, name: b"", is_unlinked };
    // As on Linux, the right to watch a directory does not show when a device or FIFO in it is used.
    let is_private = is_io
        && mask.intersects(WatchMask::ACCESS | WatchMask::MODIFY)
        && !matches!(entry.node().file_type(), FileType::File | FileType::Directory);
    let may_be_heard = origin.sb.watched.has_trees()
        || entry.parent(&pin()).is_some_and(|dir| dir.node().has_extensions());
    if may_be_heard
        && !is_private
        && let Some((dir, name)) = entry.parent_and_name()
    {
        let named = Occurrence { name: &name, ..event };
        if entry.is_dir() && origin.sb.watched.has_trees() {
            tell(&dir, &named);
            subtree::report_on_dir(origin, entry, &event);
        } else {
            in_directory(origin, &dir, &named);
        }
    }
    tell(entry, &event);
}

/// Tells the watches on `dir`, and those on the subtrees that it lies in.
fn in_directory(origin: Origin, dir: &Shared<Entry>, event: &Occurrence) {
    tell(dir, event);
    if origin.sb.watched.has_trees() {
        subtree::report(origin, dir, event);
    }
}
