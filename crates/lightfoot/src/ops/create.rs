//! `mkdir`, `mknod`, `symlink` and `link`.

use super::acl::Inherited;
use super::rights::{STICKY, may_add, may_link, may_name};
use super::set_id;
use crate::backend::{Credentials, NewNode};
use crate::names::{ActiveCall, LockedName, TreeLock};
use crate::types::{Errno, FileFlags, FileType, OpenFlags, PATH_MAX, Result, Rights, Timestamp};
use crate::walk::{Attempt, ContextCell, LastName, Query, ResolvedPlace, resolve, retrying};
use crate::watch::report;

/// The most hard links to one file. Only the counter's width limits them; a back end may refuse earlier.
const MAX_LINKS: u32 = u32::MAX - 1;

/// What the caller of a creating call asks for.
#[derive(Clone, Copy)]
pub(crate) struct CreateRequest<'a> {
    pub(crate) file_type: FileType,
    pub(crate) mode: u32,
    pub(crate) rdev: u64,
    pub(crate) target: &'a [u8],
}

impl<'a> CreateRequest<'a> {
    pub(crate) fn of(file_type: FileType, mode: u32) -> CreateRequest<'a> {
        CreateRequest { file_type, mode, rdev: 0, target: b"" }
    }

    /// The node to make in a directory whose owner and mode are `dir`, after the umask and set-group-id
    /// rules.
    #[inline(always)]
    pub(super) fn granted(
        &self,
        who: &Credentials,
        dir: &Rights,
        umask: u32,
        now: Timestamp,
    ) -> NewNode<'a> {
        let CreateRequest { file_type, mode, rdev, target } = *self;
        let (allowed, umask) = match file_type {
            FileType::Directory => (0o777 | STICKY, umask),
            FileType::Symlink => (0o777, 0),
            _ => (0o7777, umask),
        };
        let (mode, gid) = set_id::inherit(dir, who, file_type, mode & allowed);
        let (uid, rdev) = (who.uid(), if file_type.is_device() { rdev } else { 0 });
        let (mode, umasked, flags) =
            (mode & !umask, mode & umask, dir.flags().intersection(FileFlags::NODUMP));
        NewNode {
            file_type,
            mode,
            uid,
            gid,
            rdev,
            target,
            now,
            flags,
            access_acl: None,
            default_acl: None,
            umasked,
        }
    }

    /// Checks that the caller may add a name to `parent`, and returns the node to make there. That may borrow
    /// ACLs, which are put in `inherited`.
    #[inline(always)]
    pub(super) fn granted_in(
        &self,
        parent: &ResolvedPlace,
        op: &ActiveCall,
        inherited: &'a mut Option<Inherited>,
    ) -> Result<NewNode<'a>> {
        let dir = &parent.place.entry;
        let rights = may_add(op, dir)?;
        let new = self.granted(op.credentials(), &rights, parent.context.umask, op.now());
        *inherited = Inherited::of(op, (dir, &rights), self)?;
        Ok(inherited.as_ref().map_or(new, |inherited| inherited.give_to(new)))
    }
}

/// Runs `add` on the last name of `query`, which is absent, with its directory locked.
fn with_new_name<T>(
    task: &ContextCell,
    query: &Query,
    attempt: &Attempt,
    is_dir: bool,
    add: impl FnOnce(&ResolvedPlace, &ActiveCall, &LockedName) -> Result<T>,
) -> Result<T> {
    let parent = resolve(task, &query.for_parent(), attempt)?;
    let (LastName::Name(name), has_slash) = query.last() else { return Err(Errno::EEXIST.into()) };
    let op = parent.begin_call()?;
    let name = op.name(name);
    let lock = op.lock_name(&parent.place.entry, &name)?;
    let claimed = lock.claim(&name, attempt.is_fresh)?;
    if claimed.entry.is_some() {
        return Err(Errno::EEXIST.into());
    }
    if has_slash && !is_dir {
        return Err(Errno::ENOENT.into());
    }
    let _writing = parent.place.mount.peek().want_write()?;
    may_name(&op, name.bytes)?;
    add(&parent, &op, &claimed)
}

pub(crate) fn make(task: &ContextCell, query: &Query, request: CreateRequest) -> Result<()> {
    retrying(true, |attempt| {
        with_new_name(task, query, attempt, request.file_type.is_dir(), |parent, op, claimed| {
            let mut inherited = None;
            let new = request.granted_in(parent, op, &mut inherited)?;
            // Anybody may make the whiteout, character device 0:0.
            let is_whiteout = new.file_type == FileType::CharDevice && new.rdev == 0;
            // As in a user namespace, a guest reaches only the devices that it was given nodes for.
            let may_make_devices =
                op.credentials().is_privileged() && !op.call.caller.is_confined();
            if new.file_type.is_device() && !is_whiteout && !may_make_devices {
                return Err(Errno::EPERM.into());
            }
            let (driver, call, name) = (op.driver, &op.call, claimed.name());
            if !new.file_type.is_file() {
                let order = if new.file_type.is_dir() { TreeLock::to_change(op)? } else { None };
                let (entry, ()) =
                    claimed.add(new.now, |dir| Ok((driver.make(call, dir, name, &new)?, ())))?;
                report::created(op, (claimed.dir(), name), &entry, order.as_ref());
                return Ok(());
            }
            let (entry, file) = claimed.add(new.now, |dir| {
                driver.create(call, dir, Some(name), &new, OpenFlags::WRONLY)
            })?;
            report::created(op, (claimed.dir(), name), &entry, None);
            if op.sb.protocol.has_stateless_files() {
                return Ok(());
            }
            driver.close(call, op.target(&entry).arg(), file)
        })
    })
}

pub(crate) fn make_node(task: &ContextCell, query: &Query, request: CreateRequest) -> Result<()> {
    match request.file_type {
        FileType::Directory => Err(Errno::EPERM.into()),
        FileType::Symlink => Err(Errno::EINVAL.into()),
        _ => make(task, query, request),
    }
}

pub(crate) fn symlink(task: &ContextCell, target: &[u8], query: &Query) -> Result<()> {
    match target.len() {
        0 => Err(Errno::ENOENT.into()),
        PATH_MAX.. => Err(Errno::ENAMETOOLONG.into()),
        _ if target.contains(&0) => Err(Errno::EINVAL.into()),
        _ => make(
            task,
            query,
            CreateRequest { target, ..CreateRequest::of(FileType::Symlink, 0o777) },
        ),
    }
}

pub(crate) fn link(task: &ContextCell, from: &Query, to: &Query) -> Result<()> {
    retrying(true, |attempt| {
        let source = resolve(task, &from.for_change(), attempt)?;
        let attributes = source.exact_attributes(&source.begin_call()?)?;
        with_new_name(task, to, attempt, false, |parent, op, claimed| {
            if source.place.mount.peek() != parent.place.mount.peek() {
                return Err(Errno::EXDEV.into());
            }
            let (entry, node) = (&source.place.entry, source.place.node());
            may_link(op, entry, &attributes)?;
            may_add(op, claimed.dir())?;
            if entry.is_dir() || attributes.is_fixed() {
                return Err(Errno::EPERM.into());
            }
            let lock = op.lock_node(node)?;
            match node.attributes().nlink() {
                0 if !node.is_linkable() => return Err(Errno::ENOENT.into()),
                MAX_LINKS.. => return Err(Errno::EMLINK.into()),
                _ => claimed.link(entry, &lock)?,
            }
            node.set_linkable(false);
            report::linked(op, (claimed.dir(), claimed.name()), entry);
            Ok(())
        })
    })
}
