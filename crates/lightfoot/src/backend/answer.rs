//! What a back end answers with.

use std::fmt;

use super::{Lease, Link};
use crate::types::{Attributes, FileType};

/// What makes a node the same node under another name, or at a later time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeId {
    pub(crate) ino: u64,
    pub(crate) generation: u64,
}

/// A node that was looked up or made.
///
/// The core keeps one node for each inode number and [generation](Found::generation). If a lookup
/// finds one that it has, it takes the new attributes and drops `node` without calling
/// [`release`](super::Backend::release).
pub struct Found<N> {
    pub(crate) node: N,
    pub(crate) attributes: Attributes,
    pub(crate) generation: u64,
    pub(crate) link: Option<Link>,
    pub(crate) name_lease: Lease,
    pub(crate) attribute_lease: Lease,
}

impl<N> Found<N> {
    /// `lease` covers both the name and the attributes. A resident back end's is ignored.
    #[inline]
    pub fn new(node: N, attributes: Attributes, lease: Lease) -> Found<N> {
        let name_lease = lease.clone();
        Found { node, attributes, generation: 0, link: None, name_lease, attribute_lease: lease }
    }

    /// Tells apart nodes that have, or had, one inode number. The default is 0.
    pub fn generation(self, generation: u64) -> Found<N> {
        Found { generation, ..self }
    }

    /// Gives a symlink its target. Following or reading one that has none is EIO. This leaves
    /// [`Attributes::size`] alone, where programs expect the target's length.
    pub fn link(self, link: Link) -> Found<N> {
        Found { link: Some(link), ..self }
    }

    /// Its attributes, for a back end that wraps another.
    pub fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    /// Leases the attributes apart from the name.
    pub fn attribute_lease(self, attribute_lease: Lease) -> Found<N> {
        Found { attribute_lease, ..self }
    }
}

/// The answer to a lookup.
#[non_exhaustive]
pub enum Lookup<N> {
    /// The name leads to this node.
    Found(Found<N>),
    /// There is no such name, for as long as this lease holds.
    Absent(Lease),
    /// The name leads to this node, and is stored in this spelling. It is for a back end that
    /// [folds case](super::Traits::casefold). If the spelling is of another name, the lookup is EIO.
    FoundAs(Vec<u8>, Found<N>),
}

/// Takes one batch of a directory's entries.
pub struct Listing<'a, N> {
    pub(crate) sink: &'a mut dyn Sink,
    /// Nodes that came along with their names, for the name cache.
    pub(crate) found: Vec<(Vec<u8>, Found<N>)>,
}

/// The core's side of a [`Listing`], which collects the entries.
pub(crate) trait Sink {
    /// Returns whether there is room for more.
    fn add(&mut self, name: &[u8], ino: u64, file_type: FileType, cookie: u64) -> bool;
}

impl<N> Listing<'_, N> {
    /// Adds an entry, and returns whether more are wanted. `.` and `..` are ignored.
    ///
    /// `cookie` resumes the listing after this entry. It is neither 0 nor above `i64::MAX`: for a
    /// list, give the entry's index plus one. An invalid cookie or name makes the listing EIO.
    pub fn add(&mut self, name: &[u8], ino: u64, file_type: FileType, cookie: u64) -> bool {
        self.sink.add(name, ino, file_type, cookie)
    }

    /// As [`Listing::add`], and saves a later lookup of the name.
    pub fn add_found(&mut self, name: &[u8], found: Found<N>, cookie: u64) -> bool {
        let more = self.add(name, found.attributes.ino, found.attributes.file_type, cookie);
        self.found.push((name.to_vec(), found));
        more
    }
}

// Without the node, so that it need not be `Debug`.
impl<N> fmt::Debug for Found<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Found").field("attributes", &self.attributes).finish_non_exhaustive()
    }
}

impl<N> fmt::Debug for Lookup<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Lookup::Found(found) | Lookup::FoundAs(_, found) => found.fmt(f),
            Lookup::Absent(lease) => f.debug_tuple("Absent").field(lease).finish(),
        }
    }
}

impl<N> fmt::Debug for Listing<'_, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listing").finish_non_exhaustive()
    }
}
