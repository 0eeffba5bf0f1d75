//! The attachments on each entry, across all namespaces: like Linux's `struct mountpoint`.
//!
//! Walks never look here. The map serves the removal and renaming of a mount point, and it keeps each
//! entry's `is_mounted_on` flag set exactly while the entry has an attachment.

use std::collections::BTreeMap;
use std::ops::{DerefMut, RangeInclusive};
use std::sync::atomic::Ordering::Acquire;

use super::Attachment;
use crate::names::Entry;
use crate::node::order::{self, Rank, Ranked};
use crate::sync::{Padded, Ref, Shared, SpinLock};

const SHARDS: usize = 256;

/// An entry's address, a namespace's id and an attachment's address.
type Key = (usize, u64, usize);
type Shard = BTreeMap<Key, Shared<Attachment>>;

static POINTS: [Padded<SpinLock<Shard>>; SHARDS] =
    [const { Padded(SpinLock::new(BTreeMap::new())) }; SHARDS];

fn shard(point: Ref<'_, Entry>) -> Ranked<impl DerefMut<Target = Shard> + use<>> {
    order::lock(Rank::Map, || POINTS[point.shard(SHARDS)].lock())
}

fn key(attachment: &Shared<Attachment>) -> Key {
    (attachment.point.address(), attachment.namespace, attachment.peek().address())
}

fn keys(point: Ref<'_, Entry>, namespaces: RangeInclusive<u64>) -> RangeInclusive<Key> {
    (point.address(), *namespaces.start(), 0)..=(point.address(), *namespaces.end(), usize::MAX)
}

pub(super) fn add(attachment: &Shared<Attachment>) {
    let mut shard = shard(attachment.peek().point());
    shard.insert(key(attachment), attachment.clone());
    let point = attachment.peek().point();
    if !point.is_mounted_on() {
        point.set_mounted_on(true);
    }
}

/// Removes `attachment`, unless that was done already. Clears the entry's flag with its last attachment.
pub(super) fn remove(attachment: &Shared<Attachment>) {
    let point = attachment.peek().point();
    let mut shard = shard(point);
    shard.remove(&key(attachment));
    // Most shards have one point at most, which needs no search.
    let is_own = |found: Option<(&Key, _)>| found.is_some_and(|(key, _)| key.0 == point.address());
    if !is_own(shard.first_key_value()) && !is_own(shard.range((point.address(), 0, 0)..).next()) {
        point.set_mounted_on(false);
    }
}

/// One of the attachments on `point`.
pub(super) fn any(point: Ref<'_, Entry>) -> Option<Shared<Attachment>> {
    shard(point).range(keys(point, 0..=u64::MAX)).next().map(|(_, attachment)| attachment.clone())
}

/// Whether a mount that is still in `namespace` is on `point`, and was already there when the namespace's
/// highest mount id was `last_id`.
pub(super) fn is_covered_in(point: Ref<'_, Entry>, (namespace, last_id): (u64, u64)) -> bool {
    let shard = shard(point);
    let mut all = shard.range(keys(point, namespace..=namespace));
    all.any(|(_, found)| {
        found.order <= last_id
            && found.kept.lock().is_none()
            && !found.is_disconnected.load(Acquire)
    })
}
