//! The public [`Ufs`], and its implementation of `Backend`. Reads go straight to the volume. Every
//! change runs inside [`Volume::change`].

use std::fmt;
use std::ops::{ControlFlow, Range};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use lightfoot::backend::{
    Attributes, Call, Changes, Found, Inode, Lease, Link, Listing, Lookup, NewNode, Rename, Traits,
};
use lightfoot::{
    Allocate, Backend, Errno, Error, FileFlags, OpenFlags, RenameMode, Result, SetTime, Statistics,
    Unmount, Whence, XattrMode,
};

use crate::dir_names::DirNames;
use crate::directory::Directory;
use crate::file::LockedInode;
use crate::flusher::Flusher;
use crate::format::superblock::{UFS1_MAGIC, UFS2_MAGIC};
use crate::format::xattr::{USER, Xattr};
use crate::format::{Dinode, ROOT, Time, now};
use crate::names::{Name, NameOps};
use crate::nodes::Node;
use crate::volume::Volume;

/// A longer write is split into changes of this size, so that a commit can run between them.
const MAX_WRITE: usize = 4 << 20;
const LISTED_AT_ONCE: usize = 256;
const USER_PREFIX: &[u8] = b"user.";

/// A UFS filesystem, to be mounted. [`Options`](crate::Options) opens one.
pub struct Ufs {
    volume: Arc<Volume>,
    flusher: Flusher,
    dir_names: DirNames,
    root: Arc<Node>,
    /// The inode number of the soft updates journal, if the filesystem has one and can be written.
    journal: Option<u32>,
    cache_budget: usize,
    monitor: Monitor,
    /// The process that opened it. A child of that would write the image from a cache of its own.
    process: u32,
}

/// Reports on a [`Ufs`], even after the `Ufs` has been moved into a mount or shut down.
#[derive(Clone, Debug)]
pub struct Monitor {
    outcome: Arc<OnceLock<Result<()>>>,
    dirhash_bytes: Arc<AtomicUsize>,
}

impl Monitor {
    /// Whether everything reached the storage at the end; `None` before that. This is how to learn
    /// of a failure if the filesystem ends by a drop, and not by an unmount.
    pub fn outcome(&self) -> Option<Result<()>> {
        self.outcome.get().cloned()
    }

    /// The memory that directories' hash tables take.
    pub fn dirhash_bytes(&self) -> usize {
        self.dirhash_bytes.load(Relaxed)
    }
}

type Ref<'a> = Inode<'a, Arc<Node>>;

fn at<'a>(dir: Ref<'a>, name: &'a [u8]) -> Name<'a> {
    Name { dir: dir.get(), name }
}

fn is_named(xattr: &Xattr, name: &[u8]) -> bool {
    xattr.namespace == USER && xattr.name == name
}

impl Ufs {
    pub(crate) fn new(volume: Volume, cache_budget: usize) -> Result<Ufs> {
        let root = volume.node(ROOT)?;
        if !root.inode.read().file_type().is_dir() {
            return Err(root.inode.read().damaged("it is the root, but no directory"));
        }
        let monitor = Monitor { outcome: Arc::default(), dirhash_bytes: volume.dirhash.used() };
        let journal = if volume.is_writable { volume.find_journal()? } else { None };
        let (volume, (flusher, dir_names)) = (Arc::new(volume), Default::default());
        Ok(Ufs {
            volume,
            flusher,
            dir_names,
            root,
            journal,
            cache_budget,
            monitor,
            process: std::process::id(),
        })
    }

    /// Returns a [`Monitor`], which stays usable once this value has been mounted.
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// Only lightfoot changes the image, so a cached name stays valid.
    fn name_lease(&self) -> Lease {
        if self.cache_budget == 0 { Lease::NEVER } else { Lease::FOREVER }
    }

    /// Whether the file is part of the filesystem's own structure. It shows as immutable, so that the core
    /// refuses every change to it, and its flags cannot be changed.
    fn is_internal(&self, inode: &Dinode) -> bool {
        self.journal == Some(inode.ino) || inode.flags().is_snapshot()
    }

    fn attributes_of(&self, inode: &Dinode) -> Attributes {
        let mut attributes = inode.attributes(&self.volume.geometry);
        if self.is_internal(inode) {
            attributes.flags |= FileFlags::IMMUTABLE;
        }
        attributes
    }

    fn describe(&self, node: Arc<Node>) -> Found<Arc<Node>> {
        let inode = node.inode.read();
        let (attributes, generation) = (self.attributes_of(&inode), inode.generation());
        drop(inode);
        Found::new(node, attributes, self.name_lease())
            .attribute_lease(Lease::FOREVER)
            .generation(generation.into())
    }

