//! Copying a tree from one task's namespace to another's.
//!
//! Below the top, both sides are reached one name at a time from a handle, with no symlink followed.

mod acls;
mod object;
mod options;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use acls::{Destination, acl_of};
pub use options::{Copied, CopyOptions};

use super::convenience::{Blame, joined};
use super::{DirEntry, Handle, Location, Task, ToLocation};
use crate::types::{AclKind, Errno, Error, FileFlags, Metadata, Permissions, Result};

/// The modes of a file and of a directory until they are filled. Nobody has a use for either, so a later copy can tell
/// that one which was killed has left them.
const UNFINISHED_FILE: u32 = 0o300;
const UNFINISHED_DIR: u32 = 0o1700;

fn is_unfinished(copy: &Metadata) -> bool {
    copy.mode() & 0o1777 == if copy.is_dir() { UNFINISHED_DIR } else { UNFINISHED_FILE }
}

/// The state of one call of [`Task::copy_tree`].
struct Copier<'a, 'b> {
    source: &'a Task,
    target: &'a Task,
    options: CopyOptions<'b>,
    copied: Copied,
    blame: &'a Blame,
    /// The copies of each file with several names, by the original's device and inode numbers.
    linked: HashMap<(u64, u64), Vec<object::LinkedCopy>>,
    /// The copies that are to be immutable or append-only. That comes last, since it would forbid further links.
    protected: Vec<(Handle, FileFlags)>,
}

/// A directory that is being copied.
struct Level {
    from: Handle,
    dev: u64,
    to: Destination,
    /// The original's attributes, to be set on the copy once it is filled. `None` if the copy existed
    /// before.
    original: Option<Metadata>,
    /// The names still to copy, last first, and the name that is being copied.
    rest: Vec<Vec<u8>>,
    name: Vec<u8>,
}

/// Only a target that folds case can have a name that an exclusive copy is about to make.
fn taken() -> Error {
    Error::with_reason(Errno::EEXIST, "another name differs from it only in case")
}

fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

impl Task {
    /// Copies the file or tree `from` so that `target` has it at `to`. It keeps symlinks, hard
    /// links, modes, times, holes, and ACLs and `user.` attributes where the target has them. A symlink at
    /// the end of `from` is copied, unless the location says to follow it.
    ///
    /// A copy grants no more than its original. It inherits no ACL from its new directory, and if it
    /// cannot have the original's, its mode is narrowed.
    ///
    /// Nothing outside `to` is written. A directory that exists is added to, and keeps its owner
    /// and mode. Any other name that exists is replaced in one step, or on failure left as it was;
    /// a regular file passes its owner, mode, ACL, flags and other attributes on to its replacement.
    /// What an earlier copy has left unfinished, with the mode 300 or 1700, counts as new.
    ///
    /// # Errors
    /// The first that happens, with the [path](Error::path) of the original or of the copy, whichever has failed.
    /// What was copied before it stays.
    /// EINVAL if `to` lies in `from`.
    pub fn copy_tree(
        &self,
        from: impl ToLocation,
        target: &Task,
        to: impl ToLocation,
        options: CopyOptions,
    ) -> Result<Copied> {
        let (copied, linked, mut levels) = (Copied::default(), HashMap::new(), Vec::new());
        let (from, to, blame) = (from.to_location(), to.to_location(), &Blame::default());
        let mut copier =
            Copier { source: self, target, options, copied, blame, linked, protected: Vec::new() };
        let done = copier.run(from, to, &mut levels).and_then(|()| {
            copier
                .protected
                .iter()
                .try_for_each(|(copy, flags)| target.set_file_flags(copy, *flags))
        });
        done.map(|()| copier.copied).map_err(|error| {
            let (what, top) = if blame.is_on_source() {
                ("cannot be copied", from)
            } else {
                ("cannot be written", to)
            };
            let path = joined(top.path(), levels.iter().map(|level| &level.name[..]));
            error.in_context(what).with_paths([Some(&path), None])
        })
    }
}

