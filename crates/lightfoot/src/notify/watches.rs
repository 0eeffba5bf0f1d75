//! The paths that a [`TaskWatcher`](super::TaskWatcher) watches, and how lightfoot's events become notify's.
//!
//! A watched path has one *branch*, which is one of lightfoot's watches, for itself, and one for each mount or
//! symlink below it. Branches that lead to the same file share that watch, so it only ever gains kinds and depth.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound::{Included, Unbounded};
use std::path::{Path, PathBuf};

use ::notify::event::{Flag, RenameMode};
use ::notify::{Config, Event, EventKind, RecursiveMode, WatchPathConfig, WatchedPath};

use super::branches;
use super::kinds::{kinds_of, mask_for, renamed, to_notify};
use crate::{
    Errno, File, Location, OpenFlags, Result, Task, WatchEvent, WatchId, WatchMask, Watcher,
};

/// More than a queue holds, so that reading this many takes every event that was there at the start.
const WHOLE_QUEUE: usize = 20_000;
/// How many events are read at a time for the handler.
const BATCH: usize = 256;
/// Other threads' events can come between the two halves of a rename, so several first halves are kept.
const MAX_UNPAIRED: usize = 64;

pub(super) struct Watches {
    task: Task,
    watcher: Watcher,
    config: Config,
    /// By absolute path.
    watches: BTreeMap<PathBuf, Watch>,
    /// The keys of the watches that have a branch with each id.
    users: BTreeMap<WatchId, BTreeSet<PathBuf>>,
    unpaired: VecDeque<MovedFrom>,
    /// The watches whose paths have been removed or renamed. They end once their own last events have been read.
    displaced: Vec<PathBuf>,
    ready: VecDeque<::notify::Result<Event>>,
}

struct Watch {
    /// The path as it was given, with which each event's starts.
    given: PathBuf,
    config: WatchPathConfig,
    is_dir: bool,
    /// It gets every event in its directory, so a recursive watch further up leaves those out.
    is_complete: bool,
    is_displaced: bool,
    branches: Vec<Branch>,
}

struct Branch {
    id: WatchId,
    /// Where it is, from the watched path.
    below: PathBuf,
    /// The cookie of a rename that has taken it away. `below` is then relative to the name that moved.
    moving: Option<u32>,
}

/// The first half of a rename.
struct MovedFrom {
    cookie: u32,
    key: PathBuf,
    path: PathBuf,
}

fn is_empty(path: &Path) -> bool {
    path.as_os_str().is_empty()
}

/// As [`Path::join`], but adds no slash for an empty `rest`.
fn join(start: &Path, rest: &Path) -> PathBuf {
    if is_empty(rest) { start.into() } else { start.join(rest) }
}

impl Watch {
    fn is_recursive(&self) -> bool {
        self.config.recursive_mode() == RecursiveMode::Recursive
    }
}

impl Watches {
    pub(super) fn new(task: Task, config: Config) -> Result<Watches> {
        let watcher = task.watcher(OpenFlags::empty())?;
        let (watches, users, unpaired, displaced, ready) = Default::default();
        Ok(Watches { task, watcher, config, watches, users, unpaired, displaced, ready })
    }

    /// The file that is readable while there are events.
    pub(super) fn queue(&self) -> &File {
        self.watcher.file()
    }

    pub(super) fn list(&self) -> Vec<WatchedPath> {
        let describe =
            |watch: &Watch| WatchedPath::new(watch.given.clone(), watch.config.recursive_mode());
        self.watches.values().map(describe).collect()
    }

    fn key_for(&self, path: &Path) -> Result<PathBuf> {
        Ok(if path.has_root() { path.into() } else { self.task.current_dir()?.join(path) })
    }

    /// Watches `path`, in place of any watch that it has.
    pub(super) fn add(&mut self, path: &Path, config: &WatchPathConfig) -> Result<()> {
        // An earlier removal of the same name must not end the new watch.
        self.read(WHOLE_QUEUE);
        let (key, is_recursive) =
            (self.key_for(path)?, config.recursive_mode() == RecursiveMode::Recursive);
        let follow = is_recursive || config.dereference_symlinks();
        let top = self.task.handle(Location::new(&key).follow(follow))?;
        let is_dir = top.file_type().is_dir();
        let found =
            if is_recursive && is_dir { self.find_branches(&key, &key)? } else { Vec::new() };
        let id = match is_recursive {
            true => self.task.watch_tree(&self.watcher, &top, self.mask()),
            false => self.task.watch(&self.watcher, &top, self.mask() | WatchMask::DONT_FOLLOW),
        }?;
        drop(top);
        let watch = Watch {
            given: path.into(),
            config: config.clone(),
            is_dir,
            is_complete: false,
            is_displaced: false,
            branches: Vec::new(),
        };
        let old = self.watches.insert(key.clone(), watch);
        self.attach(&key, id, PathBuf::new());
        let added = self.add_branches(&key, found);
        self.release(&key, old.into_iter().flat_map(|old| old.branches));
        if added.is_err() {
            self.end(&key);
        }
        // What happened before the watch was in place is for the watches above it to report.
        self.read(WHOLE_QUEUE);
        if let Some(watch) = self.watches.get_mut(&key) {
            watch.is_complete = is_dir;
        }
        added
    }