    fn change<T>(&self, change: impl FnMut() -> Result<T>) -> Result<T> {
        let result = self.volume.change(change);
        self.flusher.schedule(&self.volume);
        result
    }

    /// Call this before `node` loses a name.
    fn prepare_unlink(&self, node: Ref) -> Result<()> {
        let inode = node.inode.read();
        // The core enforces the other flags, but Linux has none like this one.
        if inode.flags().forbid_unlink() {
            return Err(Error::with_reason(Errno::EPERM, "it has FreeBSD's flag sunlnk or uunlnk"));
        }
        if inode.file_type().is_dir() {
            self.dir_names.exempt(node.ino);
        }
        Ok(())
    }

    fn change_names<'a, T>(
        &'a self,
        call: &Call,
        change: impl Fn(&NameOps<'a>) -> Result<T>,
    ) -> Result<T> {
        let ops =
            NameOps { volume: &self.volume, is_privileged: call.credentials().is_privileged() };
        self.change(|| change(&ops))
    }

    fn change_inode<T>(
        &self,
        call: &Call,
        node: Ref,
        change: impl Fn(&mut LockedInode) -> Result<T>,
    ) -> Result<T> {
        self.change(|| {
            let mut locked = self.volume.lock_inode(&node, call.credentials().is_privileged());
            // Store the inode even on failure: a change that hit ENOSPC may already have moved a
            // block.
            let result = change(&mut locked);
            locked.store().and(result)
        })
    }

    fn change_xattrs(
        &self,
        call: &Call,
        node: Ref,
        name: &[u8],
        value: Option<&[u8]>,
        mode: XattrMode,
    ) -> Result<()> {
        let name = name.strip_prefix(USER_PREFIX).ok_or(Errno::EOPNOTSUPP)?;
        self.change_inode(call, node, |locked| {
            let mut all = self.volume.read_xattrs(&locked.inode)?;
            match (mode, all.iter().any(|xattr| is_named(xattr, name))) {
                (XattrMode::Create, true) => return Err(Errno::EEXIST.into()),
                (XattrMode::Replace, false) => return Err(Errno::ENODATA.into()),
                _ => all.retain(|xattr| !is_named(xattr, name)),
            }
            all.extend(value.map(|value| Xattr {
                namespace: USER,
                name: name.to_vec(),
                value: value.to_vec(),
            }));
            locked.write_xattrs(&all)?;
            locked.inode.set_time(Time::CHANGED, now());
            Ok(())
        })
    }
}

impl Backend for Ufs {
    type Node = Arc<Node>;
    type File = ();

    fn traits(&self) -> Traits {
        let mut traits = Traits::cached()
            .kind("ufs")
            .stateless_files()
            .silent_reads()
            .file_flags()
            .only_in_process(self.process);
        if self.cache_budget > 0 {
            traits = traits.cache_budget(self.cache_budget);
        }
        if self.volume.is_writable { traits } else { traits.read_only() }
    }

    fn root(&self) -> Found<Arc<Node>> {
        self.describe(Arc::clone(&self.root))
    }

    fn lookup(&self, _: &Call, dir: Ref, name: &[u8]) -> Result<Lookup<Arc<Node>>> {
        let inode = dir.inode.read();
        let Some(named) = Directory { volume: &self.volume, inode: &inode }.find(&dir, name)?
        else {
            return Ok(Lookup::Absent(self.name_lease()));
        };
        let node = self.volume.node(named.ino)?;
        drop(inode);
        let inode = node.inode.read();
        if inode.file_type().is_dir() {
            self.dir_names.check(dir.ino, name, node.ino)?;
        }
        let target =
            inode.file_type().is_symlink().then(|| self.volume.read_link(&inode)).transpose()?;
        drop(inode);
        Ok(Lookup::Found(target.map(Link::Text).into_iter().fold(self.describe(node), Found::link)))
    }

    fn attributes(&self, _: &Call, node: Ref) -> Result<(Attributes, Lease)> {
        Ok((self.attributes_of(&node.inode.read()), Lease::FOREVER))
    }

