//! A filesystem with one file, which stands for whatever has a name in another.
//!
//! An editor saves by renaming a new file over the old one. A bind of the old one would be stale from then on.

use std::ffi::OsString;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use lightfoot::backend::{Attributes, Call, Changes, Found, Inode, Lease, Listing, Lookup, Traits};
use lightfoot::{
    Backend, Errno, File, FileType, Handle, Location, OpenFlags, OpenOptions, Permissions, Result,
    Statistics, Task, ToLocation,
};

/// The file's name in the root.
pub const NAME: &str = "file";

pub struct SingleFile {
    task: Task,
    dir: Handle,
    name: OsString,
    kind: &'static str,
    opened: Mutex<Vec<Weak<File>>>,
}

/// A node is its type: the root, or the file.
type Node<'a> = Inode<'a, FileType>;

impl SingleFile {
    /// The file `name` in the root of `backend`, which the table of mounts calls `kind`.
    pub fn new(backend: impl Backend, kind: &'static str, name: OsString) -> Result<SingleFile> {
        let task = Task::new(backend);
        Ok(SingleFile { dir: task.handle("/")?, task, name, kind, opened: Mutex::default() })
    }

    fn at(&self) -> Location<'_> {
        self.dir.at(&self.name).follow(false)
    }

    /// The file that a call is about, unless that is whichever has the name now. ESTALE if two versions are open, since the
    /// core does not say which is meant.
    fn held(&self, call: &Call) -> Result<Option<Handle>> {
        let opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        let mut all = opened
            .iter()
            .filter(|_| !call.is_by_name())
            .filter_map(|file| Some(file.upgrade()?.handle()));
        match all.next() {
            Some(first) if all.any(|other| !other.is_same_file(&first)) => {
                Err(Errno::ESTALE.into())
            }
            first => Ok(first),
        }
    }

    fn describe(&self, node: FileType, held: Option<Handle>) -> Result<Attributes> {
        if node.is_dir() {
            return Ok(Attributes::new(1, node, 0o755));
        }
        let mut found = self
            .task
            .metadata(held.as_ref().map_or(self.at(), ToLocation::to_location))?
            .attributes();
        // With no link, the core would take the mount to be gone for good.
        (found.ino, found.nlink, found.may_have_acl) = (2, 1, false);
        if found.file_type.is_file() { Ok(found) } else { Err(Errno::ENOENT.into()) }
    }
}

impl Backend for SingleFile {
    type Node = FileType;
    type File = Arc<File>;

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
        let found =
            Found::new(FileType::File, self.describe(FileType::File, None)?, Lease::FOREVER);
        Ok(Lookup::Found(found.attribute_lease(Lease::NEVER)))
    }

    fn attributes(&self, call: &Call, node: Node) -> Result<(Attributes, Lease)> {
        Ok((self.describe(*node, self.held(call).unwrap_or(None))?, Lease::NEVER))
    }

    fn read_dir(
        &self,
        _: &Call,
        _: Node,
        _: &Arc<File>,
        _: u64,
        _: &mut Listing<FileType>,
    ) -> Result<()> {
        Ok(())
    }

    fn open(&self, _: &Call, _: Node, flags: OpenFlags) -> Result<Arc<File>> {
        let file =
            Arc::new(self.task.open_with(
                self.at(),
                OpenOptions::new().read(flags.reads()).write(flags.writes()),
            )?);
        let mut opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        opened.retain(|file| file.strong_count() > 0);
        opened.push(Arc::downgrade(&file));
        Ok(file)
    }

    fn read(
        &self,
        _: &Call,
        _: Node,
        file: &Arc<File>,
        buffer: &mut [u8],
        offset: u64,
    ) -> Result<usize> {
        file.read_at(buffer, offset)
    }

    fn write(
        &self,
        _: &Call,
        _: Node,
        file: &Arc<File>,
        data: &[u8],
        offset: u64,
    ) -> Result<usize> {
        file.write_at(data, offset)
    }

    fn append(&self, _: &Call, _: Node, file: &Arc<File>, data: &[u8]) -> Result<(u64, usize)> {
        let count = file.append(data)?;
        Ok((file.metadata()?.len().saturating_sub(count as u64), count))
    }

    fn stop_appending(&self, _: &Call, _: Node, _: &Arc<File>) -> Result<()> {
        Ok(())
    }

    fn sync(&self, _: &Call, _: Node, file: &Arc<File>, _: bool) -> Result<()> {
        file.sync_all()
    }

    fn close(&self, _: &Call, _: Node, file: Arc<File>) -> Result<()> {
        Arc::into_inner(file).map_or(Ok(()), File::close)
    }

    fn set_attributes(&self, call: &Call, _: Node, changes: &Changes) -> Result<()> {
        let held = self.held(call)?;
        let (task, at) = (&self.task, held.as_ref().map_or(self.at(), ToLocation::to_location));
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
