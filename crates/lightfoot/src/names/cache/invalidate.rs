//! Ending leases early. Entries stay where they are, so that handles and mounts keep their places;
//! each is asked about again before its next use.

use super::Cache;
use crate::backend::Lease;
use crate::names::table_lock::TableLock;
use crate::names::{ActiveCall, Entry, Event, Name, Superblock};
use crate::node::MountedBackend;
use crate::sync::{Held, Ref, Shared, pin};
use crate::types::Deadline;

impl Superblock {
    /// Ends the leases of the name that `names` lead to from the root, of its attributes and its
    /// directory's, and with `subtree` of everything below it. The back end is not asked.
    pub(crate) fn invalidate<'n>(
        this: Held<'_, Superblock>,
        names: impl Iterator<Item = &'n [u8]>,
        subtree: bool,
    ) {
        if this.check_creator().is_err() {
            return;
        }
        let notice = this.observers.notice();
        let (Some(cache), Some(mut at)) = (&this.cache, this.root()) else { return };
        let mounted = Superblock::mounted(this);
        // Without this lock, a rename could move a subtree out of the way before it is invalidated.
        let _renames = this.lock_renames();
        let mut names = names.peekable();
        if names.peek().is_none() && subtree {
            notice.add(|| Event::Everything);
            mounted.expire_all();
            let all: Vec<_> = cache.directories().values().cloned().collect();
            for dir in &all {
                cache.expire_names(&this, &mounted, dir, &mut |_| ());
                dir.change();
            }
            return;
        }
        while let Some(name) = names.next() {
            let name = Name::new(name, &this.keys);
            let step = names.peek().and_then(|_| cache.cached_directory(&this, &at, &name));
            if let Some(next) = step {
                at = next;
                continue;
            }
            // This is the last name, or the cache does not have it as a directory, which may be stale too.
            mounted.expire(at.node());
            notice.add(|| this.file_event(at.node()));
            notice.add(|| this.name_event(&at, name.bytes));
            match cache.expire_name(&this, &at, &name) {
                Some(entry) => at = entry,
                None => return,
            }
            break;
        }
        mounted.expire(at.node());
        at.change();
        notice.add(|| this.file_event(at.node()));
        if subtree && at.is_dir() {
            notice.add(|| Event::Everything);
            cache.expire_below(&this, &mounted, &at);
        }
    }
}

impl ActiveCall<'_> {
    /// Ends the lease of the name of `entry`, which the back end has found stale. A caller with a handle cannot walk
    /// again, but may then look the name up.
    #[cold]
    pub(crate) fn expire_name_of(&self, entry: &Shared<Entry>) {
        if let Some((cache, (dir, name))) = self.sb.cache.as_ref().zip(entry.parent_and_name()) {
            cache.expire_name(self.sb, &dir, &Name::new(&name, &self.sb.keys));
        }
    }

    /// `file` has been locked against other processes. They keep journals beside such a file, and a database is
    /// corrupted if it misses one. So no name in its directory is leased any more, but those of subdirectories.
    pub(crate) fn stop_leasing_beside(&self, file: &Shared<Entry>) {
        let Some((cache, (dir, _))) = self.sb.cache.as_ref().zip(file.parent_and_name()) else {
            return;
        };
        let mut tables = TableLock::cached(self.sb, cache, [dir.peek(); 2]);
        if dir.has_shared_locks() {
            return;
        }
        dir.set_has_shared_locks();
        tables.flights_mut().void(dir.peek(), None);
        let guard = pin();
        for entry in dir.children().iter(&guard).filter(|entry| !entry.is_dir()) {
            entry.set_deadline(Deadline::VOID);
            entry.change();
            self.note_name(&dir, &entry.name(&guard).to_buffer());
        }
    }
}

impl Cache {
    fn cached_directory(
        &self,
        sb: &Superblock,
        dir: &Shared<Entry>,
        name: &Name,
    ) -> Option<Shared<Entry>> {
        let _edit = TableLock::cached(sb, self, [dir.peek(); 2]);
        dir.child(name, &pin()).filter(|entry| entry.is_dir())?.try_share()
    }

    /// Ends one name's lease, and returns what it was thought to lead to.
    pub(super) fn expire_name(
        &self,
        sb: &Superblock,
        dir: &Shared<Entry>,
        name: &Name,
    ) -> Option<Shared<Entry>> {
        let mut tables = TableLock::cached(sb, self, [dir.peek(); 2]);
        tables.flights_mut().void(dir.peek(), Some(name.hash));
        let guard = pin();
        let entry = dir.child(name, &guard)?;
        entry.renew(Lease::VOID);
        entry.change();
        (!entry.is_absent()).then(|| entry.try_share())?
    }

    /// Ends the leases of everything below `top`. Unless the caller holds the rename lock, a subtree that
    /// lightfoot renames meanwhile may be missed.
    pub(super) fn expire_below(
        &self,
        sb: &Superblock,
        mounted: &MountedBackend,
        top: &Shared<Entry>,
    ) {
        let mut pending = vec![top.clone()];
        while let Some(dir) = pending.pop() {
            self.expire_names(sb, mounted, &dir, &mut |subdir| pending.extend(subdir.try_share()));
        }
    }

    fn expire_names(
        &self,
        sb: &Superblock,
        mounted: &MountedBackend,
        dir: &Shared<Entry>,
        on_subdir: &mut dyn FnMut(Ref<Entry>),
    ) {
        let mut tables = TableLock::cached(sb, self, [dir.peek(); 2]);
        tables.flights_mut().void(dir.peek(), None);
        let guard = pin();
        dir.children().iter(&guard).for_each(|entry| entry.set_deadline(Deadline::VOID));
        for entry in dir.children().iter(&guard).filter(|entry| !entry.is_absent()) {
            mounted.expire(entry.node());
            entry.change();
            if entry.is_dir() {
                on_subdir(entry);
            }
        }
    }
}
