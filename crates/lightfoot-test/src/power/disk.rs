//! The back end: a tmpfs whose changes are logged.

use std::fmt;
use std::ops::Range;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use lightfoot::backend::{
    Attributes, Backend, Call, Changes, Found, Inode, NewNode, Rename, Traits,
};
use lightfoot::{
    Allocate, Errno, FileType, Metadata, OpenFlags, RenameMode, Result, SetTime, Statistics, Task,
    Tmpfs, Unmount, Whence, XattrMode,
};

use super::Recorder;
use super::log::{Change, Log, NewFile};

type Node = <Tmpfs as Backend>::Node;
type File = <Tmpfs as Backend>::File;

/// A filesystem in memory that records what is written and what is synced, so that its power can be
/// [cut](Recorder::cut). Until then it behaves as a [`Tmpfs`].
///
/// The record keeps all data that was ever written, up to 1 GiB. After that a change is ENOSPC.
pub struct Disk {
    tmpfs: Arc<AssertUnwindSafe<Tmpfs>>,
    recorder: Recorder,
}

impl Disk {
    /// An empty disk.
    pub fn new() -> Disk {
        Disk::on(Tmpfs::new())
    }

    /// With the limits, clock, seeds and rules for names of `tmpfs`. The disks of its crashes have them too.
    pub fn on(tmpfs: Tmpfs) -> Disk {
        let probe = Task::new(tmpfs.empty_copy().max_bytes(u64::MAX).max_inodes(u64::MAX));
        let folds_case = probe.create_dir("a").and_then(|()| probe.exists("A")) == Ok(true);
        let (log, tmpfs) = (
            Log::new(Attributes::new(0, FileType::Directory, 0o755), folds_case),
            Arc::new(AssertUnwindSafe(tmpfs)),
        );
        Disk { recorder: Recorder::new(log, Arc::clone(&tmpfs)), tmpfs }
    }

    /// Its record. Take this before you mount the disk, which moves it.
    pub fn recorder(&self) -> Recorder {
        self.recorder.clone()
    }

    /// Makes a change with the log locked, so that the steps are in the order of their effects.
    fn logged<T>(&self, bytes: usize, change: impl FnOnce(&mut Log) -> Result<T>) -> Result<T> {
        let mut log = self.recorder.log();
        log.charge(bytes)?;
        change(&mut log)
    }
}

fn ino(node: Inode<Node>) -> u64 {
    node.metadata().ino()
}

fn add(log: &mut Log, dir: Inode<Node>, name: Option<&[u8]>, new: &NewNode, made: &Found<Node>) {
    let attributes = *made.attributes();
    log.files.insert(
        attributes.ino,
        NewFile { attributes, target: new.target.to_vec(), xattrs: new.xattrs().collect() },
    );
    if let Some(name) = name {
        log.change_names(vec![((ino(dir), name.to_vec()), Some(attributes.ino))], None);
    }
}

impl Backend for Disk {
    type Node = Node;
    type File = File;

    fn traits(&self) -> Traits {
        self.tmpfs.traits()
    }

    fn root(&self) -> Found<Node> {
        let root = self.tmpfs.root();
        let mut log = self.recorder.log();
        *log = Log::new(*root.attributes(), log.folds_case);
        root
    }

    fn open(&self, call: &Call, node: Inode<Node>, flags: OpenFlags) -> Result<File> {
        self.tmpfs.open(call, node, flags)
    }

    fn read(
        &self,
        call: &Call,
        node: Inode<Node>,
        file: &File,
        buffer: &mut [u8],
        offset: u64,
    ) -> Result<usize> {
        self.tmpfs.read(call, node, file, buffer, offset)
    }

    fn seek(
        &self,
        call: &Call,
        node: Inode<Node>,
        file: &File,
        offset: u64,
        whence: Whence,
    ) -> Result<u64> {
        self.tmpfs.seek(call, node, file, offset, whence)
    }

    fn write(
        &self,
        call: &Call,
        node: Inode<Node>,
        file: &File,
        data: &[u8],
        offset: u64,
    ) -> Result<usize> {
        self.logged(data.len(), |log| {
            let old = node.metadata();
            let count = self.tmpfs.write(call, node, file, data, offset)?;
            let (data, grows) = (data[..count].to_vec(), offset + count as u64 > old.len());
            log.change(old.ino(), Change::Write { ino: old.ino(), offset, data, grows });
            Ok(count)
        })
    }

    fn allocate(
        &self,
        call: &Call,
        node: Inode<Node>,
        file: &File,
        mode: Allocate,
        range: Range<u64>,
    ) -> Result<()> {
        self.logged(0, |log| {
            let change = match mode {
                Allocate::Extend => (range.end > node.metadata().len())
                    .then(|| Change::Resize(ino(node), range.end)),
                Allocate::KeepSize => None,
                Allocate::PunchHole => Some(Change::Punch(ino(node), range.clone())),
                _ => return Err(Errno::EOPNOTSUPP.into()),
            };
            self.tmpfs.allocate(call, node, file, mode, range)?;
            change.into_iter().for_each(|change| log.change(ino(node), change));
            Ok(())
        })
    }

