//! The vocabulary of watching. Its numbers are inotify's.

use std::ffi::OsString;

use super::flags::flags;
use super::os_string;

flags! {
    /// The kinds of event, and the options of a watch: inotify's `IN_` constants.
    WatchMask {
        /// The file was read, or the directory was listed.
        ACCESS = 0x1;
        /// The file was written or truncated.
        MODIFY = 0x2;
        /// Its mode, owner, times, link count or extended attributes changed.
        ATTRIB = 0x4;
        /// A file that was open for writing was closed.
        CLOSE_WRITE = 0x8;
        /// A file that was not open for writing was closed.
        CLOSE_NOWRITE = 0x10;
        /// It was opened.
        OPEN = 0x20;
        /// A name was moved away. The `MOVED_TO` of the same rename has the same cookie.
        MOVED_FROM = 0x40;
        /// A name was moved here.
        MOVED_TO = 0x80;
        /// A name was made.
        CREATE = 0x100;
        /// A name was removed.
        DELETE = 0x200;
        /// The watched file itself is gone.
        DELETE_SELF = 0x400;
        /// The watched file itself was renamed.
        MOVE_SELF = 0x800;
        /// Every kind above.
        ALL_EVENTS = 0xfff;
        /// Always reported: the filesystem was unmounted.
        UNMOUNT = 0x2000;
        /// Always reported: the queue was full, and events were lost.
        Q_OVERFLOW = 0x4000;
        /// Always reported: the watch has ended.
        IGNORED = 0x8000;
        /// An option: ENOTDIR unless it is a directory.
        ONLYDIR = 0x100_0000;
        /// An option: watch a symlink itself.
        DONT_FOLLOW = 0x200_0000;
        /// An option: report no I/O on files that have lost their names.
        EXCL_UNLINK = 0x400_0000;
        /// An option: EEXIST if the watcher watches this file already.
        MASK_CREATE = 0x1000_0000;
        /// An option: add to the kinds that the watcher has for this file, instead of replacing them.
        MASK_ADD = 0x2000_0000;
        /// Set in an event that is about a directory.
        ISDIR = 0x4000_0000;
        /// An option: end the watch after its first event.
        ONESHOT = 0x8000_0000;
    }
}

/// Names one watch of a watcher: inotify's watch descriptor. The first is 1, and none is reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WatchId(pub i32);

/// Something that has happened to a watched file, or in a watched directory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WatchEvent {
    /// The watch. It is -1 for [`WatchMask::Q_OVERFLOW`].
    pub id: WatchId,
    /// The kind, and perhaps [`WatchMask::ISDIR`].
    pub mask: WatchMask,
    /// Pairs the two halves of a rename. It is 0 in any other event.
    pub cookie: u32,
    /// The name in the watched directory, or the path from the top of a watched subtree. It is empty if the
    /// event is about the watched file itself.
    pub name: Vec<u8>,
}

impl WatchEvent {
    /// [`WatchEvent::name`], for joining to a path.
    pub fn file_name(&self) -> OsString {
        os_string(self.name.clone())
    }
}
