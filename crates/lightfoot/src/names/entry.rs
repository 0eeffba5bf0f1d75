//! An entry: one name in one directory, like Linux's dentry. It follows its file through renames.
//!
//! A directory's [`Children`] hold its entries, and each of those holds its parent. The name lies behind
//! the entry, in the same allocation, and a directory's children behind that.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};

use super::children::{Children, Shard};
use super::name::{NameKeys, lowercase};
use super::stored_name::{MAX_CHUNKS, StoredName};
use super::{Name, NameBuffer};
use crate::backend::{Lease, Tokens};
use crate::node::{Node, NodeUse};
use crate::sync::{
    Anchor, Change, Chunk, Edge, EdgeCell, Field, Guard, Held, Last, Object, Ref, Shared, Swap,
    Tail, TailField, Versioned, chunk, field, leading_chunks, pin,
};
use crate::types::{Deadline, FileType, fold_alike};

const DIRECTORY: u8 = 1;
const SYMLINK: u8 = 1 << 1;
/// Not in its parent's table.
const DETACHED: u8 = 1 << 2;
/// A directory or a mount point that was removed through lightfoot, and so is gone for good.
const REMOVED: u8 = 1 << 3;
/// Something is mounted here, in some namespace.
const MOUNTED: u8 = 1 << 4;
/// Not looked at since eviction last came by.
const IDLE: u8 = 1 << 5;
/// A directory that was emptied because its filesystem is unmounted, so a miss in it does not mean that the
/// name is absent.
const SHUT_DOWN: u8 = 1 << 6;
/// A directory in which a file has been locked against other processes.
const HAS_SHARED_LOCKS: u8 = 1 << 7;

/// In [`Entry::stripe`]: the filesystem folds case.
const FOLDS: u8 = 1 << 7;

/// One name in one directory. With its reference count and a name of up to 16 bytes it takes 72 bytes,
/// which exactly fill one of glibc's allocation sizes.
#[repr(C)]
pub(crate) struct Entry {
    /// Empty for a filesystem's root, and once the last user is gone.
    pub(super) parent: EdgeCell<Entry>,
    extra: Swap<Extra>,
    /// Its serial if the back end is resident, and otherwise the deadline of its lease.
    word: AtomicU64,
    /// `None` records that the name is absent.
    node: Option<Edge<Node>>,
    versioned: Versioned,
    state: AtomicU8,
    len: AtomicU8,
    /// The name's stripe, which tells whose sequence count covers it, and [`FOLDS`].
    stripe: AtomicU8,
    /// The name, if it fits, and a directory's children. The room for the name is fixed when the entry is
    /// made.
    tail: Tail<Children>,
}

/// The parts that few entries need: a name that does not fit inline, and a lease's tokens.
struct Extra {
    /// Empty if the name fits in the entry.
    name: Box<[u8]>,
    tokens: Option<Shared<Tokens>>,
}

impl Object for Extra {}

impl Extra {
    /// The extra parts, if any are needed, for an entry that has `room` chunks for its name.
    #[inline(always)]
    fn of(name: &Name, room: usize, tokens: Option<Shared<Tokens>>) -> Option<Shared<Extra>> {
        Extra::if_needed(if name.leading().len() < room { &[] } else { name.bytes }, tokens)
    }

    #[inline(always)]
    fn if_needed(apart: &[u8], tokens: Option<Shared<Tokens>>) -> Option<Shared<Extra>> {
        (!apart.is_empty() || tokens.is_some()).then(|| Extra::new(apart, tokens))
    }

    #[inline(never)]
    fn new(name: &[u8], tokens: Option<Shared<Tokens>>) -> Shared<Extra> {
        Shared::new(Extra { name: name.into(), tokens })
    }
}

#[inline(always)]
fn load(chunk: &[AtomicU64; 2]) -> Chunk {
    [chunk[0].load(Relaxed), chunk[1].load(Relaxed)]
}

#[inline(always)]
fn stripe_byte(name: &Name) -> u8 {
    name.stripe() as u8 | if name.folds { FOLDS } else { 0 }
}

impl Object for Entry {
    const VERSIONED: Option<Field<Entry, Versioned>> = Some(field!(Entry, versioned));
    const TAIL: Option<TailField<Entry>> = Some(TailField::new(field!(Entry, tail)));

    #[inline]
    fn last_user_gone(&self, last: &mut Last) {
        let parent = last.empty(&self.parent);
        if let Some(node) = &self.node {
            let dir = parent.as_ref().map(|parent| Entry::held_node(parent.held()));
            let node = NodeUse::new(last.cut(node));
            node.entry_released();
            node.leave(dir, last);
        }
        if let Some(parent) = parent {
            last.drop_next(parent);
        }
    }
}

