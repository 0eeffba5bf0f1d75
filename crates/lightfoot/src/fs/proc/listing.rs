//! Listing the directories of /proc.

use std::sync::Arc;

use super::entry_tree::TOP;
use super::lookup::below;
use super::node::{Kind, Node, inode_number};
use super::task::{PidEntry, ProcTask, may_trace};
use super::{HidePid, Proc};
use crate::backend::{Call, Listing};
use crate::process::Thread;

/// The most names that one call lists.
const BATCH: usize = 256;
/// The entries of a tree are listed after a task's standard ones. An entry's cookie is this plus its index.
const FIRST_TREE_COOKIE: u64 = 64;
/// In the root, processes are listed after the other entries. A process's cookie is this plus its
/// id.
const FIRST_PROCESS_COOKIE: u64 = 1 << 48;

impl Proc {
    pub(super) fn list(&self, call: &Call, dir: &Kind, cookie: u64, listing: &mut Listing<Node>) {
        if dir.task().is_some_and(|task| task.check_alive().is_err()) {
            return;
        }
        if let Kind::Task(task, part) = dir {
            self.list_parts(task, *part, cookie, listing);
        }
        if let Some((tree, index)) = self.entry_tree(dir) {
            for item in tree.list(index, cookie.saturating_sub(FIRST_TREE_COOKIE), BATCH) {
                let (ino, _) = below(dir, Arc::clone(&item)).id();
                if !listing.add(&item.name, ino, item.file_type(), FIRST_TREE_COOKIE + item.index) {
                    return;
                }
            }
        }
        if let Kind::Root = dir {
            self.list_processes(call, cookie, listing);
        }
    }

    fn is_listed_for(&self, call: &Call, first: &Thread) -> bool {
        !first.process.has_ended() && (self.hide != HidePid::Invisible || may_trace(call, first))
    }

    fn list_processes(&self, call: &Call, cookie: u64, listing: &mut Listing<Node>) {
        let mut from = cookie.saturating_sub(FIRST_PROCESS_COOKIE).min(u32::MAX.into()) as u32;
        loop {
            let batch = self.table.processes(from.saturating_add(1), BATCH);
            let Some(last) = batch.last() else { return };
            from = last.id;
            for first in batch.iter().filter(|first| self.is_listed_for(call, first)) {
                let (id, name) = (u64::from(first.id), &mut itoa::Buffer::new());
                let (file_type, _) = PidEntry::TaskDir.type_and_mode();
                if !listing.add(
                    name.format(id).as_bytes(),
                    id << 32,
                    file_type,
                    FIRST_PROCESS_COOKIE + id,
                ) {
                    return;
                }
            }
        }
    }

    fn list_parts(&self, task: &ProcTask, dir: PidEntry, cookie: u64, listing: &mut Listing<Node>) {
        let (process, from) = (&task.thread.process, cookie.min(u32::MAX.into()) as u32);
        let mut add = |name: &str, part: PidEntry, (id, is_under_task), position: u32| {
            let ino = inode_number(id, is_under_task, part.code());
            listing.add(name.as_bytes(), ino, part.type_and_mode().0, u64::from(position) + 1)
        };
        let (own, digits) = ((task.thread.id, task.is_under_task), &mut itoa::Buffer::new());
        match dir {
            PidEntry::Threads => {
                let ids = process.thread_ids(from, BATCH).into_iter();
                ids.for_each(|id| _ = add(digits.format(id), PidEntry::TaskDir, (id, true), id));
            }
            PidEntry::Descriptors | PidEntry::DescriptorInfos => {
                for number in process.descriptors.numbers(from, BATCH) {
                    let is_link = dir == PidEntry::Descriptors;
                    let part = if is_link {
                        PidEntry::Descriptor(number, 0)
                    } else {
                        PidEntry::DescriptorInfo(number)
                    };
                    add(digits.format(number), part, own, number);
                }
            }
            _ => {
                for ((name, part), position) in dir.children(task).zip(0..).skip(from as usize) {
                    if dir != PidEntry::TaskDir || !self.tasks.has(TOP, name.as_bytes()) {
                        add(name, part, own, position);
                    }
                }
            }
        }
    }
}