    /// Returns whether `path` was watched.
    pub(super) fn remove(&mut self, path: &Path) -> Result<bool> {
        Ok(self.end(&self.key_for(path)?))
    }

    fn mask(&self) -> WatchMask {
        mask_for(self.config.event_kinds()) | WatchMask::MASK_ADD
    }

    fn find_branches(&self, key: &Path, top: &Path) -> Result<Vec<PathBuf>> {
        branches::find(&self.task, [key, top], self.config.follow_symlinks())
    }

    fn add_branches(&mut self, key: &Path, paths: Vec<PathBuf>) -> Result<()> {
        for path in paths {
            match (self.task.watch_tree(&self.watcher, &path, self.mask()), path.strip_prefix(key))
            {
                (Ok(id), Ok(below)) => self.attach(key, id, below.into()),
                (Err(error), _) if error == Errno::ENOSPC => return Err(error),
                // It has gone, or is not the task's to see.
                _ => {}
            }
        }
        Ok(())
    }

    fn attach(&mut self, key: &Path, id: WatchId, below: PathBuf) {
        let Some(watch) = self.watches.get_mut(key) else { return };
        let is_new = self.users.entry(id).or_default().insert(key.into());
        let is_same =
            |branch: &Branch| (branch.id, &branch.below, branch.moving) == (id, &below, None);
        if is_new || !watch.branches.iter().any(is_same) {
            watch.branches.push(Branch { id, below, moving: None });
        }
    }

    /// Ends lightfoot's watches for branches that `key` has lost, unless other branches use them.
    fn release(&mut self, key: &Path, lost: impl IntoIterator<Item = Branch>) {
        let kept = self.watches.get(key).map_or(&[][..], |watch| &watch.branches);
        for Branch { id, .. } in lost {
            if !kept.iter().any(|branch| branch.id == id)
                && let Some(users) = self.users.get_mut(&id)
                && users.remove(key)
                && users.is_empty()
            {
                self.users.remove(&id);
                // It fails if the watch has ended by itself.
                let _ = self.watcher.unwatch(id);
            }
        }
    }

    fn drop_branches(&mut self, key: &Path, is_lost: impl Fn(&Branch) -> bool) {
        let Some(watch) = self.watches.get_mut(key) else { return };
        let lost: Vec<_> = watch.branches.extract_if(.., |branch| is_lost(branch)).collect();
        self.release(key, lost);
    }

    fn end(&mut self, key: &Path) -> bool {
        self.watches.remove(key).map(|watch| self.release(key, watch.branches)).is_some()
    }

    /// `None` only if lightfoot's queue was empty, or held nothing to report.
    pub(super) fn next_event(&mut self) -> Option<::notify::Result<Event>> {
        if self.ready.is_empty() {
            self.read(BATCH);
        }
        self.ready.pop_front()
    }

    /// Translates at most `count` events.
    fn read(&mut self, count: usize) {
        for _ in 0..count {
            let Some(event) = self.watcher.try_next_event() else { break };
            if event.mask.contains(WatchMask::Q_OVERFLOW) {
                self.ask_for_rescan();
            }
            for key in self.users.get(&event.id).cloned().unwrap_or_default() {
                self.take(&key, &event);
            }
        }
        std::mem::take(&mut self.displaced).iter().for_each(|key| _ = self.end(key));
    }

    fn ask_for_rescan(&mut self) {
        if !self.ready.back().is_some_and(|last| last.as_ref().is_ok_and(Event::need_rescan)) {
            self.ready.push_back(Ok(Event::new(EventKind::Other).set_flag(Flag::Rescan)));
        }
    }

    /// Handles an event for one watched path.
    fn take(&mut self, key: &Path, event: &WatchEvent) {
        let Some(watch) = self.watches.get(key) else { return };
        let own =
            watch.branches.iter().filter(|branch| branch.id == event.id && branch.moving.is_none());
        let places: Vec<_> = own.map(|branch| branch.below.clone()).collect();
        let is_in_reach = match watch.is_displaced {
            true => event.name.is_empty(),
            false => watch.is_recursive() || !event.name.contains(&b'/'),
        };
        if event.mask.contains(WatchMask::IGNORED) {
            match places.iter().any(|below| is_empty(below)) {
                true => _ = self.end(key),
                false => self.drop_branches(key, |branch| branch.id == event.id),
            }
            return;
        }
        // The directory above a mount or a symlink reports what becomes of that name.
        let is_of_top = event.mask.intersects(WatchMask::DELETE_SELF | WatchMask::MOVE_SELF);
        for below in places.iter().filter(|below| is_in_reach && (!is_of_top || is_empty(below))) {
            let path = join(below, Path::new(&event.file_name()));
            if !self.has_nearer_watch(key, &path) {
                self.report(key, &path, event);
            }
            if event
                .mask
                .intersects(WatchMask::DELETE | WatchMask::MOVED_FROM | WatchMask::MOVED_TO)
            {
                self.name_changed(key, &path, event);
            }
        }
    }

