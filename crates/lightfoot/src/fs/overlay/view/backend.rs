//! The overlay as a back end. Each call checks the rules for faults, holds off applies if it
//! changes something, and hands over to the rest of the view.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use super::MergedFs;
use super::faults::{Faults, Operation};
use super::file::OverlayFile;

use super::lower::{Lower, Sharing};
use super::merged::{MergedFile, MergedView};
use super::names::ChildName;
use super::node::{LowerLocation, OverlayNode};
use crate::backend::{
    Acls, Attributes, Backend, Call, Changes, Found, Inode, Lease, Link, Listing, Lookup, NewNode,
    Rename, Traits,
};
use crate::fs::overlay::patterns::Patterns;
use crate::fs::overlay::store::Store;
use crate::sync::RwLockReadGuard;
use crate::types::{
    Allocate, Clock, Errno, Metadata, OpenFlags, RenameMode, Result, Seeds, SetTime, Statistics,
    Unmount, Whence, XattrMode,
};

/// Linux's `OVERLAYFS_SUPER_MAGIC`.
const MAGIC: u64 = 0x794c_7630;

/// A filesystem that behaves as a private copy of a lower tree would.
///
/// Where it has not written, changes to the lower tree show through, within that tree's leases.
pub struct Overlay(Arc<MergedFs>);

impl Overlay {
    /// The most overlays that can lie on top of each other. A call passes through all of them on the caller's
    /// stack, and this many take a little over half of a 2 MiB one in a debug build. A
    /// [`Frozen`](crate::overlay::Frozen) copy of a stack is flat, so the count starts again there.
    pub const MAX_DEPTH: usize = 16;

    pub(crate) fn new(
        lower: Lower,
        hidden: Patterns,
        store: Store,
        clock: Option<Arc<dyn Clock>>,
        seeds: Seeds,
    ) -> Overlay {
        Overlay(MergedFs::new(lower, hidden, store, clock, seeds))
    }

    pub(crate) fn fs(&self) -> &Arc<MergedFs> {
        &self.0
    }

    /// Says that programs see an ACL's entries only for this user and this group, as in a user namespace that maps
    /// no others. If they give a new file an ACL and it replaces a lower file, an apply then keeps the lower file's
    /// other entries. Only the first call counts.
    pub fn set_mapped_ids(&self, uid: u32, gid: u32) {
        let _ = self.0.mapped_ids.set((uid, gid));
    }

    /// Whether it [watches](crate::overlay::Options::watch) its lower tree.
    pub fn is_watching(&self) -> bool {
        self.0.lower.sharing == Sharing::Watched
    }

    /// Its rules for failing calls.
    pub fn faults(&self) -> Faults {
        Faults(Arc::clone(&self.0))
    }

    /// The answer for a file that the overlay has just made.
    fn made(&self, node: Arc<OverlayNode>) -> Result<Found<Arc<OverlayNode>>> {
        let lease = if self.0.faults.concern_lookups() { Lease::NEVER } else { Lease::FOREVER };
        self.0.view(|view| {
            let (merged, _) = view.merged(&node)?;
            describe(view, node, &merged, lease)
        })
    }
}

impl fmt::Debug for Overlay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Overlay").finish_non_exhaustive()
    }
}

type Ref<'a> = Inode<'a, Arc<OverlayNode>>;

fn at<'a>(dir: Ref<'a>, name: &'a [u8]) -> ChildName<'a> {
    ChildName { dir: dir.get(), name }
}

fn describe(
    view: MergedView,
    node: Arc<OverlayNode>,
    merged: &MergedFile,
    lease: Lease,
) -> Result<Found<Arc<OverlayNode>>> {
    let found = Found::new(node, merged.attributes, lease).generation(merged.generation);
    let target =
        merged.attributes.file_type.is_symlink().then(|| view.link_target(merged)).transpose()?;
    Ok(target.map(Link::Text).into_iter().fold(found, Found::link))
}

impl MergedFs {
    /// Starts a change to `node`: injects a fault if one is due, and holds off applies.
    fn begin(&self, operation: Operation, node: Ref) -> Result<RwLockReadGuard<'_, ()>> {
        self.inject(operation, node)?;
        self.begin_change()
    }

    /// As [`MergedFs::begin`], for adding or removing a name.
    fn begin_name(
        &self,
        operation: Operation,
        dir: Ref,
        name: Option<&[u8]>,
        is_dir: bool,
    ) -> Result<RwLockReadGuard<'_, ()>> {
        self.inject_name(operation, &dir, name, is_dir)?;
        self.begin_change()
    }

    /// Fails with ESTALE if the call came by a name, and the lower tree has given that name to
    /// another file since `node` was looked up, as an apply does. The core then looks the name up
    /// again.
    fn check_named(&self, is_by_name: bool, node: &OverlayNode) -> Result<()> {
        let is_stale = is_by_name
            && node
                .lower_location()
                .is_ok_and(|lower_location| lower_location.handle.has_lost_its_name())
            && self.store.state().record_of(node.id()).is_none();
        if is_stale { Err(Errno::ESTALE.into()) } else { Ok(()) }
    }
}

