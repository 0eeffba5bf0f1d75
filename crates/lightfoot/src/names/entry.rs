//! An entry: one name in one directory. It follows its file through renames.
//!
//! A directory's table holds its children, and each child holds its parent. The parent's sequence
//! count covers the table, and the name and parent of each child. Adding and removing a name are
//! single stores, and leave the count alone.

use std::hint::cold_path;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU16, AtomicU64};

use super::name::{HEAD_BYTES, Keys, Name, NameBuffer};
use crate::backend::Tokens;
use crate::node::{Node, NodeUse};
use crate::sync::{
    Anchor, Change, Edge, Guard, Held, Hint, Last, Object, Ref, SeqCount, Shared, Swap, Table,
    Watch, pin,
};
use crate::types::FileType;

const DIRECTORY: u16 = 1;
const SYMLINK: u16 = 1 << 1;
/// Not in its parent's table.
const DETACHED: u16 = 1 << 2;
/// A directory or a mount point that was removed through lightfoot, and so is gone for good.
const REMOVED: u16 = 1 << 3;
/// Something is mounted here, in some namespace.
const MOUNTED: u16 = 1 << 4;
/// Not looked at since eviction last came by.
const IDLE: u16 = 1 << 5;
/// A directory that was emptied because its filesystem is unmounted, so that a miss is no answer.
const SHUT_DOWN: u16 = 1 << 6;

/// It is kept to 64 bytes, so that an empty tmpfs file fits in 256.
#[repr(C)]
pub(crate) struct Entry {
    head: [AtomicU64; 2],
    /// `None` records that the name is absent.
    node: Option<Edge<Node>>,
    pub(crate) seq: SeqCount,
    watch: Watch,
    state: AtomicU16,
    /// Each child's word is its listing cookie if the back end is resident, else its deadline.
    pub(super) children: Table<Entry>,
    extra: Swap<Extra>,
    /// Empty for a filesystem's root, and once the last user is gone.
    pub(super) parent: Swap<Entry>,
}

/// What few entries have.
struct Extra {
    tail: NameBuffer,
    tokens: Option<Shared<Tokens>>,
}

impl Object for Extra {}

impl Extra {
    #[inline]
    fn of(name: &Name, tokens: Option<Shared<Tokens>>) -> Option<Shared<Extra>> {
        (name.bytes.len() > HEAD_BYTES || tokens.is_some())
            .then(|| Shared::new(Extra { tail: NameBuffer::from_slice(name.tail()), tokens }))
    }
}

impl Object for Entry {
    #[inline]
    fn last_user_gone(&self, last: &mut Last) {
        drop(self.node.as_ref().map(|node| NodeUse::new(last.cut(node))));
        if let Some(parent) = self.parent.replace(None) {
            last.drop_next(parent);
        }
    }

    #[inline]
    fn watch(&self) -> Option<&Watch> {
        self.is_walked_through().then_some(&self.watch)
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
        let (watch, extra) = (parent.watch.sibling(), Extra::of(name, tokens));
        Entry::build(Some(parent.share()), name.head, node, watch, extra)
    }

    pub(super) fn root(node: NodeUse, watch: Watch) -> Anchor<Entry> {
        Entry::build(None, [0, 0], Some(node), watch, None)
    }

    #[inline(always)]
    fn build(
        parent: Option<Shared<Entry>>,
        head: [u64; 2],
        node: Option<NodeUse>,
        watch: Watch,
        extra: Option<Shared<Extra>>,
    ) -> Anchor<Entry> {
        let kind = match node.as_ref().map(|node| node.file_type()) {
            Some(FileType::Directory) => DIRECTORY,
            Some(FileType::Symlink) => SYMLINK,
            _ => 0,
        };
        Anchor::new(Entry {
            head: head.map(AtomicU64::new),
            node: node.and_then(NodeUse::into_edge),
            seq: SeqCount::new(),
            watch,
            state: AtomicU16::new(kind),
            children: Table::new(),
            extra: Swap::new(extra),
            parent: Swap::new(parent),
        })
    }

    #[inline]
    fn has(&self, flags: u16) -> bool {
        self.state.load(Acquire) & flags != 0
    }

