//! `chmod`, `chown`, `utimensat`, `truncate` and `chattr`.

use super::{acl, direct, set_id};
use crate::backend::{Caller, Changes};
use crate::file::OpenFile;
use crate::mount::Place;
use crate::names::{ActiveCall, Entry};
use crate::node::NodeLock;
use crate::sync::Shared;
use crate::types::{Access, Errno, FileFlags, FileType, MAX_FILE_SIZE, Packed, Result, SetTime};
use crate::walk::{ContextCell, Query, check_access, resolve, retrying};
use crate::watch::report;

/// Makes `changes` to a locked node, and reports them to watches.
pub(super) fn apply(
    op: &ActiveCall,
    entry: &Shared<Entry>,
    changes: Changes,
    lock: &NodeLock,
) -> Result<()> {
    apply_unreported(op, entry, changes, lock)?;
    report::attributes_changed(op, entry, &changes);
    Ok(())
}

/// Makes `changes` to a locked node, as one step of another call.
pub(super) fn apply_unreported(
    op: &ActiveCall,
    entry: &Shared<Entry>,
    changes: Changes,
    lock: &NodeLock,
) -> Result<()> {
    direct::wait_for_write(entry, lock);
    let changes = Changes { now: op.now(), ..changes };
    let changes_rights = changes.mode.is_some() || changes.uid.is_some() || changes.gid.is_some();
    let target = op.target(entry);
    match target.attempt(op.driver.set_attributes(&op.call, target.arg(), &changes)) {
        // The back end cannot reach a file that has lost its last name, but a handle still can.
        Err(error)
            if error == Errno::ESTALE
                && !op.call.by_name
                && entry.node().attributes().nlink() == 0 => {}
        result => result?,
    }
    let _paths = changes_rights.then(|| entry.change());
    target.changed(|attributes| {
        attributes.set_owner(
            changes.uid.unwrap_or(attributes.uid()),
            changes.gid.unwrap_or(attributes.gid()),
        );
        attributes.set_mode(changes.mode.unwrap_or(attributes.mode()));
        attributes.set_flags(changes.flags.unwrap_or(attributes.flags()));
        attributes.set_size(changes.size.unwrap_or(attributes.size()));
        let time = |new, old| match new {
            SetTime::Keep => old,
            SetTime::Now => changes.now,
            SetTime::To(time) => time,
        };
        attributes.set_accessed(time(changes.accessed, attributes.accessed()));
        attributes.set_modified(time(changes.modified, attributes.modified()));
        attributes.set_changed(changes.now);
    });
    Ok(())
}

/// Works out a call's changes from the file's attributes, or refuses them.
trait Decide: Fn(&ActiveCall, &Shared<Entry>, &Packed) -> Result<Changes> {}

impl<F: Fn(&ActiveCall, &Shared<Entry>, &Packed) -> Result<Changes>> Decide for F {}

/// Makes the changes that `decide` works out from the attributes, with the node locked.
fn change(task: &ContextCell, query: &Query, decide: impl Decide) -> Result<()> {
    retrying(true, |attempt| {
        let resolved = resolve(task, &query.for_change(), attempt)?;
        let _writing = resolved.place.mount.peek().want_write()?;
        let op = resolved.begin_call()?;
        decide_and_apply(&op, &resolved.place.entry, || resolved.exact_attributes(&op), &decide)
    })
}

/// As [`change`], of an open file.
fn change_open(file: &OpenFile, user: &Caller, decide: impl Decide) -> Result<()> {
    super::io::check_open(file, true)?;
    let _writing = file.place.mount.peek().want_write()?;
    let (op, entry) = (file.place.begin_call(user)?, &file.place.entry);
    decide_and_apply(&op, entry, || op.exact_attributes(entry), &decide)
}

fn decide_and_apply(
    op: &ActiveCall,
    entry: &Shared<Entry>,
    old: impl FnOnce() -> Result<Packed>,
    decide: &impl Decide,
) -> Result<()> {
    let lock = op.lock_node(entry.node())?;
    let changes = decide(op, entry, &old()?)?;
    changes.mode.map(|mode| acl::follow_mode(op, entry, mode, &lock)).transpose()?;
    apply(op, entry, changes, &lock)
}

fn require(is_allowed: bool) -> Result<(), Errno> {
    if is_allowed { Ok(()) } else { Err(Errno::EPERM) }
}

/// EPERM if the file's flags forbid changing its attributes.
pub(super) fn may_change(attributes: &Packed) -> Result<(), Errno> {
    require(!attributes.is_fixed())
}

pub(crate) fn chmod(task: &ContextCell, query: &Query, mode: u32) -> Result<()> {
    change(task, query, new_mode(mode))
}

pub(crate) fn chmod_open(file: &OpenFile, user: &Caller, mode: u32) -> Result<()> {
    change_open(file, user, new_mode(mode))
}

fn new_mode(mode: u32) -> impl Decide {
    move |op, entry, old| {
        may_change(old)?;
        if entry.is_symlink() {
            return Err(Errno::EOPNOTSUPP.into());
        }
        require(op.credentials().acts_as_owner(old.uid()))?;
        let mode = set_id::settable(mode, old.gid(), op.credentials());
        Ok(Changes { mode: Some(mode), ..Changes::default() })
    }
}

