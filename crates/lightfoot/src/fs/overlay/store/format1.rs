//! The parts of `lightfoot overlay 1` that format 2 no longer writes but must read: the plan of an
//! apply, and the shorter forms of a fingerprint, a record and an entry.

use super::fingerprint::Fingerprint;
use super::record::{Ino, Op, Record, UpperEntry};
use super::wire::{Wire, enums, structs};
use crate::fs::disk::Properties;

pub(crate) type TreePath = Vec<u8>;

/// A step of an apply. A fingerprint in it is that of the file which the step expects to find. Any
/// other file is saved first.
#[derive(Clone)]
pub(crate) enum Format1Step {
    RemoveFile(TreePath, Option<Format1<Fingerprint>>),
    RemoveDir(TreePath),
    MakeDir(TreePath),
    /// Renames a temporary file, the second path, to the first.
    Put(TreePath, TreePath, Option<Format1<Fingerprint>>),
    Set(TreePath, Properties),
}

/// A new file under its temporary name, with enough to make it again if it has been lost.
#[derive(Clone)]
pub(crate) struct Temporary {
    pub(crate) path: TreePath,
    pub(crate) record: Option<Ino>,
    /// The path and identity of the lower file that it is a link to or a copy of.
    pub(crate) source: Option<(TreePath, u64)>,
    /// The identity of the temporary file.
    pub(crate) made: u64,
}

#[derive(Clone)]
pub(crate) struct Format1Plan {
    /// The paths whose changes leave the overlay at the end.
    pub(crate) selected: Vec<TreePath>,
    /// The new directories above those paths. Parents come first.
    pub(crate) directories: Vec<TreePath>,
    /// The directories whose owner needs more permission during the apply, each with its own mode.
    pub(crate) unlocked: Vec<(TreePath, u32)>,
    /// One for each `Put` step, in order.
    pub(crate) temporaries: Vec<Temporary>,
    pub(crate) steps: Vec<Format1Step>,
    /// The directory in which the apply saves the files that it overwrites, if it does.
    pub(crate) saved: TreePath,
}

structs! {
    Temporary { path, record, source, made }
    Format1Plan { selected, directories, unlocked, temporaries, steps, saved }
}

enums! {
    Format1Step {
        1 RemoveFile(path, expected),
        2 RemoveDir(path),
        3 MakeDir(path),
        4 Put(path, temporary, expected),
        5 Set(path, properties),
    }
}

impl Format1Step {
    pub(crate) fn path(&self) -> &[u8] {
        let (Format1Step::RemoveFile(path, _)
        | Format1Step::RemoveDir(path)
        | Format1Step::MakeDir(path)
        | Format1Step::Put(path, ..)
        | Format1Step::Set(path, _)) = self;
        path
    }
}

impl Format1Plan {
    /// The path that each temporary file is renamed to.
    pub(crate) fn targets(&self) -> Vec<TreePath> {
        self.steps
            .iter()
            .filter(|step| matches!(step, Format1Step::Put(..)))
            .map(|step| step.path().to_vec())
            .collect()
    }
}

/// A value with the fields that format 1 gave it.
#[derive(Clone, Copy)]
pub(crate) struct Format1<T>(pub(crate) T);

impl Wire for Format1<Fingerprint> {
    fn put(&self, out: &mut Vec<u8>) {
        let Fingerprint { is_dir, fields, changed, contents, .. } = self.0;
        ((is_dir, fields), (changed, contents)).put(out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        let ((is_dir, fields), (changed, contents)) = Wire::take(input)?;
        let fingerprint =
            Fingerprint { is_dir, fields, changed, contents, ..Fingerprint::default() };
        Some(Format1(Fingerprint { is_racy: contents.is_some(), ..fingerprint }))
    }
}

pub(super) const RECORD_TAG: u8 = 2;

/// The steps that go with a record of format 1, to note that it lacks the file's ACLs and flags.
#[cfg(target_os = "linux")]
pub(super) fn unrecorded_notes(op: &Op, root: Ino) -> Vec<Op> {
    let note =
        |ino, is_set: bool| Op::Xattr(ino, super::UNRECORDED.to_vec(), is_set.then_some(None));
    match op {
        Op::Record(ino, Some(record)) if record.is_whole() => {
            vec![note(*ino, true), note(root, true)]
        }
        Op::Record(ino, _) if *ino != root => vec![note(*ino, false)],
        _ => Vec::new(),
    }
}

/// Reads the steps with tags 2 and 3: a record and an entry, without the fields that they have
/// gained since.
pub(super) fn format_1_op(tag: u8, input: &mut &[u8]) -> Option<Op> {
    let ino = u64::take(input)?;
    match tag {
        RECORD_TAG => {
            let fields: Option<(_, (_, (bool, _)))> = Wire::take(input)?;
            let record =
                |((generation, attributes), (((own, origin), path_hash), (has_data, target)))| {
                    let data = bool::then_some(has_data, ino);
                    Record {
                        generation,
                        attributes,
                        own,
                        origin,
                        path_hash,
                        data,
                        ctime_digest: 0,
                        target,
                    }
                };
            Some(Op::Record(ino, fields.map(record)))
        }
        3 => {
            let (name, fields): (_, Option<(_, (_, _))>) = Wire::take(input)?;
            let fingerprint = |was: Option<Format1<Fingerprint>>| was.map(|was| was.0);
            let entry = fields.map(|(node, (was, origin))| UpperEntry {
                node,
                was: fingerprint(was),
                origin,
            });
            Some(Op::Entry(ino, name, entry))
        }
        _ => None,
    }
}