    fn set(&self, flags: u16, on: bool) {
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

    /// Whether a path can go on past this entry, so that a memo may depend on it.
    #[inline]
    fn is_walked_through(&self) -> bool {
        self.has(DIRECTORY | SYMLINK)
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

    /// Voids every memo that depends on this entry, and keeps it out of new ones meanwhile.
    #[inline]
    pub(crate) fn change(&self) -> Option<Change<'_>> {
        self.watch().map(Watch::change)
    }

    /// The node of an entry that is not absent, as every entry that a walk stands on is not.
    #[inline]
    pub(crate) fn node(&self) -> &Node {
        self.node_edge()
    }

    #[inline]
    pub(crate) fn node_edge(&self) -> &Edge<Node> {
        self.node.as_ref().expect("the entry is not absent")
    }

    #[inline]
    pub(crate) fn held_node(this: Held<'_, Entry>) -> Held<'_, Node> {
        this.get().node_edge().held(this)
    }

    /// Whether the entry leads to `node`, or for `None` is absent.
    pub(super) fn leads_to(&self, node: Option<&NodeUse>) -> bool {
        self.node.as_ref().map(Edge::peek) == node.map(|node| node.peek())
    }

    /// Whether both lead to one node.
    pub(crate) fn is_same_file(&self, other: &Entry) -> bool {
        self.node_edge().peek() == other.node_edge().peek()
    }

    #[inline]
    pub(crate) fn parent<'g>(&self, guard: &'g Guard) -> Option<Ref<'g, Entry>> {
        self.parent.load(guard)
    }

    /// The entry for `name` in this directory, and its word. To be validated against `seq`,
    /// unless the table is locked.
    #[inline(always)]
    pub(crate) fn child<'g>(
        &'g self,
        name: &Name,
        guard: &'g Guard,
    ) -> Option<(Ref<'g, Entry>, u64)> {
        self.children.find(
            name.hash,
            guard,
            #[inline(always)]
            |entry| {
                entry.head() == name.head
                    && (name.bytes.len() < HEAD_BYTES || {
                        cold_path();
                        entry.tail(guard) == name.tail()
                    })
            },
        )
    }

    /// Where this directory's table is just now.
    pub(crate) fn hint(&self, guard: &Guard) -> Hint {
        self.children.hint(guard)
    }

    /// Whether this directory's table is still where `hint` says.
    #[inline(always)]
    pub(crate) fn is_at(&self, hint: Hint) -> bool {
        self.children.is_at(hint)
    }

    /// The tokens of this name's lease.
    #[inline]
    pub(crate) fn tokens<'g>(&self, guard: &'g Guard) -> Option<&'g Tokens> {
        self.extra.load(guard)?.get().tokens.as_deref()
    }

    #[inline]
    fn head(&self) -> [u64; 2] {
        [self.head[0].load(Relaxed), self.head[1].load(Relaxed)]
    }

    #[inline]
    fn tail<'g>(&self, guard: &'g Guard) -> &'g [u8] {
        self.extra.load(guard).map_or(&[], |extra| &extra.get().tail)
    }

    /// The name, to be validated against the parent's `seq` unless its table is locked.
    #[inline]
    pub(crate) fn name<'g>(&self, guard: &'g Guard) -> SplitName<'g> {
        let [low, high] = self.head();
        let head = u128::from(low) | u128::from(high) << 64;
        let head_len = HEAD_BYTES - head.leading_zeros() as usize / 8;
        let tail = if head_len == HEAD_BYTES { self.tail(guard) } else { &[] };
        SplitName { head: head.to_le_bytes(), head_len, tail }
    }

    pub(super) fn hash(&self, keys: &Keys) -> u64 {
        if self.extra.is_empty() {
            return keys.hash(self.head(), &[]);
        }
        keys.hash(self.head(), self.tail(&pin()))
    }

    /// The caller is writing under the `seq` of each directory that has or gets the entry.
    #[inline]
    pub(super) fn set_name(&self, name: &Name, tokens: Option<Shared<Tokens>>) {
        self.head[0].store(name.head[0], Relaxed);
        self.head[1].store(name.head[1], Relaxed);
        let extra = Extra::of(name, tokens);
        if extra.is_some() || !self.extra.is_empty() {
            self.extra.replace(extra);
        }
    }
}

/// A name as an entry stores it.
pub(crate) struct SplitName<'g> {
    head: [u8; HEAD_BYTES],
    head_len: usize,
    tail: &'g [u8],
}

impl SplitName<'_> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.head_len + self.tail.len()
    }

    /// `out` has the name's length.
    #[inline]
    pub(crate) fn copy_to(&self, out: &mut [u8]) {
        let (head, tail) = out.split_at_mut(self.head_len);
        head.copy_from_slice(&self.head[..self.head_len]);
        if !tail.is_empty() {
            tail.copy_from_slice(self.tail);
        }
    }

    #[inline]
    pub(crate) fn to_buffer(&self) -> NameBuffer {
        let mut inline = [0; 32];
        inline[..HEAD_BYTES].copy_from_slice(&self.head);
        let mut buffer = NameBuffer::from_buf_and_len(inline, self.head_len);
        if !self.tail.is_empty() {
            buffer.extend_from_slice(self.tail);
        }
        buffer
    }
}
