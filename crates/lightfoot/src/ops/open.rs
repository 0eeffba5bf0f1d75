//! `open`. With `O_CREAT` it is the same lock-free walk as without; the directory is locked only
//! for a name that is really absent.

use std::sync::atomic::Ordering::Relaxed;

use super::attributes::resize;
use super::create::Wish;
use super::file::OpenFile;
use super::rights::{may_add, may_open_planted};
use crate::backend::{Caller, Credentials};
use crate::mount::{Place, Spot};
use crate::types::{Access, Errno, FileType, OpenFlags, Packed, Result};
use crate::walk::{
    Arrival, Attempt, ContextCell, Freshness, Goal, Query, Stop, check_access, inspect, permits,
    resolve, retrying,
};

/// How often the name may turn into a symlink between the walk and the lock.
const MAX_SURPRISES: u32 = 40;
/// The bit that `TMPFILE` has besides `DIRECTORY`.
const UNNAMED: u32 = OpenFlags::TMPFILE.bits() & !OpenFlags::DIRECTORY.bits();

/// How a walk for an open ended.
enum Found {
    /// Something that the caller may open, and whether a name led to it.
    Allowed(Place, Caller, bool),
    Created(OpenFile),
    /// The walk has to be made again.
    Surprise,
}

#[inline]
pub(crate) fn open(
    task: &ContextCell,
    query: Query,
    flags: OpenFlags,
    mode: u32,
) -> Result<OpenFile> {
    let follow = query.follow && !flags.contains(OpenFlags::NOFOLLOW);
    if flags.contains(OpenFlags::PATH) {
        return open_path(task, &Query { follow, ..query }, flags);
    }
    let creates = flags.contains(OpenFlags::CREAT);
    if creates && flags.contains(OpenFlags::DIRECTORY) {
        return Err(Errno::EINVAL.into());
    }
    if flags.bits() & UNNAMED != 0 {
        return open_unnamed(task, &Query { follow, ..query }, flags, mode);
    }
    let query = Query {
        follow: follow && !flags.contains(OpenFlags::CREAT | OpenFlags::EXCL),
        goal: if creates { Goal::ObjectOrGap } else { Goal::Object },
        ..query
    };
    retrying(true, |attempt| {
        for _ in 0..MAX_SURPRISES {
            match find(task, &query, attempt, flags, mode)? {
                Found::Allowed(place, caller, by_name) => {
                    return open_allowed(place, caller, by_name, flags);
                }
                Found::Created(file) => return Ok(file),
                Found::Surprise => {}
            }
        }
        Err(Errno::ELOOP.into())
    })
}

#[inline]
fn find(
    task: &ContextCell,
    query: &Query,
    attempt: &Attempt,
    flags: OpenFlags,
    mode: u32,
) -> Result<Found> {
    inspect(
        task,
        query,
        attempt,
        |pinned, spot| {
            if may_be_planted(spot, flags) {
                return Err(Stop::Blocked);
            }
            let want = check_type(spot, flags)?;
            let attributes = pinned.attributes_of(spot)?;
            pinned.check_access(spot, &attributes, want)?;
            check_use(spot, &attributes, pinned.context.credentials(), flags)?;
            Ok(Found::Allowed(
                spot.try_hold().ok_or(Stop::Conflict)?,
                pinned.context.caller.clone(),
                pinned.came_by_name,
            ))
        },
        |mut arrival| match arrival.gap.take() {
            Some(name) => create(arrival, &name, attempt, flags, mode),
            None => allow(arrival, flags),
        },
    )
}

fn allow(arrival: Arrival, flags: OpenFlags) -> Result<Found> {
    let (visit, spot) = (arrival.visit()?, arrival.place.spot());
    let attributes = arrival.attributes(&visit)?;
    if may_be_planted(spot, flags) {
        may_open_planted(&visit, &arrival.place.entry, &attributes)?;
    }
    let want = check_type(spot, flags)?;
    check_access(&visit, &arrival.place.entry, &attributes, want)?;
    check_use(spot, &attributes, arrival.credentials(), flags)?;
    drop(visit);
    Ok(Found::Allowed(arrival.place, arrival.context.caller.clone(), arrival.came_by_name))
}

/// Whether `O_CREAT` has met one of the types that [`may_open_planted`] guards against.
#[inline]
fn may_be_planted(spot: Spot, flags: OpenFlags) -> bool {
    !matches!(spot.node().file_type(), FileType::File | FileType::Directory | FileType::Fifo)
        && flags.contains(OpenFlags::CREAT)
        && !flags.contains(OpenFlags::EXCL)
}

#[inline]
fn wanted(flags: OpenFlags) -> Access {
    let access = match flags.bits() & 0o3 {
        0 => Access::READ,
        1 => Access::WRITE,
        _ => Access::READ | Access::WRITE,
    };
    if flags.contains(OpenFlags::TRUNC) { access | Access::WRITE } else { access }
}

