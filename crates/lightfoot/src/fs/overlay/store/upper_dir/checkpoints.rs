//! The directory `checkpoints`: the list of them, and the journals that they are in.
//!
//! A journal is only appended to, until a new one is renamed over it. So a checkpoint is a length of a journal, and
//! a hard link keeps that journal. Nothing is synced: after a power cut, a checkpoint that the journal does not reach
//! is dropped.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::{UpperAccess, UpperDir, cannot_write, refusal};
use crate::fs::host::Descriptor;
use crate::fs::overlay::store::journal::{Frame, Frames, frame, replay_until, stored_between};
use crate::fs::overlay::store::state::State;
use crate::fs::overlay::store::tally::Counts;
use crate::fs::overlay::store::wire::{Wire, structs};
use crate::fs::overlay::store::{Ino, bases::base_name, hex_name};
use crate::types::{Errno, Result, Timestamp};

pub(super) const CHECKPOINTS: &str = "checkpoints";
const LIST: &str = "list";

#[derive(Clone, Debug, Default)]
pub(crate) struct Saved {
    pub(crate) number: u64,
    pub(crate) time: Timestamp,
    /// The name of the link to its journal, and how much of that counts.
    journal: u64,
    len: u64,
    pub(crate) last_ino: Ino,
    /// The space that the files take which were replaced or removed since the checkpoint before.
    pub(crate) displaced: u64,
    pub(crate) counts: Counts,
    pub(crate) note: Vec<u8>,
}

structs! { Saved { number, time, journal, len, last_ino, displaced, counts, note } }

#[derive(Default)]
pub(crate) struct List {
    pub(crate) all: Vec<Saved>,
    /// The length of the good frames in its file.
    len: u64,
}

impl List {
    /// The list of the directory of changes `upper`. It ends before a frame that is bad.
    pub(crate) fn read(upper: &Path) -> Result<List> {
        let file = match Descriptor::root(&upper.join(CHECKPOINTS))
            .and_then(|dir| dir.open(LIST.as_bytes()))
        {
            Err(error) if error == Errno::ENOENT => return Ok(List::default()),
            file => file?,
        };
        let (mut frames, mut all) = (Frames::new(&*file), Vec::new());
        while let Frame::Good(mut bytes) = frames.next()? {
            all.extend(Saved::take(&mut bytes));
        }
        Ok(List { all, len: frames.end() })
    }

    pub(crate) fn find(&self, number: u64) -> Option<&Saved> {
        Some(&self.all[self.all.binary_search_by_key(&number, |saved| saved.number).ok()?])
    }
}

/// Not every filesystem has hard links, and none has them to another.
fn link_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    match fs::hard_link(from, to) {
        Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::AlreadyExists) => {
            fs::copy(from, to)?;
            File::options().write(true).open(to)?.set_modified(from.metadata()?.modified()?)
        }
        linked => linked,
    }
}

impl UpperDir {
    fn checkpoint_file(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path.join(CHECKPOINTS).join(name)
    }

    /// Whether it has ever had a checkpoint. Its data files may then be another directory's too.
    pub(crate) fn may_share_data(&self) -> bool {
        self.path.join(CHECKPOINTS).exists()
    }

    fn is_in_present_journal(&self, saved: &Saved) -> bool {
        let [link, journal] =
            [self.checkpoint_file(hex_name(saved.journal)), self.path.join("journal")]
                .map(|path| path.metadata().ok().map(|file| file.ino()));
        link.is_some() && link == journal
    }

    /// Appends a checkpoint of the journal as it is now. It fills in the number and the place.
    pub(crate) fn add_checkpoint(&self, mut saved: Saved) -> Result<Saved> {
        let (journal, mut list) = (self.journal.lock(), self.checkpoints.lock());
        saved.number = list.all.last().map_or(1, |last| last.number + 1);
        saved.len = journal.as_ref().ok_or(Errno::EROFS)?.len;
        let linked = list.all.last().filter(|last| self.is_in_present_journal(last));
        saved.journal = linked.map_or(saved.number, |last| last.journal);
        let (bytes, link) =
            (frame::<Saved>([&saved]), self.checkpoint_file(hex_name(saved.journal)));
        let write = || -> io::Result<()> {
            if linked.is_none() {
                fs::create_dir_all(self.path.join(CHECKPOINTS))?;
                let _ = fs::remove_file(&link);
                link_or_copy(&self.path.join("journal"), &link)?;
            }
            let file = File::options()
                .write(true)
                .create(true)
                .truncate(false)
                .open(self.checkpoint_file(LIST))?;
            file.write_all_at(&bytes, list.len)
        };
        write().map_err(|error| cannot_write(&self.checkpoint_file(LIST), error.into()))?;
        list.len += bytes.len() as u64;
        Ok(list.all.push_mut(saved).clone())
    }

