//! Files that lose their name between the kernel's LOOKUP and its next request.
//!
//! A host directory can reach a file only by its name, so that request is ESTALE. The kernel then tries once more, from the
//! lookup, and a name that is replaced often could fail both times. So after an ESTALE, a lookup of that name *pins* what
//! it finds: it keeps the file open, and remembers its attributes.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use lightfoot::overlay::Faults;
use lightfoot::{Errno, File, Handle, Metadata, OpenFlags, OpenOptions, Result};
use parking_lot::Mutex;

use super::{Entry, Server};
use crate::lru::Lru;
use crate::nodes::NameInDir;

/// How long after an ESTALE its name is pinned.
const WINDOW: Duration = Duration::from_secs(10);
const MAX_NAMES: usize = 4096;
/// Each may take a descriptor, until the kernel forgets the inode.
const MAX_PINS: usize = 128;
const LOOKUP_TRIES: usize = 32;

pub(super) struct Pin {
    _file: Option<File>,
    metadata: Metadata,
}

pub(super) struct Replaced {
    /// Lets a lookup skip the lock.
    are_any: AtomicBool,
    /// Each with the time of its last ESTALE.
    names: Mutex<HashMap<NameInDir, Instant>>,
    pub(super) pins: Lru<Pin>,
}

impl Replaced {
    pub(super) fn new() -> Replaced {
        Replaced {
            are_any: AtomicBool::new(false),
            names: Mutex::default(),
            pins: Lru::new(MAX_PINS),
        }
    }

    fn add(&self, new: impl IntoIterator<Item = NameInDir>) {
        let mut names = self.names.lock();
        if names.len() >= MAX_NAMES {
            names.clear();
        }
        names.extend(new.into_iter().map(|name| (name, Instant::now())));
        self.are_any.store(true, SeqCst);
    }

    fn has(&self, dir: u64, name: &[u8]) -> bool {
        self.are_any.load(SeqCst)
            && self
                .names
                .lock()
                .get(&(dir, name.into()))
                .is_some_and(|since| since.elapsed() < WINDOW)
    }

    pub(super) fn last_metadata(&self, id: u64) -> Option<Metadata> {
        self.pins.get(id).map(|pin| pin.metadata)
    }
}

impl Server {
    /// Runs a request that a path may have led to.
    pub(crate) fn on_node<T>(
        &self,
        id: u64,
        request: impl FnOnce(&Handle) -> Result<T>,
    ) -> Result<T> {
        request(&self.nodes.handle(id)?).inspect_err(|error| {
            if *error == Errno::ESTALE {
                self.replaced
                    .add(self.nodes.with(id, |node| node.every_name()).unwrap_or_default());
            }
        })
    }

    pub(crate) fn lookup_in(&self, parent: u64, dir: &Handle, name: &[u8]) -> Result<Entry> {
        let mut tries = 1..LOOKUP_TRIES;
        loop {
            let found = match self.replaced.has(parent, name) {
                true => self.lookup_and_pin(parent, dir, name),
                false => self.lookup_once(parent, dir, name),
            };
            match found {
                Err(error) if error == Errno::ESTALE && tries.next().is_some() => {
                    self.replaced.add([(parent, name.into())]);
                }
                found => return found,
            }
        }
    }

    fn lookup_and_pin(&self, parent: u64, dir: &Handle, name: &[u8]) -> Result<Entry> {
        let at = dir.at(name).follow(false);
        let Ok(handle) = self.task.handle(at) else { return self.lookup_once(parent, dir, name) };
        let options = OpenOptions::from_flags(OpenFlags::NONBLOCK | OpenFlags::NOFOLLOW);
        let open = || Faults::sparing(|| self.task.open_with(at, &options)).ok();
        let file =
            handle.file_type().is_file().then(open).flatten().map(File::keeping_process_locks);
        let handle = file.as_ref().map_or(handle, File::handle);
        let metadata = self.task.metadata(&handle)?;
        let entry = self.register_node(handle, Some((parent, name)))?;
        self.replaced.pins.insert(entry.attributes.ino.0, Arc::new(Pin { _file: file, metadata }));
        Ok(entry)
    }
}
