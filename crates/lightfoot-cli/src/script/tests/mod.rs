//! Replays scripts in each of the walk's modes. Their results are the kernel's.

mod fresh;
mod fuzz;
mod image;
mod nfs;
mod overlay;
mod recorded;
mod scratch;
mod turns;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use lightfoot::testing::{WalkMode, set_path_cache, set_splitting, set_walk_mode};
use lightfoot::{Backend, MountOptions, Task};

use super::replay::{Verdict, replay};

/// One way to walk paths. Each must give the same results.
#[derive(Clone, Copy, Debug)]
struct Mode {
    walk: WalkMode,
    caches_paths: bool,
    splits_directories: bool,
}

impl Mode {
    /// Every mode, starting with the one that users get.
    fn all() -> Vec<Self> {
        let walks = [WalkMode::PinnedFirst, WalkMode::HeldOnly];
        let walks = walks.into_iter().chain((0..8).map(WalkMode::HandoverAt));
        let mode = |walk, caches_paths| Self { walk, caches_paths, splits_directories: false };
        let split = Self { splits_directories: true, ..mode(WalkMode::PinnedFirst, true) };
        walks.flat_map(|walk| [true, false].map(|on| mode(walk, on))).chain([split]).collect()
    }

    /// Replays a script as `task`, and gives its first complaint if it has any.
    fn first_difference(self, task: Task, script: &Path) -> Option<String> {
        self.first_difference_in(task, script, &fs::read_to_string(script).unwrap())
    }

    /// The same for some `text` that stands for the script.
    fn first_difference_in(self, task: Task, script: &Path, text: &str) -> Option<String> {
        set_walk_mode(self.walk);
        set_path_cache(self.caches_paths);
        set_splitting(self.splits_directories);
        let (name, mut errors) = (script.to_string_lossy(), Vec::new());
        let verdict = replay(task, &name, text.as_bytes(), &mut io::sink(), &mut errors).unwrap();
        let errors = String::from_utf8(errors).unwrap();
        let first = errors.lines().next().unwrap_or_default();
        (verdict != Verdict::Agrees).then(|| format!("{first} ({self:?})"))
    }
}

/// The scripts in and below a directory, of which there must be some.
fn scripts_under(directory: &Path) -> Vec<PathBuf> {
    let (mut scripts, mut pending) = (Vec::new(), vec![directory.to_owned()]);
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "calls") {
            scripts.push(path);
        }
    }
    assert!(!scripts.is_empty(), "there is no *.calls file under {directory:?}");
    scripts.sort();
    scripts
}

/// Fails if any of the scripts differs, with a line for each of the first that do.
fn assert_all_agree(scripts: &[PathBuf], difference: impl FnMut(&PathBuf) -> Option<String>) {
    let differences: Vec<_> = scripts.iter().filter_map(difference).collect();
    let shown = differences[..differences.len().min(30)].join("\n");
    assert!(differences.is_empty(), "{} of {} differ:\n{shown}", differences.len(), scripts.len());
}

fn assert_all_agree_on_tmpfs(scripts: &[PathBuf]) {
    assert_all_agree(scripts, |script| {
        let fresh_task = || Task::new(lightfoot::Tmpfs::new());
        Mode::all().into_iter().find_map(|mode| mode.first_difference(fresh_task(), script))
    });
}

/// Whether a script is of one of these profiles. A case counts as of the profile that its name
/// starts with.
fn is_of(script: &Path, profiles: &[&str]) -> bool {
    let name = script.file_stem().unwrap().to_string_lossy();
    profiles.contains(&name.split('-').next().unwrap())
}

/// Whether a script has none of the calls that need a mount table of the kernel's shape.
fn has_no_mounts(script: &Path) -> bool {
    !is_of(script, &["mounts", "all", "namespaces", "locked", "mixed"])
}

/// A script for any filesystem, up to the first line that `stops`. Some questions are left out:
/// only a tmpfs keeps a FIFO's times, block sizes differ, and the size of a `TMPFILE`'s event
/// depends on its inode number.
fn portable(script: &Path, mut stops: impl FnMut(&str) -> bool) -> String {
    let is_portable = |line: &str| {
        !(line.contains("=> fifo ")
            || line.starts_with("blksize")
            || line.starts_with("fionread w"))
    };
    let text = fs::read_to_string(script).unwrap();
    let lines = text.lines().take_while(|line| !stops(line));
    lines.flat_map(|line| [if is_portable(line) { line } else { "" }, "\n"]).collect()
}

/// A task on any filesystem, with FIFOs allowed as they are on a script's tmpfs.
fn task_on(root: impl Backend) -> Task {
    Task::with_options(root, MountOptions::new().fifos(true))
}