    pub(crate) fn state_at(&self, saved: &Saved) -> Result<State> {
        let file = Descriptor::root(&self.path.join(CHECKPOINTS))?
            .open(hex_name(saved.journal).as_bytes());
        file.and_then(|file| replay_until(&*file, saved.len)).map_err(|error| {
            refusal(
                error.errno(),
                &self.path,
                format_args!("cannot read checkpoint {}", saved.number),
            )
        })
    }

    /// Keeps only the checkpoints that `stays` picks, and their journals. Dropping all needs no space.
    pub(crate) fn retain_checkpoints(&self, stays: impl Fn(&Saved) -> bool) -> Result<()> {
        let mut list = self.checkpoints.lock();
        if list.all.iter().all(&stays) {
            return Ok(());
        }
        let all = Vec::from_iter(list.all.iter().filter(|saved| stays(saved)).cloned());
        let bytes = Vec::from_iter(all.iter().flat_map(|saved| frame::<Saved>([saved])));
        let [path, new] = [LIST, "list.new"].map(|name| self.checkpoint_file(name));
        let write = || {
            fs::write(&new, &bytes).and_then(|()| File::open(&new)?.sync_all())?;
            fs::rename(&new, &path)
                .and_then(|()| File::open(self.path.join(CHECKPOINTS))?.sync_all())
        };
        write().map_err(|error| cannot_write(&path, error.into()))?;
        let mut wanted = HashSet::from([path]);
        wanted.extend(all.iter().map(|saved| self.checkpoint_file(hex_name(saved.journal))));
        *list = List { all, len: bytes.len() as u64 };
        let files = fs::read_dir(self.path.join(CHECKPOINTS))?.flatten().map(|entry| entry.path());
        files.filter(|path| !wanted.contains(path)).for_each(|path| _ = fs::remove_file(path));
        Ok(())
    }

    /// Reads the list, and drops the checkpoints that lie beyond the `len` good bytes of the journal.
    pub(super) fn recover_checkpoints(&self, len: u64) -> Result<()> {
        let list = List::read(&self.path)?;
        let present = list
            .all
            .last()
            .filter(|last| self.is_in_present_journal(last))
            .map(|last| last.journal);
        *self.checkpoints.lock() = list;
        self.retain_checkpoints(|saved| Some(saved.journal) != present || saved.len <= len)
    }

    /// The numbers of the data files and bases that any checkpoint needs, and a few more.
    pub(crate) fn stored_by_checkpoints(&self) -> Result<HashSet<u64>> {
        let mut spans = BTreeMap::<u64, (Saved, u64)>::new();
        for saved in &self.checkpoints.lock().all {
            spans.entry(saved.journal).or_insert((saved.clone(), 0)).1 = saved.len;
        }
        let mut wanted = HashSet::new();
        for (journal, (first, end)) in spans {
            wanted.extend(self.state_at(&first)?.stored());
            let file = Descriptor::root(&self.path.join(CHECKPOINTS))?
                .open(hex_name(journal).as_bytes())?;
            stored_between(&*file, first.len..end, &mut wanted)?;
        }
        Ok(wanted)
    }

    /// Makes a directory of changes at `path` that has `state`, and links to this one's data files. The journal comes
    /// last, so after a kill this can be repeated.
    pub(crate) fn branch(&self, state: &State, path: &Path) -> Result<()> {
        let branch = UpperDir::claim(path, UpperAccess::Change, true)?;
        if branch.read()?.is_some() {
            return Err(refusal(Errno::EEXIST, path, "has changes already"));
        }
        let fill = || -> io::Result<()> {
            ["data", CHECKPOINTS].iter().try_for_each(|dir| fs::create_dir_all(path.join(dir)))?;
            let data =
                state.records().filter_map(|record| record.1.data).map(|id| (hex_name(id), true));
            let bases = state.all_entries().filter_map(|(_, _, entry)| entry.was?.contents);
            for (name, is_needed) in data.chain(bases.map(|base| (base_name(base), false))) {
                let [from, to] = [&*self.path, path].map(|upper| upper.join("data").join(&name));
                let _ = fs::remove_file(&to);
                link_or_copy(&from, &to)
                    .or_else(|error| if is_needed { Err(error) } else { Ok(()) })?;
            }
            let _ = fs::copy(self.path.join("reads"), path.join("reads"));
            Ok(())
        };
        fill().map_err(|error| cannot_write(path, error.into()))?;
        branch.rewrite(state).map(drop)
    }
}