    fn read_dir(
        &self,
        _: &Call,
        dir: Ref,
        _: &(),
        cookie: u64,
        listing: &mut Listing<Arc<Node>>,
    ) -> Result<()> {
        let (inode, mut count, mut subdirs) = (dir.inode.read(), 0, Vec::new());
        let directory = Directory { volume: &self.volume, inode: &inode };
        let bad_offset = directory.scan(cookie, |chunk, entry| {
            let offset = chunk + entry.offset as u64;
            if offset < cookie || !entry.is_name() || entry.is_dots() {
                return ControlFlow::Continue(());
            }
            let file_type = entry
                .file_type()
                .filter(|_| !entry.name.iter().any(|byte| matches!(byte, b'/' | 0)));
            let Some(file_type) = file_type else { return ControlFlow::Break(Some(offset)) };
            count += 1;
            subdirs.extend(file_type.is_dir().then(|| (entry.name.to_vec(), offset)));
            match listing.add(entry.name, entry.ino.into(), file_type, offset + 1)
                && count < LISTED_AT_ONCE
            {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(None),
            }
        })?;
        // A walk of the tree would take each such directory twice, and so might never end.
        for (name, offset) in subdirs {
            if directory.find(&dir, &name)?.is_none_or(|found| found.offset != offset) {
                return Err(
                    inode.damaged(format!("it has the name \"{}\" twice", name.escape_ascii()))
                );
            }
        }
        bad_offset.flatten().map_or(Ok(()), |offset| {
            Err(inode.damaged(format!("its entry at byte {offset} has an invalid name or type")))
        })
    }

    fn open(&self, _: &Call, _: Ref, _: OpenFlags) -> Result<()> {
        Ok(())
    }

    fn read(&self, _: &Call, node: Ref, _: &(), buffer: &mut [u8], offset: u64) -> Result<usize> {
        self.volume.read_data(&node.inode.read(), buffer, offset)
    }

    fn seek(&self, _: &Call, node: Ref, _: &(), offset: u64, whence: Whence) -> Result<u64> {
        self.volume.seek(&node.inode.read(), offset, whence == Whence::Hole)
    }

    fn write(&self, call: &Call, node: Ref, _: &(), data: &[u8], offset: u64) -> Result<usize> {
        let mut done = 0;
        while done < data.len() {
            let part = &data[done..data.len().min(done + MAX_WRITE)];
            let written = self.change_inode(call, node, |locked| {
                locked.write(part, offset + done as u64).inspect(|_| locked.inode.touch(now()))
            });
            done += match written {
                Err(error)
                    if done > 0 && [Errno::ENOSPC, Errno::EFBIG].contains(&error.errno()) =>
                {
                    break;
                }
                written => written?,
            };
        }
        Ok(done)
    }

    fn stop_appending(&self, _: &Call, _: Ref, _: &()) -> Result<()> {
        Ok(())
    }

    fn allocate(
        &self,
        call: &Call,
        node: Ref,
        _: &(),
        mode: Allocate,
        range: Range<u64>,
    ) -> Result<()> {
        if mode != Allocate::PunchHole
            && mode != Allocate::Extend
            && range.end > node.inode.read().size()
        {
            return Err(Error::with_reason(
                Errno::EOPNOTSUPP,
                "UFS has no blocks past a file's end",
            ));
        }
        self.change_inode(call, node, |locked| {
            if mode == Allocate::PunchHole {
                locked.punch(range.clone())
            } else {
                locked.fill(range.clone())
            }?;
            locked.inode.touch(now());
            Ok(())
        })
    }

    fn sync(&self, _: &Call, _: Ref, _: &(), _: bool) -> Result<()> {
        self.volume.commit()
    }

    fn sync_filesystem(&self, _: &Call, _: Ref) -> Result<()> {
        self.volume.commit()
    }

    fn set_attributes(&self, call: &Call, node: Ref, changes: &Changes) -> Result<()> {
        let flags = changes.flags.filter(|&flags| flags != node.metadata().flags());
        if flags.is_some() && self.is_internal(&node.inode.read()) {
            let reason = "FreeBSD needs its journal and its snapshots unchanged";
            return Err(Error::with_reason(Errno::EPERM, reason));
        }
        self.change_inode(call, node, |locked| {
            changes.size.map(|size| locked.resize(size)).transpose()?;
            let inode = &mut *locked.inode;
            if let Some(flags) = flags {
                inode.set_flags(flags);
            }
            inode.set_uid(changes.uid.unwrap_or(inode.uid()));
            inode.set_gid(changes.gid.unwrap_or(inode.gid()));
            inode.set_mode(
                changes.mode.map_or(inode.mode(), |mode| inode.mode() & !0o7777 | mode as u16),
            );
            for (which, time) in [
                (Time::ACCESSED, changes.accessed),
                (Time::MODIFIED, changes.modified),
                (Time::CHANGED, SetTime::Now),
            ] {
                match time {
                    SetTime::Now => inode.set_time(which, changes.now),
                    SetTime::To(time) => inode.set_time(which, time),
                    _ => {}
                }
            }
            Ok(())
        })
    }

