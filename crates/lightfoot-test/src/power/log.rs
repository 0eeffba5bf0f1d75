//! Every change to a disk, in order, with the sync that made it durable and the changes that it cannot overtake.

use std::collections::HashMap;
use std::ops::Range;

use lightfoot::backend::{Attributes, Changes};
use lightfoot::{Errno, Error, Result};

pub(super) type Ino = u64;
/// A directory, and a name in it.
pub(super) type Entry = (Ino, Vec<u8>);

/// The most memory that a log may take. Past it a change is ENOSPC.
const MAX_BYTES: usize = 1 << 30;
/// What a step takes, apart from its data.
const STEP_BYTES: usize = 512;

pub(super) struct Log {
    pub(super) root: Ino,
    /// Each file as it was made. It is on the disk once a name leads to it.
    pub(super) files: HashMap<Ino, NewFile>,
    pub(super) steps: Vec<Step>,
    bytes: usize,
    pub(super) folds_case: bool,
    /// For each file, the steps that its next sync makes durable.
    unsynced: HashMap<Ino, Vec<usize>>,
    /// The last step that changed each name, by directory.
    last_changes: HashMap<Ino, HashMap<Vec<u8>, usize>>,
    /// For each directory, its parent and the step that put it there.
    parents: HashMap<Ino, (Ino, usize)>,
    /// The last step that moved a directory to another parent.
    last_move: Option<usize>,
}

pub(super) struct NewFile {
    pub(super) attributes: Attributes,
    pub(super) target: Vec<u8>,
    pub(super) xattrs: Vec<(&'static [u8], Vec<u8>)>,
}

pub(super) struct Step {
    pub(super) change: Change,
    /// The sync that made it durable.
    pub(super) synced_by: Option<usize>,
    /// The earlier steps that have reached the disk if this one has.
    pub(super) follows: Vec<usize>,
}

pub(super) enum Change {
    /// Each name now leads to that file, or to none. They change together.
    Names(Vec<(Entry, Option<Ino>)>),
    /// `grows` says that it makes the file longer.
    Write {
        ino: Ino,
        offset: u64,
        data: Vec<u8>,
        grows: bool,
    },
    Resize(Ino, u64),
    Punch(Ino, Range<u64>),
    /// It has no size, and its times are not `Now`.
    Attributes(Ino, Changes),
    Xattr(Ino, Vec<u8>, Option<Vec<u8>>),
    /// With the file's attributes then, unless it was an `fdatasync`.
    Sync(Ino, Option<Box<Attributes>>),
    SyncAll,
}

impl Step {
    /// Whether it is durable once `steps` steps have been taken.
    pub(super) fn is_durable(&self, steps: usize) -> bool {
        self.synced_by.is_some_and(|sync| sync < steps)
    }
}

impl Log {
    pub(super) fn new(root: Attributes, folds_case: bool) -> Log {
        let file = NewFile { attributes: root, target: Vec::new(), xattrs: Vec::new() };
        Log {
            root: root.ino,
            files: HashMap::from([(root.ino, file)]),
            steps: Vec::new(),
            bytes: 0,
            unsynced: HashMap::new(),
            last_changes: HashMap::new(),
            parents: HashMap::new(),
            last_move: None,
            folds_case,
        }
    }

    /// Pays for a step that is about to be taken.
    pub(super) fn charge(&mut self, data: usize) -> Result<()> {
        if data > MAX_BYTES.saturating_sub(self.bytes) || self.bytes >= MAX_BYTES {
            return Err(Error::with_reason(
                Errno::ENOSPC,
                "the disk's record of changes has reached 1 GiB",
            ));
        }
        self.bytes += data + STEP_BYTES;
        Ok(())
    }

    pub(super) fn has_unsynced(&self, steps: usize) -> bool {
        self.steps.iter().take(steps).any(|step| !step.is_durable(steps))
    }

    /// Adds a change to a file's data or attributes.
    pub(super) fn change(&mut self, ino: Ino, change: Change) {
        self.unsynced.entry(ino).or_default().push(self.steps.len());
        self.steps.push(Step { change, synced_by: None, follows: Vec::new() });
    }

    /// Adds a change to names. `lost` is the file that loses a name by it.
    pub(super) fn change_names(&mut self, names: Vec<(Entry, Option<Ino>)>, lost: Option<Ino>) {
        let (step, mut follows) = (self.steps.len(), Vec::new());
        let crosses = names.iter().any(|other| other.0.0 != names[0].0.0);
        for &((dir, ref name), ino) in &names {
            let name =
                if self.folds_case { lightfoot::backend::folded(name) } else { name.clone() };
            follows.extend(
                self.last_changes
                    .entry(dir)
                    .or_default()
                    .insert(name, step)
                    .filter(|&last| last != step),
            );
            self.unsynced.entry(dir).or_default().push(step);
            // A file that is moved must not vanish into a directory that was never made.
            let mut above = Some(dir).filter(|_| crosses && ino.is_some());
            while let Some(&(parent, made)) = above.and_then(|dir| self.parents.get(&dir)) {
                follows.push(made);
                above = Some(parent);
            }
        }
        for &((dir, _), ino) in &names {
            if let Some(ino) = ino.filter(|ino| self.files[ino].attributes.file_type.is_dir()) {
                self.parents.insert(ino, (dir, step));
                // Out of order, two such moves could put each directory in the other.
                follows.extend(crosses.then(|| self.last_move.replace(step)).flatten());
            }
        }
        // A directory is emptied before it goes.
        follows.extend(
            lost.and_then(|dir| self.last_changes.remove(&dir))
                .into_iter()
                .flat_map(HashMap::into_values),
        );
        self.bytes += follows.len() * size_of::<usize>();
        self.steps.push(Step { change: Change::Names(names), synced_by: None, follows });
    }

    pub(super) fn sync(&mut self, ino: Ino, attributes: Option<Attributes>) {
        let (sync, mut pending) =
            (self.steps.len(), self.unsynced.remove(&ino).unwrap_or_default());
        pending.retain(|&step| {
            let step = &mut self.steps[step];
            let is_left = attributes.is_none()
                && matches!(step.change, Change::Attributes(..) | Change::Xattr(..));
            step.synced_by = step.synced_by.or(Some(sync).filter(|_| !is_left));
            is_left
        });
        self.unsynced.insert(ino, pending);
        self.add_sync(Change::Sync(ino, attributes.map(Box::new)));
    }

    pub(super) fn sync_all(&mut self) {
        let sync = self.steps.len();
        for step in self.unsynced.drain().flat_map(|(_, steps)| steps) {
            self.steps[step].synced_by.get_or_insert(sync);
        }
        self.add_sync(Change::SyncAll);
    }

    fn add_sync(&mut self, change: Change) {
        self.steps.push(Step { change, synced_by: Some(self.steps.len()), follows: Vec::new() });
    }
}
