//! Looks up a name in `/proc`, and decides the lease of the answer.

use std::sync::Arc;

use super::Proc;
use super::entry_tree::{EntryTree, TOP, TreeEntry};
use super::node::{Kind, Node};
use super::task::{PidEntry, ProcTask};
use super::text::parse_number;
use crate::backend::{Lease, Link, Lookup};
use crate::types::Result;

/// The node for the entry `item` of an [`EntryTree`], found in `dir`.
pub(super) fn below(dir: &Kind, item: Arc<TreeEntry>) -> Kind {
    match dir {
        Kind::Root | Kind::Top(_) => Kind::Top(item),
        Kind::Task(task, part) | Kind::InTask(task, part, _) => {
            Kind::InTask(task.clone(), *part, item)
        }
    }
}

impl Proc {
    pub(super) fn look_up(&self, dir: &Kind, name: &[u8]) -> Result<Lookup<Node>> {
        match (dir, parse_number(name)) {
            (Kind::Root, Some(id)) => return Ok(self.look_up_id(id)),
            (Kind::Task(task, PidEntry::TaskDir), _) => _ = task.check_alive()?,
            _ => {}
        }
        let alive = dir.task().map_or(Lease::FOREVER, |task| task.alive.clone());
        Ok(match (self.entry_tree(dir), dir) {
            _ if !alive.is_valid() => Lookup::Absent(Lease::FOREVER),
            // Nothing replaces a standard directory, so its lease need not end when the tree changes.
            (_, Kind::Task(task, PidEntry::TaskDir))
                if PidEntry::named(name).is_some_and(|part| part.type_and_mode().0.is_dir()) =>
            {
                self.look_up_part(task, PidEntry::TaskDir, name, alive)
            }
            (Some((tree, index)), _) => match (tree.find(index, name, alive), dir) {
                ((Some(item), lease), _) => Lookup::Found(self.found(below(dir, item), lease)),
                ((None, lease), Kind::Task(task, PidEntry::TaskDir)) => {
                    self.look_up_part(task, PidEntry::TaskDir, name, lease)
                }
                ((None, lease), _) => Lookup::Absent(lease),
            },
            (None, Kind::Task(task, part)) => self.look_up_part(task, *part, name, alive),
            (None, _) => Lookup::Absent(alive),
        })
    }

    /// The [`EntryTree`] that `dir` belongs to, if any, and the index of `dir` in it.
    pub(super) fn entry_tree(&self, dir: &Kind) -> Option<(Arc<EntryTree>, u64)> {
        let (area, index) = match dir {
            Kind::Root => (None, TOP),
            Kind::Top(item) => (None, item.index),
            Kind::Task(task, part) => (Some((task, *part)), TOP),
            Kind::InTask(task, part, item) => (Some((task, *part)), item.index),
        };
        let tree = match area {
            None => Arc::clone(&self.top),
            Some((_, PidEntry::TaskDir)) => Arc::clone(&self.tasks),
            Some((_, PidEntry::Net)) => Arc::clone(&self.net),
            Some((task, PidEntry::MapFiles)) => task.thread.process.extension()?,
            Some(_) => return None,
        };
        Some((tree, index))
    }

    fn look_up_id(&self, id: u32) -> Lookup<Node> {
        let (thread, absence) = self.table.find(id);
        let alive = thread.as_ref().and_then(|thread| match thread.is_first() {
            true => thread.process.life(),
            // As on Linux, a thread's id is found here too, though it is not listed.
            false => Some(thread.process.find_thread(id))
                .filter(|found| found.0.is_some())
                .map(|found| found.1),
        });
        match thread.zip(alive.filter(Lease::is_valid)) {
            Some((thread, alive)) => self.found_task_dir(ProcTask {
                top: thread.serial,
                thread,
                is_under_task: false,
                alive,
            }),
            None => Lookup::Absent(absence),
        }
    }

    fn found_task_dir(&self, task: ProcTask) -> Lookup<Node> {
        let alive = task.alive.clone();
        Lookup::Found(self.found(Kind::Task(task, PidEntry::TaskDir), alive))
    }

    /// Looks up a standard entry. The answer lasts no longer than `alive`.
    fn look_up_part(
        &self,
        task: &ProcTask,
        dir: PidEntry,
        name: &[u8],
        alive: Lease,
    ) -> Lookup<Node> {
        let process = &task.thread.process;
        let found = |part, lease| self.found(Kind::Task(task.clone(), part), lease);
        match (dir, parse_number(name)) {
            (PidEntry::Threads, Some(id)) => match process.find_thread(id) {
                (Some(thread), own) => self.found_task_dir(ProcTask {
                    thread,
                    is_under_task: true,
                    top: task.top,
                    alive: own.and(&alive),
                }),
                (None, absence) => Lookup::Absent(absence.and(&alive)),
            },
            (PidEntry::Descriptors | PidEntry::DescriptorInfos, Some(number)) => {
                let (open, lease) = process.descriptors.watch(number, &process.confinement);
                let lease = lease.and(&alive);
                match open {
                    None => Lookup::Absent(lease),
                    Some(_) if dir == PidEntry::DescriptorInfos => {
                        Lookup::Found(found(PidEntry::DescriptorInfo(number), lease))
                    }
                    Some((jump, flags)) => Lookup::Found(
                        found(PidEntry::descriptor(number, flags), lease).link(Link::Jump(jump)),
                    ),
                }
            }
            _ => {
                let Some((_, part)) = dir.children(task).find(|child| child.0.as_bytes() == name)
                else {
                    return Lookup::Absent(alive);
                };
                match part.linked().map(|which| process.link(which)) {
                    None => Lookup::Found(found(part, alive)),
                    Some(Some(jump)) => Lookup::Found(found(part, alive).link(Link::Jump(jump))),
                    Some(None) => Lookup::Absent(alive),
                }
            }
        }
    }
}
