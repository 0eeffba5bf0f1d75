//! Taking git's own lock files, for the files of a git directory that an apply or an undo writes.
//!
//! git changes `index` by creating `index.lock`, reading `index`, and renaming the lock over it. An
//! index that is applied in between would be lost, so the apply holds that lock itself.
//!
//! A kill leaves our lock files behind. So each says what it is, is `flock`ed while its maker lives,
//! and is listed in the set beforehand. The next call that locks the set removes those left over.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::command::fields;
use crate::error::{Error, ErrorKind, Result};

/// The file in a set that lists the lock files, from the tree's root, with a NUL after each.
const LIST: &str = "git-locks";
/// The contents of our lock files. Later releases know them by this, so it must not change.
const TEXT: &str = "lightfoot holds this lock during an apply or an undo. If that was killed, \
    `lightfoot apply`, `undo` or `discard` removes this file.\n";
/// How long to wait for a lock. An editor's `git status` holds the index's for a moment.
const PATIENCE: Duration = Duration::from_secs(1);

/// Lock files that are removed when this is dropped.
pub struct Locks {
    list: PathBuf,
    held: Vec<(PathBuf, File)>,
}

/// Whether git guards the file at `path` in a git directory with a lock file beside it. Refs are
/// left to git, which takes their locks.
pub fn is_lockable(path: &Path) -> bool {
    let names: Vec<_> = path.iter().map(|name| name.to_str().unwrap_or_default()).collect();
    matches!(
        names[..],
        ["config" | "packed-refs" | "shallow"]
            | ["index" | "HEAD" | "config.worktree"]
            | ["worktrees", _, "index" | "HEAD" | "config.worktree"]
    )
}

pub fn lock_of(file: &Path) -> PathBuf {
    file.with_added_extension("lock")
}

fn is_at(file: &File, path: &Path) -> bool {
    let identity = |found: io::Result<fs::Metadata>| found.ok().map(|it| (it.dev(), it.ino()));
    identity(path.symlink_metadata()).is_some_and(|at| Some(at) == identity(file.metadata()))
}

/// Opens and `flock`s the lock file at `path`, if it is one of ours whose maker has died.
fn abandoned(path: &Path) -> Option<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    // On NFS an exclusive `flock` needs a file that is open for writing.
    let file = File::options().read(true).write(true).custom_flags(flags).open(path).ok()?;
    let mut text = Vec::new();
    (&file).take(TEXT.len() as u64 + 1).read_to_end(&mut text).ok()?;
    (text == TEXT.as_bytes() && file.try_lock().is_ok() && is_at(&file, path)).then_some(file)
}

fn remove_if_abandoned(path: &Path) {
    if let Some(_flocked) = abandoned(path) {
        let _ = fs::remove_file(path);
    }
}

/// Makes the lock file at `path`. It has its text and its `flock` before it has that name.
fn create(path: &Path) -> io::Result<File> {
    let dir = path.parent().unwrap_or(path);
    let mut new = tempfile::Builder::new().prefix(".lightfoot-").tempfile_in(dir)?;
    new.write_all(TEXT.as_bytes())?;
    // Not every filesystem has modes or `flock`, and the name alone keeps git out.
    let _ = new.as_file().set_permissions(Permissions::from_mode(0o644));
    let _ = new.as_file().try_lock();
    // After a power cut, an empty file would not be known as ours.
    new.as_file().sync_data()?;
    Ok(new.persist_noclobber(path)?)
}

fn refusal(lock: &Path) -> Error {
    let message = format!("{lock:?} exists; if no git is running, remove it");
    Error::new(ErrorKind::GitLocked, message).with_path(lock)
}

/// Waits a moment for `lock`, a path in `tree`, to be free, and fails if it is not.
pub fn check_free(tree: &Path, lock: &Path) -> Result<()> {
    let (path, deadline) = (tree.join(lock), Instant::now() + PATIENCE);
    while path.symlink_metadata().is_ok() && abandoned(&path).is_none() {
        if Instant::now() >= deadline {
            return Err(refusal(lock));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

/// Removes the lock files that a killed apply or undo of the set at `upper` has left in `tree`.
pub fn remove_abandoned_locks(tree: &Path, upper: &Path) {
    let Ok(list) = fs::read(upper.join(LIST)) else { return };
    fields(&list, 0).for_each(|lock| remove_if_abandoned(&tree.join(OsStr::from_bytes(lock))));
    let _ = fs::remove_file(upper.join(LIST));
}

impl Locks {
    /// Takes all of `locks`, which are paths in `tree`, or none. The caller must hold the lock of the
    /// set at `upper`.
    pub fn take(tree: &Path, upper: &Path, locks: &[PathBuf]) -> Result<Locks> {
        let mut taken = Locks { list: upper.join(LIST), held: Vec::new() };
        if !locks.is_empty() {
            let list = locks.iter().flat_map(|lock| [lock.as_os_str().as_bytes(), b"\0"].concat());
            // A full disk must not prevent an undo. Without the list, a lock file that is left over
            // is still removed by whoever takes it next.
            let _ = File::create(&taken.list).and_then(|mut file| {
                file.write_all(&list.collect::<Vec<_>>())?;
                file.sync_data()
            });
        }
        for lock in locks {
            let path = tree.join(lock);
            loop {
                check_free(tree, lock)?;
                remove_if_abandoned(&path);
                match create(&path) {
                    Ok(file) => taken.held.push((path, file)),
                    Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                        // The directory has gone, or is full or read-only, so git cannot lock either.
                    }
                    Err(_) if abandoned(&path).is_some() => return Err(refusal(lock)),
                    Err(_) => continue,
                }
                break;
            }
        }
        Ok(taken)
    }
}

impl Drop for Locks {
    fn drop(&mut self) {
        // If the user has removed our file, the one at its path is git's.
        for (path, _) in self.held.iter().filter(|(path, file)| is_at(file, path)) {
            let _ = fs::remove_file(path);
        }
        let _ = fs::remove_file(&self.list);
    }
}
