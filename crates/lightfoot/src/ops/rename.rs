//! `rename`, in its three modes.

use super::rights::{may_add, may_name, may_remove};
use crate::mount::{Namespace, detach_mounts_on};
use crate::names::{ActiveCall, DirLock, Entry, LockedName, Name, TreeLock};
use crate::sync::Shared;
use crate::types::{Access, Errno, RenameMode, Result};
use crate::walk::{Context, ContextCell, LastName, Query, check_access, resolve, retrying};
use crate::watch::report;

pub(crate) fn rename(task: &ContextCell, from: &Query, to: &Query, mode: RenameMode) -> Result<()> {
    let covered = retrying(true, |attempt| {
        let from_parent = resolve(task, &from.for_parent(), attempt)?;
        let elsewhere;
        let to_parent = if to.is_beside(from) {
            &from_parent
        } else {
            elsewhere = resolve(task, &to.for_parent(), attempt)?;
            &elsewhere
        };
        if from_parent.place.mount.peek() != to_parent.place.mount.peek() {
            return Err(Errno::EXDEV.into());
        }
        let (LastName::Name(from_name), from_slash) = from.last() else {
            return Err(Errno::EBUSY.into());
        };
        let (LastName::Name(to_name), to_slash) = to.last() else {
            return Err(
                if mode == RenameMode::NoReplace { Errno::EEXIST } else { Errno::EBUSY }.into()
            );
        };
        let _writing = from_parent.place.mount.peek().want_write()?;

        let op = from_parent.begin_call()?;
        let (from_dir, to_dir) = (&from_parent.place.entry, &to_parent.place.entry);
        let (from_name, to_name) = (op.name(from_name), op.name(to_name));
        let request = Request {
            op: &op,
            namespace: Context::namespace(from_parent.context.held()),
            names: [&from_name, &to_name],
            slashes: [from_slash, to_slash],
            mode,
            crosses: from_dir.peek() != to_dir.peek(),
            is_fresh: attempt.is_fresh,
        };
        // Only a directory that changes its parent needs the filesystem's rename lock, which keeps
        // ancestors from moving. A tmpfs therefore tries without it even across directories.
        if !request.crosses || op.sb.is_in_memory {
            let (first, second) = op.lock_names((from_dir, &from_name), (to_dir, &to_name))?;
            let claimed = request.claim_both([&first, second.as_ref().unwrap_or(&first)])?;
            let is_dir =
                |claimed: &LockedName| claimed.entry.as_ref().is_some_and(|entry| entry.is_dir());
            if !(request.crosses && claimed.iter().any(is_dir)) {
                return request.carry_out(claimed);
            }
        }
        let _renames = op.lock_renames()?;
        let goes_up = from_dir.is_within(to_dir);
        let first = op.lock(if goes_up { to_dir } else { from_dir })?;
        let second = first.then_lock(if goes_up { from_dir } else { to_dir })?;
        request.carry_out(request.claim_both(if goes_up {
            [&second, &first]
        } else {
            [&first, &second]
        })?)
    })?;
    covered.iter().for_each(detach_mounts_on);
    Ok(())
}

/// The arguments of one rename, once both directories are resolved.
struct Request<'a> {
    op: &'a ActiveCall<'a>,
    namespace: &'a Namespace,
    /// The old name and the new, and whether a slash follows each.
    names: [&'a Name<'a>; 2],
    slashes: [bool; 2],
    mode: RenameMode,
    /// The two directories differ.
    crosses: bool,
    is_fresh: bool,
}

impl<'a> Request<'a> {
    /// ENOENT unless the old name exists.
    #[inline(always)]
    fn claim_both(&self, [from, to]: [&'a DirLock<'a>; 2]) -> Result<[LockedName<'a>; 2]> {
        let from = from.claim(self.names[0], self.is_fresh)?;
        from.entry.as_ref().ok_or(Errno::ENOENT)?;
        let both = [from, to.claim(self.names[1], self.is_fresh)?];
        let may_respell =
            self.op.sb.protocol.naming.folds_case && self.mode != RenameMode::Exchange;
        Ok(if may_respell { LockedName::allow_respelling(both) } else { both })
    }

