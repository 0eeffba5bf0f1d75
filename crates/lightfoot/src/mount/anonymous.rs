//! Places for what lies in no filesystem, such as a pipe or a namespace, so that a magic link can
//! lead there. They hang on one mount that no task has, and each prints as its bare name.

use std::sync::{LazyLock, Weak};

use super::{MountOptions, Namespace, Place};
use crate::backend::{Attributes, Backend, Call, Changes, Found, Inode, Lease, Stream, Traits};
use crate::names::{Entry, Superblock};
use crate::node::Node;
use crate::types::{Errno, FileType, OpenFlags, Result};

/// Weak, because a stream ends with its open file, and a handle is none.
type Behind = Option<Weak<dyn Stream>>;

struct Anonymous;

impl Backend for Anonymous {
    type Node = Behind;
    type File = ();

    fn traits(&self) -> Traits {
        Traits { is_anonymous: true, ..Traits::resident().stateless_files() }
    }

    fn root(&self) -> Found<Behind> {
        Found::new(None, Attributes::new(1, FileType::Directory, 0), Lease::FOREVER)
    }

    fn open(&self, _: &Call, _: Inode<Behind>, _: OpenFlags) -> Result<()> {
        Ok(())
    }

    fn read(&self, _: &Call, _: Inode<Behind>, _: &(), _: &mut [u8], _: u64) -> Result<usize> {
        Err(Errno::EINVAL.into())
    }

    fn set_attributes(&self, _: &Call, node: Inode<Behind>, changes: &Changes) -> Result<()> {
        if node.is_some() && changes.size.is_none() { Ok(()) } else { Err(Errno::EPERM.into()) }
    }
}

impl Place {
    /// `name` is 1 to 255 bytes, with no NUL.
    pub(crate) fn anonymous(name: &[u8], attributes: Attributes, stream: Behind) -> Place {
        static HOME: LazyLock<(Namespace, Place)> =
            LazyLock::new(|| Namespace::new(Anonymous, MountOptions::new()));
        let Place { entry: root, mount } = &HOME.1;
        let found = Found::new(stream, attributes, Lease::FOREVER);
        let entry = Superblock::unlisted(mount.sb.held(mount.held()), root, name, found);
        Place { entry, mount: mount.clone() }
    }

    /// The stream that an anonymous place was made for, if any.
    pub(crate) fn stream(&self) -> Option<&Weak<dyn Stream>> {
        Node::state::<Behind>(Entry::held_node(self.entry.held()))?.as_ref()
    }
}
