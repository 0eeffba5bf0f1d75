//! Telling the kernel of changes that did not come through it.

use std::cell::Cell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, thread};

use fuser::{INodeNo, Notifier};
use lightfoot::Event;
use parking_lot::RwLock;

use crate::nodes::{Nodes, Numbering};

/// An answer that is younger than this may still be on its way to the kernel.
const IN_FLIGHT: Duration = Duration::from_secs(1);

thread_local! {
    /// The address of the invalidator whose requests this thread serves, or 0.
    static SERVES: Cell<usize> = const { Cell::new(0) };
}

#[derive(Clone, Copy)]
pub(crate) struct Mount {
    pub(crate) id: u64,
    pub(crate) dev: u64,
    pub(crate) numbering: Numbering,
    /// Its files may be longer than they say, as those of /proc are.
    pub(crate) is_virtual: bool,
}

/// What the kernel is yet to be told of.
enum Stale {
    Event(Event),
    File(u64),
}

pub(crate) struct Invalidator {
    pub(crate) nodes: Arc<Nodes>,
    /// Those that the kernel has been shown something of.
    pub(crate) mounts: RwLock<Vec<Mount>>,
    /// Counts events. An answer that one overtakes is not to be cached.
    pub(crate) events: AtomicU64,
    kernel: OnceLock<(Notifier, Sender<Stale>)>,
}

impl Invalidator {
    pub(crate) fn new(nodes: Arc<Nodes>) -> Invalidator {
        Invalidator {
            nodes,
            mounts: RwLock::default(),
            events: AtomicU64::new(0),
            kernel: OnceLock::new(),
        }
    }

    pub(crate) fn connect(self: &Arc<Self>, notifier: Notifier) -> io::Result<()> {
        let ((sender, events), this) = (channel(), Arc::downgrade(self));
        let kernel = notifier.clone();
        let _ = self.kernel.set((notifier, sender));
        let pass_on = move || {
            for (stale, this) in events.iter().filter_map(|stale| Some((stale, this.upgrade()?))) {
                match stale {
                    Stale::Event(event) => this.tell(&event),
                    Stale::File(id) => this.tell_file(&kernel, id, false),
                }
            }
        };
        thread::Builder::new().name("lightfoot-notify".into()).spawn(pass_on).map(drop)
    }

    pub(crate) fn serve_on_this_thread(&self) {
        SERVES.set(std::ptr::from_ref(self).addr());
    }

    pub(crate) fn hear(&self, event: &Event) {
        // The kernel knows what it has asked for, but not that two mounts show one filesystem.
        if let Event::Name { dev, .. } | Event::File { dev, .. } = event
            && SERVES.get() == std::ptr::from_ref(self).addr()
            && self.ids(*dev, 0).len() == 1
        {
            return;
        }
        self.events.fetch_add(1, SeqCst);
        match self.kernel.get() {
            // The kernel may hold a lock for the request that this thread is serving.
            Some((_, later)) if SERVES.get() != 0 => _ = later.send(Stale::Event(event.clone())),
            _ => self.tell(event),
        }
    }

    /// For a file whose write has gone elsewhere than the kernel thinks.
    pub(crate) fn misplaced(&self, id: u64) {
        self.kernel.get().map(|(_, later)| later.send(Stale::File(id)));
    }

    fn ids(&self, dev: u64, ino: u64) -> Vec<u64> {
        self.mounts
            .read()
            .iter()
            .filter(|mount| mount.dev == dev)
            .map(|mount| mount.numbering.id(ino))
            .collect()
    }

    /// The kernel refuses only what it does not have, or when it has gone.
    fn tell(&self, event: &Event) {
        let Some((kernel, _)) = self.kernel.get() else { return };
        match event {
            Event::Name { dev, dir, name, .. } => {
                for dir in self.ids(*dev, *dir) {
                    if self.nodes.with(dir, |dir| dir.absent.remove(&name[..])).is_some() {
                        expire(kernel, dir, name);
                    }
                }
            }
            Event::File { dev, ino, .. } => {
                self.ids(*dev, *ino).into_iter().for_each(|id| self.tell_file(kernel, id, false))
            }
            _ => self.nodes.ids().into_iter().for_each(|id| self.tell_file(kernel, id, true)),
        }
    }

    fn tell_file(&self, kernel: &Notifier, id: u64, with_names: bool) {
        let names = self.nodes.with(id, |node| {
            node.cached = None;
            let absent = with_names
                .then(|| node.absent.drain().map(|name| (id, name)))
                .into_iter()
                .flatten();
            // Expiring a name also waits for the lookup that is bringing the kernel this inode.
            let own = node
                .names
                .iter()
                .filter(|_| with_names || node.since.elapsed() < IN_FLIGHT)
                .cloned();
            absent.chain(own).collect::<Vec<_>>()
        });
        if let Some(names) = names {
            names.iter().for_each(|(dir, name)| expire(kernel, *dir, name));
            let _ = kernel.inval_inode(INodeNo(id), 0, 0);
        }
    }
}

/// Dropping the name outright would also drop what is mounted on it, so that is for old kernels.
fn expire(kernel: &Notifier, dir: u64, name: &[u8]) {
    let (dir, name) = (INodeNo(dir), OsStr::from_bytes(name));
    let _ = kernel.expire_entry(dir, name).or_else(|_| kernel.inval_entry(dir, name));
}