    /// Checks and makes the rename. Returns the replaced entry if it is a mount point in another namespace,
    /// for the caller to detach those mounts.
    fn carry_out(&self, [from, to]: [LockedName; 2]) -> Result<Option<Shared<Entry>>> {
        let (from, to) = (&from, &to);
        let Request { namespace, mode, crosses, .. } = *self;
        let (source, other) = (from.entry.as_ref().ok_or(Errno::ENOENT)?, to.entry.as_ref());
        self.check_shape(from, to, source)?;
        if other.is_some_and(|other| other.is_same_file(source)) {
            return Ok(None);
        }
        self.check_rights(from, to, source)?;

        // Lock a directory that changes parent: its `..` changes, which for a back end is a change to it.
        let _source = (crosses && source.is_dir()).then(|| from.then_lock(source)).transpose()?;
        let swapped =
            other.filter(|other| mode == RenameMode::Exchange && crosses && other.is_dir());
        let _swapped = swapped.map(|other| to.then_lock(other)).transpose()?;
        let replaced = other.filter(|_| mode != RenameMode::Exchange);
        let victim = replaced.map(|other| to.lock_victim(other)).transpose()?;
        if namespace.has_mount_on(source)
            || other.is_some_and(|other| namespace.has_mount_on(other))
        {
            return Err(Errno::EBUSY.into());
        }
        let moved = [Some(source).filter(|source| crosses && source.is_dir()), swapped];
        if moved.into_iter().flatten().any(|dir| namespace.guards_below(dir)) {
            return Err(Errno::EBUSY.into());
        }
        if victim.as_ref().is_some_and(|victim| victim.has_names()) {
            return Err(Errno::ENOTEMPTY.into());
        }
        replaced.inspect(|replaced| self.op.keep_acl_of_victim(replaced));
        let moves_dir = source.is_dir() || other.is_some_and(|other| other.is_dir());
        let order = if moves_dir { TreeLock::to_change(self.op)? } else { None };
        from.rename(source, to, victim.as_ref(), mode)?;
        let (old, new) = ((from.dir(), from.name()), (to.dir(), to.name()));
        report::moved(self.op, [old, new], source, replaced, order.as_ref());
        if let Some(other) = other.filter(|_| mode == RenameMode::Exchange) {
            report::moved(self.op, [new, old], other, None, order.as_ref());
        }
        Ok(replaced.filter(|other| other.is_mounted_on()).cloned())
    }

    /// The checks that do not depend on the caller's credentials.
    fn check_shape(
        &self,
        from: &LockedName,
        to: &LockedName,
        source: &Shared<Entry>,
    ) -> Result<(), Errno> {
        let (other, exchange) = (to.entry.as_ref(), self.mode == RenameMode::Exchange);
        match (self.mode, other) {
            (RenameMode::NoReplace, Some(_)) => return Err(Errno::EEXIST),
            (RenameMode::Exchange, None) => return Err(Errno::ENOENT),
            _ => {}
        }
        let named_by_to = other.filter(|_| exchange).unwrap_or(source);
        if self.slashes[0] && !source.is_dir() || self.slashes[1] && !named_by_to.is_dir() {
            return Err(Errno::ENOTDIR);
        }
        if self.crosses && source.is_dir() && to.dir().is_within(source) {
            return Err(Errno::EINVAL);
        }
        if self.crosses && other.is_some_and(|other| other.is_dir() && from.dir().is_within(other))
        {
            return Err(if exchange { Errno::EINVAL } else { Errno::ENOTEMPTY });
        }
        Ok(())
    }

    fn check_rights(
        &self,
        from: &LockedName,
        to: &LockedName,
        source: &Shared<Entry>,
    ) -> Result<()> {
        let (op, exchange) = (self.op, self.mode == RenameMode::Exchange);
        may_remove(op, from.dir(), source, source.is_dir())?;
        match &to.entry {
            None => may_add(op, to.dir()).and_then(|_| may_name(op, to.name()))?,
            Some(other) => {
                may_remove(op, to.dir(), other, if exchange { other } else { source }.is_dir())?
            }
        }
        // A directory that changes parent has its `..` rewritten.
        let moved = [Some(source), to.entry.as_ref().filter(|_| exchange)];
        for dir in moved.into_iter().flatten().filter(|entry| self.crosses && entry.is_dir()) {
            check_access(op, dir, &op.rights(dir)?, Access::WRITE)?;
        }
        Ok(())
    }
}
