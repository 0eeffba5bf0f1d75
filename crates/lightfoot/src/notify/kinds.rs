//! Converts between lightfoot's kinds of event and error, and notify's.

use ::notify::event::{
    AccessKind, AccessMode, CreateKind, DataChange, MetadataKind, ModifyKind, RemoveKind,
    RenameMode,
};
use ::notify::{Error, ErrorKind, EventKind, EventKindMask};

use crate::{Errno, WatchMask};

/// What to watch for. Removals and renames are always needed, to keep track of paths.
pub(super) fn mask_for(kinds: EventKindMask) -> WatchMask {
    let optional = [
        (EventKindMask::CREATE, WatchMask::CREATE),
        (EventKindMask::MODIFY_DATA, WatchMask::MODIFY),
        (EventKindMask::MODIFY_META, WatchMask::ATTRIB),
        (EventKindMask::ACCESS_OPEN, WatchMask::OPEN),
        (EventKindMask::ACCESS_CLOSE, WatchMask::CLOSE_WRITE),
        (EventKindMask::ACCESS_CLOSE_NOWRITE, WatchMask::CLOSE_NOWRITE),
    ];
    let needed = WatchMask::DELETE
        | WatchMask::DELETE_SELF
        | WatchMask::MOVED_FROM
        | WatchMask::MOVED_TO
        | WatchMask::MOVE_SELF;
    optional.into_iter().fold(needed, |all, (kind, mask)| all | mask.when(kinds.intersects(kind)))
}

/// One event can have several kinds, as when a truncation also clears a set-id bit.
pub(super) fn kinds_of(mask: WatchMask, is_dir: bool) -> impl Iterator<Item = EventKind> {
    let (created, removed) = match is_dir {
        true => (CreateKind::Folder, RemoveKind::Folder),
        false => (CreateKind::File, RemoveKind::File),
    };
    let all = [
        (WatchMask::MOVED_FROM | WatchMask::MOVE_SELF, renamed(RenameMode::From)),
        (WatchMask::MOVED_TO, renamed(RenameMode::To)),
        (WatchMask::CREATE, EventKind::Create(created)),
        (WatchMask::DELETE | WatchMask::DELETE_SELF, EventKind::Remove(removed)),
        (WatchMask::UNMOUNT, EventKind::Remove(RemoveKind::Other)),
        (WatchMask::MODIFY, EventKind::Modify(ModifyKind::Data(DataChange::Any))),
        (WatchMask::CLOSE_WRITE, EventKind::Access(AccessKind::Close(AccessMode::Write))),
        (WatchMask::CLOSE_NOWRITE, EventKind::Access(AccessKind::Close(AccessMode::Read))),
        (WatchMask::ATTRIB, EventKind::Modify(ModifyKind::Metadata(MetadataKind::Any))),
        (WatchMask::OPEN, EventKind::Access(AccessKind::Open(AccessMode::Any))),
    ];
    all.into_iter().filter(move |(bits, _)| mask.intersects(*bits)).map(|(_, kind)| kind)
}

pub(super) fn renamed(mode: RenameMode) -> EventKind {
    EventKind::Modify(ModifyKind::Name(mode))
}

pub(super) fn to_notify(error: crate::Error) -> Error {
    match error.errno() {
        Errno::ENOSPC => Error::new(ErrorKind::MaxFilesWatch),
        _ => Error::io_watch(error.into()),
    }
}
