//! One overlay that is being served: a part of the set, and its FUSE mount.

use std::ffi::CString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use lightfoot::overlay::{self, Change, ChangeSet};
use lightfoot::{Errno, Task, Tmpfs, Unmount};
use lightfoot_fuse::Mounted;

use crate::error::{Error, ErrorKind, ensure_input};
use crate::git::{self, IndexFollower};
use crate::parts::{Area, Part};
use crate::run::mounts::c_path;
use crate::run::namespace::Namespace;
use crate::run::protect::Overlaid;
use crate::run::steps::Step;
use crate::{Sandbox, state};

/// Where the overlay is mounted in the server's own lightfoot namespace.
const MOUNT_POINT: &str = "/tree";

/// An overlay that has been opened, and is not mounted yet.
pub struct Opened {
    pub part: Part,
    /// The task that has the overlay mounted on [`MOUNT_POINT`].
    host: Task,
    /// A task whose root is the overlay's.
    pub overlay: Task,
    is_watching: bool,
    index: IndexFollower,
}

pub struct Layer {
    pub opened: Opened,
    pub fuse: Mounted,
}

/// Converts a failure to make the overlay, which is EBUSY both for a locked set and for an
/// interrupted apply. An apply that is still running looks interrupted too, but has the lock.
fn explain_refusal(root: &Path, upper: &Path, error: lightfoot::Error) -> Error {
    let is_unfinished = error == Errno::EBUSY
        && Sandbox::of_part(root, upper)
            .lock()
            .is_ok_and(|set| set.last_apply().is_some_and(|last| last.is_interrupted));
    Error::if_ebusy(if is_unfinished { ErrorKind::UnfinishedApply } else { ErrorKind::Busy }, error)
}

/// A pending change to a path that is hidden would be in no review, and the next apply would drop it.
fn check_none_hidden(overlaid: &Overlaid, upper: &Path) -> Result<()> {
    let set =
        (!overlaid.hidden.is_empty()).then(|| ChangeSet::open_read_only(upper).ok()).flatten();
    let patterns = Vec::from_iter(overlaid.patterns.iter().map(|line| line.as_bytes().to_vec()));
    for change in set
        .filter(|set| !set.hidden().ends_with(&patterns))
        .map(|set| set.diff())
        .transpose()?
        .unwrap_or_default()
    {
        let path = overlaid.root.join(change.path());
        ensure_input!(
            !overlaid.hidden.iter().any(|hidden| path.starts_with(hidden)),
            "{path:?} has a pending change, and this run would hide it; apply or discard that path first, or show it"
        );
    }
    Ok(())
}

impl Opened {
    pub fn new(
        sandbox: &Sandbox,
        overlaid: &Overlaid,
        max_bytes: Option<u64>,
        namespace: &Namespace,
    ) -> Result<Opened> {
        let (root, upper) = (&overlaid.root, overlaid.area.dir_in(sandbox.changes_dir()));
        // The checkout or the home directory may be another than in the last session.
        let is_outdated = |set: ChangeSet| {
            set.host_path().as_ref() != Some(root)
                && set.diff().is_ok_and(|changes| changes.is_empty())
        };
        if overlaid.area != Area::Tree
            && state::recorded_path(&upper).as_ref() != Some(root)
            && ChangeSet::open(&upper).is_ok_and(is_outdated)
        {
            state::remove(&upper)?;
        }
        check_none_hidden(overlaid, &upper)?;
        let mut options = overlay::Options::new().upper(&upper).watch(true).sync_on_unmount(false);
        options = overlaid
            .patterns
            .iter()
            .map(|line| line.as_bytes())
            .fold(options, overlay::Options::hide);
        options = max_bytes.into_iter().fold(options, overlay::Options::max_bytes);
        let backend =
            options.over_host(root).map_err(|error| explain_refusal(root, &upper, error))?;
        namespace.mapped_ids().inspect(|&(uid, gid)| backend.set_mapped_ids(uid, gid));
        (overlaid.area != Area::Tree).then(|| state::record_identity(&upper, root));
        let (index, is_watching) = (IndexFollower::new(root, &upper), backend.is_watching());
        git::remove_abandoned_locks(root, &upper);
        let part = Part::new(overlaid.area, upper, backend.changes());

        // The overlay is mounted, and not made the root, so that unmounting reports a failure to flush.
        let host = Task::new(Tmpfs::new());
        host.create_dir(MOUNT_POINT)?;
        host.mount(MOUNT_POINT, backend)?;
        Ok(Opened {
            part,
            overlay: host.spawn().root(MOUNT_POINT).start()?,
            host,
            is_watching,
            index,
        })
    }

