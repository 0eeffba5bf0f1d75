//! The lower tree, read through handles. No lookup follows a symlink or crosses a mount.

#[cfg(target_os = "linux")]
use std::{os::fd::OwnedFd, sync::Arc};

use crate::api::{File, Handle, Task};
use crate::backend::{Backend, Lease};
use crate::fs::disk::{Fd, TaskFile};
use crate::fs::overlay::path::names;
use crate::types::{Attributes, Errno, Naming, Resolve, Result};

#[derive(Clone)]
pub(crate) struct Lower {
    pub(super) task: Task,
    pub(super) root: Handle,
    pub(super) sharing: Sharing,
    /// The root, if the tree is a directory of the host. An apply changes it with system calls.
    #[cfg(target_os = "linux")]
    host: Option<Arc<OwnedFd>>,
}

/// Who else can change the lower tree through lightfoot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sharing {
    /// Nobody: the overlay has the only mount.
    Private,
    /// As `Private`, and the changes that other processes make are reported.
    Watched,
    /// Anybody. Each change there ends all of the overlay's leases.
    Shared,
    /// Nobody can, an apply included.
    Frozen,
}

/// Something in the lower tree.
#[derive(Clone)]
pub(crate) struct LowerFile {
    pub(crate) handle: Handle,
    pub(crate) attributes: Attributes,
}

/// What a name leads to.
#[derive(Clone)]
pub(crate) enum LookupResult<T> {
    Absent,
    /// A pattern hides the name, or something is mounted on it.
    Hidden,
    Found(T),
}

impl<T> LookupResult<T> {
    pub(crate) fn found(self) -> Option<T> {
        if let LookupResult::Found(found) = self { Some(found) } else { None }
    }
}

