//! Invalidates the kernel's caches after changes that did not come through this FUSE mount.
//!
//! The thread that made a change normally notifies the kernel itself, so the caches are right when
//! its call returns. A thread that is serving a FUSE request must not: the kernel may hold a lock
//! for that request which the notification needs. Its notifications go to a background thread.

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
use lightfoot::overlay::Faults;
use lightfoot::{Event, Task};
use parking_lot::{Mutex, RwLock};

use crate::echo::Heard;
use crate::nodes::{InoMap, Nodes};

/// A reply that was sent less than this long ago may not have been processed by the kernel yet.
const IN_FLIGHT: Duration = Duration::from_secs(1);

/// How long a change waits for the background thread, which may need a lock that the changing thread holds.
const PATIENCE: Duration = Duration::from_secs(1);

/// The address of no invalidator, so that the events of a serving thread are all queued.
const FORWARDING: usize = usize::MAX;

thread_local! {
    /// The address of the invalidator whose requests this thread serves, or 0.
    static SERVES: Cell<usize> = const { Cell::new(0) };
}

/// One of the mounts in the served task's namespace.
#[derive(Clone, Copy)]
pub(crate) struct Mount {
    pub(crate) id: u64,
    pub(crate) dev: u64,
    pub(crate) ino_map: InoMap,
    /// The filesystem has no blocks, like `/proc`, so a file may have data although its length is
    /// 0.
    pub(crate) is_virtual: bool,
}

/// A notification that is queued for the background thread.
enum Notification {
    Event(Event),
    File(u64),
    /// Runs once the notifications before it have been sent.
    Then(Box<dyn FnOnce() + Send>),
}

pub(crate) struct Invalidator {
    pub(crate) nodes: Arc<Nodes>,
    /// The mounts on which the kernel has looked up at least one file.
    pub(crate) mounts: RwLock<Vec<Mount>>,
    /// Counts events. If the count changes during a lookup, the reply may already be out of date,
    /// and the kernel is told not to cache it.
    pub(crate) events: AtomicU64,
    /// The serving task, until the server stops.
    pub(crate) task: Mutex<Option<Task>>,
    kernel: OnceLock<(Notifier, Sender<Notification>)>,
    /// It is told of each change once the kernel has been.
    pub(crate) echo: Mutex<Option<Sender<Heard>>>,
}

impl Invalidator {
    pub(crate) fn new(nodes: Arc<Nodes>, task: Task) -> Invalidator {
        Invalidator {
            nodes,
            mounts: RwLock::default(),
            events: AtomicU64::new(0),
            task: Mutex::new(Some(task)),
            kernel: OnceLock::new(),
            echo: Mutex::new(None),
        }
    }

    pub(crate) fn connect(self: &Arc<Self>, notifier: Notifier) -> io::Result<()> {
        let ((sender, events), this) = (channel(), Arc::downgrade(self));
        let kernel = notifier.clone();
        let _ = self.kernel.set((notifier, sender));
        let pass_on = move || {
            SERVES.set(FORWARDING);
            for (notification, this) in
                events.iter().filter_map(|notification| Some((notification, this.upgrade()?)))
            {
                match notification {
                    Notification::Event(event) => this.notify(&event),
                    Notification::File(id) => this.notify_inode(&kernel, id, false),
                    Notification::Then(then) => then(),
                }
            }
        };
        thread::Builder::new().name("lightfoot-notify".into()).spawn(pass_on).map(drop)
    }

    pub(crate) fn serve_on_this_thread(&self) {
        SERVES.set(std::ptr::from_ref(self).addr());
    }

    pub(crate) fn on_event(&self, event: &Event) {
        // The kernel updates its own caches for a change that it requested. It does not know that
        // two mounts can show one filesystem, so in that case it is still notified.
        if let Event::Name { dev, .. } | Event::File { dev, .. } = event
            && SERVES.get() == std::ptr::from_ref(self).addr()
            && self.ids(*dev, 0).len() == 1
        {
            return;
        }
        self.events.fetch_add(1, SeqCst);
        match self.kernel.get() {
            // The kernel may hold a lock for the request that this thread is serving.
            Some((_, queue)) if SERVES.get() != 0 => {
                _ = queue.send(Notification::Event(event.clone()))
            }
            // For an older kernel, names have to be looked up, which a subscriber is in no position to do.
            Some((_, queue)) if !self.can_expire() => {
                let (sender, done) = channel();
                let _ = queue.send(Notification::Event(event.clone()));
                self.after_queued(move || _ = sender.send(()));
                let _ = done.recv_timeout(PATIENCE);
            }
            _ => self.notify(event),
        }
    }

    /// Queues the invalidation of a file's cached data and attributes.
    pub(crate) fn invalidate_later(&self, id: u64) {
        self.kernel.get().map(|(_, queue)| queue.send(Notification::File(id)));
    }

    /// Runs `work` for a request, which the kernel does not expect to change anything. Returns
    /// whether notifications may have been queued for it.
    pub(crate) fn forward_events<T>(&self, work: impl FnOnce() -> T) -> (T, bool) {
        let (before, serves) = (self.events.load(SeqCst), SERVES.replace(FORWARDING));
        let outcome = work();
        SERVES.set(serves);
        (outcome, self.events.load(SeqCst) != before)
    }

