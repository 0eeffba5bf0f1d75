//! Reporting an event to the watches on the subtrees that it lies in.
//!
//! Such an event is named by a path, which has to be true at its place in the queue. So a directory is made or
//! moved, and that is reported, under the filesystem's [`TreeLock`]. Any other event works its paths out with no
//! lock, takes that one to join the queues, and starts again if a directory has moved meanwhile.

use std::sync::Arc;
use std::time::Duration;

use super::marks::{Marks, Occurrence, Viewer};

use crate::backend::hide_error;
use crate::names::{Entry, Superblock, TreeLock};
use crate::sync::{Gate, Shared};
use crate::types::{Errno, PATH_MAX};

const INTERRUPTED_TRIES: u32 = 200;

/// The call that is reported.
#[derive(Clone, Copy)]
pub(super) struct Origin<'a> {
    pub(super) sb: &'a Superblock,
    /// The gate of its mount.
    pub(super) gate: &'a Gate,
    pub(super) has_tree_lock: bool,
}

/// An event, as the watches on one subtree are to get it.
struct Delivery {
    marks: Arc<Marks>,
    /// `None` if it is too long to report.
    path: Option<Vec<u8>>,
    viewers: Vec<(u64, Arc<Viewer>)>,
}

/// Reports an event on the directory `entry`, whose own name may be changing.
pub(super) fn report_on_dir(origin: Origin, entry: &Shared<Entry>, event: &Occurrence) {
    report_all(origin, event, || {
        let Some((dir, name)) = entry.parent_and_name() else { return Vec::new() };
        deliveries(origin.gate, &dir, &Occurrence { name: &name, ..*event })
    });
}

/// Reports an event on a name in `dir`.
pub(super) fn report(origin: Origin, dir: &Shared<Entry>, event: &Occurrence) {
    report_all(origin, event, || deliveries(origin.gate, dir, event));
}

/// The change has been made, so it is too late for EINTR. But the holder may be stuck in a back end, so an interrupt
/// ends the wait after a while, and stays pending.
fn lock<'a>(origin: Origin<'a>) -> Option<TreeLock<'a>> {
    for _ in 0..INTERRUPTED_TRIES {
        match TreeLock::to_report(origin.sb, origin.gate) {
            None if !origin.gate.is_closed() => hide_error(Errno::EINTR),
            lock => return lock,
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    None
}

fn report_all(origin: Origin, event: &Occurrence, deliveries: impl Fn() -> Vec<Delivery>) {
    loop {
        let moves = origin.sb.watched.tree_changes();
        let all = deliveries();
        let must_lock = !origin.has_tree_lock && !all.is_empty();
        let lock = must_lock.then(|| lock(origin));
        let is_true = origin.sb.watched.tree_changes() == moves;
        if is_true {
            // An interrupt or a forced unmount has ended the wait.
            let is_lost = matches!(lock, Some(None));
            for Delivery { marks, path, viewers } in &all {
                match path.as_ref().filter(|_| !is_lost) {
                    Some(name) => marks.deliver_to(&Occurrence { name, ..*event }, viewers),
                    None => marks.lose(event),
                }
            }
        }

        drop(lock);
        all.into_iter().for_each(|delivery| delivery.marks.let_go());
        if is_true {
            return;
        }
    }
}

/// This may call the back end, to ask who may list the directories on the way.
fn deliveries(gate: &Gate, dir: &Shared<Entry>, event: &Occurrence) -> Vec<Delivery> {
    // The path is built back to front.
    let mut path: Vec<u8> = event.name.iter().rev().copied().collect();
    let (mut all, mut between, mut at) = (Vec::new(), Vec::new(), dir.clone());
    while let Some((above, name)) = at.parent_and_name() {
        // The limit also bounds what each subtree above costs, since each looks at all the directories between.
        if path.len() < PATH_MAX {
            path.extend(b"/".iter().chain(name.iter().rev()));
            between.push(at);
        }
        at = above;
        let Some(marks) = at.node().extension::<Marks>() else { continue };
        if path.len() >= PATH_MAX {
            all.push(Delivery { marks, path: None, viewers: Vec::new() });
        } else if let viewers = marks.viewers(event, &between, gate)
            && !viewers.is_empty()
        {
            all.push(Delivery { marks, path: Some(path.iter().rev().copied().collect()), viewers });
        } else {
            marks.let_go();
        }
    }
    all
}
