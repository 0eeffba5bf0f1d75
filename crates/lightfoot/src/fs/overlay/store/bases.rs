//! Bases, and removing the files that nothing refers to any more.
//!
//! A *base* is a copy of a lower text file as it was when the program changed it. It is the common
//! ancestor in a three-way merge, and is named by the digest of its contents.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;

use super::state::State;
use super::{APPLIES, Store, hex_name};
use crate::fs::overlay::digest::digest;
use crate::types::Result;

const BASE: &str = "base-";
/// The limit for all bases together.
const MAX_BASE_BYTES: u64 = 256 << 20;

pub(super) fn base_name(contents: u64) -> String {
    format!("{BASE}{}", hex_name(contents))
}

fn space(len: u64) -> u64 {
    len.next_multiple_of(4096).max(512)
}

impl State {
    /// The numbers in the names of the data files and bases that this state refers to.
    pub(crate) fn stored(&self) -> impl Iterator<Item = u64> {
        let bases = self.all_entries().filter_map(|(_, _, entry)| entry.was?.contents);
        self.records().filter_map(|record| record.1.data).chain(bases)
    }
}

impl Store {
    pub(crate) fn has_base(&self, contents: u64) -> bool {
        self.files.get().is_some_and(|files| files.exists(base_name(contents)).unwrap_or(false))
    }

    /// Stores a base, unless there is no room. It needs no sync: a damaged base does not match its
    /// name, and is ignored.
    pub(crate) fn add_base(&self, contents: u64, bytes: &[u8]) {
        let (name, space) = (base_name(contents), space(bytes.len() as u64));
        if self.used_by_bases.load(Relaxed) + space <= MAX_BASE_BYTES.min(self.max_bytes())
            && let Ok(mut file) = self.create_named(&name)
        {
            match std::io::Write::write_all(&mut file, bytes) {
                Ok(()) => drop(self.used_by_bases.fetch_add(space, Relaxed)),
                Err(_) => drop(self.files().remove_file(name)),
            }
        }
    }

    pub(crate) fn read_base(&self, contents: u64) -> Option<Vec<u8>> {
        let bytes = self.files.get()?.read(base_name(contents)).ok()?;
        (digest(0, &bytes) == contents).then_some(bytes)
    }

    /// Removes the data and bases whose numbers are not `wanted`. With `spares_shared`, it keeps those that a checkpoint
    /// may need too. No change may be under way.
    pub(crate) fn sweep(&self, wanted: &HashSet<u64>, spares_shared: bool) -> Result<()> {
        if let Some(shared) = &self.shared {
            shared.handles.lock().retain(|id, _| wanted.contains(&id));
        }
        let Some(files) = self.files.get() else { return Ok(()) };
        let mut used_by_bases = 0;
        for (name, _) in self.data_dir()?.names()? {
            let text = str::from_utf8(&name).unwrap_or_default();
            let id = u64::from_str_radix(text.trim_start_matches(BASE), 16);
            // The bases of checkpoints must leave room for new ones.
            let is_spared = |id| {
                spares_shared
                    && if text.starts_with(BASE) {
                        used_by_bases < MAX_BASE_BYTES / 2
                    } else {
                        self.is_shared(id)
                    }
            };
            if text != APPLIES && !id.is_ok_and(|id| wanted.contains(&id) || is_spared(id)) {
                files.remove_file(&name)?;
            } else if text.starts_with(BASE) {
                used_by_bases += space(files.metadata(&name)?.len());
            }
        }
        self.used_by_bases.store(used_by_bases, Relaxed);
        Ok(())
    }
}
