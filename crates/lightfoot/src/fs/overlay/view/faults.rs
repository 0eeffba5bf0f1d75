//! Making calls fail on request, for tests of error handling.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use super::MergedFs;
use super::names::ChildName;
use super::node::OverlayNode;
use crate::backend::Inode;
use crate::fs::overlay::path::join;
use crate::fs::overlay::patterns::Patterns;
use crate::sync::Mutex;
use crate::types::{AsBytes, Errno, Result};

/// What the rules take for the name of a file that has never had one.
const UNNAMED: &[u8] = b"#unnamed";

thread_local!(static IS_SPARED: Cell<bool> = const { Cell::new(false) });

/// A kind of call that a [`Fault`] can pick.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// Finding a name, cached or not, in any call that has a path. One that goes on to add, remove
    /// or move the name may look for it twice.
    Lookup,
    /// Opening a file or directory, or creating a file by opening it.
    Open,
    /// Reading data.
    Read,
    /// Writing data.
    Write,
    /// Truncating, also by opening, and `fallocate`.
    Resize,
    /// `fsync`, `syncfs`, and a write to a file opened with `SYNC`.
    Sync,
    /// Closing. The file is closed even so, and only [`File::close`](crate::File::close) tells.
    Close,
    /// Starting to list a directory.
    List,
    /// Adding a name of any kind.
    Create,
    /// Removing a name.
    Remove,
    /// Renaming, from or to the path.
    Rename,
    /// Changing the mode, owner, times, ACLs, flags or extended attributes.
    SetAttributes,
}

/// A rule that picks calls, and says what becomes of them.
///
/// ```
/// use lightfoot::Errno;
/// use lightfoot::overlay::{Fault, Operation};
///
/// // The third write to any log, and no other.
/// Fault::error(Operation::Write, Errno::ENOSPC).path("*.log").after(2).times(1);
/// ```
#[derive(Clone, Debug)]
pub struct Fault {
    operation: Operation,
    /// The most bytes that a call may read or write, or the error that it fails with.
    effect: Result<usize, Errno>,
    paths: Option<Paths>,
    /// How many more calls go through before the rule strikes.
    spared: u64,
    /// How many more times it strikes.
    left: u64,
}

#[derive(Clone, Debug)]
struct Paths {
    below_root: Patterns,
    has_root: bool,
}

impl Paths {
    fn new(text: &[u8]) -> Paths {
        let (mut lines, mut has_root) = (Vec::new(), false);
        for line in
            text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).split(|&byte| byte == b'\n')
        {
            let (sign, pattern) = line.split_at(usize::from(line.starts_with(b"!")));
            let is_root = matches!(pattern.trim_ascii(), b"/" | b"." | b"./" | b"/.");
            has_root = if is_root { sign.is_empty() } else { has_root };
            let mut pattern = match pattern {
                _ if is_root => b"/*".to_vec(),
                [b'.', b'/', ..] => pattern[1..].to_vec(),
                _ => pattern.to_vec(),
            };
            // Git would take `a//b` and `a/./b` to match nothing.
            while let Some((at, len)) = [&b"//"[..], b"/./"].iter().find_map(|odd| {
                Some((pattern.windows(odd.len()).position(|part| part == *odd)?, odd.len()))
            }) {
                pattern.drain(at + 1..at + len);
            }
            lines.push([sign, &pattern, b"\n"].concat());
        }
        Paths { below_root: Patterns::new(&lines), has_root }
    }

    fn covers(&self, (path, is_dir): &Target) -> bool {
        if path.is_empty() { self.has_root } else { self.below_root.covers(path, *is_dir) }
    }
}

/// The path that a call is about, and whether that is a directory.
type Target = (Vec<u8>, bool);

impl Fault {
    /// Every such call fails with `errno`, and does nothing.
    pub fn error(operation: Operation, errno: Errno) -> Fault {
        Fault { operation, effect: Err(errno), paths: None, spared: 0, left: u64::MAX }
    }

    /// Every write takes at most `bytes`.
    pub fn short_write(bytes: usize) -> Fault {
        Fault { effect: Ok(bytes), ..Fault::error(Operation::Write, Errno::EIO) }
    }

    /// Every read gives at most `bytes`.
    pub fn short_read(bytes: usize) -> Fault {
        Fault { operation: Operation::Read, ..Fault::short_write(bytes) }
    }

    /// Only at or below the paths that these `.gitignore` lines match, from the overlay's root. Unlike in git,
    /// `/` and `.` are that root, and `./a` is `/a`. An open file goes by its present name, and one that was opened
    /// with `TMPFILE` lies in its directory until it has a name. A second call replaces the first one's lines.
    pub fn path(self, patterns: impl AsBytes) -> Fault {
        Fault { paths: Some(Paths::new(patterns.as_path_bytes())), ..self }
    }

    /// Only once this many such calls have gone through.
    pub fn after(self, calls: u64) -> Fault {
        Fault { spared: calls, ..self }
    }

    /// Only this many times.
    pub fn times(self, calls: u64) -> Fault {
        Fault { left: calls, ..self }
    }
}

/// An overlay's rules for failing calls. With none set, they cost a cached lookup nothing.
#[derive(Clone)]
pub struct Faults(pub(super) Arc<MergedFs>);

impl Faults {
    /// Adds a rule, for every call that starts after this. Each rule counts the calls that it
    /// picks; if several strike, the oldest decides.
    pub fn add(&self, mut fault: Fault) {
        let naming = self.0.lower.naming();
        fault.paths = fault
            .paths
            .map(|paths| Paths { below_root: paths.below_root.for_names(naming), ..paths });
        let is_cached =
            matches!(fault.operation, Operation::Lookup | Operation::Read | Operation::List);
        let mut list = self.0.faults.list.lock();
        list.0.push(fault);
        self.0.faults.are_any.store(true, SeqCst);
        drop(list);
        // The core caches names, and a kernel that is served through FUSE also caches data and listings.
        if is_cached {
            self.0.invalidator.everything();
        }
    }