impl Lower {
    pub(crate) fn new(task: Task, root: Handle, sharing: Sharing) -> Lower {
        Lower {
            task,
            root,
            sharing,
            #[cfg(target_os = "linux")]
            host: None,
        }
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn host(host: crate::Host) -> Result<Lower> {
        let sharing = if host.is_watching() { Sharing::Watched } else { Sharing::Private };
        let root = Some(Arc::new(host.descriptor()?));
        Ok(Lower { sharing, host: root, ..Lower::private(host.reading_as_owner()) })
    }

    /// The root, for an apply to change. Afterwards, call
    /// [`MergedFs::forget_lower`](super::MergedFs::forget_lower).
    pub(crate) fn disk(&self) -> Result<Fd> {
        #[cfg(target_os = "linux")]
        if let Some(root) = &self.host {
            return crate::fs::host::Descriptor::of(root.try_clone()?);
        }
        Ok(TaskFile::root(&self.task, self.root.clone(), "in the lower tree"))
    }

    pub(super) fn private(backend: impl Backend) -> Lower {
        let task = Task::new(backend);
        let root = task.handle("/").expect("a new namespace has its root");
        Lower::new(task, root, Sharing::Private)
    }

    /// A lower tree that is all of `backend`. A back end that invalidates its own answers is
    /// treated as shared, so that its invalidations end the overlay's leases too.
    pub(crate) fn of(backend: impl Backend) -> Lower {
        let (recalls, lower) = (backend.traits().invalidator.is_some(), Lower::private(backend));
        if recalls { Lower::shared(&lower.task, lower.root.clone()) } else { lower }
    }

    pub(crate) fn shared(task: &Task, root: Handle) -> Lower {
        // Taking a lease now makes every later change to that filesystem announce itself.
        root.until_changed();
        Lower::new(task.clone(), root, Sharing::Shared)
    }

    /// A lease that ends when a shared lower tree is next changed. Take it before asking for the
    /// answer that it is to cover.
    fn until_changed(&self) -> Lease {
        if self.sharing == Sharing::Shared { self.root.until_changed() } else { Lease::FOREVER }
    }

    /// For how long the names in `dir` stay as they are. Take it before listing them.
    pub(super) fn names_lease(&self, dir: &Handle) -> Lease {
        // A mount hides a name, and ends no lease.
        if self.root.has_submounts() {
            Lease::NEVER
        } else {
            self.until_changed().and(&dir.attribute_lease())
        }
    }

    /// Looks up a path name by name, so that it can have any length.
    pub(crate) fn handle(&self, path: &[u8]) -> Result<Handle> {
        let down = |dir: Handle, name| {
            self.task.handle(dir.at(name).follow(false).resolve(Resolve::NO_XDEV))
        };
        names(path).try_fold(self.root.clone(), down)
    }

    /// The attributes of `handle`, and how long they hold.
    pub(crate) fn examine(&self, handle: &Handle) -> Result<(LowerFile, Lease)> {
        let (whole, mut attributes) =
            (self.until_changed(), self.task.metadata(handle)?.attributes());
        let lease = handle.attribute_lease();
        if lease.is_valid() {
            attributes = handle.last_attributes();
        }
        Ok((LowerFile { handle: handle.clone(), attributes }, whole.and(&lease)))
    }

    /// Looks up one name, and says for how long the answer holds. With `fresh`, the lower tree's
    /// cache is bypassed. A name that is stored in another spelling is absent.
    pub(crate) fn look(
        &self,
        dir: &Handle,
        name: &[u8],
        fresh: bool,
    ) -> Result<(LookupResult<LowerFile>, Lease)> {
        let (outcome, lease) = self.look_folded(dir, name, fresh)?;
        Ok(match outcome {
            LookupResult::Found(found) if found.handle.is_spelled_otherwise(name) => {
                (LookupResult::Absent, lease)
            }
            outcome => (outcome, lease),
        })
    }

    /// How `name` is stored, if it is there, and for how long that holds.
    pub(super) fn spelling(
        &self,
        dir: &Handle,
        name: &[u8],
        fresh: bool,
    ) -> Result<(Vec<u8>, Lease)> {
        let (outcome, lease) = self.look_folded(dir, name, fresh)?;
        let own = outcome.found().and_then(|found| found.handle.own_name());
        Ok((own.as_deref().unwrap_or(name).to_vec(), lease))
    }

    /// As [`Lower::look`], for a name in any spelling.
    pub(super) fn look_folded(
        &self,
        dir: &Handle,
        name: &[u8],
        fresh: bool,
    ) -> Result<(LookupResult<LowerFile>, Lease)> {
        match self.look_once(dir, name, fresh) {
            Err(error) if error == Errno::ESTALE && !fresh => self.look_once(dir, name, true),
            result => result,
        }
    }

    fn look_once(
        &self,
        dir: &Handle,
        name: &[u8],
        fresh: bool,
    ) -> Result<(LookupResult<LowerFile>, Lease)> {
        let ask = || match self.task.handle(dir.at(name).follow(false).resolve(Resolve::NO_XDEV)) {
            Err(error) if error == Errno::ENOENT => Ok(LookupResult::Absent),
            Err(error) if error == Errno::EXDEV => Ok(LookupResult::Hidden),
            found => found.map(LookupResult::Found),
        };
        let whole = self.until_changed();
        if fresh {
            self.task.refresh(dir, name)?;
        }
        // The first answer fills the cache, and its lease then covers the second.
        let (first, lease) = (ask()?, dir.entry_lease(name));
        let (outcome, lease) = (if lease.is_valid() { ask()? } else { first }, whole.and(&lease));
        Ok(match outcome {
            LookupResult::Found(handle) => {
                let (original, attribute_lease) = self.examine(&handle)?;
                (LookupResult::Found(original), lease.and(&attribute_lease))
            }
            LookupResult::Absent => (LookupResult::Absent, lease),
            // An unmount would end no lease of this filesystem, so this answer cannot be cached.
            LookupResult::Hidden => (LookupResult::Hidden, Lease::NEVER),
        })
    }

    pub(crate) fn root(&self) -> &Handle {
        &self.root
    }

    pub(crate) fn naming(&self) -> Naming {
        self.root.naming()
    }

    pub(crate) fn is_frozen(&self) -> bool {
        self.sharing == Sharing::Frozen
    }

    pub(crate) fn open(&self, file: &Handle) -> Result<File> {
        self.task.open(file)
    }

    pub(crate) fn read(&self, file: &Handle) -> Result<Vec<u8>> {
        self.task.read(file)
    }

    pub(crate) fn link_target(&self, link: &Handle) -> Result<Vec<u8>> {
        Ok(self.task.read_link(link)?.into_os_string().into_encoded_bytes())
    }
}
