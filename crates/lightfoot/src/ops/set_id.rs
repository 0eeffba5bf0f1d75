//! When the set-user-id and set-group-id bits are inherited, and when they are cleared.

use crate::backend::Credentials;
use crate::types::{FileType, Packed, Rights};

pub(super) const SET_UID: u32 = 0o4000;
pub(super) const SET_GID: u32 = 0o2000;
pub(super) const GROUP_EXECUTE: u32 = 0o010;

/// The mode and group of a new node in a directory with the attributes `dir`.
#[inline]
pub(super) fn inherit(
    dir: &Rights,
    credentials: &Credentials,
    file_type: FileType,
    mode: u32,
) -> (u32, u32) {
    if dir.mode() & SET_GID == 0 {
        (mode, credentials.gid())
    } else if file_type.is_dir() {
        (mode | SET_GID, dir.gid())
    } else if mode & GROUP_EXECUTE != 0 && !credentials.acts_for_group(dir.gid()) {
        (mode & !SET_GID, dir.gid())
    } else {
        (mode, dir.gid())
    }
}

/// The mode without its set-id bits, if it has any to lose. Without group execution, the
/// set-group-id bit makes no program set-id, and a member of the group may keep it.
pub(super) fn cleared(attributes: &Packed, credentials: &Credentials) -> Option<u32> {
    let mode = attributes.mode();
    let keeps_gid = mode & GROUP_EXECUTE == 0 && credentials.acts_for_group(attributes.gid());
    let lost = mode & (SET_UID | if keeps_gid { 0 } else { SET_GID });
    (lost != 0).then_some(mode & !lost)
}

/// The mode that a regular file has after the caller changes its contents, if that differs.
#[inline]
pub(super) fn after_write(attributes: &Packed, credentials: &Credentials) -> Option<u32> {
    if attributes.mode() & (SET_UID | SET_GID) == 0 || credentials.is_privileged() {
        return None;
    }
    cleared(attributes, credentials)
}

/// `mode` as the caller may set it on a file of the group `gid`.
pub(super) fn settable(mode: u32, gid: u32, credentials: &Credentials) -> u32 {
    if credentials.acts_for_group(gid) { mode } else { mode & !SET_GID }
}
