//! Decides how long each of the `Host`'s answers may be cached.
//!
//! Without a watcher, [`Cache`] decides. With one, an answer is valid until it is invalidated if a
//! watch was in place before the host was asked, and otherwise for a second.
//!
//! - A directory is watched once a name is looked up in it. That covers its names and its
//!   attributes.
//! - A file is watched once its attributes are asked for a second time. Its directory's watch is
//!   not enough, because that does not report a hard link made elsewhere, or a change through one.

use std::os::fd::AsFd;
use std::time::Duration;

use super::reach::Node;
use super::status::Status;
use super::watch::Consumer;
use super::{Cache, Host};
use crate::backend::{Found, Inode, Lease};

/// The default lease, and the one used wherever a change might not be reported.
pub(super) const SHORT: Duration = Duration::from_secs(1);

/// The leases available for answers about one node. They are taken before the host is asked, so
/// that a change during the system call ends them.
pub(super) struct LeaseOffer {
    short: Lease,
    /// The lease that lasts until a change is reported, if a watch covers the node.
    long: Option<Lease>,
    consumer: Option<Consumer>,
}

impl Host {
    /// For an answer that no watch covers. To be taken before the host is asked.
    pub(super) fn lease(&self) -> Lease {
        match (self.cache, &self.watcher) {
            (Cache::Never, _) => Lease::NEVER,
            (Cache::For(span), _) => Lease::lasting(span),
            (Cache::Always, _) => Lease::FOREVER,
            (Cache::Watch, None) => Lease::lasting(SHORT),
            (Cache::Watch, Some(watcher)) => watcher.until_caught_up(Lease::lasting(SHORT)),
        }
    }

    #[inline]
    pub(super) fn offer(&self, node: Inode<Node>) -> LeaseOffer {
        let watcher = self.watcher.as_ref();
        LeaseOffer {
            short: self.lease(),
            long: watcher.and_then(|watcher| watcher.lease(node)),
            consumer: watcher.map(|watcher| watcher.consumer),
        }
    }

    /// Starts watching `node`, which `fd` refers to, if it is not watched and can be. If this
    /// returns true, `offer` has a long lease, and anything that was read before must be read
    /// again.
    pub(super) fn start_watching(
        &self,
        node: Inode<Node>,
        fd: impl AsFd,
        offer: &mut LeaseOffer,
    ) -> bool {
        let Some(watcher) = self.watcher.as_ref().filter(|_| offer.long.is_none()) else {
            return false;
        };
        offer.long = watcher.add(node, fd.as_fd()).and_then(|()| watcher.lease(node));
        offer.long.is_some()
    }
}

impl LeaseOffer {
    /// For the node's own attributes. `by_path` says that the node was just found at its path.
    pub(super) fn lease(&self, status: &Status, by_path: bool) -> Lease {
        // A directory's leases, and those of an overlay's files, are ended by path. That would miss
        // a node which has lost its name, or has several.
        let is_covered = match (status.attributes.file_type.is_dir(), self.consumer) {
            (true, _) => by_path,
            (false, Some(Consumer::Overlay)) => by_path && status.attributes.nlink == 1,
            (false, _) => true,
        };
        self.long.as_ref().filter(|_| is_covered).unwrap_or(&self.short).clone()
    }

    /// The lease for a name in the directory, whether it exists or not.
    #[inline]
    pub(super) fn name_lease(&self) -> Lease {
        self.long.as_ref().unwrap_or(&self.short).clone()
    }

    /// Sets the attribute lease of a node that was found in `dir`, the directory that this offer is
    /// for.
    #[inline]
    pub(super) fn lease_child(&self, dir: &Node, found: &mut Found<Node>) {
        let Some(consumer) = self.consumer else { return };
        let has_one_name = found.attributes.nlink == 1 && found.node.mount == dir.mount;
        match consumer {
            // With no lease, the overlay asks for the attributes at once, which starts the
            // directory's watch.
            Consumer::Overlay if found.attributes.file_type.is_dir() => {
                found.attribute_lease = Lease::NEVER;
            }
            Consumer::Overlay if has_one_name && self.long.is_some() => {
                found.node.watch.borrow_from(&dir.watch);
            }
            _ => found.attribute_lease = self.short.clone(),
        }
    }
}
