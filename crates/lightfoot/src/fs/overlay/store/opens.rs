//! The log of what the program has opened, so that one run's reading counts for the next one's change.
//!
//! It is apart from the journal because it grows with what is read, and a diff has no need of it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use super::journal::{frame, next};
use super::wire::Wire;
use crate::fs::overlay::stamp::Stamp;

type Entry = (u64, Option<Stamp>);

pub(super) struct Opens(File);

impl Opens {
    pub(super) fn load(dir: &Path) -> io::Result<(Opens, HashMap<u64, Stamp>)> {
        let (path, mut bytes) = (dir.join("opened"), Vec::new());
        let open = || File::options().read(true).append(true).create(true).open(&path);
        open()?.read_to_end(&mut bytes)?;
        let (mut all, mut rest, mut count, mut unread) =
            (HashMap::new(), &bytes[..], 0, bytes.len());
        while let Some(Ok(mut entries)) = next(&mut rest) {
            while let Some((key, stamp)) = Entry::take(&mut entries) {
                match stamp {
                    Some(stamp) => all.insert(key, stamp),
                    None => all.remove(&key),
                };
                count += 1;
            }
            unread = rest.len();
        }
        if unread > 0 || count > 2 * all.len() {
            let (new, entries) = (dir.join("opened.new"), all.iter());
            let mut file = File::create(&new)?;
            file.write_all(&frame::<Entry>(entries.map(|(&key, &stamp)| (key, Some(stamp)))))?;
            file.sync_all().and_then(|()| fs::rename(new, &path))?;
        }
        Ok((Opens(open()?), all))
    }

    /// Callers take turns. Reading has to work with no space left, so a failure is not reported.
    pub(super) fn append(&self, entries: &[Entry]) {
        let (mut file, bytes) = (&self.0, frame::<Entry>(entries));
        if let Ok(part) = file.write(&bytes)
            && part < bytes.len()
        {
            let _ = file.metadata().and_then(|now| file.set_len(now.len() - part as u64));
        }
    }
}