pub(crate) fn chown(
    task: &ContextCell,
    query: &Query,
    uid: Option<u32>,
    gid: Option<u32>,
) -> Result<()> {
    // As on Linux, -1 is no id.
    let [uid, gid] = [uid, gid].map(|id| id.filter(|&id| id != u32::MAX));
    change(task, query, |op, entry, old| {
        if uid.or(gid).is_some() {
            may_change(old)?;
        }
        let who = op.credentials();
        let mode = set_id::cleared(old, who).filter(|_| !entry.is_dir());
        if !who.is_privileged() {
            require(who.uid() == old.uid() || (uid, gid, mode) == (None, None, None))?;
            require(uid.is_none_or(|uid| uid == old.uid()))?;
            require(gid.is_none_or(|gid| gid == old.gid() || who.is_in_group(gid)))?;
        }
        let mode = mode.map(|mode| set_id::settable(mode, gid.unwrap_or(old.gid()), who));
        Ok(Changes { uid, gid, mode, ..Changes::default() })
    })
}

pub(crate) fn set_times(
    task: &ContextCell,
    query: &Query,
    accessed: SetTime,
    modified: SetTime,
) -> Result<()> {
    if (accessed, modified) == (SetTime::Keep, SetTime::Keep) {
        // Linux does not even look the path up.
        return Ok(());
    }
    change(task, query, new_times(accessed, modified))
}

pub(crate) fn set_times_of_open(
    file: &OpenFile,
    user: &Caller,
    accessed: SetTime,
    modified: SetTime,
) -> Result<()> {
    if (accessed, modified) == (SetTime::Keep, SetTime::Keep) {
        return Ok(());
    }
    change_open(file, user, new_times(accessed, modified))
}

fn new_times(accessed: SetTime, modified: SetTime) -> impl Decide {
    move |op, entry, old| {
        let touches = (accessed, modified) == (SetTime::Now, SetTime::Now);
        require(if touches {
            !old.flags().contains(FileFlags::IMMUTABLE)
        } else {
            !old.is_fixed()
        })?;
        if !op.credentials().acts_as_owner(old.uid()) {
            require(touches)?;
            check_access(op, entry, old, Access::WRITE)?;
        }
        Ok(Changes { accessed, modified, ..Changes::default() })
    }
}

fn decide_flags(op: &ActiveCall, old: &Packed, bits: u32) -> Result<Changes> {
    if !op.sb.protocol.has_file_flags
        || !matches!(old.file_type(), FileType::File | FileType::Directory)
    {
        return Err(Errno::ENOTTY.into());
    }
    require(op.credentials().acts_as_owner(old.uid()))?;
    // As in a user namespace, a guest's privilege does not reach these two flags.
    let fixing = (FileFlags::IMMUTABLE | FileFlags::APPEND).bits();
    let may_fix = op.credentials().is_privileged() && !op.call.caller.is_confined();
    require(may_fix || (bits ^ old.flags().bits()) & fixing == 0)?;
    Ok(Changes {
        flags: Some(FileFlags::from_bits(bits).ok_or(Errno::EOPNOTSUPP)?),
        ..Changes::default()
    })
}

pub(crate) fn set_flags(task: &ContextCell, query: &Query, flags: FileFlags) -> Result<()> {
    change(task, query, |op, _, old| decide_flags(op, old, flags.bits()))
}

/// `FS_IOC_SETFLAGS`.
pub(super) fn set_flags_of(place: &Place, user: &Caller, bits: u32) -> Result<()> {
    let _writing = place.mount.peek().want_write()?;
    let (op, entry) = (place.begin_call(user)?, &place.entry);
    let lock = op.lock_node(entry.node())?;
    apply(&op, entry, decide_flags(&op, &op.exact_attributes(entry)?, bits)?, &lock)
}

/// Sets the length of a regular file that the caller may write. `is_open` is false for `truncate` by path.
pub(super) fn resize(
    op: &ActiveCall,
    entry: &Shared<Entry>,
    size: u64,
    is_open: bool,
) -> Result<()> {
    let lock = op.lock_node(entry.node())?;
    let old = op.exact_attributes(entry)?;
    require(!old.flags().contains(FileFlags::APPEND))?;
    let mode = set_id::after_write(&old, op.credentials());
    // As on Linux's tmpfs, `truncate` by path keeps the times if the size is the same and the file has no
    // blocks.
    let is_known = op.call.by_name || !op.sb.protocol.rechecks_last_name();
    if !is_open && is_known && size == old.size() && old.blocks() == 0 {
        let changes = Changes { mode, ..Changes::default() };
        mode.map(|_| apply_unreported(op, entry, changes, &lock)).transpose()?;
        report::attributes_changed(op, entry, &Changes { size: Some(size), ..changes });
        return Ok(());
    }
    let changes = Changes { size: Some(size), mode, modified: SetTime::Now, ..Changes::default() };
    apply(op, entry, changes, &lock)
}

pub(crate) fn truncate(task: &ContextCell, query: &Query, size: u64) -> Result<()> {
    if size > MAX_FILE_SIZE {
        return Err(Errno::EINVAL.into());
    }
    retrying(true, |attempt| {
        let resolved = resolve(task, &query.for_change(), attempt)?;
        match resolved.place.node().file_type() {
            FileType::File if resolved.place.sb().protocol.is_read_only() => {
                return Err(Errno::EROFS.into());
            }
            FileType::File => {}
            FileType::Directory => return Err(Errno::EISDIR.into()),
            _ => return Err(Errno::EINVAL.into()),
        }
        let (op, entry) = (resolved.begin_call()?, &resolved.place.entry);
        check_access(&op, entry, &resolved.exact_attributes(&op)?, Access::WRITE)?;
        let _writing = resolved.place.mount.peek().want_write()?;
        resize(&op, entry, size, false)
    })
}
