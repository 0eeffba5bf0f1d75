//! The trait itself.

use super::{
    Call, Changes, Found, Inode, Lease, Listing, LockRequest, Lookup, NewNode, Rename, Traits,
};
use crate::types::{
    Access, Allocate, Attributes, Errno, HeldLock, Metadata, OpenFlags, Result, Statistics,
    Unmount, Whence, XattrMode,
};

/// A filesystem that can be mounted.
///
/// A read-only one needs [`root`](Self::root), [`lookup`](Self::lookup), [`read_dir`](Self::read_dir),
/// [`open`](Self::open) and [`read`](Self::read), and [`attributes`](Self::attributes) if its leases end.
///
/// # What runs at once
/// Lookups, listings, opens and reads run in parallel with everything. Changes to one directory's names
/// take turns, as do changes to one node's data or attributes, and renames between directories.
///
/// # Errors
/// An error reaches the caller as it is, except ESTALE: then the core disregards its cache and walks the
/// path again, a bounded number of times. A panic unwinds into the caller, and leaves other threads able to
/// go on.
///
/// # Later releases
/// New methods will have defaults. A mode that a back end does not know, such as a new [`Allocate`] or
/// [`RenameMode`](crate::RenameMode), must be refused by the back end.
///
/// The `Node` and `File` of the back ends that come with lightfoot may change in any release. To wrap one,
/// name them as in `<Tmpfs as Backend>::File`, and pass on every method, `traits` included.
#[expect(unused_variables, reason = "the defaults name their parameters for the documentation")]
pub trait Backend: Send + Sync + 'static {
    /// What the back end keeps for a file, directory or link that the core knows.
    type Node: Send + Sync + 'static;
    /// What it keeps for an open file or directory.
    type File: Send + Sync + 'static;

    /// How the core is to treat this back end.
    fn traits(&self) -> Traits {
        Traits::cached()
    }

    /// The root directory. Whatever can fail belongs in the back end's constructor.
    fn root(&self) -> Found<Self::Node>;

    /// What `name` leads to. It is 1 to 255 bytes, has no `/` or NUL, and is not `.` or `..`.
    /// The answer is shared by all callers. The default finds nothing, and is for resident back ends.
    fn lookup(
        &self,
        call: &Call,
        dir: Inode<Self::Node>,
        name: &[u8],
    ) -> Result<Lookup<Self::Node>> {
        Ok(Lookup::Absent(Lease::FOREVER))
    }

    /// The node's attributes, when the lease of the last ones has ended. The default keeps them.
    fn attributes(&self, call: &Call, node: Inode<Self::Node>) -> Result<(Attributes, Lease)> {
        Ok((node.metadata().attributes(), Lease::FOREVER))
    }

    /// All that the caller may do with the node, if the back end [`Traits::checks_access`]. The
    /// answer is kept for these credentials.
    fn access(&self, call: &Call, node: Inode<Self::Node>) -> Result<(Access, Lease)> {
        Ok((Access::READ | Access::WRITE | Access::EXECUTE, Lease::FOREVER))
    }

    /// Adds some of the entries that follow `cookie`, which is 0 at the start. Adding none ends
    /// the listing.
    fn read_dir(
        &self,
        call: &Call,
        dir: Inode<Self::Node>,
        file: &Self::File,
        cookie: u64,
        listing: &mut Listing<Self::Node>,
    ) -> Result<()> {
        Ok(())
    }

    /// Opens a regular file or a directory. It does not truncate: the core asks for that after.
    fn open(&self, call: &Call, node: Inode<Self::Node>, flags: OpenFlags) -> Result<Self::File>;

    /// Reads at `offset`, and returns how much: 0 at the end of the file.
    fn read(
        &self,
        call: &Call,
        node: Inode<Self::Node>,
        file: &Self::File,
        buffer: &mut [u8],
        offset: u64,
    ) -> Result<usize>;

    /// The first data or hole at or after `offset`, or ENXIO: `whence` is [`Whence::Data`] or
    /// [`Whence::Hole`]. The default knows of no holes.
    fn seek(
        &self,
        call: &Call,
        node: Inode<Self::Node>,
        file: &Self::File,
        offset: u64,
        whence: Whence,
    ) -> Result<u64> {
        match node.metadata().len() {
            size if offset >= size => Err(Errno::ENXIO.into()),
            size if whence == Whence::Hole => Ok(size),
            _ => Ok(offset),
        }
    }

    /// Closes an open file. The error reaches an explicit [`File::close`](crate::File::close).
    fn close(&self, call: &Call, node: Inode<Self::Node>, file: Self::File) -> Result<()> {
        Ok(())
    }

    /// Writes at `offset`, and returns how much. `data` is not empty.
    fn write(
        &self,
        call: &Call,
        node: Inode<Self::Node>,
        file: &Self::File,
        data: &[u8],
        offset: u64,
    ) -> Result<usize> {
        Err(Errno::EROFS.into())
    }

    /// Writes at the end, whether or not the file was opened with `APPEND`. Returns the offset
    /// written at, and how much. The default suits a source that only lightfoot changes.
    fn append(
        &self,
        call: &Call,
        node: Inode<Self::Node>,
        file: &Self::File,
        data: &[u8],
    ) -> Result<(u64, usize)> {
        let end = node.metadata().len();
        let room = crate::types::MAX_FILE_SIZE.saturating_sub(end).min(data.len() as u64);
        if room == 0 {
            return Err(Errno::EFBIG.into());
        }
        Ok((end, self.write(call, node, file, &data[..room as usize], end)?))
    }

    /// `F_SETFL` takes `APPEND` from a file that was opened with it, so [`write`](Self::write) has to honour
    /// its offset from now on. If it always does, just succeed.
    fn stop_appending(
        &self,
        call: &Call,
        node: Inode<Self::Node>,
        file: &Self::File,
    ) -> Result<()> {
        Err(Errno::EINVAL.into())
    }

    /// Takes, tests or ends a lock at the source, if the back end [`Traits::shares_locks`]. Returns a lock
    /// that conflicts, if there is one. It must not wait for that to end: the core tries again.
    ///
    /// The core has already found no conflict among its own holders. Requests for one node take turns, and
    /// those of one holder may come through different open files.
    fn lock(
        &self,
        call: &Call,
        node: Inode<Self::Node>,
        file: &Self::File,
        request: &LockRequest,
    ) -> Result<Option<HeldLock>> {
        Ok(None)
    }

    /// Reserves or frees the space of a range.
    fn allocate(
        &self,
        call: &Call,
        node: Inode<Self::Node>,
        file: &Self::File,
        mode: Allocate,
        range: std::ops::Range<u64>,
    ) -> Result<()> {
        Err(Errno::EOPNOTSUPP.into())
    }

    /// Puts a file's data on storage, and unless `data_only` its attributes too.
    fn sync(
        &self,
        call: &Call,
        node: Inode<Self::Node>,
        file: &Self::File,
        data_only: bool,
    ) -> Result<()> {
        Ok(())
    }

    /// `syncfs`: puts every change to the filesystem that holds `node` on storage.
    fn sync_filesystem(&self, call: &Call, node: Inode<Self::Node>) -> Result<()> {
        Ok(())
    }

    /// Changes attributes. A resident back end need only see to the size.
    fn set_attributes(
        &self,
        call: &Call,
        node: Inode<Self::Node>,
        changes: &Changes,
    ) -> Result<()> {
        Err(Errno::EROFS.into())
    }

    /// Makes a regular file and opens it. With no name it is an `O_TMPFILE`, whose `nlink` is 0.
    fn create(
        &self,
        call: &Call,
        dir: Inode<Self::Node>,
        name: Option<&[u8]>,
        new: &NewNode,
        flags: OpenFlags,
    ) -> Result<(Found<Self::Node>, Self::File)> {
        Err(Errno::EROFS.into())
    }

    /// Makes anything but a regular file.
    fn make(
        &self,
        call: &Call,
        dir: Inode<Self::Node>,
        name: &[u8],
        new: &NewNode,
    ) -> Result<Found<Self::Node>> {
        Err(Errno::EROFS.into())
    }

    /// Gives `node`, which is no directory, another name.
    fn link(
        &self,
        call: &Call,
        dir: Inode<Self::Node>,
        name: &[u8],
        node: Inode<Self::Node>,
    ) -> Result<()> {
        Err(Errno::EROFS.into())
    }

    /// Removes a name of `node`, which stays usable until it is released. Unless the back end is resident,
    /// it must itself refuse a directory that is not empty.
    fn remove(
        &self,
        call: &Call,
        dir: Inode<Self::Node>,
        name: &[u8],
        node: Inode<Self::Node>,
    ) -> Result<()> {
        Err(Errno::EROFS.into())
    }

    /// Moves a name, atomically.
    fn rename(&self, call: &Call, rename: &Rename<Self::Node>) -> Result<()> {
        Err(Errno::EROFS.into())
    }

    /// An extended attribute's value, or ENODATA.
    fn get_xattr(&self, call: &Call, node: Inode<Self::Node>, name: &[u8]) -> Result<Vec<u8>> {
        Err(Errno::EOPNOTSUPP.into())
    }

    /// The names of the extended attributes.
    fn list_xattrs(&self, call: &Call, node: Inode<Self::Node>) -> Result<Vec<Vec<u8>>> {
        Ok(Vec::new())
    }

    /// Sets an extended attribute, if its presence or absence suits `mode`.
    fn set_xattr(
        &self,
        call: &Call,
        node: Inode<Self::Node>,
        name: &[u8],
        value: &[u8],
        mode: XattrMode,
    ) -> Result<()> {
        Err(Errno::EOPNOTSUPP.into())
    }

    /// Removes an extended attribute, or fails with ENODATA.
    fn remove_xattr(&self, call: &Call, node: Inode<Self::Node>, name: &[u8]) -> Result<()> {
        Err(Errno::EOPNOTSUPP.into())
    }

    /// The space and inodes of the filesystem that holds `node`.
    fn statistics(&self, call: &Call, node: Inode<Self::Node>) -> Result<Statistics> {
        Ok(Statistics::default())
    }

    /// The core has finished with a node, whose attributes were `last`: it was evicted, or lost its last
    /// name and its last user. A lookup may already have found the same file anew. Nothing can abort this,
    /// so it should not wait on a source that may be dead.
    fn release(&self, node: Self::Node, last: &Metadata) {}

    /// A mount is being unmounted by force: wake the methods that are waiting, so that those for
    /// which [`Call::is_aborted`] has become true give up. The unmount waits for them.
    fn wake(&self) {}

    /// A plain unmount is about to be tried: wait for any work that earlier calls have left running. Unlike
    /// [`Backend::shutdown`] this can be interrupted or aborted. If it fails, the mount stays.
    fn drain(&self, call: &Call) -> Result<()> {
        Ok(())
    }

    /// The last mount is gone, in the way that `how` says: flush everything. This is called once,
    /// with no other method running or to follow. After a forced unmount some files may not have
    /// been closed, nor some nodes released; they are merely dropped, later.
    fn shutdown(&self, how: Unmount) -> Result<()> {
        Ok(())
    }
}
