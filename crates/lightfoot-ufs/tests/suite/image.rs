//! Making, mounting and checking images, and a storage that tells a test what it is asked.

use std::io;
use std::sync::Arc;

use lightfoot::{Task, Tmpfs};
use lightfoot_ufs::{Layout, Memory, Options, Storage};
use test_support::Snapshot;

pub const MIB: u64 = 1 << 20;

/// The smallest blocks, so that small files reach indirect ones.
pub fn small_blocks() -> Layout {
    Layout::new().sizes(4096, 512)
}

pub fn formatted(layout: Layout, size: u64) -> Memory {
    let image = Memory::new(size);
    layout.format(image.clone()).unwrap();
    image
}

pub fn writable() -> Options {
    Options::new().write(true)
}

/// A task whose working directory is the image, which is mounted at `/mnt`.
pub fn mount(storage: impl Storage, options: &Options) -> Task {
    let task = Task::new(Tmpfs::new());
    task.create_dir("/mnt").unwrap();
    task.mount("/mnt", options.open_storage(storage).unwrap()).unwrap();
    task.set_current_dir("/mnt").unwrap();
    task
}

pub fn unmount(task: Task) -> lightfoot::Result<()> {
    task.set_current_dir("/")?;
    task.unmount("/mnt")
}

pub fn contents(image: &Memory) -> Snapshot {
    Snapshot::of(&mount(image.clone(), &Options::new()), ".")
}

pub fn problems(image: &Memory) -> Vec<String> {
    let report = Options::new().check(image.clone()).unwrap();
    report.problems().iter().map(ToString::to_string).collect()
}

#[track_caller]
pub fn assert_consistent(image: &Memory) {
    assert_eq!(problems(image), [""; 0]);
}

/// Runs `change` on the image, which must be consistent afterwards.
#[track_caller]
pub fn edit<T>(image: &Memory, change: impl FnOnce(&Task) -> T) -> T {
    let task = mount(image.clone(), &writable());
    let result = change(&task);
    unmount(task).unwrap();
    assert_consistent(image);
    result
}

pub enum Request<'a> {
    Read,
    Write(u64, &'a [u8]),
    Flush,
}

/// Asks its observer before each request, which may wait or refuse.
pub struct Observed<F>(pub Memory, pub Arc<F>);

impl<F: Fn(Request) -> io::Result<()> + Send + Sync + 'static> Observed<F> {
    pub fn new(image: &Memory, observer: F) -> Self {
        Observed(image.clone(), Arc::new(observer))
    }
}

impl<F: Fn(Request) -> io::Result<()> + Send + Sync + 'static> Storage for Observed<F> {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.1(Request::Read)?;
        self.0.read_at(buffer, offset)
    }

    fn write_at(&self, data: &[u8], offset: u64) -> io::Result<()> {
        self.1(Request::Write(offset, data))?;
        self.0.write_at(data, offset)
    }

    fn flush(&self) -> io::Result<()> {
        self.1(Request::Flush)
    }
}

/// A little-endian image's bytes, to be read and changed as the format lays them out.
#[derive(Clone)]
pub struct Raw(pub Vec<u8>);

pub const SUPERBLOCK: usize = 65536;

impl Raw {
    pub fn get(&self, at: usize) -> usize {
        u32::from_le_bytes(self.0[at..at + 4].try_into().unwrap()) as usize
    }

    pub fn put(&mut self, at: usize, value: usize) {
        self.0[at..at + 4].copy_from_slice(&(value as u32).to_le_bytes());
    }

    pub fn field(&self, at: usize) -> usize {
        self.get(SUPERBLOCK + at)
    }

    pub fn fragment(&self, address: usize) -> usize {
        address * self.field(52)
    }

    pub fn group(&self, number: usize) -> usize {
        self.fragment(number * self.field(188) + self.field(12))
    }

    pub fn inode(&self, ino: u64) -> usize {
        let (group, index) = (ino as usize / self.field(184), ino as usize % self.field(184));
        self.fragment(group * self.field(188) + self.field(16)) + 256 * index
    }

    /// The last directory entry of this name; a directory that has moved leaves an earlier one.
    pub fn entry(&self, name: &str) -> usize {
        let pattern = [&[name.len() as u8], name.as_bytes()].concat();
        self.0.windows(pattern.len()).rposition(|bytes| bytes == pattern).unwrap() - 7
    }

    /// Turns the check-hashes off, so that a change is seen for what it is.
    pub fn unhashed(mut self) -> Raw {
        self.put(SUPERBLOCK + 1312, self.field(1312) & !0x200);
        self
    }

    pub fn image(&self) -> Memory {
        self.0[..].into()
    }
}