    /// Runs `work`, whose calls on this thread no rule strikes or counts, in any overlay. It is for a test's own
    /// checks, and for the calls that a server makes on no program's behalf. So opening a file for reading there does not
    /// count as having seen it, when an apply looks for conflicts.
    pub fn sparing<T>(work: impl FnOnce() -> T) -> T {
        struct Restore(bool);
        impl Drop for Restore {
            fn drop(&mut self) {
                IS_SPARED.set(self.0);
            }
        }
        let _restore = Restore(IS_SPARED.replace(true));
        work()
    }

    /// Removes every rule, and returns how many calls they have struck.
    pub fn clear(&self) -> u64 {
        let mut list = self.0.faults.list.lock();
        self.0.faults.are_any.store(false, SeqCst);
        std::mem::take(&mut *list).1
    }
}

impl fmt::Debug for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(&self.0.faults.list.lock().0).finish()
    }
}

#[derive(Default)]
pub(super) struct FaultRules {
    pub(super) are_any: Arc<AtomicBool>,
    /// The rules, and the number of calls that they have struck.
    list: Mutex<(Vec<Fault>, u64)>,
}

impl FaultRules {
    /// Whether a rule can still strike a lookup. No name is cached meanwhile, so that every lookup
    /// reaches the overlay.
    pub(super) fn concern_lookups(&self) -> bool {
        let is_for_lookups = |fault: &Fault| fault.operation == Operation::Lookup && fault.left > 0;
        self.are_any.load(SeqCst) && self.list.lock().0.iter().any(is_for_lookups)
    }

    fn strike(&self, operation: Operation, targets: &[Target]) -> Result<usize, Errno> {
        let (mut list, mut effect) = (self.list.lock(), None);
        for fault in
            list.0.iter_mut().filter(|fault| fault.operation == operation && fault.left > 0)
        {
            let picks = |paths: &Paths| targets.iter().any(|target| paths.covers(target));
            if fault.paths.as_ref().is_none_or(picks) {
                match fault.spared.checked_sub(1) {
                    Some(spared) => fault.spared = spared,
                    None => (fault.left, effect) = (fault.left - 1, effect.or(Some(fault.effect))),
                }
            }
        }
        list.1 += u64::from(effect.is_some());
        effect.unwrap_or(Ok(usize::MAX))
    }
}

impl MergedFs {
    /// `targets` runs only if there is a rule. A target whose path is unknown is left out.
    #[inline]
    fn inject_at<const N: usize>(
        &self,
        operation: Operation,
        targets: impl FnOnce() -> [Option<Target>; N],
    ) -> Result<usize> {
        if !self.faults.are_any.load(SeqCst) || IS_SPARED.get() {
            return Ok(usize::MAX);
        }
        Ok(self.faults.strike(operation, &Vec::from_iter(targets().into_iter().flatten()))?)
    }

    fn target(&self, ChildName { dir, name }: ChildName, is_dir: bool) -> Option<Target> {
        Some((join(&dir.merged_path(&self.store.state()).ok()?, name), is_dir))
    }

    /// Applies the rules to a call on `node`. Returns the most bytes that the call may read or write.
    pub(super) fn inject(
        &self,
        operation: Operation,
        node: Inode<Arc<OverlayNode>>,
    ) -> Result<usize> {
        self.inject_at(operation, || {
            let (path, is_dir) =
                (node.merged_path(&self.store.state()).ok(), node.metadata().is_dir());
            match node.unnamed_in.get().filter(|_| path.as_ref().is_some_and(Vec::is_empty)) {
                Some(dir) => [self.target(ChildName { dir, name: UNNAMED }, false)],
                None => [path.map(|path| (path, is_dir))],
            }
        })
    }

    /// Applies the rules to a call that adds or removes a name. With no name, it makes a file that has none.
    pub(super) fn inject_name(
        &self,
        operation: Operation,
        dir: &OverlayNode,
        name: Option<&[u8]>,
        is_dir: bool,
    ) -> Result<()> {
        let name = name.unwrap_or(UNNAMED);
        self.inject_at(operation, || [self.target(ChildName { dir, name }, is_dir)]).map(drop)
    }

    pub(super) fn inject_rename(&self, ends: [ChildName; 2], is_dir: bool) -> Result<()> {
        self.inject_at(Operation::Rename, || ends.map(|at| self.target(at, is_dir))).map(drop)
    }

    /// Returns whether the answer must not be cached.
    pub(super) fn inject_lookup(&self, dir: &OverlayNode, name: &[u8]) -> Result<bool> {
        if !self.faults.concern_lookups() {
            return Ok(false);
        }
        let found = self.view(|view| match view.folds_case() {
            true => view.find_folded(&view.dir(dir)?, name, false).map(|found| found.0.found()),
            false => view.find(&view.dir(dir)?, name, false).map(|found| found.0.found()),
        });
        // An absent name may be about to become a directory.
        let is_dir = found.ok().flatten().is_none_or(|found| found.attributes.file_type.is_dir());
        self.inject_name(Operation::Lookup, dir, Some(name), is_dir)?;
        Ok(self.faults.concern_lookups())
    }
}

/// Whether this thread is inside [`Faults::sparing`].
pub(super) fn is_spared() -> bool {
    IS_SPARED.get()
}
