//! Extended attributes, in the `user`, `trusted` and `security` namespaces. The two that hold ACLs go to
//! [`acl`].

use super::acl;
use super::attributes::may_change;
use super::rights::STICKY;
use crate::names::ActiveCall;
use crate::node::NodeArg;
use crate::types::{Access, AclKind, Errno, FileType, NAME_MAX, Result, WatchMask, XattrMode};
use crate::walk::{ContextCell, Query, ResolvedPlace, check_access, resolve, retrying};
use crate::watch::report;

const MAX_VALUE: usize = 65536;
const TRUSTED: &[u8] = b"trusted.";

fn check_name(name: &[u8]) -> Result<(), Errno> {
    match name.len() {
        1..=NAME_MAX if name.contains(&0) => Err(Errno::EINVAL),
        1..=NAME_MAX => Ok(()),
        _ => Err(Errno::ERANGE),
    }
}

fn check_rights(
    resolved: &ResolvedPlace,
    op: &ActiveCall,
    name: &[u8],
    want: Access,
) -> Result<()> {
    let (who, writes) = (op.credentials(), want == Access::WRITE);
    // As on Linux, an attribute that the caller may not read is reported as absent.
    let refusal = Err(if writes { Errno::EPERM } else { Errno::ENODATA }.into());
    let (namespace, key) =
        name.split_at(name.iter().position(|&byte| byte == b'.').map_or(0, |dot| dot + 1));
    let attributes = if writes { resolved.exact_attributes(op) } else { resolved.attributes(op) }?;
    if writes {
        may_change(&attributes)?;
    }
    match namespace {
        TRUSTED if !who.is_privileged() => return refusal,
        b"security." if writes && !who.is_privileged() => return refusal,
        TRUSTED | b"security." => {}
        b"system." => return Err(Errno::EOPNOTSUPP.into()),
        b"user." => {
            let is_guarded = match attributes.file_type() {
                FileType::File => false,
                FileType::Directory => {
                    writes
                        && attributes.mode() & STICKY != 0
                        && !who.acts_as_owner(attributes.uid())
                }
                _ => true,
            };
            if is_guarded {
                return refusal;
            }
            check_access(op, &resolved.place.entry, &attributes, want)?;
        }
        _ => {
            check_access(op, &resolved.place.entry, &attributes, want)?;
            return Err(Errno::EOPNOTSUPP.into());
        }
    }
    if key.is_empty() { Err(Errno::EINVAL.into()) } else { Ok(()) }
}

pub(crate) fn get(task: &ContextCell, query: &Query, name: &[u8]) -> Result<Vec<u8>> {
    check_name(name)?;
    if let Some(kind) = AclKind::from_xattr_name(name) {
        return Ok(acl::get(task, query, kind)?.ok_or(Errno::ENODATA)?.to_xattr());
    }
    retrying(false, |attempt| {
        let resolved = resolve(task, query, attempt)?;
        let op = resolved.begin_call()?;
        check_rights(&resolved, &op, name, Access::READ)?;
        op.driver.get_xattr(&op.call, op.target(&resolved.place.entry).arg(), name)
    })
}

pub(crate) fn list(task: &ContextCell, query: &Query) -> Result<Vec<Vec<u8>>> {
    retrying(false, |attempt| {
        let resolved = resolve(task, query, attempt)?;
        let op = resolved.begin_call()?;
        let mut names = op.driver.list_xattrs(&op.call, op.target(&resolved.place.entry).arg())?;
        names.retain(|name| !name.starts_with(TRUSTED) || op.credentials().is_privileged());
        Ok(names)
    })
}

fn may_write(name: &[u8]) -> impl Fn(&ResolvedPlace, &ActiveCall) -> Result<()> {
    move |resolved, op| check_rights(resolved, op, name, Access::WRITE)
}

fn change(
    task: &ContextCell,
    query: &Query,
    check: impl Fn(&ResolvedPlace, &ActiveCall) -> Result<()>,
    call: impl Fn(&ActiveCall, NodeArg) -> Result<()>,
) -> Result<()> {
    retrying(true, |attempt| {
        let resolved = resolve(task, &query.for_change(), attempt)?;
        let _writing = resolved.place.mount.peek().want_write()?;
        let op = resolved.begin_call()?;
        let _lock = op.lock_node(resolved.place.node())?;
        check(&resolved, &op)?;
        let (target, now) = (op.target(&resolved.place.entry), op.now());
        target.attempt(call(&op, target.arg()))?;
        target.changed(|attributes| attributes.set_changed(now));
        report::file_changed(&op, &resolved.place.entry, WatchMask::ATTRIB);
        Ok(())
    })
}

pub(crate) fn set(
    task: &ContextCell,
    query: &Query,
    name: &[u8],
    value: &[u8],
    mode: XattrMode,
) -> Result<()> {
    check_name(name)?;
    if value.len() > MAX_VALUE {
        return Err(Errno::E2BIG.into());
    }
    if let Some(kind) = AclKind::from_xattr_name(name) {
        return acl::set(task, query, kind, value);
    }
    change(task, query, may_write(name), |op, node| {
        op.driver.set_xattr(&op.call, node, name, value, mode)
    })
}

pub(crate) fn remove(task: &ContextCell, query: &Query, name: &[u8]) -> Result<()> {
    check_name(name)?;
    if let Some(kind) = AclKind::from_xattr_name(name) {
        return acl::set(task, query, kind, b"");
    }
    change(task, query, may_write(name), |op, node| op.driver.remove_xattr(&op.call, node, name))
}

/// Reads one of the [attributes](crate::types::UNSERVED_XATTRS) of a file on a `Host` that the public calls
/// do not serve, but that `copy_tree` has to carry over.
pub(crate) fn get_unserved(task: &ContextCell, query: &Query, name: &[u8]) -> Result<Vec<u8>> {
    retrying(false, |attempt| {
        let resolved = resolve(task, query, attempt)?;
        let op = resolved.begin_call()?;
        check_host(&op)?;
        op.driver.get_xattr(&op.call, op.target(&resolved.place.entry).arg(), name)
    })
}

/// Sets what [`get_unserved`] reads, or removes it if `value` is `None`. EPERM unless the caller owns the
/// file or is privileged.
pub(crate) fn set_unserved(
    task: &ContextCell,
    query: &Query,
    name: &[u8],
    value: Option<&[u8]>,
) -> Result<()> {
    let check = |resolved: &ResolvedPlace, op: &ActiveCall| {
        check_host(op)?;
        let is_owner = op.credentials().acts_as_owner(resolved.exact_attributes(op)?.uid());
        if is_owner { Ok(()) } else { Err(Errno::EPERM.into()) }
    };
    change(task, query, check, |op, node| match value {
        Some(value) => op.driver.set_xattr(&op.call, node, name, value, XattrMode::Set),
        None => op.driver.remove_xattr(&op.call, node, name),
    })
}

fn check_host(op: &ActiveCall) -> Result<(), Errno> {
    if op.traits().kind == "host" { Ok(()) } else { Err(Errno::EOPNOTSUPP) }
}