impl Copier<'_, '_> {
    fn run(&mut self, from: Location, to: Location, levels: &mut Vec<Level>) -> Result<()> {
        let top = self.blame.source(self.source.handle(from.follow(from.query(false).follow)))?;
        if !top.file_type().is_dir() {
            let path = to.path();
            let (dir, name) =
                path.split_at(path.iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1));
            if matches!(name, b"" | b"." | b"..") {
                return Err(self.target.metadata(to).err().unwrap_or(Errno::EISDIR.into()));
            }
            let dir = self.target.handle(to.with_path(&[dir, b"."].concat()).follow(true))?;
            return self.copy_object(&top, &self.destination(dir)?, name);
        }
        let copy = levels.push_mut(self.enter(top, to, None)?).to.dir.clone();
        let copy = (&copy, &self.target.metadata(&copy)?);
        while let Some(level) = levels.last_mut() {
            let Some(name) = level.rest.pop() else {
                let Level { from, to, original, .. } = levels.pop().expect("there is a last");
                original
                    .map(|original| self.finish(&from, &original, &to.dir, None, to.passes_acl_on))
                    .transpose()?;
                continue;
            };
            level.name = name;
            let from =
                self.blame.source(self.source.handle(level.from.at(&level.name).follow(false)))?;
            if !from.file_type().is_dir() {
                self.copy_object(&from, &level.to, &level.name)?;
            } else if self.is_the_copy(&from, copy)? {
                return self
                    .blame
                    .source(Err(Error::with_reason(Errno::EINVAL, "it is the copy itself")));
            } else {
                let below =
                    self.enter(from, level.to.dir.at(&level.name).follow(false), Some(level.dev))?;
                levels.push(below);
            }
        }
        Ok(())
    }

    /// Whether `dir` is the top of the copy, which must not be copied into itself. An overlay or a second
    /// host mount shows a directory under another device number. So if `dir` only resembles the copy, this
    /// makes a temporary name in the copy and looks for it in `dir`.
    fn is_the_copy(&self, dir: &Handle, (copy, known): (&Handle, &Metadata)) -> Result<bool> {
        let found = self.blame.source(self.source.metadata(dir))?;
        let is_twin = found.created().ok().is_some_and(|born| known.created().ok() == Some(born));
        if found.dev() == known.dev() || found.ino() != known.ino() && !is_twin {
            return Ok(identity(&found) == identity(known));
        }
        let mark = format!(".lightfoot-copy-{:x}", RandomState::new().hash_one(0));
        if self.target.create_dir(copy.at(&mark)).is_err() {
            return Ok(false);
        }
        let is_mark =
            |entry: Result<DirEntry>| entry.is_ok_and(|entry| entry.name() == mark.as_bytes());
        let shows = self.source.read_dir(dir).map(|mut entries| entries.any(is_mark));
        self.target.remove_dir(copy.at(&mark)).and(shows)
    }

    /// `above` is the device number of the directory that `from` is in.
    fn enter(&mut self, from: Handle, to: Location, above: Option<u64>) -> Result<Level> {
        let original = self.blame.source(self.source.metadata(&from))?;
        self.count_name()?;
        let dev = original.dev();
        let is_left_out = self.options.one_filesystem && above.is_some_and(|above| above != dev);
        let listing =
            self.blame.source((!is_left_out).then(|| self.source.read_dir(&from)).transpose())?;
        let names = listing.into_iter().flatten().map(|entry| Ok(entry?.name().to_vec()));
        let mut rest = self.blame.source(names.collect::<Result<Vec<_>>>())?;
        rest.sort_unstable_by(|one, other| other.cmp(one));
        // A server that lists each directory twice would make the copy exponential.
        rest.dedup();
        let original = match self.target.handle(to) {
            Err(error) if error == Errno::ENOENT => {
                self.target.create_dir_with_mode(to, UNFINISHED_DIR).map(|()| Some(original))?
            }
            Ok(_) if self.options.is_exclusive => return Err(taken()),
            found => self.takes_up(&found?, &original)?.then_some(original),
        };
        let to = self.target.handle(to)?;
        if !to.file_type().is_dir() {
            return Err(Error::with_reason(Errno::ENOTDIR, "something else has its name"));
        }
        Ok(Level { from, dev, to: self.destination(to)?, original, rest, name: Vec::new() })
    }

    /// Whether the existing directory `copy` is to be finished as if it were new. That is also so if an earlier copy has
    /// made it read-only, since its owner could not replace the files in it.
    fn takes_up(&self, copy: &Handle, original: &Metadata) -> Result<bool> {
        let found = self.target.metadata(copy)?;
        let is_shut = found.mode() == original.mode()
            && found.mode() & 0o200 == 0
            && (!self.options.owners
                || (found.uid(), found.gid()) == (original.uid(), original.gid()))
            && AclKind::BOTH
                .into_iter()
                .all(|kind| matches!(acl_of(self.target, copy, kind), Ok(None)));
        let open_up = || self.target.set_permissions(copy, Permissions::from_mode(UNFINISHED_DIR));
        Ok(is_unfinished(&found) || is_shut && open_up().is_ok())
    }

    fn charge(&mut self, bytes: u64) -> Result<()> {
        if self.options.max_bytes != u64::MAX {
            let too_large = || Error::with_reason(Errno::EFBIG, "the copy would pass its limit");
            self.options.max_bytes = self
                .blame
                .source(self.options.max_bytes.checked_sub(bytes).ok_or_else(too_large))?;
        }
        Ok(())
    }

    fn count_name(&mut self) -> Result<()> {
        self.charge(512)?;
        self.copied.names += 1;
        self.blame.source((self.options.progress)(&self.copied))
    }
}
