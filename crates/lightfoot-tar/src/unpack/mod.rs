//! Putting an archive's members in a task.
//!
//! A member's directory is found as if the destination were the root, so no symlink leads out of it. Its own name is
//! never followed: whatever has that name is removed, and the file is made anew.

mod attributes;
mod whiteouts;

use std::collections::HashSet;
use std::io::Read;

use lightfoot::{
    AclKind, Errno, FileFlags, FileType, Handle, Location, OpenFlags, OpenOptions, Permissions,
    Resolve, Result, Task, ToLocation,
};

use crate::member::{Kind, Member, malformed};
use crate::read::Reader;
use crate::{WHITEOUT, at_path};

/// Linux's limit on a path, with its NUL.
const PATH_MAX: usize = 4096;

/// How an archive is unpacked.
#[derive(Clone, Debug, Default)]
pub struct Unpack {
    owners: Option<bool>,
    devices: bool,
    layer: bool,
}

/// What an archive held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unpacked {
    /// Device nodes that were left out, and links to them.
    pub skipped: u64,
}

struct Unpacker<'a, R> {
    task: &'a Task,
    top: Handle,
    reader: Reader<R>,
    keeps_owners: bool,
    options: &'a Unpack,
    unpacked: Unpacked,
    /// The directory of the last member, which the next is usually in too.
    last_dir: Option<(Vec<u8>, Parent)>,
    /// Directories get their attributes last, since a mode may forbid adding names, and that changes the times.
    dirs: Vec<(Handle, Member)>,
    /// Flags come after even those.
    flagged: Vec<(Handle, FileFlags, Vec<u8>)>,
    added: whiteouts::Added,
    skipped: HashSet<Vec<u8>>,
}

#[derive(Clone)]
struct Parent {
    dir: Handle,
    has_default_acl: bool,
}

impl Unpack {
    /// With owners if the task is privileged, without devices, and not as a layer.
    pub fn new() -> Unpack {
        Unpack::default()
    }

    /// Whether files get their members' owners, and not the task. Without them they get no set-id bits, no flags and
    /// no extended attributes but `user.` ones and ACLs. Turn it off to put an archive that you do not trust on a
    /// `Host`.
    pub fn owners(self, owners: bool) -> Unpack {
        Unpack { owners: Some(owners), ..self }
    }

    /// Whether device nodes are made, and not [skipped](Unpacked::skipped).
    pub fn devices(self, devices: bool) -> Unpack {
        Unpack { devices, ..self }
    }

    /// Whether the archive is a container layer. Then its whiteouts remove what the destination has from earlier
    /// layers, and a file can replace a directory that is not empty.
    pub fn layer(self, layer: bool) -> Unpack {
        Unpack { layer, ..self }
    }

    /// Reads a tar stream into `dir`, which is made if need be. Nothing outside it is touched. The stream is read in
    /// large pieces, so perhaps past the end of the archive.
    ///
    /// # Errors
    /// The first that happens, with the member's path in the reason. The members before it stay. EINVAL if the archive
    /// is damaged, or a path has a `..`. E2BIG for a header that is too large.
    pub fn run(&self, archive: impl Read, task: &Task, dir: impl ToLocation) -> Result<Unpacked> {
        if !task.exists(&dir)? {
            task.create_dir_all(&dir)?;
        }
        let mut unpacker = Unpacker {
            task,
            top: task.handle(dir)?,
            reader: Reader::new(archive),
            keeps_owners: self.owners.unwrap_or_else(|| task.credentials().is_privileged()),
            options: self,
            unpacked: Unpacked::default(),
            last_dir: None,
            dirs: Vec::new(),
            flagged: Vec::new(),
            added: whiteouts::Added::default(),
            skipped: HashSet::new(),
        };
        let added = unpacker.add_all();
        // Even after an error, no directory is left with the mode that it was made with.
        added.and(unpacker.finish()).map(|()| unpacker.unpacked)
    }
}

/// `path` with no empty name or `.`, and so with no slash at either end.
fn tidy(path: &[u8]) -> Result<Vec<u8>> {
    let names = Vec::from_iter(
        path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b".")),
    );
    let path = names.join(&b'/');
    if names.contains(&&b".."[..]) {
        Err(malformed("its path has a `..`"))
    } else if path.len() >= PATH_MAX {
        Err(Errno::ENAMETOOLONG.into())
    } else {
        Ok(path)
    }
}

/// A tidy path's directory and last name.
fn split(path: &[u8]) -> (&[u8], &[u8]) {
    match path.iter().rposition(|&byte| byte == b'/') {
        Some(slash) => (&path[..slash], &path[slash + 1..]),
        None => (b"", path),
    }
}

