//! Where `chdir` and `chroot` may go.

use crate::mount::Place;
use crate::types::{Access, Errno, Result};
use crate::walk::{ContextCell, Query, check_access, resolve, retrying};

/// A directory that the task may search.
pub(crate) fn enterable(task: &ContextCell, query: &Query) -> Result<Place> {
    retrying(false, |attempt| {
        let resolved = resolve(task, query, attempt)?;
        if !resolved.place.entry.is_dir() {
            return Err(Errno::ENOTDIR.into());
        }
        let op = resolved.begin_call()?;
        check_access(&op, &resolved.place.entry, &resolved.attributes(&op)?, Access::EXECUTE)?;
        drop(op);
        Ok(resolved.place)
    })
}

pub(crate) fn new_root(task: &ContextCell, query: &Query) -> Result<Place> {
    let place = enterable(task, query)?;
    if !task.hold().credentials().is_privileged() {
        return Err(Errno::EPERM.into());
    }
    Ok(place)
}
