//! A process's descriptor table. Looking a descriptor up takes no lock; changes are made under one.
//!
//! A file is never closed under that lock, since closing may call a back end.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::numbers::Numbers;
use crate::backend::{Confinement, Jump, LazyToken, Lease};
use crate::file::{FileRef, SharedFile};
use crate::sync::{
    Anchor, Guard, Keys, Last, Mutex, MutexGuard, Object, Private, Ref, Shared, Table, pin,
};
use crate::types::{Errno, OpenFlags, Result, unique};

/// The highest limit, as Linux's `fs.nr_open`.
pub(crate) const MAX_DESCRIPTORS: u32 = 1 << 20;
const DEFAULT_LIMIT: u32 = 1024;

/// Linux's `files_struct`.
pub(crate) struct DescriptorTable {
    /// The [serial](crate::backend::Caller::process_serial) of its process, in whose name descriptors are closed.
    pub(super) process: NonZeroU64,
    open: Table<Descriptor>,
    capacity: AtomicU32,
    limit: AtomicU32,
    state: Mutex<State>,
}

struct Descriptor {
    number: u32,
    closes_on_exec: AtomicBool,
    file: Private<SharedFile>,
}

struct State {
    numbers: Numbers,
    /// The descriptors that /proc has looked at. Each has a token that is revoked when the descriptor is
    /// closed or replaced, and its magic link.
    watched: BTreeMap<u32, (LazyToken, Jump)>,
    /// Revoked when any number is taken, since /proc may have cached that number as absent.
    vacancies: LazyToken,
}

impl Object for Descriptor {
    fn last_user_gone(&self, last: &mut Last) {
        last.take(&self.file);
    }
}

/// The hash has a secret key, because `dup2` lets a guest choose numbers that would collide.
#[inline]
fn hash(number: u32) -> u64 {
    Keys::of_process().hash_address(number as usize)
}

fn rehash(descriptor: &Descriptor) -> u64 {
    hash(descriptor.number)
}

fn file_of(descriptor: &Shared<Descriptor>) -> &SharedFile {
    descriptor.file.get(descriptor.held())
}

impl DescriptorTable {
    pub(crate) fn new() -> DescriptorTable {
        DescriptorTable::with_limit(DEFAULT_LIMIT)
    }

    pub(crate) fn with_limit(limit: u32) -> DescriptorTable {
        let (watched, vacancies) = (BTreeMap::new(), LazyToken::default());
        let state = State { numbers: Numbers::default(), watched, vacancies };
        DescriptorTable {
            process: NonZeroU64::new(unique()).expect("no such number is 0"),
            open: Table::new(),
            capacity: AtomicU32::new(64),
            limit: AtomicU32::new(limit),
            state: Mutex::new(state),
        }
    }

    /// The same open files under the same numbers.
    pub(crate) fn fork(&self) -> DescriptorTable {
        let mut copy = DescriptorTable::with_limit(self.limit());
        if self.is_empty() {
            return copy;
        }
        let (_own, guard) = (self.state.lock(), pin());
        let mut state = copy.state.lock();
        for descriptor in self.open.iter(&guard).filter_map(|found| found.try_share()) {
            let (file, closes) = (file_of(&descriptor), descriptor.closes_on_exec.load(Relaxed));
            copy.put(&mut state, descriptor.number, SharedFile::clone(file), closes);
        }
        drop(state);
        copy.open.forget_lock();
        copy
    }

    /// Comes before the table is moved into its process.
    pub(super) fn prepare_to_move(&mut self) {
        self.open.forget_lock();
    }

    /// Most tasks never have a descriptor, and so start and end without taking the lock.
    fn is_empty(&self) -> bool {
        self.open.is_empty(&pin())
    }

    #[inline]
    fn find<'g>(&'g self, number: u32, guard: &'g Guard) -> Result<Ref<'g, Descriptor>, Errno> {
        let found = self.open.find(hash(number), guard, |descriptor| descriptor.number == number);
        found.ok_or(Errno::EBADF)
    }

    #[inline]
    fn hold(&self, number: u32) -> Result<Shared<Descriptor>, Errno> {
        // A try fails only if the descriptor is closed or replaced between the lookup and taking the
        // reference.
        for _ in 0..4 {
            if let Some(descriptor) = self.find(number, &pin())?.try_share() {
                return Ok(descriptor);
            }
        }
        let _state = self.state.lock();
        self.find(number, &pin())?.try_share().ok_or(Errno::EBADF)
    }

    #[inline]
    pub(crate) fn get(&self, number: u32) -> Result<SharedFile, Errno> {
        Ok(SharedFile::clone(file_of(&self.hold(number)?)))
    }

    pub(crate) fn closes_on_exec(&self, number: u32) -> Result<bool, Errno> {
        Ok(self.find(number, &pin())?.closes_on_exec.load(Relaxed))
    }

    pub(crate) fn set_closes_on_exec(&self, number: u32, closes: bool) -> Result<(), Errno> {
        self.find(number, &pin())?.closes_on_exec.store(closes, Relaxed);
        Ok(())
    }

