//! `rename`, in its three modes.

use super::rights::{may_add, may_remove};
use crate::mount::detach_mounts_on;
use crate::names::{Entry, Slot, Visit};
use crate::sync::Shared;
use crate::types::{Access, Errno, RenameMode, Result};
use crate::walk::{Context, ContextCell, LastName, Query, check_access, resolve, retrying};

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
        let _writing = from_parent.place.mount.want_write()?;

        let visit = from_parent.visit()?;
        let (from_dir, to_dir) = (&from_parent.place.entry, &to_parent.place.entry);
        let crosses = from_dir.peek() != to_dir.peek();
        let _renames = crosses.then(|| visit.lock_renames()).transpose()?;
        let goes_up = crosses && from_dir.is_within(to_dir);
        let first = visit.lock(if goes_up { to_dir } else { from_dir })?;
        let second = crosses
            .then(|| first.then_lock(if goes_up { from_dir } else { to_dir }))
            .transpose()?;
        let second = second.as_ref().unwrap_or(&first);
        let (from_lock, to_lock) = if goes_up { (second, &first) } else { (&first, second) };

        let from = from_lock.slot(from_name, attempt.is_fresh)?;
        let source = from.entry.as_ref().ok_or(Errno::ENOENT)?;
        let to = to_lock.slot(to_name, attempt.is_fresh)?;
        let request = Request { visit: &visit, from: &from, to: &to, source, mode, crosses };
        request.check_shape(from_slash, to_slash)?;
        if to.entry.as_ref().is_some_and(|other| other.is_same_file(source)) {
            return Ok(None);
        }
        request.check_rights()?;

        // Its `..` changes, which for a back end is a change to the directory.
        let _source =
            (crosses && source.is_dir()).then(|| from_lock.then_lock(source)).transpose()?;
        let other = to.entry.as_ref();
        let swapped =
            other.filter(|other| mode == RenameMode::Exchange && crosses && other.is_dir());
        let _swapped = swapped.map(|other| to_lock.then_lock(other)).transpose()?;
        let replaced = other.filter(|_| mode != RenameMode::Exchange);
        let victim = replaced.map(|other| to.lock_victim(other)).transpose()?;
        let namespace = Context::namespace(from_parent.context.held());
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
        from.rename(source, &to, victim.as_ref(), mode)?;
        Ok(replaced.filter(|other| other.is_mounted_on()).cloned())
    })?;
    covered.iter().for_each(detach_mounts_on);
    Ok(())
}

struct Request<'a> {
    visit: &'a Visit<'a>,
    from: &'a Slot<'a>,
    to: &'a Slot<'a>,
    source: &'a Shared<Entry>,
    mode: RenameMode,
    /// The two directories differ.
    crosses: bool,
}

impl Request<'_> {
    /// What is wrong whoever asks.
    fn check_shape(&self, from_slash: bool, to_slash: bool) -> Result<(), Errno> {
        let (other, exchange) = (self.to.entry.as_ref(), self.mode == RenameMode::Exchange);
        match (self.mode, other) {
            (RenameMode::NoReplace, Some(_)) => return Err(Errno::EEXIST),
            (RenameMode::Exchange, None) => return Err(Errno::ENOENT),
            _ => {}
        }
        let named_by_to = other.filter(|_| exchange).unwrap_or(self.source);
        if from_slash && !self.source.is_dir() || to_slash && !named_by_to.is_dir() {
            return Err(Errno::ENOTDIR);
        }
        if self.crosses && self.source.is_dir() && self.to.dir().is_within(self.source) {
            return Err(Errno::EINVAL);
        }
        if self.crosses
            && other.is_some_and(|other| other.is_dir() && self.from.dir().is_within(other))
        {
            return Err(if exchange { Errno::EINVAL } else { Errno::ENOTEMPTY });
        }
        Ok(())
    }

    fn check_rights(&self) -> Result<()> {
        let (visit, source, exchange) =
            (self.visit, self.source, self.mode == RenameMode::Exchange);
        may_remove(visit, self.from.dir(), source, source.is_dir())?;
        match &self.to.entry {
            None => may_add(visit, self.to.dir()).map(drop)?,
            Some(other) => may_remove(
                visit,
                self.to.dir(),
                other,
                if exchange { other } else { source }.is_dir(),
            )?,
        }
        // A directory that changes parent has its `..` rewritten.
        let moved = [Some(source), self.to.entry.as_ref().filter(|_| exchange)];
        for dir in moved.into_iter().flatten().filter(|entry| self.crosses && entry.is_dir()) {
            check_access(visit, dir, &visit.rights(dir)?, Access::WRITE)?;
        }
        Ok(())
    }
}
