//! Hearing of other processes' changes, by inotify.
//!
//! A directory is watched from when it is first looked at, so starting reads nothing. Where a change
//! could go unheard, the caller keeps to its short leases.

use std::collections::{BTreeSet, HashMap};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread;

use parking_lot::RwLock;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::reach::ProcPath;
use super::status::Identity;
use super::sys;
use crate::types::{PATH_MAX, Result};

/// Filesystems that only this kernel changes: ext4, XFS, Btrfs, tmpfs, F2FS, ZFS, bcachefs and overlayfs.
const LOCAL: [u32; 8] = [
    0xef53,
    0x5846_5342,
    0x9123_683e,
    0x0102_1994,
    0xf2f5_2010,
    0x2fc1_2fc1,
    0xca45_1a4e,
    0x794c_7630,
];
/// A write through a mapping is told only as the close that follows it.
const CHANGES: WatchFlags = WatchFlags::ATTRIB
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::CREATE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::MOVE);

/// A directory's watch, and a name in it.
type Place = (i32, Box<[u8]>);

pub(super) struct Watcher(Arc<Watches>);

struct Watches {
    inotify: OwnedFd,
    stop: OwnedFd,
    /// Half of the user's, so that an editor still gets some.
    max: usize,
    dirs: RwLock<Directories>,
}

#[derive(Default)]
struct Directories {
    by_identity: HashMap<Identity, i32>,
    /// With where each was last found. The root has no place.
    by_watch: HashMap<i32, (Identity, Option<Place>)>,
}

impl Watcher {
    /// `tell` gets a path that has changed, or the empty one and `true` if anything may have.
    pub(super) fn start(tell: impl Fn(&[u8], bool) + Send + 'static) -> Result<Watcher> {
        let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches");
        let watches = Arc::new(Watches {
            inotify: sys(|| inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK))?,
            stop: sys(|| eventfd(0, EventfdFlags::CLOEXEC))?,
            max: limit.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(8192) / 2,
            dirs: RwLock::default(),
        });
        let own = Arc::clone(&watches);
        thread::Builder::new().name("lightfoot-watch".into()).spawn(move || own.listen(tell))?;
        Ok(Watcher(watches))
    }

    pub(super) fn covers(&self, dir: Identity) -> bool {
        self.0.dirs.read().by_identity.contains_key(&dir)
    }

    /// Watches the root, or a directory that was found in a watched one. Returns whether it could.
    pub(super) fn add(&self, fd: impl AsFd, dir: Identity, at: Option<(Identity, &[u8])>) -> bool {
        let is_local =
            rustix::fs::fstatfs(&fd).is_ok_and(|found| LOCAL.contains(&(found.f_type as u32)));
        // Held from before the watch exists, so that its first event finds its place.
        let mut dirs = self.0.dirs.write();
        let place = at.and_then(|(dir, name)| Some((*dirs.by_identity.get(&dir)?, name.into())));
        let has_room = dirs.by_watch.len() < self.0.max || dirs.by_identity.contains_key(&dir);
        let watch = (is_local && has_room && place.is_some() == at.is_some())
            .then(|| inotify::add_watch(&self.0.inotify, &*ProcPath::of(&fd), CHANGES));
        let Some(Ok(watch)) = watch else {
            dirs.by_identity.remove(&dir);
            return false;
        };
        dirs.by_identity.insert(dir, watch);
        dirs.by_watch.insert(watch, (dir, place));
        true
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let _ = rustix::io::write(&self.0.stop, &1_u64.to_ne_bytes());
    }
}

impl Watches {
    fn listen(&self, tell: impl Fn(&[u8], bool)) {
        let mut buffer = vec![MaybeUninit::uninit(); 64 << 10];
        loop {
            let mut ready = [&self.stop, &self.inotify].map(|fd| PollFd::new(fd, PollFlags::IN));
            if poll(&mut ready, None).is_ok() && !ready[0].revents().is_empty() {
                return;
            }
            match self.gather(&mut buffer) {
                Some(paths) => paths.iter().for_each(|path| tell(path, false)),
                None => tell(b"", true),
            }
        }
    }

    /// The paths of a batch of events, or `None` if they do not tell all.
    fn gather(&self, buffer: &mut [MaybeUninit<u8>]) -> Option<BTreeSet<Vec<u8>>> {
        let (mut events, mut paths) =
            (inotify::Reader::new(&self.inotify, buffer), Some(BTreeSet::new()));
        while let Ok(event) = events.next() {
            let (flags, mut dirs) = (event.events(), self.dirs.write());
            let is_sweeping = flags.intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::UNMOUNT)
                || flags.contains(ReadFlags::ISDIR | ReadFlags::MOVED_FROM);
            if flags.contains(ReadFlags::IGNORED) {
                dirs.forget(event.wd());
            } else {
                let name = event.file_name().map_or(&[][..], |name| name.to_bytes());
                match dirs.path(event.wd(), name).filter(|_| !is_sweeping) {
                    Some(path) => paths.iter_mut().for_each(|paths| _ = paths.insert(path.clone())),
                    None => paths = None,
                }
            }
            if events.is_buffer_empty() {
                break;
            }
        }
        paths
    }
}

impl Directories {
    fn forget(&mut self, watch: i32) {
        // Its inode number may be another directory's by now.
        if let Some((dir, _)) = self.by_watch.remove(&watch)
            && self.by_identity.get(&dir) == Some(&watch)
        {
            self.by_identity.remove(&dir);
        }
    }

    /// Places that were found at different times can lead in a circle, or nowhere.
    fn path(&self, mut watch: i32, name: &[u8]) -> Option<Vec<u8>> {
        let mut names = Vec::from_iter((!name.is_empty()).then_some(name));
        while let Some((parent, name)) = &self.by_watch.get(&watch)?.1 {
            if names.len() > PATH_MAX {
                return None;
            }
            names.push(name);
            watch = *parent;
        }
        names.reverse();
        Some(names.join(&b'/'))
    }
}