    /// Mounts the overlay on `point`, and serves it. Returns the steps that are left to take. `source` names the mount in
    /// `mountinfo`.
    pub fn serve(
        self,
        point: &Path,
        namespace: &mut Namespace,
        mut steps: Vec<Step>,
        (device, source): (OwnedFd, &str),
        descriptors: usize,
    ) -> Result<(Layer, Vec<Step>)> {
        // In a user namespace there are no other users, and allowing them would shut the server's own threads out.
        let allows_others = namespace.mapped_ids().is_none();
        steps.push(Step::Fuse(
            c_path(point)?,
            device.try_clone()?,
            CString::new(source)?,
            allows_others,
        ));
        namespace.take_steps(&steps)?;
        drop(steps);
        // Only for a directory's owner does the kernel skip its ACL: see `nest_root`.
        let nests_root = point.metadata()?.uid() != rustix::process::geteuid().as_raw();
        let mut options = lightfoot_fuse::Options::new().nest_root(nests_root);
        options = namespace
            .mapped_ids()
            .into_iter()
            .fold(options, |options, (uid, gid)| options.mapped_ids(uid, gid));
        if self.is_watching {
            // A kept file may hold one descriptor for its original and one for its copy. The last
            // third of the budget is left for the rest of the server.
            options = options.skip_opens(descriptors / 3);
        }
        let shown = self
            .overlay
            .spawn()
            .root(Path::new("/").join(point.strip_prefix(&self.part.root)?))
            .start()?;
        let raise = nests_root
            .then(|| anyhow::Ok(Step::Bind(c_path(&point.join("root"))?, c_path(point)?)))
            .transpose()?;
        Ok((Layer { fuse: options.serve(&shown, device)?, opened: self }, Vec::from_iter(raise)))
    }

    /// Records what a review will need to know about git, and returns the changes so far.
    pub fn update_baseline(&mut self) -> Result<(Vec<Change>, Result<()>)> {
        let Part { area, root, upper, set } = &self.part;
        self.index = IndexFollower::new(root, upper);
        let changes = set.diff()?;
        let updated =
            if *area == Area::Home { Ok(()) } else { git::update_baseline(root, upper, &changes) };
        Ok((changes, updated))
    }

    /// Keeps the commands' git usable while the user works in the real checkout.
    pub fn follow_git(&mut self) {
        if self.part.area != Area::Home {
            // If the index stays behind, an apply finds the conflict.
            let _ = self.index.follow(&self.overlay);
            let _ = git::copy_up_tables(&self.part.root, git::DIRECTORY.as_ref(), &self.overlay);
        }
    }

    /// Call this once nothing is served. Returns whether any change is left.
    pub fn drop_leftovers(&self) -> Result<bool> {
        let Part { root, upper, set, .. } = &self.part;
        let mut changes = set.diff()?;
        // If a table has gone already, the review says so.
        let _ = git::copy_up_all_tables(root, &changes, &self.overlay);
        git::drop_leftovers(root, upper, set, &mut changes);
        Ok(!changes.is_empty())
    }

    pub fn unmount(self) -> Result<()> {
        drop(self.overlay);
        self.host.unmount_with(MOUNT_POINT, Unmount::Forced).context("cannot save the changes")
    }
}
