//! Listing an open directory: from a cookie, or from the file's own position as `getdents` does.
//!
//! A position counts `.` and `..`, which a back end's cookies do not. So 0 is the start, 1 follows `.`, 2
//! follows `..`, and cookies move up by two. The highest cookies cannot, since a position has 63 bits, and so
//! those from 2⁶² up stay as they are. Only the two just below that would be mistaken for others.

use super::io::update_access_time;
use crate::backend::{Caller, hide_error};
use crate::file::{FileKind, OpenDirectory, OpenFile};
use crate::mount::Place;
use crate::names::{Batch, Entry, Listed, NameBuffer};
use crate::sync::pin;
use crate::types::{Access, Errno, FileType, Metadata, Packed, Result, WatchMask};
use crate::walk::check_access;
use crate::watch::report;

const DOTS: u64 = 2;
const UNSHIFTED: u64 = 1 << 62;

/// `None` if it was opened after its removal.
fn directory(file: &OpenFile) -> Result<Option<&OpenDirectory>, Errno> {
    match &file.kind {
        FileKind::Path => Err(Errno::EBADF),
        FileKind::Regular(_) | FileKind::Pipe(_) | FileKind::Stream(_) => Err(Errno::ENOTDIR),
        FileKind::Directory(dir) => Ok(Some(dir)),
        FileKind::RemovedDirectory => Ok(None),
    }
}

fn note_listing(file: &OpenFile) {
    update_access_time(file);
    if !file.place.entry.is_removed() {
        report::file_used(&file.place, WatchMask::ACCESS);
    }
}

/// The entries that follow `cookie`, without `.` and `..`.
pub(crate) fn from_cookie(file: &OpenFile, user: &Caller, cookie: u64) -> Result<Batch> {
    let (dir, op) = (directory(file)?, file.place.begin_call(user)?);
    let batch = dir.map(|dir| dir.list(&op, &file.place, cookie)).transpose()?;
    note_listing(file);
    Ok(batch.unwrap_or_default())
}

fn dots(dir: &Entry, own_ino: u64) -> [Listed; 2] {
    let parent_ino = dir.parent(&pin()).map_or(own_ino, |parent| parent.node().word(Packed::INO));
    [(".", own_ino, 1), ("..", parent_ino, 2)].map(|(name, ino, cookie)| {
        let name = NameBuffer::from_slice(name.as_bytes());
        Listed { name, ino, file_type: FileType::Directory, cookie }
    })
}

/// The entries that follow `position`, each with its position as its cookie. Empty only at the end.
fn after(file: &OpenFile, user: &Caller, position: u64) -> Result<Vec<Listed>> {
    let (dir, op, entry) = (directory(file)?, file.place.begin_call(user)?, &file.place.entry);
    let dir = dir.filter(|_| !entry.is_removed()).ok_or(Errno::ENOENT)?;
    let dots = dots(entry, entry.node().word(Packed::INO));
    let mut entries: Vec<_> = dots.into_iter().filter(|dot| dot.cookie > position).collect();
    let mut next =
        Some(if position < UNSHIFTED { position.saturating_sub(DOTS) } else { position });
    while let Some(cookie) = next {
        let batch = dir.list(&op, &file.place, cookie)?;
        next = batch.next.filter(|_| batch.entries.is_empty());
        entries.extend(batch.entries.into_iter().map(|listed| {
            let shift = if listed.cookie < UNSHIFTED { DOTS } else { 0 };
            Listed { cookie: listed.cookie + shift, ..listed }
        }));
    }
    Ok(entries)
}

/// `getdents`: offers entries to `accept` until it refuses one or there are no more. Returns how many it took.
pub(crate) fn from_position(
    file: &OpenFile,
    user: &Caller,
    mut accept: impl FnMut(Listed) -> bool,
) -> Result<usize> {
    let (offset, mut taken) = (file.lock_offset(user)?, 0);
    'listing: loop {
        let entries = match after(file, user, offset.get()) {
            Err(error) if taken == 0 => return Err(error),
            Ok(entries) if !entries.is_empty() => entries,
            end => break end.map_or_else(hide_error, drop),
        };
        for listed in entries {
            let position = listed.cookie;
            if !accept(listed) {
                break 'listing;
            }
            offset.set(position);
            taken += 1;
        }
    }
    note_listing(file);
    Ok(taken)
}

/// `lstat` of a name in a directory.
pub(crate) fn stat_name(place: &Place, user: &Caller, name: &[u8]) -> Result<Metadata> {
    let (op, dir) = (place.begin_call(user)?, &place.entry);
    check_access(&op, dir, &op.rights(dir)?, Access::EXECUTE)?;
    let entry = op.lookup(dir, name, false)?.ok_or(Errno::ENOENT)?.entry;
    drop(op);
    let found = Place { entry, mount: place.mount.clone() };
    let found = found.covering().unwrap_or(found);
    let packed = found.begin_call(user)?.attributes(&found.entry)?;
    Ok(Metadata { packed, dev: found.sb().dev })
}
