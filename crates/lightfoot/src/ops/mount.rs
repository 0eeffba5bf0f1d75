//! `mount` in its four forms (new, bind, move and remount), `umount` and `pivot_root`. This has the checks
//! and the order of the steps; the `mount` module changes the tree.

use crate::backend::Backend;
use crate::mount::{
    BindOptions, Copying, Mount, MountLock, MountOptions, NewMount, Place, Subtree,
    detach_mounts_on,
};
use crate::names::ActiveSuperblock;
use crate::sync::{Idea, pin, wait_for_readers};
use crate::types::{Errno, Result, Unmount};
use crate::walk::{Context, ContextCell, Query, ResolvedPlace, resolve, retrying};

fn require(holds: bool, otherwise: Errno) -> Result<(), Errno> {
    if holds { Ok(()) } else { Err(otherwise) }
}

pub(crate) fn may_mount(context: &Context) -> Result<(), Errno> {
    require(context.credentials().is_privileged(), Errno::EPERM)
}

fn find(task: &ContextCell, query: &Query) -> Result<ResolvedPlace> {
    retrying(false, |attempt| resolve(task, query, attempt))
}

/// Resolves a call's target, and then checks for privilege. Linux does it in that order.
fn find_target(task: &ContextCell, query: &Query) -> Result<ResolvedPlace> {
    let target = find(task, query)?;
    may_mount(&target.context)?;
    Ok(target)
}

/// The source of a bind or a move.
fn find_source(task: &ContextCell, query: &Query) -> Result<Place> {
    require(query.path.is_none_or(|path| !path.is_empty()), Errno::EINVAL)?;
    Ok(find(task, query)?.place)
}

/// Runs `change` on the top of what is mounted at `target`, with the namespace locked.
fn on_top_of(
    target: &ResolvedPlace,
    change: impl FnOnce(&mut MountLock, &Place) -> Result<()>,
) -> Result<()> {
    let above = target.place.covering();
    let first = above.as_ref().unwrap_or(&target.place);
    // With its node locked, the mount point cannot be removed: a removal either has finished already, or
    // will see the new mount.
    let op = first.begin_call(&target.context.caller)?;
    let node = op.lock_node(first.node())?;
    let higher;
    let mut lock = Context::namespace(target.context.held()).lock();
    higher = lock.covering(first);
    let point = higher.as_ref().unwrap_or(first);
    require(!point.entry.is_detached() && !point.mount.has_left(), Errno::ENOENT)?;
    // Invalidate the cached paths through the mount point, which would miss the new mount.
    let covering = point.entry.change();
    let result = change(&mut lock, point);
    drop((covering, lock, node));
    drop(op);
    // If another mount came on top meanwhile, the real mount point was not locked, and may have been
    // removed.
    if higher.is_some() && point.entry.is_detached() {
        detach_mounts_on(&point.entry);
    }
    result
}

pub(crate) fn mount(
    task: &ContextCell,
    query: &Query,
    backend: impl Backend,
    options: MountOptions,
) -> Result<()> {
    // Do this first, so that the back end is shut down on any failure, and with no lock held.
    let mut new = Some(ActiveSuperblock::new(backend));
    on_top_of(&find_target(task, query)?, |lock, point| {
        require(lock.contains(&point.mount), Errno::EINVAL)?;
        require(point.entry.is_dir(), Errno::ENOTDIR)?;
        lock.check_room(1)?;
        if let Some((sb, root)) = new.take() {
            let mount = lock.add(NewMount::new(sb, root, options));
            lock.attach(&mount, point.entry.clone(), &point.mount);
        }
        Ok(())
    })
}

pub(crate) fn bind(task: &ContextCell, from: &Query, to: &Query, how: BindOptions) -> Result<()> {
    let (target, source) = (find_target(task, to)?, find_source(task, from)?);
    on_top_of(&target, |lock, point| {
        require(lock.contains(&point.mount) && lock.contains(&source.mount), Errno::EINVAL)?;
        require(how.recursive || !lock.would_uncover(source.place_ref()), Errno::EINVAL)?;
        require(source.entry.is_dir() == point.entry.is_dir(), Errno::ENOTDIR)?;
        require(!source.entry.is_detached(), Errno::ENOENT)?;
        let guard = pin();
        let subtree = match how.recursive {
            true => lock.subtree(source.place_ref(), &guard),
            false => Subtree::alone(source.place_ref()),
        };
        lock.check_room(subtree.len())?;
        let copies =
            lock.add_copies(&subtree, Copying { makes_read_only: how.read_only, locks: false });
        // The top of a bind is never locked: it hides only what the caller could see before.
        copies[0].set_locked(false, lock);
        lock.attach(&copies[0], point.entry.clone(), &point.mount);
        Ok(())
    })
}

