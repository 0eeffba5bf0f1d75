//! `chdir` and `chroot`.

use crate::mount::Place;
use crate::types::{Access, Errno, Result};
use crate::walk::{ContextCell, Query, check_access, resolve, retrying};

/// A directory that the task may search.
fn enterable(task: &ContextCell, query: &Query) -> Result<Place> {
    retrying(false, |attempt| {
        let arrival = resolve(task, query, attempt)?;
        if !arrival.place.entry.is_dir() {
            return Err(Errno::ENOTDIR.into());
        }
        let visit = arrival.visit()?;
        check_access(&visit, &arrival.place.entry, &arrival.attributes(&visit)?, Access::EXECUTE)?;
        drop(visit);
        Ok(arrival.place)
    })
}

pub(crate) fn chdir(task: &ContextCell, query: &Query) -> Result<()> {
    let place = enterable(task, query)?;
    task.update(|settings| settings.cwd = place);
    Ok(())
}

pub(crate) fn chroot(task: &ContextCell, query: &Query) -> Result<()> {
    let place = enterable(task, query)?;
    if !task.hold().credentials().is_privileged() {
        return Err(Errno::EPERM.into());
    }
    task.update(|settings| settings.root = place);
    Ok(())
}