    /// Runs `then` once all the notifications that are queued have been sent.
    pub(crate) fn after_queued(&self, then: impl FnOnce() + Send + 'static) {
        self.kernel.get().map(|(_, queue)| queue.send(Notification::Then(Box::new(then))));
    }

    /// Invalidates a file's cached attributes alone. The kernel takes no lock for that, so a thread
    /// that is serving a request may call this.
    pub(crate) fn invalidate_attributes(&self, id: u64) {
        self.kernel.get().map(|(kernel, _)| kernel.inval_inode(INodeNo(id), -1, 0));
    }

    pub(crate) fn tell_echo(&self, heard: impl IntoIterator<Item = Heard>) {
        self.echo
            .lock()
            .as_ref()
            .inspect(|echo| heard.into_iter().for_each(|one| _ = echo.send(one)));
    }

    /// The node ids of one file: one for each mount of its filesystem.
    fn ids(&self, dev: u64, ino: u64) -> Vec<u64> {
        self.mounts
            .read()
            .iter()
            .filter(|mount| mount.dev == dev)
            .map(|mount| self.nodes.id(mount.ino_map, ino))
            .collect()
    }

    /// Errors are ignored. A notification fails only if the kernel has not cached the inode or
    /// name, or if the connection has ended.
    fn notify(&self, event: &Event) {
        let Some((kernel, _)) = self.kernel.get() else { return };
        match event {
            Event::Name { dev, dir, name, .. } => {
                for dir in self.ids(*dev, *dir) {
                    if self.nodes.with(dir, |dir| dir.absent.remove(&name[..])).is_some() {
                        self.expire(kernel, dir, name);
                        self.tell_echo([Heard::Name(dir, name[..].into())]);
                    }
                }
            }
            Event::File { dev, ino, .. } => {
                for id in self.ids(*dev, *ino) {
                    let has_echo = self.echo.lock().is_some();
                    let names = self
                        .nodes
                        .with(id, |node| has_echo.then(|| node.names.clone()))
                        .flatten()
                        .unwrap_or_default();
                    self.notify_inode(kernel, id, false);
                    self.tell_echo(
                        names.into_iter().map(|(dir, name)| Heard::Former(dir, name, id)),
                    );
                }
            }
            _ => self.nodes.ids().into_iter().for_each(|id| self.notify_inode(kernel, id, true)),
        }
    }

    /// Invalidates an inode's attributes and data. With `with_names`, it also expires the inode's
    /// names and, for a directory, its negative entries.
    fn notify_inode(&self, kernel: &Notifier, id: u64, with_names: bool) {
        let names = self.nodes.with(id, |node| {
            node.cached_version = None;
            let absent = with_names
                .then(|| node.absent.drain().map(|name| (id, name)))
                .into_iter()
                .flatten();
            // The kernel ignores the invalidation of an inode that it is still looking up. Expiring
            // the name waits for that lookup, so it is done for any node that is new.
            let own = node
                .names
                .iter()
                .filter(|_| with_names || node.known_since.elapsed() < IN_FLIGHT)
                .cloned();
            absent.chain(own).collect::<Vec<_>>()
        });
        if let Some(names) = names {
            names.iter().for_each(|(dir, name)| self.expire(kernel, *dir, name));
            let _ = kernel.inval_inode(INodeNo(id), 0, 0);
        }
    }

    fn can_expire(&self) -> bool {
        self.nodes.dentries.get().is_none()
    }

    /// Makes the kernel look a name up again.
    fn expire(&self, kernel: &Notifier, dir: u64, name: &[u8]) {
        let _ = if self.can_expire() {
            kernel.expire_entry(INodeNo(dir), OsStr::from_bytes(name))
        } else {
            // An older kernel can only drop the name. That detaches what is mounted there, and makes `getcwd` fail below
            // it. A name that no file can have still makes it wait for the lookups in the directory.
            let name = if self.is_unchanged(dir, name) == Some(true) { b"/" } else { name };
            kernel.inval_entry(INodeNo(dir), OsStr::from_bytes(name))
        };
    }

    /// Whether the name leads to the very file that the kernel was given for it.
    fn is_unchanged(&self, dir: u64, name: &[u8]) -> Option<bool> {
        let (task, parent) = (self.task.lock().clone()?, self.nodes.handle(dir).ok()?);
        let found = Faults::sparing(|| task.handle(parent.at(name).follow(false))).ok()?;
        let ino = Faults::sparing(|| task.metadata(&found)).ok()?.ino();
        let ino_map = self.mounts.read().iter().find(|mount| mount.id == found.mount_id())?.ino_map;
        let (id, name) = (self.nodes.id(ino_map, ino), (dir, name.into()));
        let is_same = self.nodes.with(id, |node| node.handle.is_same_file(&found))?;
        Some(is_same && self.nodes.dentries.get()?.lock().get(&name) == Some(&id))
    }
}