impl Overlay {
    /// Runs `change`, which adds, removes or replaces `names`.
    fn changing<'a, T>(
        &self,
        names: impl IntoIterator<Item = (Ref<'a>, &'a [u8])>,
        change: impl FnOnce() -> T,
    ) -> T {
        let outcome = change();
        names.into_iter().for_each(|(dir, name)| self.0.long_listings.note_change(dir.ino, name));
        outcome
    }
}

impl Backend for Overlay {
    type Node = Arc<OverlayNode>;
    type File = OverlayFile;

    fn traits(&self) -> Traits {
        let (invalidator, clock) = (Some(self.0.invalidator.clone()), self.0.clock.clone());
        let overlay_depth = self.0.lower.depth_of_overlay();
        Traits {
            invalidator,
            clock,
            overlay_depth,
            seeds: self.0.seeds,
            has_faults: Some(Arc::clone(&self.0.faults.are_any)),
            creator: Some(self.0.creator),
            ..Traits::cached().kind("overlay").silent_reads().file_flags().with(|protocol| {
                (protocol.acls, protocol.naming) = (Acls::Coupled, self.0.lower.naming());
                protocol.tells_spellings = true;
                protocol.is_remote = self.0.lower.root().is_remote();
            })
        }
    }

    fn root(&self) -> Found<Arc<OverlayNode>> {
        let state = self.0.store.state();
        let root = OverlayNode::new(state.root(), 0);
        let attributes = state[root.ino].attributes;
        Found::new(Arc::new(root), attributes, Lease::NEVER)
    }

    fn lookup(&self, call: &Call, dir: Ref, name: &[u8]) -> Result<Lookup<Arc<OverlayNode>>> {
        let (uncached, epoch) = (self.0.inject_lookup(&dir, name)?, self.0.epoch.load(Acquire));
        if let Some(own) = self.0.mount_points.find(&dir, name) {
            return Ok(Lookup::Found(Found::new(
                self.0.nodes.get(own.ino, 0, None),
                own,
                Lease::FOREVER,
            )));
        }
        self.0.view(|view| {
            let (parent, fresh) = (view.dir(&dir)?, call.wants_fresh());
            let (outcome, lease, stored) = if view.folds_case() {
                view.find_folded(&parent, name, fresh)
                    .map(|(outcome, lease, stored)| (outcome, lease, Some(stored)))?
            } else {
                view.find(&parent, name, fresh).map(|(outcome, lease)| (outcome, lease, None))?
            };
            let lease = if uncached { Lease::NEVER } else { lease };
            let Some(merged) = outcome.found() else { return Ok(Lookup::Absent(lease)) };
            let lower_location =
                merged.original.as_ref().filter(|_| merged.is_at_origin).map(|original| {
                    LowerLocation {
                        handle: original.handle.clone(),
                        parent: Arc::clone(&dir),
                        name: stored.as_deref().unwrap_or(name).to_vec(),
                        path_hash: merged.path_hash,
                        epoch,
                    }
                });
            let node = self.0.nodes.get(merged.ino(), merged.generation, lower_location);
            let found = describe(view, node, &merged, lease)?;
            Ok(match stored {
                Some(stored) => Lookup::FoundAs(stored, found),
                None => Lookup::Found(found),
            })
        })
    }

    fn attributes(&self, _: &Call, node: Ref) -> Result<(Attributes, Lease)> {
        let merged = self.0.view(|view| view.merged(&node));
        merged.map(|(merged, lease)| (merged.attributes, lease)).or_else(|error| {
            self.0.mount_points.attributes(&node).map(|own| (own, Lease::FOREVER)).ok_or(error)
        })
    }

