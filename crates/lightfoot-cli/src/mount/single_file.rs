//! A filesystem with one file, which stands for whatever has a name in another.
//!
//! An editor saves by renaming a new file over the old one. A bind of the old one would be stale from then on.

use std::ffi::OsString;

use lightfoot::backend::{Attributes, Call, Changes, Found, Inode, Lease, Listing, Lookup, Traits};
use lightfoot::{
    Backend, Errno, File, FileType, Handle, Location, OpenFlags, OpenOptions, Permissions, Result,
    Statistics, Task,
};

/// The file's name in the root.
pub const NAME: &str = "file";

pub struct SingleFile {
    task: Task,
    dir: Handle,
    name: OsString,
    kind: &'static str,
}

/// A node is its type: the root, or the file.
type Node<'a> = Inode<'a, FileType>;

impl SingleFile {
    /// The file `name` in the root of `backend`, which the table of mounts calls `kind`.
    pub fn new(backend: impl Backend, kind: &'static str, name: OsString) -> Result<SingleFile> {
        let task = Task::new(backend);
        Ok(SingleFile { dir: task.handle("/")?, task, name, kind })
    }

    fn at(&self) -> Location<'_> {
        self.dir.at(&self.name).follow(false)
    }

    fn describe(&self, node: FileType) -> Result<Attributes> {
        if node.is_dir() {
            return Ok(Attributes::new(1, node, 0o755));
        }
        let mut found = self.task.metadata(self.at())?.attributes();
        (found.ino, found.may_have_acl) = (2, false);
        if found.file_type.is_file() { Ok(found) } else { Err(Errno::ENOENT.into()) }
    }
}

impl Backend for SingleFile {
    type Node = FileType;
    type File = File;

    fn traits(&self) -> Traits {
        Traits::cached().kind(self.kind)
    }

    fn root(&self) -> Found<FileType> {
        Found::new(
            FileType::Directory,
            Attributes::new(1, FileType::Directory, 0o755),
            Lease::FOREVER,
        )
    }

    fn lookup(&self, _: &Call, _: Node, _: &[u8]) -> Result<Lookup<FileType>> {
        let found = Found::new(FileType::File, self.describe(FileType::File)?, Lease::FOREVER);
        Ok(Lookup::Found(found.attribute_lease(Lease::NEVER)))
    }

    fn attributes(&self, _: &Call, node: Node) -> Result<(Attributes, Lease)> {
        Ok((self.describe(*node)?, Lease::NEVER))
    }

    fn read_dir(
        &self,
        _: &Call,
        _: Node,
        _: &File,
        _: u64,
        _: &mut Listing<FileType>,
    ) -> Result<()> {
        Ok(())
    }

    fn open(&self, _: &Call, _: Node, flags: OpenFlags) -> Result<File> {
        self.task.open_with(self.at(), OpenOptions::new().read(flags.reads()).write(flags.writes()))
    }

    fn read(
        &self,
        _: &Call,
        _: Node,
        file: &File,
        buffer: &mut [u8],
        offset: u64,
    ) -> Result<usize> {
        file.read_at(buffer, offset)
    }

    fn write(&self, _: &Call, _: Node, file: &File, data: &[u8], offset: u64) -> Result<usize> {
        file.write_at(data, offset)
    }

    fn append(&self, _: &Call, _: Node, file: &File, data: &[u8]) -> Result<(u64, usize)> {
        let count = file.append(data)?;
        Ok((file.metadata()?.len().saturating_sub(count as u64), count))
    }

    fn stop_appending(&self, _: &Call, _: Node, _: &File) -> Result<()> {
        Ok(())
    }

    fn sync(&self, _: &Call, _: Node, file: &File, _: bool) -> Result<()> {
        file.sync_all()
    }

    fn close(&self, _: &Call, _: Node, file: File) -> Result<()> {
        file.close()
    }

    fn set_attributes(&self, _: &Call, _: Node, changes: &Changes) -> Result<()> {
        let (task, at) = (&self.task, self.at());
        changes
            .uid
            .or(changes.gid)
            .map(|_| task.chown(at, changes.uid, changes.gid))
            .transpose()?;
        changes
            .mode
            .map(|mode| task.set_permissions(at, Permissions::from_mode(mode)))
            .transpose()?;
        match changes.size {
            Some(size) => task.truncate(at, size),
            None => task.set_times(at, changes.accessed, changes.modified),
        }
    }

    fn statistics(&self, _: &Call, _: Node) -> Result<Statistics> {
        self.task.statfs(&self.dir)
    }
}
