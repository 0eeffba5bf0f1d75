//! [`Backend`] with its types erased, so that one namespace can hold many kinds.
//!
//! This is the only place that calls a back end. It also refuses answers that would harm the core.

use std::any::Any;
use std::ops::Range;

use super::mounted::downcast;
use super::{Adopted, MountedBackend, Node, order};
use crate::backend::{
    Backend, Call, Changes, CoreInode, Found, Inode, Lease, Link, Listing, LockRequest, Lookup,
    NewNode, Rename, Sink,
};
use crate::sync::Held;
use crate::types::{
    Access, AclKind, Allocate, Attributes, Errno, Error, HeldLock, Metadata, OpenFlags, PATH_MAX,
    RenameMode, Result, Statistics, Unmount, Whence, XattrMode,
};

/// A back end's state for an open file.
pub(crate) type FileState = Box<dyn Any + Send + Sync>;

/// The node that a call is about.
#[derive(Clone, Copy)]
pub(crate) struct NodeArg<'a> {
    pub(crate) node: Held<'a, Node>,
    pub(crate) mounted: Held<'a, MountedBackend>,
    pub(crate) core: &'a dyn CoreInode,
    /// The [ticket](MountedBackend::ticket) taken before the call, which dates the attributes of any nodes
    /// that it finds.
    pub(crate) ticket: u64,
}

/// [`Lookup`], erased.
pub(crate) enum Answer {
    Found(Adopted),
    Absent(Lease),
}

/// [`Rename`], erased.
pub(crate) struct Move<'a> {
    pub(crate) from: (NodeArg<'a>, &'a [u8]),
    pub(crate) to: (NodeArg<'a>, &'a [u8]),
    pub(crate) node: NodeArg<'a>,
    pub(crate) replaced: Option<NodeArg<'a>>,
    pub(crate) mode: RenameMode,
}

/// Fails with `errno` unless the walk can take `text` for a link's target.
#[inline]
pub(crate) fn check_link_text(text: &[u8], errno: Errno) -> Result<()> {
    if text.is_empty() || text.len() >= PATH_MAX || text.contains(&0) {
        return Err(Error::with_reason(errno, "a link's target is no valid path"));
    }
    Ok(())
}

impl<'a> NodeArg<'a> {
    #[inline(always)]
    fn typed<N: 'static>(self) -> Result<Inode<'a, N>> {
        Ok(Inode { node: downcast(self.node.get().body.state(self.node))?, core: self.core })
    }

    #[inline(always)]
    fn adopt<N: Send + Sync + 'static>(self, found: Found<N>, is_new: bool) -> Result<Adopted> {
        if let Some(Link::Text(text)) = &found.link {
            check_link_text(text, Errno::EIO)?;
        }
        Ok(MountedBackend::adopt(self.mounted, found, self.ticket, is_new))
    }

    /// Adopts the node that was made for `new`. The core owns a resident node's ACLs, as it does its attributes.
    #[inline(always)]
    fn adopt_new<N: Send + Sync + 'static>(
        self,
        found: Found<N>,
        new: &NewNode,
    ) -> Result<Adopted> {
        let has_acls = found.attributes.may_have_acl;
        let made = self.adopt(found, true)?;
        if has_acls && made.node.is_resident() {
            made.node.keep_acl(AclKind::Access, new.access_acl, false);
            made.node.keep_acl(AclKind::Default, new.default_acl, false);
        }
        Ok(made)
    }
}

struct Erased<B>(B);

pub(super) fn erase(backend: impl Backend) -> Box<dyn DynBackend> {
    Box::new(Erased(backend))
}

/// Declares [`DynBackend`] and implements it for every back end, from one list of methods.
macro_rules! driver {
    ($backend:ident; $(
        fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block
    )*) => {
        pub(crate) trait DynBackend: Send + Sync {
            $(fn $name(&self, $($argument: $type),*) -> $result;)*
        }

        impl<B: Backend> DynBackend for Erased<B> {
            $(fn $name(&self, $($argument: $type),*) -> $result {
                let (_order, $backend) = (order::enter_backend(), &self.0);
                $body
            })*
        }
    };
}