    fn read_dir(
        &self,
        _: &Call,
        dir: Ref,
        open: &OverlayFile,
        cookie: u64,
        listing: &mut Listing<Arc<OverlayNode>>,
    ) -> Result<()> {
        let known = open.cursor.lock().names().filter(|_| cookie != 0);
        let names = known.map(Ok).unwrap_or_else(|| {
            self.0.inject(Operation::List, dir)?;
            self.0.start_listing(&dir, &open.cursor)
        })?;
        let mut rest = names.range((cookie.saturating_add(1), Vec::new())..);
        open.cursor.lock().has_ended = rest.clone().next().is_none();
        rest.all(|((cookie, name), &(ino, file_type))| listing.add(name, ino, file_type, *cookie));
        Ok(())
    }

    fn open(&self, call: &Call, node: Ref, flags: OpenFlags) -> Result<OverlayFile> {
        self.0.inject(Operation::Open, node)?;
        let _changing = flags.writes().then(|| self.0.begin_change()).transpose()?;
        self.0.check_named(call.is_by_name(), &node)?;
        self.0.open(&node, flags)
    }

    fn read(
        &self,
        _: &Call,
        node: Ref,
        open: &OverlayFile,
        buffer: &mut [u8],
        offset: u64,
    ) -> Result<usize> {
        let len = buffer.len().min(self.0.inject(Operation::Read, node)?);
        self.0.to_read(&node, open)?.read_at(&mut buffer[..len], offset)
    }

    fn seek(
        &self,
        _: &Call,
        node: Ref,
        open: &OverlayFile,
        offset: u64,
        whence: Whence,
    ) -> Result<u64> {
        self.0.to_read(&node, open)?.seek_to(offset as i64, whence)
    }

    fn close(&self, _: &Call, node: Ref, open: OverlayFile) -> Result<()> {
        self.0.close(&node, open)?;
        self.0.inject(Operation::Close, node).map(drop)
    }

    fn write(
        &self,
        _: &Call,
        node: Ref,
        open: &OverlayFile,
        data: &[u8],
        offset: u64,
    ) -> Result<usize> {
        let len = data.len().min(self.0.inject(Operation::Write, node)?);
        let _changing = self.0.begin_change()?;
        self.0.store.write(&*self.0.to_write(&node, open, u64::MAX)?, &data[..len], offset)
    }

    fn append(&self, _: &Call, node: Ref, open: &OverlayFile, data: &[u8]) -> Result<(u64, usize)> {
        let len = data.len().min(self.0.inject(Operation::Write, node)?);
        let _changing = self.0.begin_change()?;
        let file = self.0.to_write(&node, open, u64::MAX)?;
        let end = file.metadata()?.len();
        let room = (crate::types::MAX_FILE_SIZE - end).min(len as u64) as usize;
        if room == 0 && len > 0 {
            return Err(Errno::EFBIG.into());
        }
        Ok((end, self.0.store.write(&file, &data[..room], end)?))
    }

    fn stop_appending(&self, _: &Call, _: Ref, _: &OverlayFile) -> Result<()> {
        Ok(())
    }

    fn allocate(
        &self,
        _: &Call,
        node: Ref,
        open: &OverlayFile,
        mode: Allocate,
        range: Range<u64>,
    ) -> Result<()> {
        let _changing = self.0.begin(Operation::Resize, node)?;
        self.0.store.allocate(&*self.0.to_write(&node, open, u64::MAX)?, mode, range)
    }

    fn sync(&self, _: &Call, node: Ref, open: &OverlayFile, _: bool) -> Result<()> {
        self.0.inject(Operation::Sync, node)?;
        self.0.store.sync(self.0.own_data(&node, open)?.as_deref())
    }

    fn sync_filesystem(&self, _: &Call, node: Ref) -> Result<()> {
        self.0.inject(Operation::Sync, node)?;
        self.0.store.sync_all()
    }

    fn set_attributes(&self, call: &Call, node: Ref, changes: &Changes) -> Result<()> {
        let operation =
            if changes.size.is_some() { Operation::Resize } else { Operation::SetAttributes };
        let _changing = self.0.begin(operation, node)?;
        self.0.check_named(call.is_by_name(), &node)?;
        if let Some(size) = changes.size {
            self.0.store.resize(&*self.0.to_write(&node, &OverlayFile::default(), size)?, size)?;
        } else if [changes.accessed, changes.modified] != [SetTime::Keep; 2] {
            // A file's times are those of its data file.
            self.0.unshare(&node, u64::MAX)?;
        }
        self.0.mutation().set_attributes(&node, changes)
    }