    fn create(
        &self,
        call: &Call,
        dir: Ref,
        name: Option<&[u8]>,
        new: &NewNode,
        _: OpenFlags,
    ) -> Result<(Found<Arc<Node>>, ())> {
        Ok((self.describe(self.change_names(call, |ops| ops.make(dir.get(), name, new))?), ()))
    }

    fn make(&self, call: &Call, dir: Ref, name: &[u8], new: &NewNode) -> Result<Found<Arc<Node>>> {
        Ok(self.create(call, dir, Some(name), new, OpenFlags::empty())?.0)
    }

    fn link(&self, call: &Call, dir: Ref, name: &[u8], node: Ref) -> Result<()> {
        self.change_names(call, |ops| ops.link(at(dir, name), node.get()))
    }

    fn remove(&self, call: &Call, dir: Ref, name: &[u8], node: Ref) -> Result<()> {
        self.prepare_unlink(node)?;
        self.change_names(call, |ops| ops.remove(at(dir, name), node.get()))
    }

    fn rename(&self, call: &Call, rename: &Rename<Arc<Node>>) -> Result<()> {
        self.prepare_unlink(rename.node)?;
        rename.replaced.map(|other| self.prepare_unlink(other)).transpose()?;
        let (from, to) = (at(rename.from_dir, rename.from_name), at(rename.to_dir, rename.to_name));
        match (rename.node.get(), rename.replaced.map(Inode::get)) {
            (node, Some(other)) if rename.mode == RenameMode::Exchange => {
                // A new inode is stored with a link count of 0 until the next commit. If a crash in
                // the exchange left it with no name, repair would free it.
                if [node, other].iter().any(|node| node.is_new.load(Relaxed)) {
                    self.volume.commit()?;
                }
                self.change_names(call, |ops| ops.exchange([(from, node), (to, other)]))
            }
            (node, replaced) => self.change_names(call, |ops| ops.rename(from, node, to, replaced)),
        }
    }

    fn get_xattr(&self, _: &Call, node: Ref, name: &[u8]) -> Result<Vec<u8>> {
        let name = name.strip_prefix(USER_PREFIX).ok_or(Errno::ENODATA)?;
        let mut all = self.volume.read_xattrs(&node.inode.read())?.into_iter();
        Ok(all.find(|xattr| is_named(xattr, name)).ok_or(Errno::ENODATA)?.value)
    }

    fn list_xattrs(&self, _: &Call, node: Ref) -> Result<Vec<Vec<u8>>> {
        let all = self.volume.read_xattrs(&node.inode.read())?.into_iter();
        Ok(all
            .filter(|xattr| xattr.namespace == USER)
            .map(|xattr| [USER_PREFIX, &xattr.name].concat())
            .collect())
    }

    fn set_xattr(
        &self,
        call: &Call,
        node: Ref,
        name: &[u8],
        value: &[u8],
        mode: XattrMode,
    ) -> Result<()> {
        self.change_xattrs(call, node, name, Some(value), mode)
    }

    fn remove_xattr(&self, call: &Call, node: Ref, name: &[u8]) -> Result<()> {
        self.change_xattrs(call, node, name, None, XattrMode::Replace)
    }

    fn statistics(&self, _: &Call, _: Ref) -> Result<Statistics> {
        if self.volume.has_space_to_free() {
            self.volume.commit()?;
        }
        let (geometry, totals) = (&self.volume.geometry, self.volume.space.totals());
        let mut statistics = Statistics::default();
        (statistics.block_size, statistics.blocks) = (geometry.fragment, geometry.data_size);
        statistics.magic = if geometry.is_ufs1 { UFS1_MAGIC } else { UFS2_MAGIC }.into();
        statistics.free_blocks = totals.free_space(geometry);
        statistics.available_blocks = statistics.free_blocks.saturating_sub(self.volume.reserve());
        (statistics.inodes, statistics.free_inodes) =
            (geometry.inodes() - u64::from(ROOT), totals.free_inodes);
        Ok(statistics)
    }

    fn shutdown(&self, _: Unmount) -> Result<()> {
        self.flusher.stop();
        let outcome = self.volume.close();
        self.volume.disk.close();
        self.monitor.outcome.get_or_init(|| outcome).clone()
    }
}

impl fmt::Debug for Ufs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ufs").field("is_writable", &self.volume.is_writable).finish_non_exhaustive()
    }
}
