//! The members by which a container layer removes what earlier layers have added.
//!
//! `.wh.NAME` removes `NAME`, and `.wh..wh..opq` all that is in its directory. Wherever in the archive they come,
//! they spare what their own layer adds.

use std::collections::HashSet;
use std::io::Read;

use lightfoot::{Errno, Handle, Result};

use super::Unpacker;
use crate::member::malformed;

/// What follows `.wh.` in the name that empties a directory.
const OPAQUE: &[u8] = b".wh..opq";

/// A directory's device and inode numbers. A path would not do, since symlinks give a directory several.
type DirId = (u64, u64);

/// What the layer has added so far.
#[derive(Default)]
pub(super) struct Added {
    names: HashSet<(DirId, Vec<u8>)>,
    /// The directories above those names.
    above: HashSet<DirId>,
    /// The directories that have nothing left of earlier layers.
    swept: HashSet<DirId>,
}

impl<R: Read> Unpacker<'_, R> {
    fn id(&self, dir: &Handle) -> Result<DirId> {
        self.task.metadata(dir).map(|found| (found.dev(), found.ino()))
    }

    pub(super) fn note_added(&mut self, dir: &Handle, name: &[u8]) -> Result<()> {
        let (mut dir, mut id) = (dir.clone(), self.id(dir)?);
        self.added.names.insert((id, name.to_vec()));
        while !dir.is_same_file(&self.top) && self.added.above.insert(id) {
            dir = self.task.handle(dir.at(".."))?;
            id = self.id(&dir)?;
        }
        Ok(())
    }

    /// `name` is the whiteout's, without `.wh.`.
    pub(super) fn white_out(&mut self, dir: &[u8], name: &[u8]) -> Result<()> {
        if matches!(name, b"" | b"." | b"..") {
            return Err(malformed("it is a whiteout of no name"));
        }
        let dir = match self.task.handle(self.inside(dir)) {
            Ok(dir) if dir.file_type().is_dir() => dir,
            Err(error) if !matches!(error.errno(), Errno::ENOENT | Errno::ENOTDIR) => {
                return Err(error);
            }
            _ => return Ok(()),
        };
        let mut pending = Vec::from_iter(if name == OPAQUE {
            Some(dir)
        } else {
            self.remove_earlier(&dir, name)?
        });
        while let Some(dir) = pending.pop() {
            if self.added.swept.insert(self.id(&dir)?) {
                for entry in self.task.read_dir(&dir)?.collect::<Result<Vec<_>>>()? {
                    pending.extend(self.remove_earlier(&dir, entry.name())?);
                }
            }
        }
        Ok(())
    }

    /// Removes `name`, unless the layer needs it. If that is a directory, it is returned to be swept.
    fn remove_earlier(&mut self, dir: &Handle, name: &[u8]) -> Result<Option<Handle>> {
        let at = dir.at(name).follow(false);
        let found = match self.task.handle(at) {
            Err(error) if error == Errno::ENOENT => return Ok(None),
            found => found?,
        };
        let is_dir = found.file_type().is_dir();
        if self.added.names.contains(&(self.id(dir)?, name.to_vec()))
            || is_dir && self.added.above.contains(&self.id(&found)?)
        {
            return Ok(is_dir.then_some(found));
        }
        self.remove(at, found.file_type()).map(|()| None)
    }
}
