//! `unlink` and `rmdir`.

use super::direct;
use super::rights::may_remove;
use crate::mount::detach_mounts_on;
use crate::types::{Errno, Result};
use crate::walk::{Context, ContextCell, LastName, Query, in_known_directory, resolve, retrying};
use crate::watch::report;

/// `as_dir` makes it `rmdir`.
#[inline(always)]
pub(crate) fn remove(task: &ContextCell, query: &Query, as_dir: bool) -> Result<()> {
    if !as_dir && let Some((entry, mount)) = in_known_directory(task, query, direct::unlink) {
        mount.peek().sb().announce_direct_change();
        // Drop the entry before the mount, since dropping the mount may shut the filesystem down.
        drop(entry);
        return Ok(());
    }
    remove_in_general(task, query, as_dir)
}

#[inline(never)]
fn remove_in_general(task: &ContextCell, query: &Query, as_dir: bool) -> Result<()> {
    retrying(true, |attempt| {
        let parent = resolve(task, &query.for_parent(), attempt)?;
        let (name, has_slash) = match query.last() {
            (LastName::Name(name), has_slash) => (name, has_slash),
            _ if !as_dir => return Err(Errno::EISDIR.into()),
            (LastName::Root, _) => return Err(Errno::EBUSY.into()),
            (LastName::Dot, _) => return Err(Errno::EINVAL.into()),
            (LastName::DotDot, _) => return Err(Errno::ENOTEMPTY.into()),
        };
        let _writing = parent.place.mount.peek().want_write()?;
        // Declared here so that it is dropped after the locks, since freeing a large file's data takes
        // time.
        let entry;
        {
            let op = parent.begin_call()?;
            let name = op.name(name);
            let lock = op.lock_name(&parent.place.entry, &name)?;
            let mut claimed = lock.claim(&name, attempt.is_fresh)?;
            entry = claimed.entry.take().ok_or(Errno::ENOENT)?;
            if has_slash && !as_dir {
                return Err(if entry.is_dir() { Errno::EISDIR } else { Errno::ENOTDIR }.into());
            }
            may_remove(&op, lock.dir, &entry, as_dir)?;
            let victim = claimed.lock_victim(&entry)?;
            if Context::namespace(parent.context.held()).has_mount_on(&entry) {
                return Err(Errno::EBUSY.into());
            }
            if victim.has_names() {
                return Err(Errno::ENOTEMPTY.into());
            }
            op.keep_acl_of_victim(&entry);
            claimed.remove(&entry, &victim)?;
            report::removed(&op, (lock.dir, claimed.name()), &entry);
        }
        if entry.is_mounted_on() {
            detach_mounts_on(&entry);
        }
        Ok(())
    })
}
