//! [`Backend`] with its types erased, so that one namespace can hold many kinds.
//!
//! This is the only place that calls a back end. It also refuses answers that would harm the core.

use std::any::Any;
use std::ops::Range;

use super::store::downcast;
use super::{Adopted, Node, Store, order};
use crate::backend::{
    Backend, Call, Changes, Found, Inode, Lease, Link, Listing, Lookup, NewNode, Rename, Sink, View,
};
use crate::sync::Held;
use crate::types::{
    Access, Allocate, Attributes, Errno, Error, Metadata, OpenFlags, PATH_MAX, RenameMode, Result,
    Statistics, Unmount, Whence, XattrMode,
};

/// A back end's state for an open file.
pub(crate) type FileState = Box<dyn Any + Send + Sync>;

/// The node that a call is about.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub(crate) node: Held<'a, Node>,
    pub(crate) store: Held<'a, Store>,
    pub(crate) view: &'a dyn View,
    /// Taken before the call, for the nodes that it finds.
    pub(crate) ticket: u64,
}

pub(crate) enum Answer {
    Found(Adopted),
    Absent(Lease),
}

/// [`Rename`], erased.
pub(crate) struct Move<'a> {
    pub(crate) from: (Subject<'a>, &'a [u8]),
    pub(crate) to: (Subject<'a>, &'a [u8]),
    pub(crate) node: Subject<'a>,
    pub(crate) replaced: Option<Subject<'a>>,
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

impl<'a> Subject<'a> {
    #[inline(always)]
    fn typed<N: 'static>(self) -> Result<Inode<'a, N>> {
        Ok(Inode { node: downcast(self.node.get().body.state(self.node))?, view: self.view })
    }

    #[inline(always)]
    fn adopt<N: Send + Sync + 'static>(self, found: Found<N>, is_new: bool) -> Result<Adopted> {
        if let Some(Link::Text(text)) = &found.link {
            check_link_text(text, Errno::EIO)?;
        }
        Ok(Store::adopt(self.store, found, self.ticket, is_new))
    }
}

struct Erased<B>(B);

pub(super) fn erase(backend: impl Backend) -> Box<dyn Driver> {
    Box::new(Erased(backend))
}

/// Declares [`Driver`] and implements it for every back end, from one list of methods.
macro_rules! driver {
    ($backend:ident; $(
        fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block
    )*) => {
        pub(crate) trait Driver: Send + Sync {
            $(fn $name(&self, $($argument: $type),*) -> $result;)*
        }

        impl<B: Backend> Driver for Erased<B> {
            $(fn $name(&self, $($argument: $type),*) -> $result {
                let (_order, $backend) = (order::enter_backend(), &self.0);
                $body
            })*
        }
    };
}

