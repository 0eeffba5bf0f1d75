//! The file `reads`, which keeps how the lower files were when the program opened them. With it, a
//! file that one run reads and the next run changes is still judged against the version that was
//! read.
//!
//! It is apart from the journal because it grows with everything that is read, and a diff does not
//! need it.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use crate::fs::disk::DiskFile;
use crate::fs::overlay::store::fingerprint::Fingerprint;
use crate::fs::overlay::store::format1::Format1;
use crate::fs::overlay::store::journal::{Frame, Frames, frame, write_list};
use crate::fs::overlay::store::reads::{LastRead, ReadEntry};
use crate::fs::overlay::store::wire::Wire;
use crate::types::{Errno, RenameMode, Result};

pub(super) const READS_NAMES: [&str; 4] = [NAME, NEW_NAME, FORMAT_1_NAME, "opened.new"];
const NAME: &str = "reads";
const NEW_NAME: &str = "reads.new";
const FORMAT_1_NAME: &str = "opened";

pub(super) struct ReadsFile(File);

/// Calls `take` with each entry. Returns how many there were, or `None` if the file ends in a bad
/// frame.
fn read<T: Wire>(dir: &dyn DiskFile, name: &str, mut take: impl FnMut(T)) -> Result<Option<usize>> {
    let file = match dir.open(name.as_bytes()) {
        Err(error) if error == Errno::ENOENT => return Ok(Some(0)),
        file => file?,
    };
    let (mut frames, mut count) = (Frames::new(&*file), 0);
    while let Frame::Good(mut entries) = frames.next()? {
        count += std::iter::from_fn(|| T::take(&mut entries)).map(&mut take).count();
    }
    Ok((frames.end == file.status()?.attributes.size).then_some(count))
}

fn rewrite(dir: &dyn DiskFile, all: &HashMap<u64, LastRead>) -> Result<()> {
    dir.remove_all(NEW_NAME.as_bytes())?;
    let file = dir.create(NEW_NAME.as_bytes())?;
    write_list::<ReadEntry>(&*file, 0, all.iter().map(|(&key, entry)| (key, Some(entry.clone()))))?;
    file.sync()?;
    dir.rename(NEW_NAME.as_bytes(), dir, NAME.as_bytes(), RenameMode::Replace)?;
    dir.remove_all(FORMAT_1_NAME.as_bytes())
}

/// The last read of each file, and whether the file is due to be compacted.
pub(super) fn read_all(dir: &dyn DiskFile) -> Result<(HashMap<u64, LastRead>, bool)> {
    let mut all = HashMap::new();
    let mut take = |(key, entry): ReadEntry| {
        _ = match entry {
            Some(entry) => all.insert(key, entry),
            None => all.remove(&key),
        }
    };
    let earlier =
        read(dir, FORMAT_1_NAME, |(key, fingerprint): (u64, Option<Format1<Fingerprint>>)| {
            take((
                key,
                fingerprint.map(|fingerprint| LastRead {
                    fingerprint: fingerprint.0,
                    path: Vec::new(),
                    predates_reset: false,
                }),
            ));
        })?;
    let count = read(dir, NAME, take)?;
    let is_due = earlier != Some(0) || count.is_none_or(|count| count > 2 * all.len());
    Ok((all, is_due))
}

impl ReadsFile {
    /// Reads the file, and compacts it if that is due. The file to append to is `None` if the disk
    /// has no room for it.
    pub(super) fn load(
        dir: &dyn DiskFile,
        path: &Path,
    ) -> Result<(Option<ReadsFile>, HashMap<u64, LastRead>)> {
        let (all, is_due) = read_all(dir)?;
        if is_due && rewrite(dir, &all).is_err() {
            let _ = dir.remove_all(NEW_NAME.as_bytes());
        }
        Ok((
            File::options().append(true).create(true).open(path.join(NAME)).ok().map(ReadsFile),
            all,
        ))
    }

    /// Callers must take turns. A failure is not reported, because opening a file for reading has
    /// to work with no space left.
    pub(super) fn append(&self, entries: &[ReadEntry]) {
        let (mut file, bytes) = (&self.0, frame::<ReadEntry>(entries));
        if let Ok(part) = file.write(&bytes)
            && part < bytes.len()
        {
            let _ = file.metadata().and_then(|now| file.set_len(now.len() - part as u64));
        }
    }
}
