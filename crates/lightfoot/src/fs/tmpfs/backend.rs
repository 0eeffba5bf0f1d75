//! The tmpfs's implementation of `Backend`. The core has already made each change to the tree
//! valid, so most methods only charge or refund the quota.

use std::any::TypeId;
use std::ops::Range;

use once_cell::race::OnceBox;

use super::{ROOT_INO, Tmpfs, UNLIMITED};
use crate::backend::{
    Attributes, Backend, Call, Changes, Found, Inode, Lease, NewNode, Rename, Traits,
};
use crate::contents::{Amount, Contents, ContentsCell as Node, Data, PAGE, cost};
use crate::sync::CopyLock;
use crate::types::{
    Allocate, Clock, CoarseClock, Errno, FileFlags, FileType, Metadata, OpenFlags, RenameMode,
    Result, Statistics, Unmount, Whence, XattrMode,
};

/// The contents of a node that has no box yet. If it has a length, that is all hole, and is
/// recorded only in the core's attributes.
fn empty_contents(node: Inode<Node>) -> Contents {
    let node = node.metadata();
    Contents {
        data: Data::hole(if node.is_file() { node.len() } else { 0 }),
        ..Contents::default()
    }
}

#[inline]
fn read<T>(node: Inode<Node>, read: impl FnOnce(&Contents) -> T) -> T {
    let empty_contents = node.0.get().is_none().then(|| empty_contents(node));
    // Check again: the length that was just read may be that of a write which has made the box
    // since.
    match node.0.get() {
        Some(contents) => read(&contents.read()),
        None => read(&empty_contents.unwrap_or_default()),
    }
}

impl Tmpfs {
    fn change<T>(
        &self,
        node: Inode<Node>,
        change: impl FnOnce(&mut Contents) -> Result<T, Errno>,
    ) -> Result<T> {
        // The core holds the node's lock during a change, so the box is made and charged only once.
        let contents = node.0.get_or_try_init(|| {
            self.quota
                .charge(Amount::bytes(cost::CONTENTS))
                .map(|()| Box::new(CopyLock::new(empty_contents(node))))
        })?;
        Ok(change(&mut contents.write())?)
    }

    fn change_data<T>(
        &self,
        node: Inode<Node>,
        change: impl FnOnce(&mut Data) -> Result<T, Errno>,
    ) -> Result<T> {
        self.change(node, |Contents { data, .. }| {
            let before = (data.size(), data.taken());
            let result = change(data)?;
            if (data.size(), data.taken()) != before {
                node.set_extent(data.size(), data.blocks());
            }
            Ok(result)
        })
    }

    #[inline(always)]
    fn new_node(&self, name: Option<&[u8]>, new: &NewNode) -> Result<Found<Node>> {
        let amount = cost::new_node(new.file_type, new.target.len() as u64, name);
        let mut attributes = new.attributes(self.quota.charge_node(amount)?);
        if new.file_type.is_dir() {
            attributes.size = EMPTY_DIRECTORY_SIZE;
        }
        let node =
            if attributes.may_have_acl { self.with_acls(new, amount)? } else { Node::default() };
        Ok(Found::new(node, attributes, Lease::FOREVER))
    }

    /// The state of a new node that inherits ACLs. If there is no room for them, this refunds `charged` too.
    #[cold]
    fn with_acls(&self, new: &NewNode, charged: Amount) -> Result<Node> {
        let mut contents = Contents::default();
        let stored = new.xattrs().try_for_each(|(name, value)| {
            contents.xattrs.set(name, &value, XattrMode::Set, &self.quota)
        });
        if let Err(errno) = stored.and_then(|()| self.quota.charge(Amount::bytes(cost::CONTENTS))) {
            self.quota.refund(Amount { bytes: charged.bytes + contents.xattrs.taken(), ..charged });
            return Err(errno.into());
        }
        Ok(Node(OnceBox::with_value(Box::new(CopyLock::new(contents)))))
    }
}

/// Linux's `TMPFS_MAGIC`.
const MAGIC: u64 = 0x0102_1994;

/// As on Linux, for `.` and `..`.
const EMPTY_DIRECTORY_SIZE: u64 = 40;

/// What `name` of `node` was charged.
fn name_cost(name: &[u8], node: Inode<Node>) -> Amount {
    let node = node.metadata();
    cost::name(name, node.nlink() > 1 && !node.is_dir())
}

impl Backend for Tmpfs {
    type Node = Node;
    type File = ();

    fn traits(&self) -> Traits {
        let (clock, in_memory) = (self.clock.clone(), Some(TypeId::of::<Tmpfs>()));
        let quota = Some(self.quota.clone());
        let traits = Traits::resident().kind("tmpfs").stateless_files().posix_acls().file_flags();
        Traits { clock, in_memory, quota, seeds: self.seeds, ..traits }
            .with(|protocol| protocol.naming = self.naming)
    }

    fn root(&self) -> Found<Node> {
        let now = self.clock.as_ref().map_or_else(|| CoarseClock.now(), |clock| clock.now());
        let new = NewNode {
            file_type: FileType::Directory,
            mode: 0o755,
            uid: 0,
            gid: 0,
            rdev: 0,
            target: b"",
            now,
            flags: FileFlags::empty(),
            access_acl: None,
            default_acl: None,
            umasked: 0,
        };
        let attributes = Attributes { size: EMPTY_DIRECTORY_SIZE, ..new.attributes(ROOT_INO) };
        Found::new(Node::default(), attributes, Lease::FOREVER)
    }

    fn open(&self, _: &Call, _: Inode<Node>, _: OpenFlags) -> Result<()> {
        Ok(())
    }