impl<'a> Ref<'a, Entry> {
    #[inline(always)]
    pub(crate) fn node_ref(self) -> Ref<'a, Node> {
        self.get().node_edge().peek(self)
    }

    #[inline(always)]
    pub(crate) fn node(self) -> &'a Node {
        self.node_ref().get()
    }
}

impl Shared<Entry> {
    #[inline(always)]
    pub(crate) fn node(&self) -> &Node {
        self.peek().node()
    }
}

impl Entry {
    /// An entry that is in no table yet.
    #[inline(always)]
    pub(super) fn new(
        parent: Held<'_, Entry>,
        name: &Name,
        node: Option<NodeUse>,
        tokens: Option<Shared<Tokens>>,
    ) -> Anchor<Entry> {
        Entry::build(Some(parent.share()), name, node, tokens)
    }

    pub(super) fn root(node: NodeUse) -> Anchor<Entry> {
        Entry::build(None, &Name::unhashed(b"", 0), Some(node), None)
    }

    #[inline(always)]
    pub(super) fn build(
        parent: Option<Shared<Entry>>,
        name: &Name,
        node: Option<NodeUse>,
        tokens: Option<Shared<Tokens>>,
    ) -> Anchor<Entry> {
        let kind = match node.as_ref().map(|node| node.file_type()) {
            Some(FileType::Directory) => DIRECTORY,
            Some(FileType::Symlink) => SYMLINK,
            _ => 0,
        };
        let room = Some(name.leading().len() + 1).filter(|&room| room <= MAX_CHUNKS).unwrap_or(1);
        let entry = Entry {
            parent: EdgeCell::new(parent),
            extra: Swap::new(Extra::of(name, room, tokens)),
            word: AtomicU64::new(0),
            node: node.and_then(NodeUse::into_edge),
            versioned: Versioned::new(),
            state: AtomicU8::new(kind),
            len: AtomicU8::new(name.bytes.len() as u8),
            stripe: AtomicU8::new(stripe_byte(name)),
            tail: Tail::empty(),
        };
        let children = (kind == DIRECTORY).then(Children::new);
        Anchor::with_tail(entry, field!(Entry, tail), room as u8, |at| name.chunk(at), children)
    }

    #[inline]
    fn has(&self, flags: u8) -> bool {
        self.state.load(Acquire) & flags != 0
    }

    fn set(&self, flags: u8, on: bool) {
        if on {
            self.state.fetch_or(flags, AcqRel);
        } else {
            self.state.fetch_and(!flags, AcqRel);
        }
    }

    #[inline]
    pub(crate) fn is_absent(&self) -> bool {
        self.node.is_none()
    }

    #[inline]
    pub(crate) fn is_dir(&self) -> bool {
        self.has(DIRECTORY)
    }

    #[inline]
    pub(crate) fn is_symlink(&self) -> bool {
        self.has(SYMLINK)
    }

    /// Whether a walk that ends with this name goes on: into a mount, or along a link if it `follows`.
    #[inline]
    pub(crate) fn leads_on(&self, follows: bool) -> bool {
        self.has(if follows { MOUNTED | SYMLINK } else { MOUNTED })
    }

    #[inline]
    pub(crate) fn is_detached(&self) -> bool {
        self.has(DETACHED)
    }

    #[inline]
    pub(super) fn set_detached(&self, detached: bool) {
        self.set(DETACHED, detached);
    }

    #[inline]
    pub(crate) fn is_removed(&self) -> bool {
        self.has(REMOVED)
    }

    pub(crate) fn set_removed(&self) {
        self.set(REMOVED, true);
    }

    #[inline]
    pub(crate) fn is_shut_down(&self) -> bool {
        self.has(SHUT_DOWN)
    }

    pub(super) fn has_shared_locks(&self) -> bool {
        self.has(HAS_SHARED_LOCKS)
    }

    /// Its table is locked.
    pub(super) fn set_has_shared_locks(&self) {
        self.set(HAS_SHARED_LOCKS, true);
    }

    pub(super) fn set_shut_down(&self) {
        self.set(SHUT_DOWN, true);
    }

    #[inline]
    pub(crate) fn is_mounted_on(&self) -> bool {
        self.has(MOUNTED)
    }

    pub(crate) fn set_mounted_on(&self, mounted: bool) {
        self.set(MOUNTED, mounted);
    }

