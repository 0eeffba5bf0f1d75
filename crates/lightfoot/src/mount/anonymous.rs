//! Places for objects that are in no filesystem, such as a pipe or a namespace, so that a magic link can
//! lead to one. Linux uses pipefs and nsfs for this. They all belong to one mount that is in no task's
//! namespace, and the path of each prints as its bare name.

use std::sync::Weak;

use once_cell::race::OnceBox;

use super::{MountOptions, Namespace, Place};
use crate::backend::{
    Attributes, Backend, Call, Changes, Found, Inode, Lease, Residence, Stream, Traits,
};
use crate::names::{Entry, Superblock};
use crate::node::{Extension, Node};
use crate::types::{Errno, FileType, OpenFlags, Result};

/// The stream that a node was made for. The reference is weak because the stream must be dropped with its
/// last open file, even if a handle on its place remains.
struct StreamOfNode(Weak<dyn Stream>);

impl Extension for StreamOfNode {}

/// The back end of the one mount that holds every anonymous place.
struct Anonymous;

/// The kind of object that an anonymous node represents.
#[derive(PartialEq)]
enum Purpose {
    Stream,
    Namespace,
}

impl Backend for Anonymous {
    type Node = Purpose;
    type File = ();

    fn traits(&self) -> Traits {
        Traits::cached()
            .stateless_files()
            .with(|protocol| protocol.residence = Residence::Anonymous)
    }

    fn root(&self) -> Found<Purpose> {
        Found::new(Purpose::Namespace, Attributes::new(1, FileType::Directory, 0), Lease::FOREVER)
    }

    fn open(&self, _: &Call, _: Inode<Purpose>, _: OpenFlags) -> Result<()> {
        Ok(())
    }

    fn read(&self, _: &Call, _: Inode<Purpose>, _: &(), _: &mut [u8], _: u64) -> Result<usize> {
        Err(Errno::EINVAL.into())
    }

    fn set_attributes(&self, _: &Call, node: Inode<Purpose>, changes: &Changes) -> Result<()> {
        let is_allowed = *node == Purpose::Stream && changes.size.is_none();
        if is_allowed { Ok(()) } else { Err(Errno::EPERM.into()) }
    }
}

impl Place {
    /// A new place for `stream`, or for a namespace if that is `None`. `name` is 1 to 255 bytes, with no
    /// NUL.
    pub(crate) fn anonymous(
        name: &[u8],
        attributes: Attributes,
        stream: Option<Weak<dyn Stream>>,
    ) -> Place {
        static HOME: OnceBox<(Namespace, Place)> = OnceBox::new();
        let (_, Place { entry: root, mount }) =
            HOME.get_or_init(|| Box::new(Namespace::new(Anonymous, MountOptions::new())));
        let purpose = if stream.is_some() { Purpose::Stream } else { Purpose::Namespace };
        let found = Found::new(purpose, attributes, Lease::FOREVER);
        let entry = Superblock::unlisted(mount.sb.held(mount.held()), root, name, found);
        if let Some(stream) = stream {
            Node::extend(Entry::held_node(entry.held()), StreamOfNode(stream));
        }
        Place { entry, mount: mount.clone() }
    }

    /// The stream that an anonymous place was made for, if any.
    pub(crate) fn stream(&self) -> Option<Weak<dyn Stream>> {
        Some(Weak::clone(&self.node().extension::<StreamOfNode>()?.0))
    }
}
