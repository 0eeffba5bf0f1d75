//! Decides how long the attributes of a node, and the names in a directory, may be cached.
//!
//! Replies arrive in any order, so each is passed in with `sent_at`, the time at which its call was
//! sent. A reply is ignored if the call was sent before this state was last updated and the reply's
//! ctime is older than the known one.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use lightfoot::backend::{Attributes, Lease, Token};

use crate::wire::reply::{WccAttr, WccData};

#[derive(Default)]
pub struct Freshness {
    /// The latest known size, mtime and ctime.
    wcc_attr: Option<WccAttr>,
    /// When `wcc_attr` last changed.
    since: Option<Instant>,
    /// For a directory, the token that is revoked when it changes, and a lease on that token. All
    /// of its names clone the one lease, to share its allocation.
    names: Option<(Token, Lease)>,
    /// Incremented whenever data that was read ahead may have become out of date.
    pub version: u64,
    /// The file has uncommitted writes, so the server's attributes may not show them.
    pub is_dirty: bool,
    /// The file has a `.nfs` name, which is subtracted from its link count.
    pub has_silly_name: bool,
    /// When this client last changed the file. A reply to an earlier call may not show that change.
    touched: Option<Instant>,
}

impl Freshness {
    /// Records attributes from a reply, and returns whether they are the latest known. If they show
    /// a change, a directory's cached names are revoked.
    pub fn observe(&mut self, attributes: &Attributes, sent_at: Instant) -> bool {
        let wcc_attr = WccAttr::of(attributes);
        if self.wcc_attr == Some(wcc_attr) {
            return true;
        }
        if self.was_updated_since(sent_at)
            && self.wcc_attr.is_none_or(|known| wcc_attr.changed < known.changed)
        {
            return false;
        }
        self.reset(Some(wcc_attr));
        true
    }

    /// Records a change made by this client. If the server's "before" attributes match the known
    /// ones, no other client has changed the directory, and its names stay cached.
    pub fn apply_own_change(&mut self, change: &WccData, sent_at: Instant) {
        match &change.after {
            Some(after) if change.before.is_some() && change.before == self.wcc_attr => {
                (self.wcc_attr, self.since) = (Some(WccAttr::of(after)), Some(Instant::now()));
            }
            Some(after) => _ = self.observe(after, sent_at),
            None => self.reset(None),
        }
    }

    /// Forgets what is known, after a change whose outcome is not.
    pub fn forget(&mut self) {
        self.reset(None);
        self.touch();
    }

    fn reset(&mut self, wcc_attr: Option<WccAttr>) {
        (self.wcc_attr, self.since) = (wcc_attr, Some(Instant::now()));
        self.version += 1;
        self.names.take().inspect(|(token, _)| token.revoke());
    }

    pub fn was_updated_since(&self, sent_at: Instant) -> bool {
        self.since.is_some_and(|since| since > sent_at)
    }

    pub fn touch(&mut self) {
        self.touched = Some(Instant::now());
        self.version += 1;
    }

    pub fn was_touched_since(&self, sent_at: Instant) -> bool {
        self.touched.is_some_and(|touched| touched > sent_at)
    }

    /// The attribute timeout: the time for which the file has been seen unchanged, within `bounds`.
    /// It thus doubles at each renewal, as Linux's does.
    pub fn timeout(&self, bounds: &RangeInclusive<Duration>) -> Duration {
        let unchanged = self.since.map_or(Duration::ZERO, |since| since.elapsed());
        unchanged.clamp(*bounds.start(), *bounds.end())
    }

    pub fn lease(&self, bounds: &RangeInclusive<Duration>, sent_at: Instant) -> Lease {
        Lease::lasting(self.timeout(bounds).saturating_sub(sent_at.elapsed()))
    }

    /// The lease for a name in this directory. It also ends when the directory is seen to have
    /// changed.
    pub fn name_lease(&mut self, bounds: &RangeInclusive<Duration>, sent_at: Instant) -> Lease {
        let lease = self.lease(bounds, sent_at);
        let (_, until_changed) = self.names.get_or_insert_with(|| {
            let token = Token::new();
            let lease = Lease::FOREVER.until(&token);
            (token, lease)
        });
        lease.and(until_changed)
    }
}
