//! Which paths stay real under a patch.
//!
//! Paths are judged by their text. One that the test has made real is real with all below it. Devices and `/proc` say
//! something about the real process, so they are real for as long as that cannot change a real file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::RwLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use lightfoot::Task;

use crate::tree::Tree;

/// What a call does with a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Look,
    /// It opens the file for writing.
    Write,
    /// It changes a name or an attribute.
    Change,
}

pub enum Route {
    Tree,
    /// In the tree, but by this path, since the working directory is not in the tree.
    TreeAt(PathBuf),
    Real,
}

#[derive(Default)]
pub struct Routes {
    /// Whether `real` has any directory.
    has_real: AtomicBool,
    real: RwLock<RealPaths>,
    /// The test has put something of its own in `/proc`.
    has_own_proc: AtomicBool,
}

#[derive(Default)]
struct RealPaths {
    dirs: Vec<PathBuf>,
    /// The process's working directory and the task's, as of the last `chdir` that has moved the process. While both
    /// are still there, relative paths start at the process's.
    cwds: Option<(PathBuf, Option<PathBuf>)>,
}

pub fn as_path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

/// `path` is absolute. A `..` takes the last name away, whether or not that is a symlink.
pub fn normalized(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut normal, part| {
        if part == Component::ParentDir {
            normal.pop();
        } else {
            normal.push(part);
        }
        normal
    })
}

/// False if the path may go on through one of `/proc`'s links to a directory.
fn stays_in_proc(path: &[u8]) -> bool {
    let names = Vec::from_iter(path.split(|&byte| byte == b'/'));
    let leads_on =
        |at: usize| matches!(names[at], b".." | b"cwd" | b"root") || names[at - 1] == b"fd";
    !(1..names.len() - 1).any(leads_on)
}

fn is_device(name: &[u8]) -> bool {
    let number = name.strip_prefix(b"fd/").or(name.strip_prefix(b"pts/"));
    number.is_some_and(|number| !number.is_empty() && number.iter().all(u8::is_ascii_digit))
        || matches!(name, b"null" | b"zero" | b"full" | b"random" | b"urandom" | b"tty" | b"ptmx")
        || matches!(name, b"stdin" | b"stdout" | b"stderr")
}

impl Routes {
    pub fn set_real(&self, dirs: Vec<PathBuf>) {
        self.has_real.store(!dirs.is_empty(), Relaxed);
        self.real.write().unwrap_or_else(|poisoned| poisoned.into_inner()).dirs = dirs;
    }

    /// Says where the process has gone to, or with `None` that it has not followed the task.
    pub fn set_cwd(&self, cwd: Option<PathBuf>, task: &Task) {
        let cwds = cwd.map(|cwd| (cwd, task.current_dir().ok()));
        self.real.write().unwrap_or_else(|poisoned| poisoned.into_inner()).cwds = cwds;
    }

    /// The working directory, if it is in a directory that is real.
    pub fn real_cwd(&self, task: &Task) -> Option<PathBuf> {
        let real = self.has_real.load(Relaxed).then(|| self.real.read().ok())??;
        real.cwd(task).filter(|cwd| real.has(cwd)).map(Path::to_owned)
    }

    /// `path` is absolute, or starts at the working directory.
    #[inline]
    pub fn route(&self, path: &[u8], usage: Use, tree: &Tree) -> Route {
        let is_machine = tree.is_machine;
        if let Some(name) = path.strip_prefix(b"/dev/") {
            if is_device(name) && usage != Use::Change
                || is_machine && usage == Use::Look && name == b"fd"
            {
                return Route::Real;
            }
        } else if is_machine && path.starts_with(b"/proc/") {
            if usage != Use::Look {
                self.has_own_proc.store(true, Relaxed);
            } else if !self.has_own_proc.load(Relaxed) && stays_in_proc(path) {
                return Route::Real;
            }
        }
        if self.has_real.load(Relaxed) && !path.is_empty() {
            self.route_by_dirs(as_path(path), &tree.task)
        } else {
            Route::Tree
        }
    }

    #[cold]
    fn route_by_dirs(&self, path: &Path, task: &Task) -> Route {
        let real = self.real.read().unwrap_or_else(|poisoned| poisoned.into_inner());
        let cwd = path.is_relative().then(|| real.cwd(task)).flatten();
        let whole = match cwd {
            _ if path.is_absolute() => normalized(path),
            Some(cwd) => normalized(&cwd.join(path)),
            None => return Route::Tree,
        };
        match cwd {
            _ if real.has(&whole) => Route::Real,
            Some(cwd) if real.has(cwd) => Route::TreeAt(whole),
            _ => Route::Tree,
        }
    }
}

impl RealPaths {
    fn cwd(&self, task: &Task) -> Option<&Path> {
        let (real, own) = self.cwds.as_ref()?;
        (std::env::current_dir().ok()? == *real && task.current_dir().ok() == *own).then_some(real)
    }

    fn has(&self, path: &Path) -> bool {
        self.dirs.iter().any(|dir| path.starts_with(dir))
    }
}