driver! { backend;
    fn root(mounted: Held<MountedBackend>) -> Adopted {
        let ticket = mounted.ticket();
        let mut root = backend.root();
        root.attributes.file_type = crate::types::FileType::Directory;
        MountedBackend::adopt(mounted, root, ticket, true)
    }

    // Also returns the name's stored spelling, if the back end gives one.
    fn lookup(call: &Call, dir: NodeArg, name: &[u8]) -> Result<(Answer, Option<Vec<u8>>)> {
        Ok(match backend.lookup(call, dir.typed()?, name)? {
            Lookup::Found(found) => (Answer::Found(dir.adopt(found, false)?), None),
            Lookup::FoundAs(stored, found) => (Answer::Found(dir.adopt(found, false)?), Some(stored)),
            Lookup::Absent(lease) => (Answer::Absent(lease), None),
        })
    }

    fn attributes(call: &Call, node: NodeArg) -> Result<(Attributes, Lease)> {
        backend.attributes(call, node.typed()?)
    }

    fn access(call: &Call, node: NodeArg) -> Result<(Access, Lease)> {
        backend.access(call, node.typed()?)
    }

    fn read_dir(call: &Call, dir: NodeArg, file: &FileState, cookie: u64, sink: &mut dyn Sink)
    -> Result<Vec<(Vec<u8>, Adopted)>> {
        let mut listing = Listing { sink, found: Vec::new() };
        backend.read_dir(call, dir.typed()?, downcast(&**file)?, cookie, &mut listing)?;
        let adopt = |(name, found)| Some((name, dir.adopt(found, false).ok()?));
        Ok(listing.found.into_iter().filter_map(adopt).collect())
    }

    fn open(call: &Call, node: NodeArg, flags: OpenFlags) -> Result<FileState> {
        Ok(Box::new(backend.open(call, node.typed()?, flags.for_backend())?))
    }

    fn read(call: &Call, node: NodeArg, file: &FileState, buffer: &mut [u8], offset: u64)
    -> Result<usize> {
        let count = backend.read(call, node.typed()?, downcast(&**file)?, buffer, offset)?;
        Ok(count.min(buffer.len()))
    }

    fn seek(call: &Call, node: NodeArg, file: &FileState, offset: u64, whence: Whence)
    -> Result<u64> {
        backend.seek(call, node.typed()?, downcast(&**file)?, offset, whence)
    }

    fn close(call: &Call, node: NodeArg, file: FileState) -> Result<()> {
        backend.close(call, node.typed()?, *file.downcast().map_err(|_| Errno::EBADF)?)
    }

    fn write(call: &Call, node: NodeArg, file: &FileState, data: &[u8], offset: Option<u64>)
    -> Result<(u64, usize)> {
        let (node, file) = (node.typed()?, downcast(&**file)?);
        let (offset, count) = match offset {
            Some(offset) => (offset, backend.write(call, node, file, data, offset)?),
            None => backend.append(call, node, file, data)?,
        };
        Ok((offset, count.min(data.len())))
    }

    fn stop_appending(call: &Call, node: NodeArg, file: &FileState) -> Result<()> {
        backend.stop_appending(call, node.typed()?, downcast(&**file)?)
    }

    fn lock(call: &Call, node: NodeArg, file: &FileState, request: &LockRequest)
        -> Result<Option<HeldLock>> {
        backend.lock(call, node.typed()?, downcast(&**file)?, request)
    }

    fn allocate(call: &Call, node: NodeArg, file: &FileState, mode: Allocate, range: Range<u64>)
    -> Result<()> {
        backend.allocate(call, node.typed()?, downcast(&**file)?, mode, range)
    }

    fn sync(call: &Call, node: NodeArg, file: &FileState, data_only: bool) -> Result<()> {
        backend.sync(call, node.typed()?, downcast(&**file)?, data_only)
    }

    fn sync_filesystem(call: &Call, node: NodeArg) -> Result<()> {
        backend.sync_filesystem(call, node.typed()?)
    }

    fn set_attributes(call: &Call, node: NodeArg, changes: &Changes) -> Result<()> {
        backend.set_attributes(call, node.typed()?, changes)
    }

    fn create(call: &Call, dir: NodeArg, name: Option<&[u8]>, new: &NewNode, flags: OpenFlags)
    -> Result<(Adopted, FileState)> {
        let (found, file) = backend.create(call, dir.typed()?, name, new, flags.for_backend())?;
        Ok((dir.adopt_new(found, new)?, Box::new(file)))
    }

    fn make(call: &Call, dir: NodeArg, name: &[u8], new: &NewNode) -> Result<Adopted> {
        let mut found = backend.make(call, dir.typed()?, name, new)?;
        if new.file_type.is_symlink() {
            found.link.get_or_insert_with(|| Link::Text(new.target.to_vec()));}
        dir.adopt_new(found, new)
    }

    fn link(call: &Call, dir: NodeArg, name: &[u8], node: NodeArg) -> Result<()> {
        backend.link(call, dir.typed()?, name, node.typed()?)
    }

    fn remove(call: &Call, dir: NodeArg, name: &[u8], node: NodeArg) -> Result<()> {
        backend.remove(call, dir.typed()?, name, node.typed()?)
    }

    fn rename(call: &Call, request: &Move) -> Result<()> {
        let rename = Rename {
            from_dir: request.from.0.typed()?,
            from_name: request.from.1,
            node: request.node.typed()?,
            to_dir: request.to.0.typed()?,
            to_name: request.to.1,
            replaced: request.replaced.map(NodeArg::typed).transpose()?,
            mode: request.mode,
        };
        backend.rename(call, &rename)
    }

    fn get_xattr(call: &Call, node: NodeArg, name: &[u8]) -> Result<Vec<u8>> {
        backend.get_xattr(call, node.typed()?, name)
    }

    fn list_xattrs(call: &Call, node: NodeArg) -> Result<Vec<Vec<u8>>> {
        backend.list_xattrs(call, node.typed()?)
    }

    fn set_xattr(call: &Call, node: NodeArg, name: &[u8], value: &[u8], mode: XattrMode)
    -> Result<()> {
        backend.set_xattr(call, node.typed()?, name, value, mode)
    }

    fn remove_xattr(call: &Call, node: NodeArg, name: &[u8]) -> Result<()> {
        backend.remove_xattr(call, node.typed()?, name)
    }

    fn statistics(call: &Call, node: NodeArg) -> Result<Statistics> {
        backend.statistics(call, node.typed()?)
    }

    fn release(state: &mut dyn Any, last: &Metadata) -> () {
        if let Some(node) = state.downcast_mut::<Option<B::Node>>().and_then(Option::take) {
            backend.release(node, last);
        }
    }

    fn wake() -> () {
        backend.wake();
    }

    fn drain(call: &Call) -> Result<()> {
        backend.drain(call)
    }

    fn shutdown(how: Unmount) -> Result<()> {
        backend.shutdown(how)
    }
}
