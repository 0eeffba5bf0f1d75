//! The members by which a container layer removes what earlier layers have added.
//!
//! `.wh.NAME` removes `NAME`, and `.wh..wh..opq` all that is in its directory. Wherever in the archive they come,
//! they spare what their own layer adds.

use std::io::Read;

use lightfoot::{Errno, Handle, Result};

use super::{Unpacker, split};
use crate::member::malformed;

/// What follows `.wh.` in the name that empties a directory.
const OPAQUE: &[u8] = b".wh..opq";

impl<R: Read> Unpacker<'_, R> {
    pub(super) fn note_added(&mut self, mut path: &[u8]) {
        while !path.is_empty() && self.added.insert(path.to_vec()) {
            path = split(path).0;
        }
    }

    /// `name` is the whiteout's, without `.wh.`.
    pub(super) fn white_out(&mut self, dir: &[u8], name: &[u8]) -> Result<()> {
        if matches!(name, b"" | b"." | b"..") {
            return Err(malformed("it is a whiteout of no name"));
        }
        let handle = match self.task.handle(self.inside(dir)) {
            Ok(handle) if handle.file_type().is_dir() => handle,
            Err(error) if !matches!(error.errno(), Errno::ENOENT | Errno::ENOTDIR) => {
                return Err(error);
            }
            _ => return Ok(()),
        };
        let mut pending = vec![(handle, dir.to_vec(), (name != OPAQUE).then(|| name.to_vec()))];
        while let Some((dir, path, name)) = pending.pop() {
            for name in name.map_or_else(|| self.names(&dir), |name| Ok(vec![name]))? {
                let at = dir.at(&name).follow(false);
                let path =
                    if path.is_empty() { name.clone() } else { [&path[..], b"/", &name].concat() };
                match self.task.handle(at) {
                    Err(error) if error == Errno::ENOENT => {}
                    found if !self.added.contains(&path) => self.remove(at, found?.file_type())?,
                    found => pending.extend(
                        Some(found?)
                            .filter(|found| found.file_type().is_dir())
                            .map(|dir| (dir, path, None)),
                    ),
                }
            }
        }
        Ok(())
    }

    fn names(&self, dir: &Handle) -> Result<Vec<Vec<u8>>> {
        self.task.read_dir(dir)?.map(|entry| Ok(entry?.name().to_vec())).collect()
    }
}
