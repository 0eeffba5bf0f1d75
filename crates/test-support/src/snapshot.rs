//! Everything about a tree that should not depend on the filesystem that holds it.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use lightfoot::{Errno, File, FileFlags, Result, Task, ToLocation, Whence};

const PAGE: u64 = 4096;

/// The objects at and below a directory, by their paths from it. Its own is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot(pub BTreeMap<Vec<u8>, Object>);

#[derive(Clone, Default, PartialEq)]
pub struct Object {
    /// With the type.
    pub mode: u32,
    pub owner: (u32, u32),
    /// 0 for a directory.
    pub len: u64,
    /// The pages of a file that are not all zeros, or a link's target.
    pub pages: BTreeMap<u64, Vec<u8>>,
    pub xattrs: BTreeMap<Vec<u8>, Vec<u8>>,
    /// Of a regular file or a directory.
    pub flags: FileFlags,
    /// The first of its names.
    pub first_name: Vec<u8>,
}

impl Object {
    /// Takes in the bytes at `offset`, which is the start of a page.
    pub fn add_data(&mut self, offset: u64, data: &[u8]) {
        let pages = (offset..).step_by(PAGE as usize).zip(data.chunks(PAGE as usize));
        let used = pages.filter(|(_, page)| page.iter().any(|&byte| byte != 0));
        self.pages.extend(used.map(|(offset, page)| (offset, page.to_vec())));
    }

    fn read(&mut self, file: &File) -> Result<()> {
        let (mut offset, mut buffer) = (0, vec![0; 16 * PAGE as usize]);
        while offset < self.len {
            offset = match file.seek_to(offset as i64, Whence::Data) {
                Err(error) if error == Errno::ENXIO => break,
                data => data? / PAGE * PAGE,
            };
            let (wanted, mut count) = ((self.len - offset).min(buffer.len() as u64) as usize, 0);
            while count < wanted {
                let more = file.read_at(&mut buffer[count..wanted], offset + count as u64)?;
                assert_ne!(more, 0, "a file is shorter than its length");
                count += more;
            }
            self.add_data(offset, &buffer[..count]);
            offset += count as u64;
        }
        Ok(())
    }
}

impl Snapshot {
    pub fn of(task: &Task, top: impl ToLocation) -> Snapshot {
        Snapshot::try_of(task, top).unwrap()
    }

    pub fn try_of(task: &Task, top: impl ToLocation) -> Result<Snapshot> {
        let (mut all, mut pending) = (Vec::new(), vec![(Vec::new(), task.handle(top)?)]);
        while let Some((path, handle)) = pending.pop() {
            let metadata = task.symlink_metadata(&handle)?;
            let mut object = Object {
                mode: metadata.mode(),
                owner: (metadata.uid(), metadata.gid()),
                len: if metadata.is_dir() { 0 } else { metadata.len() },
                flags: Some(metadata.flags())
                    .filter(|_| metadata.is_file() || metadata.is_dir())
                    .unwrap_or_default(),
                ..Object::default()
            };
            if metadata.is_symlink() {
                object.add_data(0, task.read_link(&handle)?.as_os_str().as_encoded_bytes());
            } else if metadata.is_file() {
                object.read(&task.open(&handle)?)?;
            } else if metadata.is_dir() {
                for entry in task.read_dir(&handle)? {
                    let name = entry?.name().to_vec();
                    let below = task.handle(handle.at(&name).follow(false))?;
                    pending.push(([&path[..], b"/", &name].concat(), below));
                }
            }
            for name in task.list_xattrs(&handle)? {
                object.xattrs.insert(name.clone(), task.get_xattr(&handle, name)?);
            }
            all.push((path, metadata.ino(), object));
        }
        Ok(Snapshot::from_inodes(all))
    }

    /// From each path, its inode number and its object.
    pub fn from_inodes(mut all: Vec<(Vec<u8>, u64, Object)>) -> Snapshot {
        all.sort_by(|one, other| one.0.cmp(&other.0));
        let mut first_names = HashMap::new();
        let named = all.into_iter().map(|(path, ino, object)| {
            let first_name = first_names.entry(ino).or_insert_with(|| path.clone()).clone();
            (path, Object { first_name, ..object })
        });
        Snapshot(named.collect())
    }

    /// With each object changed, to leave out what is not to be compared.
    pub fn masked(mut self, mask: impl Fn(&mut Object)) -> Snapshot {
        self.0.values_mut().for_each(mask);
        self
    }

    /// The first path at which the two differ, with what each has there.
    pub fn difference(&self, other: &Snapshot) -> Option<String> {
        let mut paths = self.0.keys().chain(other.0.keys());
        let path = paths.find(|&path| self.0.get(path) != other.0.get(path))?;
        Some(format!(
            "\"{}\": {:?} and {:?}",
            path.escape_ascii(),
            self.0.get(path),
            other.0.get(path)
        ))
    }

    #[track_caller]
    pub fn assert_equals(&self, other: &Snapshot, context: impl fmt::Display) {
        if let Some(difference) = self.difference(other) {
            panic!("{context}: {difference}");
        }
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digest = |bytes: &Vec<u8>| {
            bytes.iter().fold(0_u16, |sum, &byte| sum.wrapping_mul(31).wrapping_add(byte.into()))
        };
        let pages: Vec<_> =
            self.pages.iter().take(8).map(|(at, page)| (at, digest(page))).collect();
        let xattrs: Vec<_> = self
            .xattrs
            .iter()
            .map(|(name, value)| (name.escape_ascii().to_string(), digest(value)))
            .collect();
        let (Object { mode, owner, len, flags, .. }, first) =
            (self, self.first_name.escape_ascii());
        write!(
            f,
            "{mode:o} {owner:?} len={len} pages={pages:?} xattrs={xattrs:?} {flags:?} first=\"{first}\""
        )
    }
}