    /// Tells eviction to pass this entry over. It writes only once after each sweep.
    #[inline]
    pub(crate) fn mark_used(&self) {
        if self.has(IDLE) {
            self.set(IDLE, false);
        }
    }

    /// Whether the entry went unused since this was last asked.
    pub(super) fn test_and_set_idle(&self) -> bool {
        self.state.fetch_or(IDLE, Relaxed) & IDLE != 0
    }

    /// Invalidates every cached path that depends on this entry, and keeps it out of new ones while the
    /// guard lives.
    #[inline]
    pub(crate) fn change(&self) -> Change<'_> {
        self.versioned.change()
    }

    /// As [`Entry::change`], but permanently, for an entry that is about to lose its name.
    #[inline]
    pub(super) fn close(&self) {
        self.versioned.close();
    }

    /// Whether a walk has ended here since the entry last changed. It writes only the first time.
    #[inline]
    pub(crate) fn was_seen(&self) -> bool {
        self.versioned.was_seen()
    }

    /// Panics if the entry records an absent name. A walk's place is never such an entry.
    #[inline(always)]
    fn node_edge(&self) -> &Edge<Node> {
        self.node.as_ref().expect("the entry is not absent")
    }

    /// The address of the node, which tells nodes apart.
    #[inline]
    pub(crate) fn node_address(&self) -> usize {
        self.node_edge().address()
    }

    #[inline]
    pub(crate) fn held_node(this: Held<'_, Entry>) -> Held<'_, Node> {
        this.get().node_edge().held(this)
    }

    /// Whether the entry leads to `node`, or for `None` is absent.
    pub(super) fn leads_to(&self, node: Option<&NodeUse>) -> bool {
        self.node.as_ref().map(Edge::address) == node.map(|node| node.peek().address())
    }

    /// Whether both lead to one node.
    pub(crate) fn is_same_file(&self, other: &Entry) -> bool {
        self.node_address() == other.node_address()
    }

    #[inline]
    pub(crate) fn parent<'g>(&self, guard: &'g Guard) -> Option<Ref<'g, Entry>> {
        self.parent.load(guard)
    }

    /// `None` for a filesystem's root. It takes no lock, since the caller may hold those of files and directories.
    pub(crate) fn parent_and_name(&self) -> Option<(Shared<Entry>, NameBuffer)> {
        loop {
            let guard = pin();
            self.parent(&guard)?;
            let link = self.link(&guard);
            if let Some(found) =
                link.and_then(|(dir, name, _)| Some((dir.try_share()?, name.to_buffer())))
            {
                return Some(found);
            }
            drop(guard);
            // A writer has the directory's table for a few instructions.
            std::thread::yield_now();
        }
    }

    #[inline(always)]
    pub(crate) fn parent_address(&self) -> usize {
        self.parent.address()
    }

    #[inline(always)]
    pub(super) fn children(&self) -> &Children {
        self.tail.part().expect("the entry is a directory")
    }

    /// The table of this directory that `name` belongs in.
    #[inline(always)]
    pub(crate) fn shard_for(&self, name: &Name) -> &Shard {
        self.children().shard(name.stripe())
    }

    /// The entry for `name` in this directory, whose table is locked.
    #[inline(always)]
    pub(super) fn child<'g>(&'g self, name: &Name, guard: &'g Guard) -> Option<Ref<'g, Entry>> {
        self.shard_for(name).find(name, guard)
    }

    #[inline]
    pub(super) fn stripe(&self) -> usize {
        (self.stripe.load(Acquire) & !FOLDS).into()
    }

    /// The last step in renaming the entry to `name`. Until then, readers check the sequence count of the
    /// table that it is leaving, which is odd, so they retry.
    #[inline]
    pub(super) fn set_stripe(&self, name: &Name) {
        self.stripe.store(stripe_byte(name), Release);
    }

    #[inline]
    pub(super) fn serial(&self) -> u64 {
        self.word.load(Relaxed)
    }

    #[inline]
    pub(super) fn set_serial(&self, serial: u64) {
        self.word.store(serial, Relaxed);
    }

    pub(super) fn deadline(&self) -> Deadline {
        Deadline(self.word.load(Acquire))
    }

    pub(super) fn set_deadline(&self, deadline: Deadline) {
        self.word.store(deadline.0, Release);
    }

    /// The deadline and tokens of a cached name's lease. During a renewal the deadline may be `VOID`.
    #[inline]
    pub(crate) fn terms<'g>(&self, guard: &'g Guard) -> (Deadline, Option<&'g Tokens>) {
        let deadline = Deadline(self.word.load(Acquire));
        let tokens = self.extra.load(guard).and_then(|extra| extra.get().tokens.as_deref());
        // `renew` sets the deadline to `VOID` before it replaces the tokens, so a deadline that has not
        // changed belongs with these tokens.
        (if self.word.load(Relaxed) == deadline.0 { deadline } else { Deadline::VOID }, tokens)
    }

    /// Gives a cached name a new lease. Its table is locked.
    pub(super) fn renew(&self, lease: Lease) {
        let guard = pin();
        if lease.tokens.is_some() || self.terms(&guard).1.is_some() {
            self.set_deadline(Deadline::VOID);
            self.extra.replace(Extra::if_needed(self.name_apart(&guard), lease.tokens));
        }
        if self.deadline() != lease.deadline {
            self.set_deadline(lease.deadline);
        }
    }

    /// Whether `name` is this entry's, in any spelling that its filesystem accepts.
    #[inline(always)]
    pub(super) fn is_named(&self, name: &Name, guard: &Guard) -> bool {
        self.is_spelled(name, guard) || {
            std::hint::cold_path();
            self.stripe.load(Relaxed) & FOLDS != 0
                && self.folds_like(name.bytes, name.last[0], name.last[1], guard)
        }
    }

    /// `low` and `high` are the name's last chunk.
    #[inline(never)]
    fn folds_like(&self, bytes: &[u8], low: u64, high: u64, guard: &Guard) -> bool {
        let name = Name { bytes, last: [low, high], hash: 0, folds: true };
        let is_alike = |(at, own)| lowercase(load(own)) == lowercase(name.chunk(at));
        let own = self.tail.chunks().get(..=name.leading().len());
        self.name_len() == bytes.len()
            && own.is_some_and(|own| own.iter().enumerate().all(is_alike))
            || fold_alike(&self.name(guard), bytes)
    }

    #[inline(always)]
    pub(super) fn is_spelled(&self, name: &Name, guard: &Guard) -> bool {
        let (chunks, leading) = (self.tail.chunks(), name.leading());
        self.name_len() == name.bytes.len()
            && match chunks.get(leading.len()) {
                Some(last) => {
                    load(last) == name.last
                        && leading.iter().zip(chunks).all(|(bytes, own)| chunk(bytes) == load(own))
                }
                None => self.name_apart(guard) == name.bytes,
            }
    }

    /// Whether the entry is named `path[start..]`.
    #[inline(always)]
    pub(crate) fn ends(&self, path: &[u8], start: usize, guard: &Guard) -> bool {
        self.is_named(&Name::unhashed(path, start), guard)
    }

    #[inline]
    pub(super) fn name_len(&self) -> usize {
        self.len.load(Relaxed).into()
    }

    #[cold]
    fn name_apart<'g>(&self, guard: &'g Guard) -> &'g [u8] {
        self.extra.load(guard).map_or(&[], |extra| &extra.get().name)
    }

    /// The name, to be validated against its table's `seq` unless that is locked.
    #[inline(always)]
    pub(crate) fn name<'g>(&self, guard: &'g Guard) -> StoredName<'g> {
        let len = self.name_len();
        match self.tail.chunks().get(..=leading_chunks(len)) {
            Some(chunks) => StoredName::of_chunks(chunks.iter().map(load), len),
            None => StoredName::apart(self.name_apart(guard)),
        }
    }

    /// The hash of the entry's name. The caller has locked the entry's table.
    pub(super) fn hash(&self, keys: &NameKeys) -> u64 {
        match self.tail.chunks().get(..=leading_chunks(self.name_len())) {
            Some([leading @ .., last]) if !keys.folds => {
                keys.secret.hash(leading.iter().map(load), load(last))
            }
            _ => Name::new(&self.name(&pin()), keys).hash,
        }
    }

    /// The caller is writing under the `seq` of each table that has or gets the entry.
    #[inline]
    pub(super) fn set_name(&self, name: &Name, tokens: Option<Shared<Tokens>>) {
        let chunks = self.tail.chunks();
        for (at, own) in chunks.iter().enumerate() {
            own.iter().zip(name.chunk(at)).for_each(|(own, word)| own.store(word, Relaxed));
        }
        self.len.store(name.bytes.len() as u8, Relaxed);
        let extra = Extra::of(name, chunks.len(), tokens);
        if extra.is_some() || !self.extra.is_empty() {
            self.extra.replace(extra);
        }
    }
}
