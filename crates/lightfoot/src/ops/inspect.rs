//! The calls that change nothing: `stat`, `access`, `readlink`, `realpath` and the like. All but `statfs`
//! are a [`Rule`], and when warm run wholly inside the walk's read section.

use crate::mount::{Place, Printed};
use crate::node::LinkRef;
use crate::types::{Access, Errno, FileType, Metadata, Packed, Result, Statistics};
use crate::walk::{ContextCell, Query, Rule, WalkEnd, check_privacy, inspect, resolve, retrying};

#[inline(always)]
pub(crate) fn stat(task: &ContextCell, query: &Query) -> Result<Metadata> {
    inspect(task, query, Stat)
}

struct Stat;

impl Rule for Stat {
    type Output = Metadata;

    #[inline(always)]
    fn apply<'a, E: WalkEnd<'a>>(&self, end: &mut E) -> Result<Metadata, E::Error> {
        Ok(Metadata { packed: end.attributes()?, dev: end.place().sb().dev })
    }
}

pub(crate) fn access(task: &ContextCell, query: &Query, want: Access) -> Result<()> {
    inspect(task, query, MayAccess(want))
}

struct MayAccess(Access);

impl Rule for MayAccess {
    type Output = ();

    #[inline(always)]
    fn apply<'a, E: WalkEnd<'a>>(&self, end: &mut E) -> Result<(), E::Error> {
        let (at, want) = (end.place(), self.0);
        let file_type = at.node().file_type();
        if want.contains(Access::EXECUTE)
            && file_type.is_file()
            && at.mount.walk_options().is_no_exec()
        {
            return Err(Errno::EACCES.into());
        }
        // Writing to a device or a FIFO does not change the filesystem.
        let changes = want.contains(Access::WRITE)
            && matches!(file_type, FileType::File | FileType::Directory | FileType::Symlink);
        // A read-only filesystem refuses before the mode bits are looked at, a read-only mount after.
        if changes && at.sb().protocol.is_read_only() {
            return Err(Errno::EROFS.into());
        }
        end.check_access(want)?;
        if changes && at.mount.is_read_only() { Err(Errno::EROFS.into()) } else { Ok(()) }
    }
}

pub(crate) fn read_link(task: &ContextCell, query: &Query) -> Result<Vec<u8>> {
    inspect(task, query, ReadLink { has_path: query.path.is_some() })
}

struct ReadLink {
    has_path: bool,
}

impl Rule for ReadLink {
    type Output = Vec<u8>;

    #[inline(always)]
    fn apply<'a, E: WalkEnd<'a>>(&self, end: &mut E) -> Result<Vec<u8>, E::Error> {
        let link = end.place();
        if !link.entry.is_symlink() {
            // ENOENT is Linux's answer for an empty path on something that is no link.
            return Err(if self.has_path { Errno::EINVAL } else { Errno::ENOENT }.into());
        }
        if !Packed::is_public(link.node().word(Packed::SUMMARY)) {
            check_privacy(&end.rights()?, end.context().credentials())?;
        }
        Ok(match link.node().link().ok_or(Errno::EIO)? {
            LinkRef::Text(text) => text.to_vec(),
            LinkRef::Caller(which) => end.context().text(which).to_vec(),
            LinkRef::Jump(_) => as_link_text(end.print_link_target()?),
        })
    }
}

fn as_link_text(mut printed: Printed) -> Vec<u8> {
    if printed.is_deleted {
        printed.path.extend_from_slice(b" (deleted)");
    }
    printed.path
}

/// The path from the task's root. ENOENT if there is none.
pub(crate) fn real_path(task: &ContextCell, query: &Query) -> Result<Vec<u8>> {
    inspect(task, query, RealPath(query.path))
}

/// The rule for `realpath`. It has the path that was asked about, which is the answer if it is canonical.
struct RealPath<'p>(Option<&'p [u8]>);

impl Rule for RealPath<'_> {
    type Output = Vec<u8>;

    #[inline(always)]
    fn apply<'a, E: WalkEnd<'a>>(&self, end: &mut E) -> Result<Vec<u8>, E::Error> {
        if let Some(path) = self.0.filter(|_| end.is_canonical()) {
            return Ok(path.to_vec());
        }
        let printed = end.print()?;
        // The file has just lost the name that it was found by, and another file may have that name by now.
        if printed.is_deleted && end.came_by_name() {
            return Err(end.restart());
        }
        end.confirm_mount()?;
        // The root of a bind mount is named by its mount point, even if the bind's source was removed.
        let is_named_by_point =
            end.place().is_mount_root() && self.0.is_some_and(|path| path != b".");
        if printed.is_unreachable || printed.is_deleted && !is_named_by_point {
            return Err(Errno::ENOENT.into());
        }
        Ok(printed.path)
    }
}

/// The text that a magic link to the place would have.
pub(crate) fn describe(task: &ContextCell, query: &Query) -> Result<Vec<u8>> {
    inspect(task, query, Describe)
}

struct Describe;

impl Rule for Describe {
    type Output = Vec<u8>;

    fn apply<'a, E: WalkEnd<'a>>(&self, end: &mut E) -> Result<Vec<u8>, E::Error> {
        end.print().map(as_link_text)
    }
}

pub(crate) fn place(task: &ContextCell, query: &Query) -> Result<Place> {
    inspect(task, query, Hold)
}

struct Hold;

impl Rule for Hold {
    type Output = Place;

    #[inline(always)]
    fn apply<'a, E: WalkEnd<'a>>(&self, end: &mut E) -> Result<Place, E::Error> {
        end.hold()
    }
}

pub(crate) fn statistics(task: &ContextCell, query: &Query) -> Result<Statistics> {
    retrying(false, |attempt| {
        let resolved = resolve(task, query, attempt)?;
        let op = resolved.begin_call()?;
        let statistics = op.driver.statistics(&op.call, op.target(&resolved.place.entry).arg())?;
        let read_only = statistics.read_only || resolved.place.mount.peek().is_read_only();
        Ok(Statistics { read_only, ..statistics })
    })
}
