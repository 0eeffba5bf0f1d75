//! The table of mounts, as a task sees it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::{Mount, MountOptions, Namespace, Place};
use crate::names::{Entry, Superblock};
use crate::sync::{Held, Shared, pin};
use crate::types::{Errno, Error, Result, os_string};

/// The most that the paths in one listing may take. Nested mounts make them grow quadratically.
const MAX_PATH_BYTES: usize = 64 << 20;

/// One mount: a line of `/proc/self/mountinfo`.
#[derive(Clone, Debug)]
pub struct MountInfo {
    id: u64,
    parent_id: u64,
    dev: u64,
    kind: &'static str,
    root: PathBuf,
    mount_point: PathBuf,
    options: MountOptions,
    is_filesystem_read_only: bool,
}

impl MountInfo {
    /// A number that no other mount of the namespace has had.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The id of the mount that it is mounted in; its own for the namespace's root.
    pub fn parent_id(&self) -> u64 {
        self.parent_id
    }

    /// The device number that its files have.
    pub fn dev(&self) -> u64 {
        self.dev
    }

    /// The [name of its back end's type](crate::backend::Traits::kind), such as `tmpfs`.
    pub fn kind(&self) -> &str {
        self.kind
    }

    /// The path of the mount's root within its filesystem: `/`, unless it is a bind. As on Linux,
    /// `//deleted` is added if that file or directory has been removed.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The path of its mount point, from the task's root.
    pub fn mount_point(&self) -> &Path {
        &self.mount_point
    }

    /// Its own options.
    pub fn options(&self) -> MountOptions {
        self.options
    }

    /// Whether its back end refuses every change, whatever the options.
    pub fn is_filesystem_read_only(&self) -> bool {
        self.is_filesystem_read_only
    }
}

/// A snapshot of one mount. It holds no reference to the mount, so that listing makes no mount busy.
struct Seen {
    id: u64,
    options: MountOptions,
    sb: Shared<Superblock>,
    root: Shared<Entry>,
    point: Option<(u64, Shared<Entry>)>,
}

impl Seen {
    fn of(mount: Held<'_, Mount>) -> Seen {
        let guard = pin();
        let point = mount.point(&guard);
        Seen {
            id: mount.id,
            options: mount.options(),
            sb: mount.sb.held(mount).share(),
            root: mount.root.held(mount).share(),
            point: point.and_then(|point| Some((point.mount.id, point.entry.try_share()?))),
        }
    }

    fn describe(&self, mount_point: Vec<u8>) -> MountInfo {
        let or_slash = |path: Vec<u8>| if path.is_empty() { b"/".to_vec() } else { path };
        let mut root = or_slash(self.sb.path_between(None, &self.root).unwrap_or_default());
        if self.root.is_detached() {
            root.extend_from_slice(b"//deleted");
        }
        MountInfo {
            id: self.id,
            parent_id: self.point.as_ref().map_or(self.id, |point| point.0),
            dev: self.sb.dev,
            kind: self.sb.kind,
            root: os_string(root).into(),
            mount_point: os_string(or_slash(mount_point)).into(),
            options: self.options,
            is_filesystem_read_only: self.sb.protocol.is_read_only(),
        }
    }
}

impl Namespace {
    /// The mounts at and below `root`, oldest first.
    pub(crate) fn list(&self, root: &Place) -> Result<Vec<MountInfo>> {
        let mut lock = self.lock();
        if !lock.contains(&root.mount) {
            return Ok(Vec::new());
        }
        lock.inherit_all();
        let all: Vec<_> = lock.state.mounts.iter().map(|mount| Seen::of(mount.held())).collect();
        drop(lock);

        let mut children = HashMap::<_, Vec<_>>::new();
        for seen in &all {
            if let Some((parent, point)) = seen.point.as_ref().filter(|at| !at.1.is_detached()) {
                children.entry(*parent).or_default().push((seen, point));
            }
        }
        // From the top down, so that a stack of mounts is not climbed once for each of them.
        let first = all.iter().find(|seen| seen.id == root.mount.id);
        let mut pending = Vec::from_iter(first.map(|seen| (seen, &root.entry, Vec::new())));
        let (mut listed, mut bytes) = (Vec::new(), 0);
        while let Some((seen, top, path)) = pending.pop() {
            for (child, point) in children.remove(&seen.id).into_iter().flatten() {
                if let Some(below) = seen.sb.path_between(Some(top), point) {
                    bytes += path.len() + below.len();
                    check_size(bytes)?;
                    pending.push((child, &child.root, [&path[..], &below].concat()));
                }
            }
            if top.peek() == seen.root.peek() {
                bytes += listed.push_mut(seen.describe(path)).root.as_os_str().len();
                check_size(bytes)?;
            }
        }
        listed.sort_unstable_by_key(MountInfo::id);
        Ok(listed)
    }
}

fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_PATH_BYTES {
        return Err(Error::with_reason(Errno::ENOMEM, "the mounts' paths take over 64 MiB"));
    }
    Ok(())
}
