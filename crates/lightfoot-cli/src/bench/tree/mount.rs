//! Mounts a real tree in lightfoot at its own path, so that both sides take the same strings.

use std::path::Path;

use anyhow::{Context, Result};
use lightfoot::{Cache, Host, MountOptions, Task, Tmpfs};

use super::listing::Listing;

/// Bytes of cache for each path. That is ample for an entry with the longest name, so the warm pass
/// never meets an eviction.
const BUDGET_PER_PATH: usize = 2048;
const MIN_BUDGET: usize = 128 << 20;

/// A task with this process's ids that sees the tree read-only, with nothing cached yet.
pub fn fresh(listing: &Listing) -> Result<Task> {
    fresh_at(listing.root(), listing.entries.len())
}

/// As [`fresh`], for any directory, with room in the cache for `paths` entries.
pub fn fresh_at(root: &Path, paths: usize) -> Result<Task> {
    let host = Host::open(root)
        .with_context(|| format!("cannot mount {root:?}"))?
        .cache(Cache::Always)
        .cache_budget(MIN_BUDGET.max(paths * BUDGET_PER_PATH));
    let options = MountOptions::new().read_only(true);
    let task = if root.parent().is_none() {
        Task::with_options(host, options)
    } else {
        let task = Task::new(Tmpfs::new());
        task.create_dir_all(root)?;
        task.mount_with(root, host, options)?;
        task
    };

    Ok(task.spawn().credentials(crate::mount::own_user()?).start()?)
}