    /// Installs `file` at `number`. Returns the descriptor that it replaces, to be closed after unlocking.
    fn put(
        &self,
        state: &mut MutexGuard<State>,
        number: u32,
        file: SharedFile,
        closes_on_exec: bool,
    ) -> Option<Anchor<Descriptor>> {
        if let Some((token, jump)) = state.watched.get_mut(&number) {
            // Redirect the existing link, so that /proc never shows a descriptor as absent while it is
            // replaced.
            token.revoke();
            jump.set_place(Some(&file.place));
        }
        state.vacancies.revoke();
        state.numbers.take(number);
        if number >= self.capacity() {
            self.capacity.store((number + 1).next_power_of_two(), Relaxed);
        }
        let (closes_on_exec, file) = (AtomicBool::new(closes_on_exec), Private::new(file));
        let new = Anchor::new(Descriptor { number, closes_on_exec, file });
        let (guard, mut table) = (pin(), self.open.edit(state.proof(), rehash));
        if let Ok(old) = self.find(number, &guard) {
            return Some(table.replace(hash(number), old, new));
        }
        table.insert(hash(number), new);
        None
    }

    /// Gives `file` the lowest free number that is at least `lowest`.
    pub(crate) fn add(&self, file: SharedFile, lowest: u32, closes: bool) -> Result<u32, Errno> {
        let (mut state, limit) = (self.state.lock(), self.limit());
        if lowest > 0 && lowest >= limit {
            return Err(Errno::EINVAL);
        }
        let number = state.numbers.first_free(lowest);
        if number >= limit {
            return Err(Errno::EMFILE);
        }
        self.put(&mut state, number, file, closes);
        Ok(number)
    }

    /// Gives `number` to the file that `source` returns; `source` runs with the table locked. As with
    /// `dup2`, an error in closing the replaced file is lost.
    pub(crate) fn replace(
        &self,
        number: u32,
        closes: bool,
        source: impl FnOnce() -> Result<SharedFile, Errno>,
    ) -> Result<(), Errno> {
        let mut state = self.state.lock();
        if number >= self.limit() {
            return Err(Errno::EBADF);
        }
        let old = self.put(&mut state, number, source()?, closes);
        drop(state);
        old.into_iter().for_each(|old| self.close(old));
        Ok(())
    }

    fn take(&self, state: &mut MutexGuard<State>, number: u32) -> Option<Anchor<Descriptor>> {
        if let Some((mut token, jump)) = state.watched.remove(&number) {
            token.revoke();
            jump.set_place(None);
        }
        let guard = pin();
        let found = self.find(number, &guard).ok()?;
        state.numbers.free(number);
        self.open.edit(state.proof(), rehash).remove(hash(number), found)
    }

    /// Closes a descriptor that has been taken out. The table is no longer locked.
    fn close(&self, descriptor: Anchor<Descriptor>) {
        file_of(&descriptor).descriptor_closed(self.process);
    }

    /// Frees the number, and returns its descriptor for the caller to close.
    pub(crate) fn remove(&self, number: u32) -> Result<FileRef, Errno> {
        let taken = self.take(&mut self.state.lock(), number).ok_or(Errno::EBADF)?;
        Ok(FileRef::descriptor(SharedFile::clone(file_of(&taken)), self.process))
    }

    fn close_where(&self, is_due: impl Fn(u32) -> bool) {
        if self.is_empty() {
            return;
        }
        let mut state = self.state.lock();
        let due: Vec<_> = state.numbers.taken_from(0).filter(|&number| is_due(number)).collect();
        let closed: Vec<_> = due.into_iter().map(|number| self.take(&mut state, number)).collect();
        drop(state);
        closed.into_iter().flatten().for_each(|descriptor| self.close(descriptor));
    }

    pub(crate) fn close_for_exec(&self) {
        self.close_where(|number| self.closes_on_exec(number) == Ok(true));
    }

    pub(crate) fn close_all(&self) {
        self.close_where(|_| true);
    }

    /// At most `count` of the open numbers, from `from` up.
    pub(crate) fn numbers(&self, from: u32, count: usize) -> Vec<u32> {
        self.state.lock().numbers.taken_from(from).take(count).collect()
    }

    /// The size that Linux's table would have: `FDSize` in `/proc/PID/status`.
    pub(crate) fn capacity(&self) -> u32 {
        self.capacity.load(Relaxed)
    }

    pub(crate) fn limit(&self) -> u32 {
        self.limit.load(Relaxed)
    }

    pub(crate) fn set_limit(&self, limit: u32) {
        self.limit.store(limit, Relaxed);
    }

    /// For /proc: a descriptor's magic link and its file's flags, or `None` if it is not open. The lease is
    /// revoked when that answer may change.
    pub(crate) fn watch(
        &self,
        number: u32,
        owner: &Confinement,
    ) -> (Option<(Jump, OpenFlags)>, Lease) {
        let mut state = self.state.lock();
        let Some(descriptor) = self.find(number, &pin()).ok().and_then(Ref::try_share) else {
            return (None, state.vacancies.cover(Lease::FOREVER));
        };
        let (token, jump) = state.watched.entry(number).or_insert_with(|| {
            let jump = Jump::owned_by(owner);
            jump.set_place(Some(&file_of(&descriptor).place));
            (LazyToken::default(), jump)
        });
        (Some((jump.clone(), file_of(&descriptor).flags())), token.cover(Lease::FOREVER))
    }
}
