//! What each name in /proc leads to, and for how long.

use std::sync::Arc;

use super::Proc;
use super::node::{Kind, Node};
use super::supplied::{Item, Supplied, TOP};
use super::task::{Part, Subject};
use super::text::parse_number;
use crate::backend::{Lease, Link, Lookup};
use crate::types::Result;

/// The node for a supplied entry in `dir`.
pub(super) fn below(dir: &Kind, item: Arc<Item>) -> Kind {
    match dir {
        Kind::Root | Kind::Top(_) => Kind::Top(item),
        Kind::Task(subject, part) | Kind::Within(subject, part, _) => {
            Kind::Within(subject.clone(), *part, item)
        }
    }
}

impl Proc {
    pub(super) fn look_up(&self, dir: &Kind, name: &[u8]) -> Result<Lookup<Node>> {
        match (dir, parse_number(name)) {
            (Kind::Root, Some(id)) => return Ok(self.look_up_id(id)),
            (Kind::Task(subject, Part::Whole), _) => _ = subject.check_alive()?,
            _ => {}
        }
        let life = dir.subject().map_or(Lease::FOREVER, |subject| subject.life.clone());
        Ok(match (self.supplied(dir), dir) {
            _ if !life.is_valid() => Lookup::Absent(Lease::FOREVER),
            (Some((tree, index)), _) => match tree.find(index, name, life) {
                (Some(item), lease) => Lookup::Found(self.found(below(dir, item), lease)),
                (None, lease) => Lookup::Absent(lease),
            },
            (None, Kind::Task(subject, part)) => self.look_up_part(subject, *part, name),
            (None, _) => Lookup::Absent(life),
        })
    }

    /// The tree of supplied entries that `dir` is in, and its index there.
    pub(super) fn supplied(&self, dir: &Kind) -> Option<(Arc<Supplied>, u64)> {
        let (area, index) = match dir {
            Kind::Root => (None, TOP),
            Kind::Top(item) => (None, item.index),
            Kind::Task(subject, part) => (Some((subject, *part)), TOP),
            Kind::Within(subject, part, item) => (Some((subject, *part)), item.index),
        };
        let tree = match area {
            None => Arc::clone(&self.top),
            Some((_, Part::Net)) => Arc::clone(&self.net),
            Some((subject, Part::MapFiles)) => subject.thread.process.extension()?,
            Some(_) => return None,
        };
        Some((tree, index))
    }

    fn look_up_id(&self, id: u32) -> Lookup<Node> {
        let (thread, absence) = self.table.find(id);
        let life = thread.as_ref().and_then(|thread| match thread.is_first() {
            true => thread.process.life(),
            // As on Linux, a thread's id is found here too, though it is not listed.
            false => Some(thread.process.find_thread(id))
                .filter(|found| found.0.is_some())
                .map(|found| found.1),
        });
        match thread.zip(life.filter(Lease::is_valid)) {
            Some((thread, life)) => {
                self.whole(Subject { top: thread.serial, thread, is_under_task: false, life })
            }
            None => Lookup::Absent(absence),
        }
    }

    fn whole(&self, subject: Subject) -> Lookup<Node> {
        let life = subject.life.clone();
        Lookup::Found(self.found(Kind::Task(subject, Part::Whole), life))
    }

    fn look_up_part(&self, subject: &Subject, dir: Part, name: &[u8]) -> Lookup<Node> {
        let (process, life) = (&subject.thread.process, subject.life.clone());
        let found = |part, lease| self.found(Kind::Task(subject.clone(), part), lease);
        match (dir, parse_number(name)) {
            (Part::Threads, Some(id)) => match process.find_thread(id) {
                (Some(thread), own) => self.whole(Subject {
                    thread,
                    is_under_task: true,
                    top: subject.top,
                    life: own.and(&life),
                }),
                (None, absence) => Lookup::Absent(absence.and(&life)),
            },
            (Part::Descriptors | Part::DescriptorInfos, Some(number)) => {
                let (open, lease) = process.descriptors.watch(number, &process.confinement);
                let lease = lease.and(&life);
                match open {
                    None => Lookup::Absent(lease),
                    Some(_) if dir == Part::DescriptorInfos => {
                        Lookup::Found(found(Part::DescriptorInfo(number), lease))
                    }
                    Some((jump, flags)) => Lookup::Found(
                        found(Part::descriptor(number, flags), lease).link(Link::Jump(jump)),
                    ),
                }
            }
            _ => {
                let Some((_, part)) =
                    dir.children(subject).find(|child| child.0.as_bytes() == name)
                else {
                    return Lookup::Absent(life);
                };
                match part.linked().map(|which| process.link(which)) {
                    None => Lookup::Found(found(part, life)),
                    Some(Some(jump)) => Lookup::Found(found(part, life).link(Link::Jump(jump))),
                    Some(None) => Lookup::Absent(life),
                }
            }
        }
    }
}
