//! Creating and unlinking a tmpfs file inside the walk's read section.

use crate::file::{OpenFile, SharedFile};
use crate::mount::{Mount, Place, PlaceRef};
use crate::names::{Entry, Name};
use crate::ops::create::CreateRequest;
use crate::ops::rights::{CHANGE_NAMES, check_victim};
use crate::sync::{Anchor, Guard, Ref, Shared};
use crate::testing::{Stall, stall};
use crate::types::{Clock, CoarseClock, FileType, OpenFlags};
use crate::walk::{Context, RcuWalk, permits};

/// Makes and opens `name`, which the walk found absent from `dir`.
#[inline(never)]
pub(crate) fn create(
    context: Ref<Context>,
    dir: PlaceRef,
    name: &[u8],
    (flags, mode): (OpenFlags, u32),
    guard: &Guard,
) -> Option<SharedFile> {
    let sb = dir.sb();
    let names = sb.direct_names()?;
    let Place { entry: parent, mount } = dir.try_hold()?;
    let (_pass, writing) = dir.mount.begin_change()?;
    stall(Stall::BeforeLock);
    let name = Name::new(name, &sb.keys);
    let claimed = names.try_lock(dir.entry, &name, guard)?;
    claimed.entry.is_none().then_some(())?;
    let (rights, who) = (dir.node().rights(), context.credentials());
    rights.is_plain().then_some(())?;
    permits(&rights, who, CHANGE_NAMES, None).ok()?;
    let new = CreateRequest::of(FileType::File, mode).granted(
        who,
        &rights,
        context.umask,
        CoarseClock.now(),
    );
    let place = Place { entry: claimed.add_file(parent, &new)?, mount };
    Some(OpenFile::created(place, &context.caller, flags, Box::new(()), writing))
}

/// Removes `name` from `dir`. Drop the result after the read section, since that may free the file.
#[inline(always)]
pub(crate) fn unlink(
    rcu: &RcuWalk,
    dir: PlaceRef,
    name: &[u8],
) -> Option<(Anchor<Entry>, Shared<Mount>)> {
    let (context, sb) = (rcu.context, dir.sb());
    let (names, mount) = (sb.direct_names()?, dir.mount.try_share()?);
    let _changing = dir.mount.begin_change()?;
    stall(Stall::BeforeLock);
    let name = Name::new(name, &sb.keys);
    let claimed = names.try_lock(dir.entry, &name, rcu.guard)?;
    let entry = claimed.entry?;
    let (rights, who) = (dir.node().rights(), context.credentials());
    rights.is_plain().then_some(())?;
    permits(&rights, who, CHANGE_NAMES, None).ok()?;
    let victim = entry.node().try_lock()?;
    check_victim(&rights, who, (entry, || Ok(entry.node().rights())), false).ok()?;
    let is_guarded = || {
        let (context, entry) = (context.try_share(), entry.try_share());
        context
            .zip(entry)
            .is_none_or(|(own, entry)| Context::namespace(own.held()).has_mount_on(&entry))
    };
    if entry.is_mounted_on() || context.has_guarded_points && is_guarded() {
        return None;
    }
    Some((claimed.remove_file(entry, victim, CoarseClock.now())?, mount))
}
