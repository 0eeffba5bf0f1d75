//! The nodes of /proc: their identity, their attributes, and how long those hold.

use std::sync::Arc;

use super::entry_tree::{Content, TreeEntry};
use super::task::{PidEntry, ProcTask};
use super::{HidePid, Proc};
use crate::backend::{Attributes, Credentials, Found, Lease, Privacy};
use crate::sync::pin;
use crate::types::{FileType, Timestamp};

pub struct Node(pub(super) Kind);

pub(super) enum Kind {
    Root,
    /// A standard or embedder's entry that is not in a task's directory.
    Top(Arc<TreeEntry>),
    Task(ProcTask, PidEntry),
    /// An embedder's entry below a task's directory itself, or its `net` or `map_files`.
    InTask(ProcTask, PidEntry, Arc<TreeEntry>),
}

/// The inode number of an entry in a task's directory, given its [`PidEntry::code`].
pub(super) fn inode_number(id: u32, is_under_task: bool, (kind, number): (u64, u64)) -> u64 {
    u64::from(id) << 32 | (number & 0xff_ffff) << 8 | u64::from(is_under_task) << 7 | kind
}

impl Kind {
    /// The inode number and the generation.
    pub(super) fn id(&self) -> (u64, u64) {
        let (task, code) = match self {
            Kind::Root => return (1, 0),
            Kind::Top(item) => return ((item.index & 0x7fff_ffff) + 1, item.index),
            Kind::Task(task, part) => (task, part.code()),
            Kind::InTask(task, part, item) => (task, (part.code().0 + 64, item.index)),
        };
        let ProcTask { thread, is_under_task, top, .. } = task;
        (
            inode_number(thread.id, *is_under_task, code),
            thread.serial.wrapping_add(top.wrapping_mul(0x9e37_79b9_7f4a_7c15))
                ^ code.1 >> 24 << 48,
        )
    }

    pub(super) fn task(&self) -> Option<&ProcTask> {
        match self {
            Kind::Root | Kind::Top(_) => None,
            Kind::Task(task, _) | Kind::InTask(task, ..) => Some(task),
        }
    }

    /// Whether only those who may trace its process may use it.
    pub(super) fn needs_ptrace_access(&self) -> bool {
        match self {
            Kind::Root | Kind::Top(_) => false,
            Kind::Task(_, part) => part.needs_ptrace_access(),
            Kind::InTask(_, part, item) => part.needs_ptrace_access() || item.rights.is_private,
        }
    }

    pub(super) fn type_and_mode(&self) -> (FileType, u32) {
        match self {
            Kind::Root => (FileType::Directory, 0o555),
            Kind::Top(item) | Kind::InTask(.., item) => (item.file_type(), item.rights.mode),
            Kind::Task(_, part) => part.type_and_mode(),
        }
    }
}

fn set_times(attributes: &mut Attributes, time: Timestamp) {
    (attributes.accessed, attributes.modified, attributes.changed) = (time, time, time);
}

impl Proc {
    /// A node's attributes and their lease. `lease` is the one on the node's name.
    pub(super) fn describe(&self, node: &Kind, mut lease: Lease) -> (Attributes, Lease) {
        let (file_type, mode) = node.type_and_mode();
        let mut attributes = Attributes::new(node.id().0, file_type, mode);
        // Programs take a count of 1 to mean that subdirectories are not counted.
        attributes.nlink = 1;
        // The entries in `net` are shared by all processes, so they belong to root.
        let Some(task) = node.task().filter(|_| !matches!(node, Kind::InTask(_, PidEntry::Net, _)))
        else {
            set_times(&mut attributes, self.table.started.1);
            return (attributes, Lease::FOREVER);
        };
        let process = &task.thread.process;
        set_times(&mut attributes, process.started.1);
        match node {
            Kind::Task(_, PidEntry::Descriptor(..)) => attributes.size = 64,
            Kind::Task(_, PidEntry::Threads) => {
                // Programs count a process's threads by the link count of `task`.
                lease = process.while_unchanged(lease);
                attributes.nlink = 2 + process.thread_count();
            }
            _ => {}
        }
        attributes.privacy = match (node, self.hide) {
            (Kind::Task(_, PidEntry::TaskDir | PidEntry::Threads), HidePid::NoAccess) => {
                Privacy::Forbidden
            }
            (Kind::Task(_, PidEntry::TaskDir | PidEntry::Threads), HidePid::Invisible) => {
                Privacy::Hidden
            }
            _ if node.needs_ptrace_access() => Privacy::OwnerOnly,
            _ => Privacy::Public,
        };
        lease = process.while_owned(lease);
        let guard = pin();
        // As on Linux, the files of a task that has exited belong to root.
        let root = Credentials::new(0, 0);
        let context = task.thread.context.try_peek(&guard);
        let owner = context.map_or(&root, |context| context.get().credentials());
        (attributes.uid, attributes.gid) = (owner.uid(), owner.gid());
        attributes.has_privileged_owner = owner.is_privileged();
        (attributes, lease)
    }

    pub(super) fn found(&self, node: Kind, lease: Lease) -> Found<Node> {
        let (attributes, attribute_lease) = self.describe(&node, lease.clone());
        let link = match &node {
            Kind::Top(item) | Kind::InTask(.., item) => match &item.content {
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
