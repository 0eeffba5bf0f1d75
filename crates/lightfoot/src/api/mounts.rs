//! Changing and listing a task's mounts.

use std::sync::Arc;

use super::{Task, ToLocation};
use crate::backend::Backend;
use crate::mount::{BindOptions, Limits, MountInfo, MountOptions};
use crate::names::{Event, Subscription};
use crate::ops;
use crate::types::{Result, Unmount};
use crate::walk::{Context, Query};

/// Each call that changes mounts is EPERM unless the task is privileged, and EINVAL for a place in
/// another namespace. Every mount is private: nothing propagates to its copies.
impl Task {
    /// Mounts `backend` on a directory, on top of whatever is mounted there. If that fails, the
    /// back end is shut down.
    ///
    /// # Errors
    /// ENOTDIR if `dir` is no directory. ENOSPC if the namespace is [full](Task::set_mount_limit).
    pub fn mount(&self, dir: impl ToLocation, backend: impl Backend) -> Result<()> {
        self.mount_with(dir, backend, MountOptions::new())
    }

    /// As [`Task::mount`], with options.
    pub fn mount_with(
        &self,
        dir: impl ToLocation,
        backend: impl Backend,
        options: MountOptions,
    ) -> Result<()> {
        self.announce(
            dir.to_location()
                .act(true, |query| ops::mount::mount(self.context(), query, backend, options)),
        )
    }

    /// Shows the directory or file `from` at `to` as well, without the mounts below it.
    ///
    /// # Errors
    /// ENOTDIR if only one of them is a directory. EINVAL if a locked mount would be left out.
    pub fn bind(&self, from: impl ToLocation, to: impl ToLocation) -> Result<()> {
        self.bind_with(from, to, BindOptions::new())
    }

    /// As [`Task::bind`], with options.
    pub fn bind_with(
        &self,
        from: impl ToLocation,
        to: impl ToLocation,
        options: BindOptions,
    ) -> Result<()> {
        let bind = |from: &Query, to: &Query| ops::mount::bind(self.context(), from, to, options);
        self.announce(from.to_location().act_on_both(to.to_location(), true, bind))
    }

    /// Moves the mount at `from`, with those below it, in one step.
    ///
    /// # Errors
    /// EINVAL if `from` is no mount's root, or is locked. ELOOP if `to` lies in it.
    pub fn move_mount(&self, from: impl ToLocation, to: impl ToLocation) -> Result<()> {
        let move_mount =
            |from: &Query, to: &Query| ops::mount::move_mount(self.context(), from, to);
        self.announce(from.to_location().act_on_both(to.to_location(), true, move_mount))
    }

    /// The options of the mount that holds the path.
    pub fn mount_options(&self, path: impl ToLocation) -> Result<MountOptions> {
        Ok(self.handle(path)?.0.mount.options())
    }

    /// Replaces the options of the one mount at `path`.
    ///
    /// # Errors
    /// EBUSY if it is to be read-only and a file is open for writing. EPERM for lifting a
    /// restriction that the task [was given](super::TaskBuilder::own_namespace).
    pub fn remount(&self, path: impl ToLocation, options: MountOptions) -> Result<()> {
        self.announce(
            path.to_location()
                .act(true, |query| ops::mount::remount(self.context(), query, options)),
        )
    }

    /// Unmounts the topmost mount at `path`. It waits for no reader. If that was its filesystem's
    /// last mount, the back end has been shut down when this returns.
    ///
    /// # Errors
    /// EBUSY if it has a mount, an open file, a handle, or a task's root or working directory in
    /// it; a handle that is given as `path` counts. EINVAL if `path` is no mount's root, or is
    /// locked. The back end's failure to flush is returned too, with the mount gone even so.
    pub fn unmount(&self, path: impl ToLocation) -> Result<()> {
        self.unmount_with(path, Unmount::Plain)
    }

    /// As [`Task::unmount`], or lazily, or by force.
    pub fn unmount_with(&self, path: impl ToLocation, how: Unmount) -> Result<()> {
        self.announce(
            path.to_location().act(true, |query| ops::mount::unmount(self.context(), query, how)),
        )
    }

    /// Makes the mount at `new_root` the task's root mount, and moves the old root mount to `put_old`,
    /// which is at or below `new_root`. Every root and working directory that was the old root moves to the
    /// new one.
    ///
    /// # Errors
    /// EBUSY if either path is in the root's own mount. EINVAL if the root or `new_root` is no mount's
    /// root, or `put_old` lies elsewhere.
    pub fn pivot_root(&self, new_root: impl ToLocation, put_old: impl ToLocation) -> Result<()> {
        let pivot = |new: &Query, old: &Query| ops::mount::pivot_root(self.context(), new, old);
        let [old, new] = new_root.to_location().act_on_both(put_old.to_location(), true, pivot)?;
        self.0.process.table.move_places(&old, &new);
        self.announce(Ok(()))
    }

    /// `unshare(CLONE_NEWNS)`: moves the task's process to a copy of its namespace. Its handles and open
    /// files stay in the old one.
    ///
    /// # Errors
    /// EPERM unless the task may [mount](Task::mount).
    pub fn unshare_mounts(&self) -> Result<()> {
        ops::mount::may_mount(&self.context().hold())?;
        self.update(|settings| {
            let copy = settings.namespace.copy([&mut settings.root, &mut settings.cwd]);
            settings.namespace = Arc::new(copy);
        });
        Ok(())
    }

    /// Sends [`Event::Everything`] to `subscription` after each call that may have changed the mounts of
    /// the task's present namespace.
    pub fn subscribe_to_mounts(&self, subscription: &Subscription) {
        Context::namespace(self.context().hold().held()).observers.subscribe(subscription);
    }

    /// Notifies the namespace's subscribers, and passes `result` on. It does so even on failure, because an
    /// unmount that returns the back end's error has still removed the mount.
    fn announce(&self, result: Result<()>) -> Result<()> {
        Context::namespace(self.context().hold().held())
            .observers
            .notice()
            .add(|| Event::Everything);
        result
    }

    /// The mounts at and below the task's root, oldest first.
    ///
    /// # Errors
    /// ENOMEM if their paths would take over 64 MiB.
    pub fn mounts(&self) -> Result<Vec<MountInfo>> {
        Context::mounts(self.context().hold().held())
    }

    /// Sets how many mounts the task's namespace, and later copies of it, may hold. The default is
    /// 100,000. This is the embedder's call, and needs no privilege.
    pub fn set_mount_limit(&self, limit: usize) {
        Context::namespace(self.context().hold().held()).lock().set_limit(limit);
    }

    /// How many locks, watches and pipe buffers the task's namespace may have.
    pub fn limits(&self) -> Limits {
        Context::namespace(self.context().hold().held()).budget().limits()
    }

    /// Sets the namespace's limits, and takes nothing away that exists. This is the embedder's call, and needs no
    /// privilege.
    ///
    /// A [guest](super::TaskBuilder::own_namespace) starts with the same limits and is counted apart. Copies from
    /// [`Task::unshare_mounts`], and a guest's own guests, share the limits and the count of their original.
    pub fn set_limits(&self, limits: Limits) {
        Context::namespace(self.context().hold().held()).budget().set_limits(limits);
    }
}