driver! { backend;
    fn root(store: Held<Store>) -> Adopted {
        let ticket = store.ticket();
        let mut root = backend.root();
        root.attributes.file_type = crate::types::FileType::Directory;
        Store::adopt(store, root, ticket, true)
    }

    fn lookup(call: &Call, dir: Subject, name: &[u8]) -> Result<Answer> {
        Ok(match backend.lookup(call, dir.typed()?, name)? {
            Lookup::Found(found) => Answer::Found(dir.adopt(found, false)?),
            Lookup::Absent(lease) => Answer::Absent(lease),
        })
    }

    fn attributes(call: &Call, node: Subject) -> Result<(Attributes, Lease)> {
        backend.attributes(call, node.typed()?)
    }

    fn access(call: &Call, node: Subject) -> Result<(Access, Lease)> {
        backend.access(call, node.typed()?)
    }

    fn read_dir(call: &Call, dir: Subject, file: &FileState, cookie: u64, sink: &mut dyn Sink)
    -> Result<Vec<(Vec<u8>, Adopted)>> {
        let mut listing = Listing { sink, found: Vec::new() };
        backend.read_dir(call, dir.typed()?, downcast(&**file)?, cookie, &mut listing)?;
        let adopt = |(name, found)| Some((name, dir.adopt(found, false).ok()?));
        Ok(listing.found.into_iter().filter_map(adopt).collect())
    }

    fn open(call: &Call, node: Subject, flags: OpenFlags) -> Result<FileState> {
        Ok(Box::new(backend.open(call, node.typed()?, flags)?))
    }

    fn read(call: &Call, node: Subject, file: &FileState, buffer: &mut [u8], offset: u64)
    -> Result<usize> {
        let count = backend.read(call, node.typed()?, downcast(&**file)?, buffer, offset)?;
        Ok(count.min(buffer.len()))
    }

    fn seek(call: &Call, node: Subject, file: &FileState, offset: u64, whence: Whence)
    -> Result<u64> {
        backend.seek(call, node.typed()?, downcast(&**file)?, offset, whence)
    }

    fn close(call: &Call, node: Subject, file: FileState) -> Result<()> {
        backend.close(call, node.typed()?, *file.downcast().map_err(|_| Errno::EBADF)?)
    }

    fn write(call: &Call, node: Subject, file: &FileState, data: &[u8], offset: Option<u64>)
    -> Result<(u64, usize)> {
        let (node, file) = (node.typed()?, downcast(&**file)?);
        let (offset, count) = match offset {
            Some(offset) => (offset, backend.write(call, node, file, data, offset)?),
            None => backend.append(call, node, file, data)?,
        };
        Ok((offset, count.min(data.len())))
    }

    fn allocate(call: &Call, node: Subject, file: &FileState, mode: Allocate, range: Range<u64>)
    -> Result<()> {
        backend.allocate(call, node.typed()?, downcast(&**file)?, mode, range)
    }

    fn sync(call: &Call, node: Subject, file: &FileState, data_only: bool) -> Result<()> {
        backend.sync(call, node.typed()?, downcast(&**file)?, data_only)
    }

    fn set_attributes(call: &Call, node: Subject, changes: &Changes) -> Result<()> {
        backend.set_attributes(call, node.typed()?, changes)
    }

    fn create(call: &Call, dir: Subject, name: Option<&[u8]>, new: &NewNode, flags: OpenFlags)
    -> Result<(Adopted, FileState)> {
        let (found, file) = backend.create(call, dir.typed()?, name, new, flags)?;
        Ok((dir.adopt(found, true)?, Box::new(file)))
    }

    fn make(call: &Call, dir: Subject, name: &[u8], new: &NewNode) -> Result<Adopted> {
        let mut found = backend.make(call, dir.typed()?, name, new)?;
        if new.file_type.is_symlink() {
            found.link.get_or_insert_with(|| Link::Text(new.target.to_vec()));
        }
        dir.adopt(found, true)
    }

    fn link(call: &Call, dir: Subject, name: &[u8], node: Subject) -> Result<()> {
        backend.link(call, dir.typed()?, name, node.typed()?)
    }

    fn remove(call: &Call, dir: Subject, name: &[u8], node: Subject) -> Result<()> {
        backend.remove(call, dir.typed()?, name, node.typed()?)
    }

    fn rename(call: &Call, request: &Move) -> Result<()> {
        let rename = Rename {
            from_dir: request.from.0.typed()?,
            from_name: request.from.1,
            node: request.node.typed()?,
            to_dir: request.to.0.typed()?,
            to_name: request.to.1,
            replaced: request.replaced.map(Subject::typed).transpose()?,
            mode: request.mode,
        };
        backend.rename(call, &rename)
    }

    fn get_xattr(call: &Call, node: Subject, name: &[u8]) -> Result<Vec<u8>> {
        backend.get_xattr(call, node.typed()?, name)
    }

    fn list_xattrs(call: &Call, node: Subject) -> Result<Vec<Vec<u8>>> {
        backend.list_xattrs(call, node.typed()?)
    }

    fn set_xattr(call: &Call, node: Subject, name: &[u8], value: &[u8], mode: XattrMode)
    -> Result<()> {
        backend.set_xattr(call, node.typed()?, name, value, mode)
    }

    fn remove_xattr(call: &Call, node: Subject, name: &[u8]) -> Result<()> {
        backend.remove_xattr(call, node.typed()?, name)
    }

    fn statistics(call: &Call, node: Subject) -> Result<Statistics> {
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

    fn shutdown(how: Unmount) -> Result<()> {
        backend.shutdown(how)
    }
}