/// The checks that come before permission. Returns the permission needed.
#[inline]
fn check_type(spot: Spot, flags: OpenFlags) -> Result<Access, Errno> {
    let want = wanted(flags);
    let writes = want.contains(Access::WRITE);
    Err(match spot.node().file_type() {
        _ if flags.contains(OpenFlags::CREAT | OpenFlags::EXCL) => Errno::EEXIST,
        FileType::Directory if writes || flags.contains(OpenFlags::CREAT) => Errno::EISDIR,
        FileType::Directory => return Ok(want),
        _ if flags.contains(OpenFlags::DIRECTORY) => Errno::ENOTDIR,
        FileType::Symlink => Errno::ELOOP,
        FileType::File if flags.contains(OpenFlags::TRUNC) && spot.mount.is_read_only() => {
            Errno::EROFS
        }
        FileType::File if writes && spot.mount.tree.read_only => Errno::EROFS,
        _ => return Ok(want),
    })
}

/// The checks that come after permission.
#[inline]
fn check_use(
    spot: Spot,
    attributes: &Packed,
    who: &Credentials,
    flags: OpenFlags,
) -> Result<(), Errno> {
    if flags.contains(OpenFlags::NOATIME) && !who.acts_as_owner(attributes.uid()) {
        return Err(Errno::EPERM);
    }
    match spot.node().file_type() {
        FileType::File if flags.writes() && spot.mount.is_read_only() => Err(Errno::EROFS),
        FileType::File | FileType::Directory => Ok(()),
        _ => Err(Errno::ENXIO),
    }
}

#[inline]
fn open_allowed(place: Place, caller: Caller, by_name: bool, flags: OpenFlags) -> Result<OpenFile> {
    let visit = place.visit(&caller)?.by_name(by_name);
    let target = visit.target(&place.entry);
    let state = visit.driver.open(&visit.call, target.subject(), flags)?;
    let has_news = target.has_report();
    drop(visit);
    let file = OpenFile::new(place, caller, flags, Some(state));
    if has_news {
        // The check so far went by attributes that were cached.
        permits(&file.place.node().attributes(), &file.opener.credentials, wanted(flags))?;
    }
    if flags.contains(OpenFlags::TRUNC) {
        resize(&file.place.visit(&file.opener)?, &file.place.entry, 0, true)?;
    }
    Ok(file)
}

/// The walk found `name` absent from where it ended.
fn create(
    parent: Arrival,
    name: &[u8],
    attempt: &Attempt,
    flags: OpenFlags,
    mode: u32,
) -> Result<Found> {
    let visit = parent.visit()?;
    let lock = visit.lock(&parent.place.entry);
    let mut slot = lock.slot(name, attempt.is_fresh)?;
    let (entry, state) = match slot.entry.take() {
        Some(entry) => (entry, None),
        None => {
            parent.place.mount.want_write()?;
            let dir = may_add(&visit, lock.dir)?;
            let new = Wish::of(FileType::File, mode).granted(&visit, &dir, parent.context.umask);
            match slot
                .add(new.now, |dir| visit.driver.create(&visit.call, dir, Some(name), &new, flags))
            {
                Ok((entry, state)) => (entry, Some(state)),
                // Another process got there first, and its file is the one to open.
                Err(error) if error == Errno::EEXIST && !flags.contains(OpenFlags::EXCL) => {
                    return Err(Errno::ESTALE.into());
                }
                Err(error) => return Err(error),
            }
        }
    };
    drop(slot);
    drop(lock);
    drop(visit);
    let place = Place { entry, mount: parent.place.mount };
    if state.is_some() {
        return Ok(Found::Created(OpenFile::new(
            place,
            parent.context.caller.clone(),
            flags,
            state,
        )));
    }
    if place.entry.is_symlink() || place.entry.is_mounted_on() {
        return Ok(Found::Surprise);
    }
    allow(
        Arrival {
            place,
            gap: None,
            freshness: Freshness::Leased,
            came_by_name: true,
            context: parent.context,
        },
        flags,
    )
}

/// `O_PATH`, with which all but two other flags are ignored.
fn open_path(task: &ContextCell, query: &Query, flags: OpenFlags) -> Result<OpenFile> {
    let arrival = retrying(false, |attempt| resolve(task, query, attempt))?;
    if flags.contains(OpenFlags::DIRECTORY) && !arrival.place.entry.is_dir() {
        return Err(Errno::ENOTDIR.into());
    }
    Ok(OpenFile::new(arrival.place, arrival.context.caller.clone(), OpenFlags::PATH, None))
}

/// `O_TMPFILE`.
fn open_unnamed(
    task: &ContextCell,
    query: &Query,
    flags: OpenFlags,
    mode: u32,
) -> Result<OpenFile> {
    if !flags.contains(OpenFlags::TMPFILE) || flags.bits() & 0o3 == 0 {
        return Err(Errno::EINVAL.into());
    }
    retrying(true, |attempt| {
        let parent = resolve(task, query, attempt)?;
        let Place { entry: dir, mount } = &parent.place;
        if !dir.is_dir() {
            return Err(Errno::ENOTDIR.into());
        }
        mount.want_write()?;
        let visit = parent.visit()?;
        let new = Wish::of(FileType::File, mode).granted(
            &visit,
            &may_add(&visit, dir)?,
            parent.context.umask,
        );
        let (made, state) =
            visit.driver.create(&visit.call, visit.target(dir).subject(), None, &new, flags)?;
        made.node.update(|attributes| attributes.set_nlink(0));
        made.node.is_linkable.store(!flags.contains(OpenFlags::EXCL), Relaxed);
        let place = Place { entry: visit.unnamed(dir, made.node), mount: mount.clone() };
        Ok(OpenFile::new(place, parent.context.caller.clone(), flags, Some(state)))
    })
}
