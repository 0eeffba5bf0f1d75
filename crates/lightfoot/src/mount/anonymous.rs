//! Places for objects that are in no filesystem, such as a pipe or a namespace, so that a magic link can
//! lead to one. Linux uses pipefs and nsfs for this. They all belong to one mount that is in no task's
//! namespace, and the path of each prints as its bare name.

use std::sync::{Arc, Weak};

use once_cell::race::OnceBox;

use super::{Budget, Limits, MountOptions, Namespace, Place};
use crate::backend::{
    Attributes, Backend, Call, Changes, Found, Inode, Lease, Residence, Stream, Traits,
};
use crate::names::{Entry, Superblock};
use crate::node::{Extension, Node};
use crate::types::{Errno, FileType, OpenFlags, Result, Statistics};

/// The stream that a node was made for. The reference is weak because the stream must be dropped with its
/// last open file, even if a handle on its place remains.
struct StreamOfNode(Weak<dyn Stream>);

impl Extension for StreamOfNode {
    fn stands_alone(&self) -> bool {
        true
    }
}

/// The back end of the one mount that holds every anonymous place.
struct Anonymous;

/// What the back end keeps for an anonymous node.
struct Object {
    purpose: Purpose,
    /// That of the namespace which made it. The mount's is shared by all.
    budget: Arc<Budget>,
}

/// The kind of object that an anonymous node represents.
#[derive(PartialEq)]
enum Purpose {
    Stream,
    Namespace,
}

impl Backend for Anonymous {
    type Node = Object;
    type File = ();

    fn traits(&self) -> Traits {
        Traits::cached()
            .stateless_files()
            .with(|protocol| protocol.residence = Residence::Anonymous)
    }

    fn root(&self) -> Found<Object> {
        let root = Object { purpose: Purpose::Namespace, budget: Budget::new(Limits::default()) };
        Found::new(root, Attributes::new(1, FileType::Directory, 0), Lease::FOREVER)
    }

    fn open(&self, _: &Call, _: Inode<Object>, _: OpenFlags) -> Result<()> {
        Ok(())
    }

    fn read(&self, _: &Call, _: Inode<Object>, _: &(), _: &mut [u8], _: u64) -> Result<usize> {
        Err(Errno::EINVAL.into())
    }

    fn statistics(&self, _: &Call, node: Inode<Object>) -> Result<Statistics> {
        // Linux's numbers for nsfs, pipefs, sockfs and anonymous inodes.
        let magic = match node.metadata().file_type() {
            _ if node.purpose == Purpose::Namespace => 0x6e73_6673,
            FileType::Fifo => 0x5049_5045,
            FileType::Socket => 0x534f_434b,
            _ => 0x0904_1934,
        };
        Ok(Statistics { magic, ..Statistics::default() })
    }

    fn set_attributes(&self, _: &Call, node: Inode<Object>, changes: &Changes) -> Result<()> {
        let is_allowed = node.purpose == Purpose::Stream && changes.size.is_none();
        if is_allowed { Ok(()) } else { Err(Errno::EPERM.into()) }
    }
}

impl Place {
    /// `name` is 1 to 255 bytes, with no NUL.
    fn anonymous(
        name: &[u8],
        attributes: Attributes,
        purpose: Purpose,
        maker: &Namespace,
    ) -> Place {
        static HOME: OnceBox<(Namespace, Place)> = OnceBox::new();
        let (_, Place { entry: root, mount }) =
            HOME.get_or_init(|| Box::new(Namespace::new(Anonymous, MountOptions::new())));
        let found = Found::new(
            Object { purpose, budget: Arc::clone(maker.budget()) },
            attributes,
            Lease::FOREVER,
        );
        let entry = Superblock::unlisted(mount.sb.held(mount.held()), root, name, found);
        Place { entry, mount: mount.clone() }
    }

    pub(crate) fn for_stream(
        name: &[u8],
        attributes: Attributes,
        stream: Weak<dyn Stream>,
        maker: &Namespace,
    ) -> Place {
        let place = Place::anonymous(name, attributes, Purpose::Stream, maker);
        Node::extend(Entry::held_node(place.entry.held()), || StreamOfNode(stream));
        place
    }

    pub(crate) fn for_pipe(name: &[u8], attributes: Attributes, maker: &Namespace) -> Place {
        Place::anonymous(name, attributes, Purpose::Stream, maker)
    }

    pub(super) fn for_namespace(name: &[u8], attributes: Attributes, maker: &Namespace) -> Place {
        Place::anonymous(name, attributes, Purpose::Namespace, maker)
    }

    /// The budget that locks on this file count against.
    pub(crate) fn budget(&self) -> &Arc<Budget> {
        let object = Node::state::<Object>(Entry::held_node(self.entry.held()));
        object.map_or(&self.mount.table.budget, |object| &object.budget)
    }

    /// The stream that an anonymous place was made for, if any.
    pub(crate) fn stream(&self) -> Option<Weak<dyn Stream>> {
        Some(Weak::clone(&self.node().extension::<StreamOfNode>()?.0))
    }
}