    fn create(
        &self,
        _: &Call,
        dir: Ref,
        name: Option<&[u8]>,
        new: &NewNode,
        flags: OpenFlags,
    ) -> Result<(Found<Arc<OverlayNode>>, OverlayFile)> {
        self.0.inject_name(Operation::Open, &dir, name, false)?;
        let _changing = self.0.begin_name(Operation::Create, dir, name, false)?;
        let (node, data) = self
            .changing(name.map(|name| (dir, name)), || self.0.mutation().make(&dir, name, new))?;
        if name.is_none() {
            let _ = node.unnamed_in.set(Box::new(Arc::clone(&dir)));
        }
        let open = self.0.open_new(&node, data, flags);
        Ok((self.made(node)?, open))
    }

    fn make(
        &self,
        _: &Call,
        dir: Ref,
        name: &[u8],
        new: &NewNode,
    ) -> Result<Found<Arc<OverlayNode>>> {
        let _changing =
            self.0.begin_name(Operation::Create, dir, Some(name), new.file_type.is_dir())?;
        let (node, _) =
            self.changing([(dir, name)], || self.0.mutation().make(&dir, Some(name), new))?;
        self.made(node)
    }

    fn link(&self, _: &Call, dir: Ref, name: &[u8], node: Ref) -> Result<()> {
        let _changing = self.0.begin_name(Operation::Create, dir, Some(name), false)?;
        self.0.check_named(true, &node)?;
        self.changing([(dir, name)], || self.0.mutation().link(at(dir, name), &node))
    }

    fn remove(&self, _: &Call, dir: Ref, name: &[u8], node: Ref) -> Result<()> {
        let _changing =
            self.0.begin_name(Operation::Remove, dir, Some(name), node.metadata().is_dir())?;
        self.0.mount_points.check_none_in(&node)?;
        self.changing([(dir, name)], || match self.0.mount_points.remove(&dir, name) {
            true => Ok(()),
            false => self.0.mutation().remove(at(dir, name), &node),
        })
    }

    fn rename(&self, _: &Call, rename: &Rename<Arc<OverlayNode>>) -> Result<()> {
        let (from, to) = (at(rename.from_dir, rename.from_name), at(rename.to_dir, rename.to_name));
        self.0.inject_rename([from, to], rename.node.metadata().is_dir())?;
        let (_changing, other) =
            (self.0.begin_change()?, rename.replaced.map(|other| &**other.get()));
        let is_exchange = rename.mode == RenameMode::Exchange;
        other
            .filter(|_| !is_exchange)
            .map(|old| self.0.mount_points.check_none_in(old))
            .transpose()?;
        let names = [(rename.from_dir, rename.from_name), (rename.to_dir, rename.to_name)];
        self.changing(names, || {
            self.0.mutation().rename(from, &rename.node, to, other, is_exchange)
        })
    }

    fn get_xattr(&self, _: &Call, node: Ref, name: &[u8]) -> Result<Vec<u8>> {
        self.0.view(|view| view.xattr(&view.merged(&node)?.0, name))
    }

    fn list_xattrs(&self, _: &Call, node: Ref) -> Result<Vec<Vec<u8>>> {
        self.0.view(|view| view.xattr_names(&view.merged(&node)?.0))
    }

    fn set_xattr(
        &self,
        call: &Call,
        node: Ref,
        name: &[u8],
        value: &[u8],
        mode: XattrMode,
    ) -> Result<()> {
        let _changing = self.0.begin(Operation::SetAttributes, node)?;
        self.0.check_named(call.is_by_name(), &node)?;
        self.0.mutation().set_xattr(&node, name, Some(value), mode)
    }

    fn remove_xattr(&self, call: &Call, node: Ref, name: &[u8]) -> Result<()> {
        let _changing = self.0.begin(Operation::SetAttributes, node)?;
        self.0.check_named(call.is_by_name(), &node)?;
        self.0.mutation().set_xattr(&node, name, None, XattrMode::Replace)
    }

    fn statistics(&self, _: &Call, _: Ref) -> Result<Statistics> {
        let statistics = self.0.store.statistics(self.0.store.state().new_file_count())?;
        Ok(Statistics { magic: MAGIC, ..statistics })
    }

    fn release(&self, node: Arc<OverlayNode>, last: &Metadata) {
        if last.nlink() == 0 {
            let _changing = self.0.changing.read();
            // If this fails, the space is freed when the changes are next opened.
            let _ = self.0.mutation().release_unlinked(&node);
        }
    }

    fn shutdown(&self, _: Unmount) -> Result<()> {
        // After a forced unmount, files that are still open can no longer write.
        self.0.writers.lock().clear();
        #[cfg(target_os = "linux")]
        if self.0.store.upper_dir().is_some_and(|directory| directory.skips_final_sync) {
            return self.0.store.sync(None);
        }
        self.0.store.sync_all()
    }
}
