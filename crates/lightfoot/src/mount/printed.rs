//! The path of a place, as `getcwd` and `realpath` print it.

use super::{Place, PlaceRef};
use crate::sync::{Guard, pin};
use crate::types::{Errno, PATH_MAX, Result};

/// A place's path, with the two conditions that Linux's `d_path` and `getcwd` report besides.
pub(crate) struct Printed {
    pub(crate) path: Vec<u8>,
    /// The place has lost its name.
    pub(crate) is_deleted: bool,
    /// The place is not below the root, and the path starts from the top of its mounts.
    pub(crate) is_unreachable: bool,
}

/// One step up from a place.
enum Above<'g> {
    Root,
    /// There is no way further up: the place is the root of a mount that has no mount point.
    Top,
    MountPoint(PlaceRef<'g>),
    Parent,
}

#[inline]
fn above<'g>(at: PlaceRef<'g>, root: PlaceRef<'_>, guard: &'g Guard) -> Above<'g> {
    if at == root {
        Above::Root
    } else if at.is_mount_root() {
        at.mount_point(guard).map_or(Above::Top, Above::MountPoint)
    } else {
        Above::Parent
    }
}

/// A summary of one climb to the root. If two climbs agree, no entry on the way moved between them.
#[derive(PartialEq)]
struct Climb {
    len: usize,
    digest: u64,
    reached_root: bool,
}

/// Climbs from `at` to the root. Unless `out` is empty, writes the names into it from the back. Stops once
/// the path is too long. `None` if a writer interfered.
#[inline]
fn climb<'g>(
    mut at: PlaceRef<'g>,
    root: PlaceRef<'_>,
    out: &mut [u8],
    guard: &'g Guard,
) -> Option<Climb> {
    let mut climb = Climb { len: 0, digest: 0, reached_root: false };
    while climb.len < PATH_MAX {
        match above(at, root, guard) {
            Above::Root => return Some(Climb { reached_root: true, ..climb }),
            Above::Top => break,
            Above::MountPoint(point) => at = point,
            Above::Parent => {
                let (parent, name, seen) = at.entry.link(guard)?;
                climb.digest = climb.digest.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(seen);
                climb.len += 1 + name.len();
                if !out.is_empty() {
                    let start = out.len().checked_sub(climb.len)?;
                    out[start + 1..][..name.len()].copy_from_slice(&name);
                }
                at.entry = parent;
            }
        }
    }
    Some(climb)
}

#[cold]
fn print_anonymous(at: PlaceRef<'_>, guard: &Guard) -> Printed {
    Printed { path: at.entry.name(guard).to_vec(), is_deleted: false, is_unreachable: true }
}

/// A path that `at` had at one moment, with no lock. `None` if a writer interfered.
#[inline]
pub(crate) fn print_lock_free<'g>(
    at: PlaceRef<'g>,
    root: PlaceRef<'_>,
    guard: &'g Guard,
) -> Option<Result<Printed, Errno>> {
    if at.sb().protocol.is_anonymous() {
        return Some(Ok(print_anonymous(at, guard)));
    }
    let first = climb(at, root, &mut [], guard)?;
    if first.len >= PATH_MAX {
        return Some(Err(Errno::ENAMETOOLONG));
    }
    let is_deleted = at.entry.is_detached();
    let mut path = vec![b'/'; first.len.max(1)];
    let is_steady = climb(at, root, &mut path, guard)? == first;
    is_steady.then_some(Ok(Printed { path, is_deleted, is_unreachable: !first.reached_root }))
}

/// The path of `place`, waiting for writers. Each step is atomic, but not the whole.
pub(crate) fn print_locked(place: &Place, root: PlaceRef<'_>) -> Result<Printed> {
    if place.sb().protocol.is_anonymous() {
        return Ok(print_anonymous(place.place_ref(), &pin()));
    }
    let mut at = place.clone();
    // Built back to front, and turned round at the end.
    let mut path = Vec::new();
    let is_unreachable = loop {
        let guard = pin();
        let point = match above(at.place_ref(), root, &guard) {
            Above::Root => break false,
            Above::Top => break true,
            Above::MountPoint(point) => Some(point.try_hold()),
            Above::Parent => None,
        };
        drop(guard);
        match point {
            Some(Some(point)) => at = point,
            Some(None) => break true,
            None => {
                let Some((parent, name)) = at.sb().link_locked(&at.entry) else { break true };
                path.extend(name.iter().rev().chain(b"/"));
                at.entry = parent;
            }
        }
        if path.len() >= PATH_MAX {
            return Err(Errno::ENAMETOOLONG.into());
        }
    };
    if path.is_empty() {
        path.push(b'/');
    }
    path.reverse();
    Ok(Printed { path, is_deleted: place.entry.is_detached(), is_unreachable })
}
