//! An overlay on a tmpfs that the test can change too.

use lightfoot::overlay::{Applied, Apply, Change, ChangeKind, ChangeSet, ConflictKind, Options};
use lightfoot::{CopyOptions, Task, Tmpfs};
use test_support::Snapshot;

pub struct Scene {
    pub lower: Task,
    pub over: Task,
    pub changes: ChangeSet,
}

/// Each file holds its own path. A path that ends in `/` is a directory.
pub fn tree(paths: &str) -> Task {
    let task = Task::new(Tmpfs::new());
    add(&task, paths);
    task
}

pub fn add(task: &Task, paths: &str) {
    for path in paths.split_whitespace() {
        let (dir, name) = path.rsplit_once('/').unwrap_or(("", path));
        task.create_dir_all(dir).unwrap();
        if !name.is_empty() {
            task.write(path, path).unwrap();
        }
    }
}

pub fn copy_of(task: &Task) -> Task {
    let copy = Task::new(Tmpfs::new());
    task.copy_tree("/", &copy, "/", CopyOptions::new().owners(true).flags(true)).unwrap();
    copy
}

pub fn snapshot(task: &Task) -> Snapshot {
    Snapshot::of(task, "/")
}

/// Every path, in order.
pub fn paths(task: &Task) -> String {
    let all = snapshot(task).0.into_keys().skip(1).map(|path| path[1..].escape_ascii().to_string());
    all.collect::<Vec<_>>().join(" ")
}

pub fn text(task: &Task, path: &str) -> String {
    task.read_to_string(path).unwrap()
}

pub fn diff(changes: &ChangeSet) -> String {
    listed(changes.diff().unwrap())
}

pub fn listed(changes: Vec<Change>) -> String {
    let lines = changes.into_iter().map(|change| {
        let letter = match change.kind() {
            ChangeKind::Added => "A",
            ChangeKind::Removed => "D",
            ChangeKind::Renamed if change.is_modified() => "RM",
            ChangeKind::Renamed => "R",
            _ => "M",
        };
        let from = change.renamed_from().map(|from| format!("{}>", from.display()));
        format!("{letter} {}{}", from.unwrap_or_default(), change.path().display())
    });
    lines.collect::<Vec<_>>().join(", ")
}

#[track_caller]
pub fn assert_done(applied: lightfoot::Result<Applied>) {
    assert!(matches!(&applied, Ok(Applied::Done { saved, .. }) if saved.is_empty()), "{applied:?}");
}

impl Scene {
    pub fn new(paths: &str) -> Scene {
        Scene::with(tree(paths), Options::new())
    }

    pub fn with(lower: Task, options: Options) -> Scene {
        let overlay = options.over_dir(&lower, "/").unwrap();
        Scene { changes: overlay.changes(), over: Task::new(overlay), lower }
    }

    pub fn diff(&self) -> String {
        diff(&self.changes)
    }

    /// Applies everything, which must leave the overlay showing what it did, and with no changes.
    #[track_caller]
    pub fn apply(&self) {
        let shown = snapshot(&self.over);
        assert_done(self.changes.apply(&Apply::new()));
        snapshot(&self.lower).assert_equals(&shown, "the lower tree");
        snapshot(&self.over).assert_equals(&shown, "the overlay");
        assert_eq!(self.diff(), "");
    }

    /// Of an apply that must change nothing.
    #[track_caller]
    pub fn conflicts(&self, options: Apply) -> Vec<(String, ConflictKind)> {
        let before = snapshot(&self.lower);
        let Applied::Conflicts(all) = self.changes.apply(&options).unwrap() else {
            panic!("it was applied")
        };
        snapshot(&self.lower).assert_equals(&before, "after conflicts");
        all.iter()
            .map(|conflict| (conflict.path().display().to_string(), conflict.kind()))
            .collect()
    }
}
