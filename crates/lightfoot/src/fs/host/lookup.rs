//! Asking the host what a name leads to.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};

use super::leases::LeaseOffer;
use super::reach::{Node, NodeFd, open_o_path};
use super::status::Status;
use super::{Cache, Host, recent};
use crate::backend::{Call, Found, Inode, Lease, Link, Lookup};
use crate::types::{Clock, CoarseClock, Errno, Error, PATH_MAX, Result};

/// No filesystem's times are coarser than this, in seconds.
const COARSEST_TIME: i64 = 2;

impl Host {
    pub(super) fn look_up(
        &self,
        call: &Call,
        dir: Inode<Node>,
        name: &[u8],
    ) -> Result<Lookup<Node>> {
        let mut offer = self.offer(dir);
        if !call.wants_fresh() && dir.identity == self.root_status.identity {
            self.start_watching(dir, &self.root, &mut offer);
            return self.look_in(&dir, self.root.as_fd(), name, &offer);
        }
        let may_reuse = !call.wants_fresh() && self.cache != Cache::Never;
        let now = may_reuse.then(recent::now);
        if let Some(now) = now {
            let moved_at = self.watcher.as_ref().map_or(0, |watcher| watcher.moved_at());
            let look = |fd: BorrowedFd| self.look_in(&dir, fd, name, &offer);
            if let Some(answer) = self.recent.with(&dir, now, moved_at, look) {
                return answer;
            }
        }
        let (reached, mut status) = self.reach_by_path(dir)?;
        if self.start_watching(dir, &reached, &mut offer) {
            status = Status::of(&reached)?;
        }
        // A lookup often precedes a change, whose permission check should see these fresh
        // attributes.
        dir.report(&self.shown_to(call, &reached, &status), offer.lease(&status, true));
        let answer = self.look_in(&dir, reached.as_fd(), name, &offer);
        if let (NodeFd::OPath(fd), Some(now)) = (reached, now) {
            self.recent.keep(&dir, fd, now);
        }
        answer
    }

    fn look_in(
        &self,
        dir: &Node,
        fd: BorrowedFd,
        name: &[u8],
        offer: &LeaseOffer,
    ) -> Result<Lookup<Node>> {
        let mut found = match Status::at(fd, name) {
            Ok(ref status) if status.attributes.file_type.is_symlink() => {
                match self.look_at_link(fd, name, status, offer.name_lease()) {
                    Ok(found) => found,
                    Err(error) => return absent(error, offer),
                }
            }
            Ok(ref status) => self.found(status, offer.name_lease()),
            Err(error) if error == Errno::EACCES && self.reads_as_owner => {
                match self.retry_as_owner(|| open_o_path(fd, name)) {
                    Ok(fd) => self.examine(&fd, offer.name_lease())?,
                    Err(error) => return absent(error, offer),
                }
            }
            Err(error) => return absent(error, offer),
        };
        offer.lease_child(dir, &mut found);
        Ok(Lookup::Found(found))
    }

    /// Reads a symlink's target and attributes, which must both be of the same link even if it is
    /// being replaced. Not inlined, so that other lookups need no stack space for the target.
    #[inline(never)]
    fn look_at_link(
        &self,
        dir: BorrowedFd,
        name: &[u8],
        status: &Status,
        lease: Lease,
    ) -> Result<Found<Node>> {
        match read_settled_link(dir, name, status) {
            Some((text, status)) => Ok(self.found(&status, lease).link(Link::Text(text))),
            None => self.examine(&open_o_path(dir, name)?, lease),
        }
    }
}

fn absent(error: Error, offer: &LeaseOffer) -> Result<Lookup<Node>> {
    if error == Errno::ENOENT { Ok(Lookup::Absent(offer.name_lease())) } else { Err(error) }
}

/// Reads a link by its name, which is cheaper than opening it. Returns `None` unless it is certain
/// that the link of `before` was the one read. Moving a link away and back updates its ctime, so
/// that is certain if the ctime is old and is unchanged afterwards.
fn read_settled_link(dir: BorrowedFd, name: &[u8], before: &Status) -> Option<(Vec<u8>, Status)> {
    let changed = before.attributes.changed;
    if CoarseClock.now().seconds().saturating_sub(changed.seconds()) <= COARSEST_TIME {
        return None;
    }
    let mut buffer = [MaybeUninit::uninit(); PATH_MAX];
    let (text, _) = rustix::fs::readlinkat_raw(dir, name, &mut buffer).ok()?;
    let after = Status::at(dir, name).ok()?;
    let is_same = (after.identity, after.attributes.changed) == (before.identity, changed);
    (is_same && text.len() as u64 == after.attributes.size).then(|| (text.to_vec(), after))
}
