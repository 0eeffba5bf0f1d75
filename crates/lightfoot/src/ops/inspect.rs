//! The calls that only look. Warm, each runs wholly inside the walk's read section.

use crate::mount::{JumpCell, Place, PlaceRef, Printed, print_lock_free, print_locked};
use crate::node::LinkRef;
use crate::sync::pin;
use crate::types::{Access, Errno, FileType, Metadata, Packed, Result, Statistics};
use crate::walk::{
    Context, ContextCell, Query, RcuWalk, Step, Stop, check_access, check_privacy, look, resolve,
    retrying,
};

#[inline(always)]
pub(crate) fn stat(task: &ContextCell, query: &Query) -> Result<Metadata> {
    look(
        task,
        query,
        #[inline(always)]
        |rcu, at| {
            let packed = rcu.attributes_of(at.node())?;
            // The name was taken away between being found and these being read.
            if packed.nlink() == 0 && rcu.came_by_name && at.entry.is_detached() {
                return Err(Stop::Conflict);
            }
            Ok(Metadata { packed, dev: at.mount.sb.dev })
        },
        |resolved| {
            let packed = resolved.attributes(&resolved.begin_operation()?)?;
            Ok(Metadata { packed, dev: resolved.place.mount.sb.dev })
        },
    )
}

pub(crate) fn access(task: &ContextCell, query: &Query, want: Access) -> Result<()> {
    // A read-only filesystem refuses before the mode bits are looked at, a read-only mount after.
    let refuse_if = |at: PlaceRef, is_read_only: bool| {
        let is_stored = matches!(
            at.node().file_type(),
            FileType::File | FileType::Directory | FileType::Symlink
        );
        if is_read_only && is_stored && want.contains(Access::WRITE) {
            Err(Errno::EROFS)
        } else {
            Ok(())
        }
    };
    let check_mount = |at: PlaceRef| {
        if want.contains(Access::EXECUTE)
            && at.node().file_type().is_file()
            && at.mount.walk_options().is_no_exec()
        {
            return Err(Errno::EACCES);
        }
        refuse_if(at, at.mount.sb.read_only)
    };
    look(
        task,
        query,
        #[inline(always)]
        |rcu, at| {
            check_mount(at)?;
            rcu.check_access(at, want)?;
            Ok(refuse_if(at, at.mount.is_read_only())?)
        },
        |resolved| {
            let (op, at) = (resolved.begin_operation()?, resolved.place.place_ref());
            check_mount(at)?;
            check_access(&op, &resolved.place.entry, &resolved.attributes(&op)?, want)?;
            Ok(refuse_if(at, at.mount.is_read_only())?)
        },
    )
}

/// A link's text, or `None` for a magic link, whose target has to be printed.
fn link_text(link: PlaceRef, context: &Context, query: &Query) -> Result<Option<Vec<u8>>, Errno> {
    if !link.entry.is_symlink() {
        // Linux's answer for an empty path on something that is no link.
        return Err(if query.path.is_some() { Errno::EINVAL } else { Errno::ENOENT });
    }
    Ok(match link.node().link().ok_or(Errno::EIO)? {
        LinkRef::Text(text) => Some(text.to_vec()),
        LinkRef::Caller(which) => Some(context.text(which).to_vec()),
        LinkRef::Jump(_) => None,
    })
}

fn is_private(at: PlaceRef) -> bool {
    at.entry.is_symlink() && !Packed::is_public(at.node().word(Packed::SUMMARY))
}

fn as_link_text(mut printed: Printed) -> Vec<u8> {
    if printed.is_deleted {
        printed.path.extend_from_slice(b" (deleted)");
    }
    printed.path
}

#[inline]
fn print<'g>(rcu: &RcuWalk<'g>, at: PlaceRef<'g>) -> Step<Printed> {
    Ok(print_lock_free(at, rcu.context.get().root(), rcu.guard).ok_or(Stop::Conflict)??)
}

pub(crate) fn read_link(task: &ContextCell, query: &Query) -> Result<Vec<u8>> {
    look(
        task,
        query,
        #[inline(always)]
        |rcu, link| {
            if is_private(link) {
                check_privacy(&rcu.rights_of(link.node())?, rcu.context.credentials())?;
            }
            if let Some(text) = link_text(link, &rcu.context, query)? {
                return Ok(text);
            }
            let target = JumpCell::target_of(link.node(), &rcu.context.caller, rcu.guard)?;
            print(rcu, target).map(as_link_text)
        },
        |resolved| {
            let link = resolved.place.place_ref();
            if is_private(link) {
                check_privacy(
                    &resolved.attributes(&resolved.begin_operation()?)?,
                    resolved.credentials(),
                )?;
            }
            if let Some(text) = link_text(link, &resolved.context, query)? {
                return Ok(text);
            }
            let target = JumpCell::target_of(link.node(), &resolved.context.caller, &pin())
                .map(PlaceRef::try_hold);
            let target = target?.ok_or(Errno::ESTALE)?;
            print_locked(&target, resolved.context.root()).map(as_link_text)
        },
    )
}

/// The path from the task's root. ENOENT if there is none.
pub(crate) fn real_path(task: &ContextCell, query: &Query) -> Result<Vec<u8>> {
    // A bind goes by the name of its point, though its source may have lost its own.
    let by_point = |printed: Printed, at: PlaceRef| {
        let is_deleted = printed.is_deleted
            && (!at.is_mount_root() || query.path.is_none_or(|path| path == b"."));
        Printed { is_deleted, ..printed }
    };
    look(
        task,
        query,
        #[inline(always)]
        |rcu, at| {
            if let Some(path) = query.path.filter(|_| rcu.is_canonical) {
                return Ok(path.to_vec());
            }
            match print(rcu, at)? {
                // It has lost the name that it was found by, which something else may have now.
                printed if printed.is_deleted && rcu.came_by_name => Err(Stop::Conflict),
                // Likewise if it was unmounted on the way.
                _ if at.mount.has_left() => Err(Stop::Conflict),
                printed => Ok(reachable(by_point(printed, at))?),
            }
        },
        |resolved| match print_locked(&resolved.place, resolved.context.root())? {
            printed if printed.is_deleted && resolved.came_by_name => Err(Errno::ESTALE.into()),
            printed => Ok(reachable(by_point(printed, resolved.place.place_ref()))?),
        },
    )
}

/// The text that a magic link to the place would have.
pub(crate) fn describe(task: &ContextCell, query: &Query) -> Result<Vec<u8>> {
    look(
        task,
        query,
        |rcu, at| print(rcu, at),
        |resolved| print_locked(&resolved.place, resolved.context.root()),
    )
    .map(as_link_text)
}

fn reachable(printed: Printed) -> Result<Vec<u8>, Errno> {
    if printed.is_deleted || printed.is_unreachable { Err(Errno::ENOENT) } else { Ok(printed.path) }
}

pub(crate) fn place(task: &ContextCell, query: &Query) -> Result<Place> {
    look(
        task,
        query,
        #[inline(always)]
        |_, at| at.try_hold().ok_or(Stop::Conflict),
        |resolved| Ok(resolved.place),
    )
}

pub(crate) fn statistics(task: &ContextCell, query: &Query) -> Result<Statistics> {
    retrying(false, |attempt| {
        let resolved = resolve(task, query, attempt)?;
        let op = resolved.begin_operation()?;
        let statistics = op.driver.statistics(&op.call, op.target(&resolved.place.entry).arg())?;
        Ok(Statistics {
            read_only: statistics.read_only || resolved.place.mount.is_read_only(),
            ..statistics
        })
    })
}
