//! Lets inotify, and so the file watchers on a mount, hear of changes that did not come through it.
//!
//! The kernel reports only the calls that are made on the mount. So a thread repeats each outside change there, as a
//! `mknod`, an `unlink` or a `futimens`. The server knows that thread, and only [pretends](crate::server) to obey it.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use lightfoot::FileType;
use rustix::fs::{self, AtFlags, Mode, OFlags, ResolveFlags, Timespec, Timestamps};

use crate::protocol::SharedServer;
use crate::server::{Former, Server};

/// Events that come this close together are repeated as one change, as an editor's way of saving should be.
const GATHERING: Duration = Duration::from_millis(5);
/// A file whose data is older than this has been moved to its name, and not written there.
const RECENT: Duration = Duration::from_secs(1);

pub(crate) enum Heard {
    /// Something has happened at a name in a directory.
    Name(u64, Box<[u8]>),
    /// The name led to this node.
    Former(u64, Box<[u8]>, u64),
}

/// While it lives, watchers on a mount hear of outside changes. It keeps the mount busy.
#[must_use = "dropping it ends the echo"]
pub struct Echo {
    shared: Arc<SharedServer>,
    thread: Option<JoinHandle<()>>,
}

/// The calls that repeat a change to one name.
struct Steps {
    dir: PathBuf,
    remove: Option<Former>,
    create: Option<FileType>,
    touch: Option<FileType>,
}

fn plan(server: &Server, dir: u64, name: &[u8], old: Option<u64>) -> Option<Steps> {
    let (handle, now) = (server.nodes.handle(dir).ok()?, server.describe_name(dir, name));
    let old_type = old.and_then(|old| server.nodes.handle(old).ok()).map(|old| old.file_type());
    let is_same = old.is_some() && old == now.map(|now| now.0);
    let is_recent = |time: Option<SystemTime>| {
        time.is_some_and(|time| time.elapsed().unwrap_or_default() < RECENT)
    };
    let was_only_written = old.is_none()
        && server.task.metadata(handle.at(name).follow(false)).is_ok_and(|found| {
            is_recent(found.modified().ok()) && !is_recent(found.created().ok())
        });
    // The kernel would take a directory's inode for dead, even if it has only been renamed.
    let former = Former::File(
        old_type.unwrap_or(FileType::File),
        old.filter(|_| old_type == Some(FileType::File)),
    );
    Some(Steps {
        dir: server.task.canonicalize(&handle).ok()?,
        remove: (!is_same && (old.is_some() || now.is_none())).then_some(former),
        create: now.filter(|_| !is_same && !was_only_written).map(|now| now.1),
        touch: now.map(|now| now.1),
    })
}

struct Repeater {
    shared: Arc<SharedServer>,
    root: OwnedFd,
}

impl Repeater {
    fn with_server<T>(&self, work: impl FnOnce(&Server) -> T) -> Option<T> {
        self.shared.read().as_ref().map(work)
    }

    /// Programs on the mount choose its names, so no path may lead off it, where the calls would be real.
    fn open(&self, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        fs::openat2(&self.root, path, flags | OFlags::CLOEXEC, Mode::empty(), within)
    }

    fn repeat(&self, dir_id: u64, name: &[u8], old: Option<u64>) -> Option<()> {
        let steps = self.with_server(|server| plan(server, dir_id, name, old))??;
        let dir = self.open(&steps.dir, OFlags::PATH | OFlags::DIRECTORY).ok()?;
        let pretend = |former: Option<Former>| {
            self.with_server(|server| {
                server.pretence.is_told.store(false, SeqCst);
                *server.pretence.former.lock() = former.map(|former| (dir_id, name.into(), former))
            })
        };
        // Each call fails if a program has got there first, and has so caused the event itself.
        if let Some(former @ Former::File(file_type, _)) = steps.remove {
            pretend(Some(former))?;
            let _ = fs::unlinkat(
                &dir,
                name,
                if file_type.is_dir() { AtFlags::REMOVEDIR } else { AtFlags::empty() },
            );
        }
        pretend(Some(Former::Nothing))?;
        let _ = match steps.create {
            Some(FileType::File) => {
                fs::mknodat(&dir, name, fs::FileType::RegularFile, Mode::empty(), 0)
            }
            Some(FileType::Directory) => fs::mkdirat(&dir, name, Mode::empty()),
            Some(FileType::Symlink) => fs::symlinkat(".", &dir, name),
            _ => Ok(()),
        };
        pretend(None)?;
        let flags = match steps.touch? {
            FileType::File => OFlags::WRONLY | OFlags::NONBLOCK,
            FileType::Directory => OFlags::DIRECTORY,
            _ => return None,
        };
        let path = steps.dir.join(OsStr::from_bytes(name));
        let file = self.open(&path, flags).or_else(|_| self.open(&path, OFlags::NONBLOCK)).ok()?;
        // Setting the modification time alone is reported as a write.
        let time = |tv_nsec| Timespec { tv_sec: 0, tv_nsec };
        fs::futimens(
            file,
            &Timestamps {
                last_access: time(fs::UTIME_OMIT),
                last_modification: time(fs::UTIME_NOW),
            },
        )
        .ok()
    }

    fn run(&self, heard: &Receiver<Heard>) {
        let thread = rustix::thread::gettid().as_raw_pid() as u32;
        self.with_server(|server| server.pretence.thread.store(thread, SeqCst));
        let mut is_recognised = false;
        while let Ok(first) = heard.recv() {
            is_recognised = is_recognised
                || fs::fstatfs(&self.root).is_ok()
                    && self.with_server(|server| server.pretence.is_recognised.load(SeqCst))
                        == Some(true);
            thread::sleep(GATHERING);
            let (mut names, mut former) = (Vec::new(), HashMap::new());
            for one in [first].into_iter().chain(heard.try_iter()) {
                match one {
                    Heard::Name(dir, name) => names.push((dir, name)),
                    Heard::Former(dir, name, id) => _ = former.entry((dir, name)).or_insert(id),
                }
            }
            names.sort();
            names.dedup();
            let is_wanted = |_: &_| {
                is_recognised
                    && self.with_server(|server| server.invalidator.echo.lock().is_some())
                        == Some(true)
            };
            for at in names.into_iter().take_while(is_wanted) {
                self.repeat(at.0, &at.1, former.get(&at).copied());
            }
        }
        self.with_server(|server| server.pretence.thread.store(0, SeqCst));
    }
}

impl Echo {
    pub(crate) fn start(shared: &Arc<SharedServer>, root: OwnedFd) -> io::Result<Echo> {
        let ((sender, heard), repeater) =
            (channel(), Repeater { shared: Arc::clone(shared), root });
        let is_first = repeater.with_server(|server| {
            let mut echo = server.invalidator.echo.lock();
            echo.is_none().then(|| *echo = Some(sender))
        });
        is_first.flatten().ok_or(io::ErrorKind::AlreadyExists)?;
        let thread = thread::Builder::new()
            .name("lightfoot-echo".into())
            .spawn(move || repeater.run(&heard))?;
        Ok(Echo { shared: Arc::clone(shared), thread: Some(thread) })
    }
}

impl Drop for Echo {
    fn drop(&mut self) {
        self.shared.read().as_ref().inspect(|server| *server.invalidator.echo.lock() = None);
        self.thread.take().map(JoinHandle::join);
    }
}

impl fmt::Debug for Echo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Echo").finish_non_exhaustive()
    }
}