    fn read(
        &self,
        _: &Call,
        node: Inode<Node>,
        _: &(),
        buffer: &mut [u8],
        offset: u64,
    ) -> Result<usize> {
        Ok(read(node, |contents| contents.data.read(buffer, offset)))
    }

    fn seek(
        &self,
        _: &Call,
        node: Inode<Node>,
        _: &(),
        offset: u64,
        whence: Whence,
    ) -> Result<u64> {
        let found = read(node, |Contents { data, .. }| match whence {
            Whence::Hole => data.next_hole(offset),
            _ => data.next_data(offset),
        });
        Ok(found.ok_or(Errno::ENXIO)?)
    }

    fn write(
        &self,
        _: &Call,
        node: Inode<Node>,
        _: &(),
        bytes: &[u8],
        offset: u64,
    ) -> Result<usize> {
        self.change_data(node, |data| data.write(bytes, offset, &self.quota))
    }

    fn allocate(
        &self,
        _: &Call,
        node: Inode<Node>,
        _: &(),
        mode: Allocate,
        range: Range<u64>,
    ) -> Result<()> {
        if mode == Allocate::PunchHole && node.0.get().is_none() {
            return Ok(());
        }
        self.change_data(node, |data| match mode {
            Allocate::Extend => data.reserve(range.clone(), range.end, &self.quota),
            Allocate::KeepSize => data.reserve(range, 0, &self.quota),
            Allocate::PunchHole => {
                data.punch(range, &self.quota);
                Ok(())
            }
        })
    }

    fn set_attributes(&self, _: &Call, node: Inode<Node>, changes: &Changes) -> Result<()> {
        match changes.size {
            Some(size) if node.0.get().is_some() => self.change_data(node, |data| {
                data.resize(size, &self.quota);
                Ok(())
            }),
            _ => Ok(()),
        }
    }

    fn create(
        &self,
        _: &Call,
        _: Inode<Node>,
        name: Option<&[u8]>,
        new: &NewNode,
        _: OpenFlags,
    ) -> Result<(Found<Node>, ())> {
        Ok((self.new_node(name, new)?, ()))
    }

    fn make(&self, _: &Call, _: Inode<Node>, name: &[u8], new: &NewNode) -> Result<Found<Node>> {
        self.new_node(Some(name), new)
    }

    fn link(&self, _: &Call, _: Inode<Node>, name: &[u8], node: Inode<Node>) -> Result<()> {
        Ok(self.quota.charge(cost::name(name, node.metadata().nlink() > 0))?)
    }

    fn remove(&self, _: &Call, _: Inode<Node>, name: &[u8], node: Inode<Node>) -> Result<()> {
        self.quota.refund(name_cost(name, node));
        Ok(())
    }

    fn rename(&self, _: &Call, rename: &Rename<Node>) -> Result<()> {
        let [old, new] =
            [rename.from_name, rename.to_name].map(|name| cost::name(name, false).bytes);
        match rename.replaced {
            Some(_) if rename.mode == RenameMode::Exchange => {}
            // The target's name is reused, so it is the source's name that is refunded.
            Some(replaced) => self.quota.refund(name_cost(rename.from_name, replaced)),
            None if new > old => self.quota.charge(Amount::bytes(new - old))?,
            None => self.quota.refund(Amount::bytes(old - new)),
        }
        Ok(())
    }

    fn get_xattr(&self, _: &Call, node: Inode<Node>, name: &[u8]) -> Result<Vec<u8>> {
        Ok(read(node, |contents| contents.xattrs.get(name).map(<[u8]>::to_vec))
            .ok_or(Errno::ENODATA)?)
    }

    fn list_xattrs(&self, _: &Call, node: Inode<Node>) -> Result<Vec<Vec<u8>>> {
        Ok(read(node, |contents| contents.xattrs.names()))
    }

    fn set_xattr(
        &self,
        _: &Call,
        node: Inode<Node>,
        name: &[u8],
        value: &[u8],
        mode: XattrMode,
    ) -> Result<()> {
        self.change(node, |contents| contents.xattrs.set(name, value, mode, &self.quota))
    }

    fn remove_xattr(&self, _: &Call, node: Inode<Node>, name: &[u8]) -> Result<()> {
        node.0.get().ok_or(Errno::ENODATA)?;
        self.change(node, |contents| contents.xattrs.remove(name, &self.quota))
    }

    fn statistics(&self, _: &Call, _: Inode<Node>) -> Result<Statistics> {
        let free = self.quota.free();
        let if_limited = |limit, value| if limit == UNLIMITED { 0 } else { value };
        let free_blocks = if_limited(self.limit.bytes, free.bytes / PAGE);
        Ok(Statistics {
            magic: MAGIC,
            block_size: PAGE,
            blocks: if_limited(self.limit.bytes, self.limit.bytes / PAGE),
            free_blocks,
            available_blocks: free_blocks,
            inodes: if_limited(self.limit.inodes, self.limit.inodes),
            free_inodes: if_limited(self.limit.inodes, free.inodes),
            ..Statistics::default()
        })
    }

    fn release(&self, node: Node, last: &Metadata) {
        let mut amount = cost::node(last.file_type(), last.len());
        if let Some(contents) = node.0.get().map(CopyLock::write).as_deref_mut() {
            // Truncating refunds the data, and offers its frames for reuse.
            contents.data.resize(0, &self.quota);
            amount.bytes += cost::CONTENTS + contents.xattrs.taken();
        }
        drop(node);
        self.quota.refund(amount);
    }

    fn shutdown(&self, _: Unmount) -> Result<()> {
        self.quota.drop_spares();
        Ok(())
    }
}
