//! Making a new disk from the changes that were kept.

use std::collections::{BTreeMap, HashMap};

use lightfoot::backend::Changes;
use lightfoot::{
    Allocate, Errno, File, FileFlags, FileType, Handle, OpenOptions, Permissions, Result, SetTime,
    Task, Tmpfs, XattrMode,
};

use super::choice::Fate;
use super::log::{Change, Ino, Log, NewFile};
use super::{Disk, Recorder};

/// A file of the new disk, and the attributes that it is to end with.
struct Rebuilt {
    handle: Handle,
    data: Option<File>,
    len: u64,
    attributes: lightfoot::backend::Attributes,
    xattrs: BTreeMap<Vec<u8>, Vec<u8>>,
}

pub(super) fn rebuild(tmpfs: Tmpfs, log: &Log, fates: &[Fate]) -> Result<(Task, Recorder)> {
    let disk = Disk::on(tmpfs);
    let (recorder, task) = (disk.recorder(), Task::new(disk));
    let kept = || log.steps.iter().zip(fates).filter(|(_, fate)| **fate != Fate::Lost);
    let mut dirs = HashMap::<Ino, BTreeMap<&[u8], Ino>>::new();
    for (step, _) in kept() {
        let Change::Names(names) = &step.change else { continue };
        for ((dir, name), ino) in names {
            let dir = dirs.entry(*dir).or_default();
            match ino {
                Some(ino) => dir.insert(name, *ino),
                None => dir.remove(&name[..]),
            };
        }
    }
    let mut files = make_all(&task, log, &dirs)?;
    kept().try_for_each(|(step, fate)| replay(&mut files, &step.change, fate))?;
    files.values().try_for_each(|file| file.finish(&task))?;
    let first_step = recorder.sync();
    Ok((task, Recorder { first_step, ..recorder }))
}

/// Makes each file that a name leads to, empty.
fn make_all(
    task: &Task,
    log: &Log,
    dirs: &HashMap<Ino, BTreeMap<&[u8], Ino>>,
) -> Result<BTreeMap<Ino, Rebuilt>> {
    let mut files =
        BTreeMap::from([(log.root, Rebuilt::new(task.handle("/")?, None, &log.files[&log.root]))]);
    let mut pending = vec![log.root];
    while let Some(dir) = pending.pop() {
        let handle = files[&dir].handle.clone();
        for (name, ino) in dirs.get(&dir).into_iter().flatten() {
            let (at, new, mut data) = (handle.at(name).follow(false), &log.files[ino], None);
            if let Some(known) = files.get(ino) {
                task.hard_link(&known.handle, at)?;
                continue;
            }
            match new.attributes.file_type {
                FileType::File => {
                    data =
                        Some(task.open_with(at, OpenOptions::new().write(true).create_new(true))?)
                }
                FileType::Directory => task.create_dir(at).map(|()| pending.push(*ino))?,
                FileType::Symlink => task.symlink(&new.target, at)?,
                other => task.make_node(at, other, 0, new.attributes.rdev)?,
            }
            files.insert(*ino, Rebuilt::new(task.handle(at)?, data, new));
        }
    }
    Ok(files)
}

fn replay(files: &mut BTreeMap<Ino, Rebuilt>, change: &Change, fate: &Fate) -> Result<()> {
    let Some(file) = change.file().and_then(|ino| files.get_mut(&ino)) else { return Ok(()) };
    let open = || file.data.as_ref().ok_or(Errno::EINVAL);
    match change {
        Change::Write { offset, data, grows, .. } => {
            let whole = *offset..offset + data.len() as u64;
            let (parts, has_length) = match fate {
                Fate::Torn { parts, has_length } => (&parts[..], *has_length),
                _ => (std::slice::from_ref(&whole), *grows),
            };
            for part in parts {
                open()?.write_all_at(
                    &data[(part.start - offset) as usize..(part.end - offset) as usize],
                    part.start,
                )?;
            }
            file.len = if has_length { whole.end } else { file.len };
        }
        Change::Resize(_, len) => file.len = open()?.set_len(*len).map(|()| *len)?,
        Change::Punch(_, range) => {
            open()?.allocate(Allocate::PunchHole, range.start, range.end - range.start)?
        }
        Change::Attributes(_, changes) => file.set(changes),
        Change::Xattr(_, name, Some(value)) => {
            drop(file.xattrs.insert(name.clone(), value.clone()))
        }
        Change::Xattr(_, name, None) => drop(file.xattrs.remove(name)),
        // Writes and reads change the times with no step of their own.
        Change::Sync(_, Some(synced)) => {
            (file.attributes.accessed, file.attributes.modified) =
                (synced.accessed, synced.modified);
        }
        Change::Names(_) | Change::Sync(_, None) | Change::SyncAll => {}
    }
    Ok(())
}

impl Change {
    /// The file whose data or attributes it is about.
    pub(super) fn file(&self) -> Option<Ino> {
        match self {
            Change::Write { ino, .. }
            | Change::Resize(ino, _)
            | Change::Punch(ino, _)
            | Change::Attributes(ino, _)
            | Change::Xattr(ino, ..)
            | Change::Sync(ino, _) => Some(*ino),
            Change::Names(_) | Change::SyncAll => None,
        }
    }
}

impl Rebuilt {
    fn new(handle: Handle, data: Option<File>, new: &NewFile) -> Rebuilt {
        let xattrs =
            new.xattrs.iter().map(|(name, value)| (name.to_vec(), value.clone())).collect();
        Rebuilt { handle, data, len: 0, attributes: new.attributes, xattrs }
    }

    fn set(&mut self, changes: &Changes) {
        let own = &mut self.attributes;
        let time = |new, old| if let SetTime::To(time) = new { time } else { old };
        (own.uid, own.gid) = (changes.uid.unwrap_or(own.uid), changes.gid.unwrap_or(own.gid));
        (own.mode, own.flags) =
            (changes.mode.unwrap_or(own.mode), changes.flags.unwrap_or(own.flags));
        (own.accessed, own.modified) =
            (time(changes.accessed, own.accessed), time(changes.modified, own.modified));
    }

    /// The order is such that no attribute undoes or forbids a later one.
    fn finish(&self, task: &Task) -> Result<()> {
        let (file, attributes) = (&self.handle, &self.attributes);
        self.data.as_ref().map(|data| data.set_len(self.len)).transpose()?;
        task.chown(file, Some(attributes.uid), Some(attributes.gid))?;
        self.xattrs
            .iter()
            .try_for_each(|(name, value)| task.set_xattr(file, name, value, XattrMode::Set))?;
        if !attributes.file_type.is_symlink() {
            task.set_permissions(file, Permissions::from_mode(attributes.mode))?;
        }
        task.set_times(file, SetTime::To(attributes.accessed), SetTime::To(attributes.modified))?;
        if attributes.flags == FileFlags::empty()
            || !matches!(attributes.file_type, FileType::File | FileType::Directory)
        {
            return Ok(());
        }
        task.set_file_flags(file, attributes.flags)
    }
}