    fn sync(&self, _: &Call, node: Inode<Node>, _: &File, data_only: bool) -> Result<()> {
        self.logged(0, |log| {
            log.sync(ino(node), (!data_only).then(|| node.metadata().attributes()));
            Ok(())
        })
    }

    fn sync_filesystem(&self, _: &Call, _: Inode<Node>) -> Result<()> {
        self.logged(0, |log| {
            log.sync_all();
            Ok(())
        })
    }

    fn set_attributes(&self, call: &Call, node: Inode<Node>, changes: &Changes) -> Result<()> {
        self.logged(0, |log| {
            let old = node.metadata();
            self.tmpfs.set_attributes(call, node, changes)?;
            let (mut rest, ino) = (*changes, old.ino());
            let size = rest.size.take();
            if let Some(len) = size.filter(|&len| len != old.len()) {
                log.change(ino, Change::Resize(ino, len));
            }
            for time in [&mut rest.accessed, &mut rest.modified] {
                *time = if *time == SetTime::Now { SetTime::To(changes.now) } else { *time };
            }
            // A truncation sets the time too, which is not worth a step.
            if size.is_none() || rest.mode.is_some() {
                log.change(ino, Change::Attributes(ino, rest));
            }
            Ok(())
        })
    }

    fn create(
        &self,
        call: &Call,
        dir: Inode<Node>,
        name: Option<&[u8]>,
        new: &NewNode,
        flags: OpenFlags,
    ) -> Result<(Found<Node>, File)> {
        self.logged(0, |log| {
            self.tmpfs
                .create(call, dir, name, new, flags)
                .inspect(|made| add(log, dir, name, new, &made.0))
        })
    }

    fn make(
        &self,
        call: &Call,
        dir: Inode<Node>,
        name: &[u8],
        new: &NewNode,
    ) -> Result<Found<Node>> {
        self.logged(new.target.len(), |log| {
            self.tmpfs
                .make(call, dir, name, new)
                .inspect(|made| add(log, dir, Some(name), new, made))
        })
    }

    fn link(&self, call: &Call, dir: Inode<Node>, name: &[u8], node: Inode<Node>) -> Result<()> {
        self.logged(0, |log| {
            self.tmpfs.link(call, dir, name, node)?;
            log.change_names(vec![((ino(dir), name.to_vec()), Some(ino(node)))], None);
            Ok(())
        })
    }

    fn remove(&self, call: &Call, dir: Inode<Node>, name: &[u8], node: Inode<Node>) -> Result<()> {
        self.logged(0, |log| {
            self.tmpfs.remove(call, dir, name, node)?;
            log.change_names(vec![((ino(dir), name.to_vec()), None)], Some(ino(node)));
            Ok(())
        })
    }

    fn rename(&self, call: &Call, rename: &Rename<Node>) -> Result<()> {
        self.logged(0, |log| {
            self.tmpfs.rename(call, rename)?;
            let (other, is_exchange) =
                (rename.replaced.map(ino), rename.mode == RenameMode::Exchange);
            let from =
                ((ino(rename.from_dir), rename.from_name.to_vec()), other.filter(|_| is_exchange));
            let to = ((ino(rename.to_dir), rename.to_name.to_vec()), Some(ino(rename.node)));
            log.change_names(vec![from, to], other.filter(|_| !is_exchange));
            Ok(())
        })
    }

    fn get_xattr(&self, call: &Call, node: Inode<Node>, name: &[u8]) -> Result<Vec<u8>> {
        self.tmpfs.get_xattr(call, node, name)
    }

    fn list_xattrs(&self, call: &Call, node: Inode<Node>) -> Result<Vec<Vec<u8>>> {
        self.tmpfs.list_xattrs(call, node)
    }

    fn set_xattr(
        &self,
        call: &Call,
        node: Inode<Node>,
        name: &[u8],
        value: &[u8],
        mode: XattrMode,
    ) -> Result<()> {
        self.logged(value.len(), |log| {
            self.tmpfs.set_xattr(call, node, name, value, mode)?;
            log.change(ino(node), Change::Xattr(ino(node), name.to_vec(), Some(value.to_vec())));
            Ok(())
        })
    }

    fn remove_xattr(&self, call: &Call, node: Inode<Node>, name: &[u8]) -> Result<()> {
        self.logged(0, |log| {
            self.tmpfs.remove_xattr(call, node, name)?;
            log.change(ino(node), Change::Xattr(ino(node), name.to_vec(), None));
            Ok(())
        })
    }

    fn statistics(&self, call: &Call, node: Inode<Node>) -> Result<Statistics> {
        self.tmpfs.statistics(call, node)
    }

    fn release(&self, node: Node, last: &Metadata) {
        self.tmpfs.release(node, last);
    }

    fn shutdown(&self, how: Unmount) -> Result<()> {
        self.tmpfs.shutdown(how)
    }
}

impl Default for Disk {
    fn default() -> Disk {
        Disk::new()
    }
}

impl fmt::Debug for Disk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Disk").field("steps", &self.recorder.steps()).finish_non_exhaustive()
    }
}
