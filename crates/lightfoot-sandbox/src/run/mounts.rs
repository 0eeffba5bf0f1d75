//! Reading the mount table, to find the bind mounts inside the tree, and the session that a path is
//! in.
//!
//! The overlay would show a directory that is bound at two places as two separate directories, and
//! a write to one would not appear in the other. So each such bind mount is made again on top of
//! the overlay.

use std::collections::BTreeSet;
use std::ffi::{CString, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::mount::{MountFlags, mount_bind, mount_remount};

/// A line of `/proc/self/mountinfo`.
struct Mount {
    device: u64,
    /// The directory of its filesystem that the mount shows.
    root: PathBuf,
    point: PathBuf,
    source: Vec<u8>,
    is_read_only: bool,
}

/// A mount in the tree that shows the same file or directory as another path of the tree.
pub struct Bind {
    source: CString,
    target: CString,
    is_read_only: bool,
}

/// Converts a path ahead of a fork, since the child must not allocate.
pub fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

/// Decodes the octal escapes that the kernel uses for spaces and the like.
fn unescaped(mut field: &[u8]) -> PathBuf {
    let mut path = Vec::new();
    while let Some((&byte, rest)) = field.split_first() {
        let octal = rest
            .get(..3)
            .filter(|_| byte == b'\\')
            .and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok());
        path.push(octal.unwrap_or(byte));
        field = &rest[octal.map_or(0, |_| 3)..];
    }
    OsString::from_vec(path).into()
}

fn mount_table() -> io::Result<Vec<Mount>> {
    let table = std::fs::read("/proc/self/mountinfo")?;
    let parse = |line: &[u8]| {
        let [_, _, device, root, point, options, .., source, _] =
            line.split(|&byte| byte == b' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let (major, minor) = str::from_utf8(device).ok()?.split_once(':')?;
        let device = rustix::fs::makedev(major.parse().ok()?, minor.parse().ok()?);
        Some(Mount {
            device,
            root: unescaped(root),
            point: unescaped(point),
            source: source.into(),
            is_read_only: options.starts_with(b"ro"),
        })
    };
    Ok(table.split(|&byte| byte == b'\n').filter_map(parse).collect())
}

/// The bind mounts whose source and target are both in the real tree.
pub fn binds(tree: &Path) -> io::Result<Vec<Bind>> {
    let (mut inner, mut sources): (Vec<_>, Vec<_>) = mount_table()?
        .into_iter()
        .partition(|mount| mount.point != tree && mount.point.starts_with(tree));
    sources.retain(|mount| tree.starts_with(&mount.point));
    // A mount that shows more of its filesystem comes first, so that it counts as the source of
    // those that show a part.
    inner.sort_by_key(|mount| (mount.root.iter().count(), mount.is_read_only));
    let mut binds = Vec::new();
    for target in inner {
        let same_filesystem = sources.iter().filter(|other| other.device == target.device);
        let mut paths = same_filesystem.filter_map(|other| {
            Some(
                other
                    .point
                    .join(target.root.strip_prefix(&other.root).ok()?)
                    .components()
                    .collect::<PathBuf>(),
            )
        });
        let is_source = |path: &PathBuf| {
            path.starts_with(tree)
                && *path != target.point
                && identity(path).is_some_and(|file| Some(file) == identity(&target.point))
        };
        match paths.find(is_source) {
            Some(source) => binds.push((source, target)),
            None => sources.push(target),
        }
    }
    // A mount point inside another bind mount has to be mounted after it.
    binds.sort_by(|one, other| one.1.point.cmp(&other.1.point));
    let convert = |(source, Mount { point, is_read_only, .. }): (PathBuf, _)| {
        Ok(Bind { source: c_path(&source)?, target: c_path(&point)?, is_read_only })
    };
    binds.into_iter().map(convert).collect()
}

impl Bind {
    /// Makes the bind mount. This runs in a forked child, so it must not allocate. It fails, harmlessly,
    /// if either end is hidden, or has been removed or renamed by an earlier command.
    pub fn mount(&self) {
        if mount_bind(&*self.source, &*self.target).is_ok() && self.is_read_only {
            let flags =
                MountFlags::BIND | MountFlags::RDONLY | MountFlags::NODEV | MountFlags::NOSUID;
            let _ = mount_remount(&*self.target, flags, c"");
        }
    }
}

/// The source of the mount that `path` is on, if that source starts with `prefix`.
pub fn source_at(path: &Path, prefix: &str) -> Option<String> {
    let device = path.metadata().ok()?.dev();
    let mut mounts = mount_table().ok()?.into_iter();
    let mount = mounts
        .find(|mount| mount.device == device && mount.source.starts_with(prefix.as_bytes()))?;
    String::from_utf8(mount.source).ok()
}

/// Whether this process sees a mount with this source.
pub fn has_source(source: &str) -> bool {
    mount_table().is_ok_and(|table| table.iter().any(|mount| mount.source == source.as_bytes()))
}

/// The other places at which bind mounts show `paths`, or something in them.
pub fn other_paths_of(paths: &BTreeSet<PathBuf>) -> io::Result<Vec<PathBuf>> {
    let (table, mut others) = (mount_table()?, Vec::new());
    for path in paths.iter().filter(|path| path.symlink_metadata().is_ok()) {
        let Some(own) = table
            .iter()
            .filter(|mount| path.starts_with(&mount.point))
            .max_by_key(|mount| mount.point.as_os_str().len())
        else {
            continue;
        };
        let inside = own.root.join(path.strip_prefix(&own.point).unwrap_or(path));
        for mount in table
            .iter()
            .filter(|mount| mount.device == own.device && !mount.point.starts_with(path))
        {
            let (other, same) =
                match (inside.strip_prefix(&mount.root), mount.root.strip_prefix(&inside)) {
                    (Ok(below), _) => (mount.point.join(below), path.clone()),
                    (_, Ok(below)) => (mount.point.clone(), path.join(below)),
                    _ => continue,
                };
            // Another mount may cover that place.
            let [other, same] = [other, same].map(|path| path.components().collect::<PathBuf>());
            others.extend(
                (other != *path
                    && identity(&other).is_some()
                    && identity(&other) == identity(&same))
                .then_some(other),
            );
        }
    }
    Ok(others)
}

pub fn identity(path: &Path) -> Option<(u64, u64)> {
    path.symlink_metadata().ok().map(|file| (file.dev(), file.ino()))
}