    /// Whether a watch between `key` and the file at `path` below it reports that file.
    fn has_nearer_watch(&self, key: &Path, path: &Path) -> bool {
        let dirs = path.ancestors().skip(1).take_while(|dir| !is_empty(dir));
        self.watches.len() > 1
            && dirs.enumerate().any(|(height, dir)| {
                let watch = self.watches.get(&key.join(dir));
                watch
                    .is_some_and(|watch| watch.is_complete && (height == 0 || watch.is_recursive()))
            })
    }

    fn report(&mut self, key: &Path, path: &Path, event: &WatchEvent) {
        let Some(watch) = self.watches.get(key) else { return };
        let (shown, user_data, cookie) =
            (join(&watch.given, path), watch.config.user_data(), event.cookie);
        let is_dir = event.mask.contains(WatchMask::ISDIR) || is_empty(path) && watch.is_dir;
        let mut events: Vec<_> = kinds_of(event.mask, is_dir)
            .map(|kind| Event::new(kind).add_path(shown.clone()))
            .collect();
        if event.mask.contains(WatchMask::MOVED_FROM) {
            self.unpaired.truncate(MAX_UNPAIRED - 1);
            self.unpaired.push_front(MovedFrom { cookie, key: key.into(), path: shown });
        } else if event.mask.contains(WatchMask::MOVED_TO) {
            // A rename from one watched path to another is a pair too.
            let sources =
                self.unpaired.iter().enumerate().filter(|(_, from)| from.cookie == cookie);
            let best = sources.max_by_key(|(_, from)| from.key == key).map(|(at, _)| at);
            let pair = |from: MovedFrom| {
                Event::new(renamed(RenameMode::Both)).add_path(from.path).add_path(shown)
            };
            events.extend(best.and_then(|at| self.unpaired.remove(at)).map(pair));
        }
        let wanted = self.config.event_kinds();
        for mut new in events.into_iter().filter(|new| wanted.matches(&new.kind)) {
            if cookie != 0 {
                new = new.set_tracker(cookie as usize);
            }
            if event.mask.contains(WatchMask::UNMOUNT) {
                new = new.set_info("unmount");
            }
            // Adding watches reads events even while the handler is busy, and they must not pile up.
            if self.ready.len() >= 2 * WHOLE_QUEUE {
                return self.ask_for_rescan();
            }
            self.ready.push_back(Ok(user_data.into_iter().fold(new, Event::set_user_data)));
        }
    }

    /// Follows a removal or a rename at `path` below `key`, for the watches and branches at or below it.
    fn name_changed(&mut self, key: &Path, path: &Path, event: &WatchEvent) {
        let absolute = key.join(path);
        let inside = self.watches.range_mut::<Path, _>((Included(&*absolute), Unbounded));
        for (inner, watch) in inside.take_while(|(inner, _)| inner.starts_with(&absolute)) {
            (watch.is_complete, watch.is_displaced) = (false, true);
            self.displaced.push(inner.clone());
        }
        let (cookie, is_arrival) = (Some(event.cookie), event.mask.contains(WatchMask::MOVED_TO));
        if event.mask.contains(WatchMask::MOVED_FROM) {
            // Those that an earlier rename took away have not come back, so they have left the tree.
            self.drop_branches(key, |branch| branch.moving.is_some_and(|own| own != event.cookie));
            for branch in
                self.watches.get_mut(key).into_iter().flat_map(|watch| &mut watch.branches)
            {
                if let (Ok(rest), None) = (branch.below.strip_prefix(path), branch.moving) {
                    (branch.below, branch.moving) = (rest.into(), cookie);
                }
            }
            return;
        }
        self.drop_branches(key, |branch| branch.moving.is_none() && branch.below.starts_with(path));
        let Some(watch) =
            self.watches.get_mut(key).filter(|watch| is_arrival && watch.is_recursive())
        else {
            return;
        };
        for branch in watch.branches.iter_mut().filter(|branch| branch.moving == cookie) {
            (branch.below, branch.moving) = (join(path, &branch.below), None);
        }
        if event.mask.contains(WatchMask::ISDIR)
            && let Err(error) =
                self.find_branches(key, &absolute).and_then(|found| self.add_branches(key, found))
        {
            self.ready.push_back(Err(to_notify(error).add_path(absolute)));
        }
    }
}

impl Drop for Watches {
    /// The thread's copy of the queue would otherwise keep the watches until its handler returns.
    fn drop(&mut self) {
        self.users.keys().for_each(|&id| _ = self.watcher.unwatch(id));
    }
}
