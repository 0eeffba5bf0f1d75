//! Getting a file's ACLs from its back end, which keeps them as extended attributes, and storing them there.

use super::{ActiveCall, Entry};
use crate::backend::Acls;
use crate::node::{KnownAcl, NodeLock};
use crate::sync::{Shared, pin};
use crate::types::{Acl, AclKind, CoarseClock, Errno, Error, Result, XattrMode};

impl ActiveCall<'_> {
    /// One of a file's ACLs. The caller has seen to it that the file's attributes are current.
    pub(crate) fn acl(&self, entry: &Shared<Entry>, kind: AclKind) -> Result<Option<Acl>> {
        match entry.node().acl(kind, &pin()) {
            KnownAcl::Absent => return Ok(None),
            KnownAcl::Present(acl) => return Ok(Some(acl.clone())),
            KnownAcl::Unknown => {}
        }
        self.fetch_acl(entry, kind)
    }

    /// For a directory that is about to be removed while it is in use, as a working directory may be. A back end that
    /// reaches by path cannot be asked for its ACL afterwards.
    #[inline]
    pub(crate) fn keep_acl_of_victim(&self, entry: &Shared<Entry>) {
        if entry.is_dir() && self.sb.protocol.reaches_by_path() && !entry.is_sole() {
            let _ = self.acl(entry, AclKind::Access);
        }
    }

    /// As [`ActiveCall::acl`], whatever the core knows.
    pub(crate) fn fetch_acl(&self, entry: &Shared<Entry>, kind: AclKind) -> Result<Option<Acl>> {
        let (node, target, now) = (entry.node(), self.target(entry), CoarseClock::seconds());
        let value = match self.sb.protocol.acls {
            Acls::None => Err(Errno::EOPNOTSUPP.into()),
            _ => self.driver.get_xattr(&self.call, target.arg(), kind.xattr_name()),
        };
        let malformed = |_| Error::with_reason(Errno::EIO, "the file has a malformed ACL");
        let acl = match value {
            Ok(value) => Some(Acl::from_xattr(&value).map_err(malformed)?),
            Err(error) if error == Errno::ENODATA || error == Errno::EOPNOTSUPP => None,
            // The back end cannot reach a removed directory, in which there is nothing left to guard.
            Err(error) if error == Errno::ESTALE && entry.is_dir() && entry.is_detached() => None,
            Err(error) => return Err(error),
        };
        if let Some(leased) = node.leased() {
            leased.keep(target.arg().ticket, || {
                let age = now.saturating_sub(node.attributes().changed().seconds());
                let is_settled =
                    self.sb.protocol.acls == Acls::Native && age >= Acls::SETTLED_SECONDS;
                node.keep_acl(kind, acl.as_ref(), is_settled);
            });
        }
        Ok(acl)
    }

    /// Replaces or removes one of a file's ACLs. Only a [coupled](Acls::Coupled) back end changes the mode too.
    pub(crate) fn store_acl(
        &self,
        entry: &Shared<Entry>,
        kind: AclKind,
        acl: Option<&Acl>,
        _lock: &NodeLock,
    ) -> Result<()> {
        let (node, target, now) = (entry.node(), self.target(entry), self.now());
        let (driver, call, name) = (self.driver, &self.call, kind.xattr_name());
        let stored = match acl {
            Some(acl) => {
                driver.set_xattr(call, target.arg(), name, &acl.to_xattr(), XattrMode::Set)
            }
            None => driver.remove_xattr(call, target.arg(), name),
        };
        match stored {
            Err(error) if error == Errno::ENODATA => {}
            stored => target.attempt(stored)?,
        }
        let _paths = entry.change();
        let access = acl.filter(|_| kind == AclKind::Access);
        target.changed(|attributes| {
            attributes.set_changed(now);
            if let Some(access) = access.filter(|_| self.sb.protocol.acls != Acls::Stored) {
                attributes.set_mode(attributes.mode() & !0o777 | access.mode());
            }
        });
        let acl = acl.filter(|_| !access.is_some_and(Acl::is_minimal));
        match node.leased() {
            None => node.keep_acl(kind, acl, false),
            Some(leased) => leased.keep(u64::MAX, || node.keep_acl(kind, acl, false)),
        }
        Ok(())
    }
}
