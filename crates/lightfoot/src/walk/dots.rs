//! Crossing mounts, and where `..` leads.

use super::mode::{Step, Stop};
use super::recorder::Recorder;
use crate::backend::Credentials;
use crate::mount::PlaceRef;
use crate::sync::Guard;
use crate::testing::{Stall, stall};
use crate::types::{Errno, Resolve};

/// The root of the topmost mount on `at`, or `at` itself.
#[inline]
pub(super) fn descend<'g>(
    mut at: PlaceRef<'g>,
    resolve: Resolve,
    who: &Credentials,
    guard: &'g Guard,
    recorder: Recorder,
) -> Step<PlaceRef<'g>> {
    while let Some(above) = at.covered_by(guard) {
        if resolve.contains(Resolve::NO_XDEV) {
            return Err(Errno::EXDEV.into());
        }
        stall(Stall::BeforeCrossing);
        recorder.note_place(above);
        // If the mount was moved before its version was noted, nothing would invalidate the record. So
        // check again that it is still here.
        if recorder.is_recording() && at.covered_by(guard) != Some(above) {
            recorder.abandon();
        }
        at = above;
    }
    if at.was_covered(guard) && !who.is_privileged() {
        return Err(Errno::EACCES.into());
    }
    Ok(at)
}

/// The parent of `start`, before any mounts on it are crossed. At `root`, and at the top of the
/// mounts, that is `start` itself.
pub(super) fn ascend<'g>(
    start: PlaceRef<'g>,
    root: PlaceRef<'_>,
    resolve: Resolve,
    guard: &'g Guard,
    recorder: Recorder,
) -> Step<PlaceRef<'g>> {
    let mut at = start;
    while at != root && at.is_mount_root() {
        recorder.abandon();
        match at.mount_point(guard) {
            Some(point) => at = point,
            None => return Ok(start),
        }
    }
    if at == root {
        return Ok(start);
    }
    if at != start && resolve.contains(Resolve::NO_XDEV) {
        return Err(Errno::EXDEV.into());
    }
    let parent = PlaceRef { entry: at.entry.parent(guard).ok_or(Stop::Conflict)?, ..at };
    recorder.note_place(parent);
    check_connected(parent, guard, recorder)
}

/// ENOENT for a directory that was moved out from under the root of a bind mount.
pub(super) fn check_connected<'g>(
    dir: PlaceRef<'g>,
    guard: &'g Guard,
    recorder: Recorder,
) -> Step<PlaceRef<'g>> {
    let root = dir.mount.root();
    if root.parent(guard).is_some() {
        let mut entry = dir.entry;
        while entry != root {
            entry = entry.parent(guard).ok_or(Errno::ENOENT)?;
            recorder.note_entry(entry);
        }
    }
    Ok(dir)
}
