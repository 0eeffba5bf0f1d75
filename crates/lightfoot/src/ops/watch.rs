//! `inotify_init` and `inotify_add_watch`.

use std::sync::Arc;

use super::stream;
use crate::file::SharedFile;
use crate::sync::Held;
use crate::types::{Access, Errno, FileType, OpenFlags, Result, WatchId, WatchMask};
use crate::walk::{Context, ContextCell, Query, check_access, resolve, retrying};
use crate::watch::{EventStream, Queue, Viewer, add_watch};

pub(crate) fn create(context: Held<Context>, flags: OpenFlags) -> Result<SharedFile> {
    if !(OpenFlags::NONBLOCK | OpenFlags::CLOEXEC).contains(flags) {
        return Err(Errno::EINVAL.into());
    }
    let events = Arc::new(EventStream(Queue::new(Context::namespace(context).budget())?));
    stream::adopt(context, events, (FileType::File, b"anon_inode:inotify"), flags)
}

/// With `is_tree`, the watch also covers all that is below the directory.
pub(crate) fn add(
    task: &ContextCell,
    query: &Query,
    queue: &Arc<Queue>,
    (mask, is_tree): (WatchMask, bool),
) -> Result<WatchId> {
    if mask == WatchMask::empty() || mask.contains(WatchMask::MASK_ADD | WatchMask::MASK_CREATE) {
        return Err(Errno::EINVAL.into());
    }
    let query = Query { follow: query.follow && !mask.contains(WatchMask::DONT_FOLLOW), ..*query };
    retrying(true, |attempt| {
        let resolved = resolve(task, &query.for_change(), attempt)?;
        let (op, entry) = (resolved.begin_call()?, &resolved.place.entry);
        if mask.contains(WatchMask::ONLYDIR) && !entry.is_dir() {
            return Err(Errno::ENOTDIR.into());
        }
        let is_tree = is_tree && entry.is_dir();
        let want = if is_tree { Access::READ | Access::EXECUTE } else { Access::READ };
        check_access(&op, entry, &resolved.exact_attributes(&op)?, want)?;
        let viewer = is_tree.then(|| Viewer {
            caller: resolved.context.caller.clone(),
            mount_points: Context::namespace(resolved.context.held()).points.clone(),
        });
        // `op` is still alive, so a forced unmount cannot shut the filesystem down before the watch is there.
        let id = add_watch(queue, &resolved.place, mask, viewer)?;
        drop(op);
        resolved.place.sb().watched.take_effect();
        Ok(id)
    })
}