impl<R: Read> Unpacker<'_, R> {
    fn add_all(&mut self) -> Result<()> {
        while let Some(mut member) = self.reader.next()? {
            match self.add(&mut member) {
                Ok(dir) => self.dirs.extend(dir.map(|dir| (dir, member))),
                Err(error) => return Err(at_path("unpack", &member.path, error)),
            }
        }
        Ok(())
    }

    fn inside<'a>(&'a self, path: &'a [u8]) -> Location<'a> {
        let path = if path.is_empty() { b"." } else { path };
        self.top.at(path).resolve(Resolve::IN_ROOT | Resolve::NO_MAGICLINKS)
    }

    /// The directory at `path`. An archive need not have members for the directories above a file.
    fn parent(&mut self, path: &[u8]) -> Result<Parent> {
        if let Some((_, parent)) = self.last_dir.as_ref().filter(|last| last.0 == path) {
            return Ok(parent.clone());
        }
        let (mut known, mut missing) = (path, Vec::new());
        let mut dir = loop {
            match self.task.handle(self.inside(known)) {
                Err(error) if error == Errno::ENOENT && !known.is_empty() => {
                    missing.push(split(known).1)
                }
                found => break found?,
            }
            known = split(known).0;
        };
        for name in missing.into_iter().rev() {
            self.task.create_dir(dir.at(name))?;
            dir = self.task.handle(dir.at(name).follow(false))?;
        }
        let has_default_acl = self.task.acl(&dir, AclKind::Default).is_ok_and(|acl| acl.is_some());
        Ok(self.last_dir.insert((path.to_vec(), Parent { dir, has_default_acl })).1.clone())
    }

    /// Returns the member's directory, if it is one.
    fn add(&mut self, member: &mut Member) -> Result<Option<Handle>> {
        member.path = tidy(&member.path)?;
        if let Kind::Link(first) = &mut member.kind {
            *first = tidy(first)?;
        }
        let (dir, name) = split(&member.path);
        if name.is_empty() {
            let is_dir = matches!(member.kind, Kind::Directory);
            return if is_dir {
                Ok(Some(self.top.clone()))
            } else {
                Err(malformed("it has no name"))
            };
        }
        let is_skipped = match &member.kind {
            Kind::Special(file_type, _) => *file_type != FileType::Fifo && !self.options.devices,
            Kind::Link(first) => self.skipped.contains(first),
            _ => false,
        };
        if is_skipped {
            self.skipped.insert(member.path.clone());
            self.unpacked.skipped += 1;
            return Ok(None);
        }
        self.skipped.remove(&member.path);
        if let Some(name) = name.strip_prefix(WHITEOUT).filter(|_| self.options.layer) {
            return self.white_out(dir, name).map(|()| None);
        }
        let parent = self.parent(dir)?;
        if self.options.layer {
            self.note_added(&parent.dir, name)?;
        }
        let at = parent.dir.at(name).follow(false);
        let made = match self.make(member, at) {
            Err(error) if error == Errno::EEXIST => self.replace(member, at)?,
            made => made?,
        };
        match (made, &member.kind) {
            (Some(file), Kind::Directory) => Ok(Some(file)),
            (Some(file), _) => {
                self.set_attributes(&file, member, parent.has_default_acl).map(|()| None)
            }
            (None, _) => Ok(None),
        }
    }

    /// Returns the new file, unless it is only a new name of one.
    fn make(&mut self, member: &Member, at: Location) -> Result<Option<Handle>> {
        let task = self.task;
        match &member.kind {
            Kind::File { len, parts } => {
                let flags = OpenFlags::WRONLY | OpenFlags::CREAT | OpenFlags::EXCL;
                let file = task.open_with(at, OpenOptions::from_flags(flags).mode(0o600))?;
                let (handle, ends_in_hole) = (
                    file.handle(),
                    parts.iter().rfind(|part| !part.is_empty()).map_or(0, |part| part.end) < *len,
                );
                let filled = self
                    .reader
                    .copy_to(&file, parts)
                    .and_then(|()| if ends_in_hole { file.set_len(*len) } else { Ok(()) });
                // Half a file must not pass for a whole one.
                return filled
                    .and(file.close())
                    .map(|()| Some(handle))
                    .inspect_err(|_| drop(task.remove_file(at)));
            }
            Kind::Link(first) => {
                return task.hard_link(self.inside(first).follow(false), at).map(|()| None);
            }
            Kind::Directory => task.create_dir_with_mode(at, 0o700)?,
            Kind::Symlink(target) => task.symlink(target, at)?,
            &Kind::Special(file_type, device) => task.make_node(at, file_type, 0o600, device)?,
        }
        task.handle(at).map(Some)
    }

    /// As [`Unpacker::make`], where the name is taken.
    fn replace(&mut self, member: &Member, at: Location) -> Result<Option<Handle>> {
        let old = self.task.handle(at)?;
        match &member.kind {
            Kind::Directory if old.file_type().is_dir() => {
                // An earlier layer may have shut the owner out. The member's mode is set at the end.
                let mode = self.task.metadata(&old)?.mode();
                if mode & 0o700 != 0o700 {
                    self.task.set_permissions(&old, Permissions::from_mode(mode | 0o700))?;
                }
                return Ok(Some(old));
            }
            // GNU tar makes a file that it is given twice a link to itself.
            Kind::Link(first)
                if self.task.handle(self.inside(first).follow(false))?.is_same_file(&old) =>
            {
                return Ok(None);
            }
            _ => self.remove(at, old.file_type())?,
        }
        self.make(member, at)
    }

    fn remove(&mut self, at: Location, file_type: FileType) -> Result<()> {
        // The way to the last directory may have led through it.
        self.last_dir.take_if(|_| !file_type.is_file());
        match file_type {
            FileType::Directory if self.options.layer => self.task.remove_dir_all(at),
            FileType::Directory => self.task.remove_dir(at),
            _ => self.task.remove_file(at),
        }
    }

    fn finish(&mut self) -> Result<()> {
        // A directory may have been replaced by a later member, or have had several, of which the last counts.
        let mut seen = HashSet::new();
        for (dir, member) in std::mem::take(&mut self.dirs).into_iter().rev() {
            let found = self.task.metadata(&dir).ok().filter(|found| found.nlink() > 0);
            if found.is_some_and(|found| seen.insert((found.dev(), found.ino()))) {
                self.set_attributes(&dir, &member, true)
                    .map_err(|error| at_path("unpack", &member.path, error))?;
            }
        }
        self.flagged.iter().try_for_each(|(file, flags, path)| {
            match self.task.set_file_flags(file, *flags) {
                Err(error) if !matches!(error.errno(), Errno::ENOTTY | Errno::EOPNOTSUPP) => {
                    Err(at_path("unpack", path, error))
                }
                _ => Ok(()),
            }
        })
    }
}
