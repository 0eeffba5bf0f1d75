//! The nodes of /proc: their identity, their attributes, and how long those hold.

use std::sync::Arc;

use super::supplied::{Content, Item};
use super::task::{Part, Subject};
use super::{HidePid, Proc};
use crate::backend::{Attributes, Credentials, Found, Lease, Privacy};
use crate::sync::pin;
use crate::types::{FileType, Timestamp};

pub struct Node(pub(super) Kind);

pub(super) enum Kind {
    Root,
    /// An entry at or below the top.
    Top(Arc<Item>),
    Task(Subject, Part),
    /// An entry below that part, which is `net` or `map_files`.
    Within(Subject, Part, Arc<Item>),
}

/// Of a part of a task's directory, given its [`Part::code`].
pub(super) fn inode_number(id: u32, is_under_task: bool, (kind, number): (u64, u64)) -> u64 {
    u64::from(id) << 32 | (number & 0xff_ffff) << 8 | u64::from(is_under_task) << 7 | kind
}

impl Kind {
    /// The inode number and the generation.
    pub(super) fn id(&self) -> (u64, u64) {
        let (subject, code) = match self {
            Kind::Root => return (1, 0),
            Kind::Top(item) => return ((item.index & 0x7fff_ffff) + 1, item.index),
            Kind::Task(subject, part) => (subject, part.code()),
            Kind::Within(subject, part, item) => (subject, (part.code().0 + 64, item.index)),
        };
        let Subject { thread, is_under_task, top, .. } = subject;
        (
            inode_number(thread.id, *is_under_task, code),
            thread.serial.wrapping_add(top.wrapping_mul(0x9e37_79b9_7f4a_7c15))
                ^ code.1 >> 24 << 48,
        )
    }

    pub(super) fn subject(&self) -> Option<&Subject> {
        match self {
            Kind::Root | Kind::Top(_) => None,
            Kind::Task(subject, _) | Kind::Within(subject, ..) => Some(subject),
        }
    }

    /// Whether only those who may trace its process may use it.
    pub(super) fn is_secret(&self) -> bool {
        matches!(self, Kind::Task(_, part) | Kind::Within(_, part, _) if part.is_secret())
    }

    pub(super) fn type_and_mode(&self) -> (FileType, u32) {
        match self {
            Kind::Root => (FileType::Directory, 0o555),
            Kind::Top(item) | Kind::Within(.., item) => (item.file_type(), item.mode),
            Kind::Task(_, part) => part.type_and_mode(),
        }
    }
}

fn stamp(attributes: &mut Attributes, time: Timestamp) {
    (attributes.accessed, attributes.modified, attributes.changed) = (time, time, time);
}

impl Proc {
    /// `lease` is on the node's name.
    pub(super) fn describe(&self, node: &Kind, mut lease: Lease) -> (Attributes, Lease) {
        let (file_type, mode) = node.type_and_mode();
        let mut attributes = Attributes::new(node.id().0, file_type, mode);
        // Programs take a count of 1 to mean that subdirectories are not counted.
        attributes.nlink = 1;
        // What is in `net` is the same for all, so it is no user's own.
        let Some(subject) =
            node.subject().filter(|_| !matches!(node, Kind::Within(_, Part::Net, _)))
        else {
            stamp(&mut attributes, self.table.started.1);
            return (attributes, Lease::FOREVER);
        };
        let process = &subject.thread.process;
        stamp(&mut attributes, process.started.1);
        match node {
            Kind::Task(_, Part::Descriptor(..)) => attributes.size = 64,
            Kind::Task(_, Part::Threads) => {
                // Programs count threads by it.
                lease = process.while_unchanged(lease);
                attributes.nlink = 2 + process.thread_count();
            }
            _ => {}
        }
        attributes.privacy = match (node, self.hide) {
            (Kind::Task(_, Part::Whole | Part::Threads), HidePid::NoAccess) => Privacy::Forbidden,
            (Kind::Task(_, Part::Whole | Part::Threads), HidePid::Invisible) => Privacy::Hidden,
            _ if node.is_secret() => Privacy::OwnerOnly,
            _ => Privacy::Public,
        };
        lease = process.while_owned(lease);
        let guard = pin();
        // As on Linux, what is left of a process belongs to root.
        let root = Credentials::new(0, 0);
        let context = subject.thread.context.try_peek(&guard);
        let owner = context.map_or(&root, |context| context.get().credentials());
        (attributes.uid, attributes.gid) = (owner.uid(), owner.gid());
        attributes.has_privileged_owner = owner.is_privileged();
        (attributes, lease)
    }

    pub(super) fn found(&self, node: Kind, lease: Lease) -> Found<Node> {
        let (attributes, attribute_lease) = self.describe(&node, lease.clone());
        let link = match &node {
            Kind::Top(item) | Kind::Within(.., item) => match &item.content {
                Content::Link(link) => Some(link.clone()),
                _ => None,
            },
            _ => None,
        };
        let generation = node.id().1;
        let found = Found::new(Node(node), attributes, lease).attribute_lease(attribute_lease);
        link.into_iter().fold(found.generation(generation), Found::link)
    }
}