pub(crate) fn move_mount(task: &ContextCell, from: &Query, to: &Query) -> Result<()> {
    let (target, source) = (find_target(task, to)?, find_source(task, from)?);
    require(source.place_ref().is_mount_root(), Errno::EINVAL)?;
    require(source.entry.is_dir() == target.place.entry.is_dir(), Errno::EINVAL)?;
    on_top_of(&target, |lock, point| {
        require(lock.contains(&point.mount) && lock.contains(&source.mount), Errno::EINVAL)?;
        require(!source.mount.is_locked(), Errno::EINVAL)?;
        require(!point.place_ref().is_in_or_under(source.mount.peek(), &pin()), Errno::ELOOP)?;
        require(!source.entry.is_detached(), Errno::ENOENT)?;
        lock.reattach(&source.mount, Some(point));
        Ok(())
    })
}

pub(crate) fn remount(task: &ContextCell, query: &Query, options: MountOptions) -> Result<()> {
    let ResolvedPlace { place, context, .. } = find_target(task, query)?;
    let mut lock = Context::namespace(context.held()).lock();
    require(lock.contains(&place.mount) && place.place_ref().is_mount_root(), Errno::EINVAL)?;
    require(options.keeps(place.mount.fixed), Errno::EPERM)?;
    place.mount.set_options(options, &mut lock)
}

/// `umount2`, of the topmost mount at the path.
///
/// - A plain unmount is EBUSY if the mount is in use. Otherwise it takes the mount out of the namespace,
///   and shuts the back end down if no other mount uses it.
/// - A lazy one takes the mount and its descendants out at once. Each lives on until its last user goes.
/// - A forced one is a lazy one followed by [`Mount::abort`], which makes the calls in this mount fail.
pub(crate) fn unmount(task: &ContextCell, query: &Query, how: Unmount) -> Result<()> {
    let ResolvedPlace { place, context, .. } = find_target(task, query)?;
    let place = place.covering().unwrap_or(place);
    require(place.place_ref().is_mount_root() && !place.mount.is_locked(), Errno::EINVAL)?;
    // This wait comes while the mount is in place, so that a forced unmount can still end it.
    if how == Unmount::Plain
        && !place.mount.sb.held(place.mount.held()).is_in_memory
        && let Ok(op) = place.begin_call(&context.caller)
    {
        op.driver.drain(&op.call)?;
    }
    let mut lock = Context::namespace(context.held()).lock();
    require(lock.contains(&place.mount) && !place.mount.is_locked(), Errno::EINVAL)?;
    if how == Unmount::Plain {
        let slot = place.mount.slot;
        // This call's own references would make the mount busy. Dropping them under the lock frees nothing:
        // the namespace holds the mount, and the mount holds its root.
        drop(place);
        let sb = lock.unmount(slot)?;
        drop(lock);
        if Idea::DeferredFreeing.is_off() {
            wait_for_readers();
        }
        return sb.map_or(Ok(()), |sb| sb.end(how));
    }
    lock.unmount_lazily(&place.mount);
    if how == Unmount::Lazy {
        return Ok(());
    }
    // Release the mounts below only after this mount's callers have been woken. Their back ends may depend
    // on this filesystem, and could block in it while they shut down.
    let below = lock.unlock();
    let result = Mount::abort(place.mount.held());
    drop(below);
    result
}

/// Returns the old root and the new one, to which the caller moves the tasks.
pub(crate) fn pivot_root(task: &ContextCell, new: &Query, old: &Query) -> Result<[Place; 2]> {
    may_mount(&task.hold())?;
    let directory = |query| {
        let found = find(task, query)?;
        require(found.place.entry.is_dir(), Errno::ENOTDIR)?;
        Result::<_>::Ok(found)
    };
    let (new, put_old) = (directory(new)?.place, directory(old)?);
    let root = Context::settings(put_old.context.held()).root;
    on_top_of(&put_old, |lock, put_old| {
        require(lock.contains(&root.mount) && lock.contains(&new.mount), Errno::EINVAL)?;
        require(!new.mount.is_locked(), Errno::EINVAL)?;
        require(!new.entry.is_detached(), Errno::ENOENT)?;
        require(
            ![new.mount.peek(), put_old.mount.peek()].contains(&root.mount.peek()),
            Errno::EBUSY,
        )?;
        require(
            root.place_ref().is_mount_root() && new.place_ref().is_mount_root(),
            Errno::EINVAL,
        )?;
        let guard = pin();
        require(put_old.place_ref().is_below(new.place_ref(), &guard), Errno::EINVAL)?;
        require(new.place_ref().is_below(root.place_ref(), &guard), Errno::EINVAL)?;

        new.mount.set_locked(root.mount.is_locked(), lock);
        root.mount.set_locked(false, lock);
        lock.pivot(&root.mount, &new.mount, put_old);
        Ok(())
    })?;
    Ok([root, new])
}
