//! Writing a tree, or an overlay's changes, as an archive.

use std::collections::{BTreeSet, HashMap};
use std::io::Write;

use lightfoot::backend::folded;
use lightfoot::overlay::ChangeSet;
use lightfoot::{
    AsBytes, Errno, Error, File, FileType, Handle, Resolve, Result, Task, ToLocation, Whence,
};

use crate::member::{Kind, Member};
use crate::read::{BLOCK, MAX_PARTS};
use crate::write::Writer;
use crate::{WHITEOUT, at_path};

struct Packer<'a, W: Write> {
    task: &'a Task,
    top: Handle,
    writer: Writer<W>,
    /// The first path of each file with several names, by its device and inode numbers.
    linked: HashMap<(u64, u64), Vec<u8>>,
}

/// Writes `dir` and all that is in it to `output`, as a pax archive. It has links, modes, owners, modification times,
/// holes, extended attributes, ACLs and flags. Sockets are left out. Names are sorted, so the same tree gives the
/// same bytes.
///
/// # Errors
/// The first that happens, with its path in the reason. ENAMETOOLONG for a path of over 4,095 bytes.
pub fn pack(task: &Task, dir: impl ToLocation, output: impl Write) -> Result<()> {
    let mut packer = Packer::new(task, dir, output)?;
    let mut pending = vec![b".".to_vec()];
    while let Some(path) = pending.pop() {
        let mut add = || {
            let file = packer.find(&path)?;
            if file.file_type().is_dir() {
                let prefix = if path == b"." { Vec::new() } else { [&path[..], b"/"].concat() };
                let below =
                    task.read_dir(&file)?.map(|entry| Ok([&prefix, entry?.name()].concat()));
                pending.extend(below.collect::<Result<BTreeSet<_>>>()?.into_iter().rev());
            }
            packer.add(&file, &path)
        };
        add().map_err(|error| at_path("pack", &path, error))?;
    }
    packer.writer.finish()
}

/// Writes an overlay's changes to `output` as a container layer, which [turns](crate::Unpack::layer) its lower tree
/// into what it shows. The overlay is mounted at `root` of `task`, and nothing may change it meanwhile.
///
/// # Errors
/// Those of [`pack`]. EINVAL if a new name starts with `.wh.`, which a layer cannot express, or if a changed file is
/// not below `root`.
pub fn pack_changes(
    changes: &ChangeSet,
    task: &Task,
    root: impl ToLocation,
    output: impl Write,
) -> Result<()> {
    let mut paths = BTreeSet::new();
    let mut packer = Packer::new(task, root, output)?;
    for change in changes.diff_each_file()? {
        if change.after().is_some()
            && packer.find(change.path().as_path_bytes()).is_err_and(|error| error == Errno::ENOENT)
        {
            return Err(Error::with_reason(Errno::EINVAL, "the overlay is not mounted there"));
        }
        for path in change.renamed_from().into_iter().chain([change.path()]) {
            let names =
                path.as_path_bytes().split(|&byte| byte == b'/').filter(|name| *name != b".");
            let names = Vec::from_iter(names.map(Vec::from));
            // The directories above are there too, for their times.
            (0..=names.len()).rev().all(|len| paths.insert(names[..len].to_vec()));
        }
    }
    // In a tree that folds case, an old spelling has to go before the new one comes.
    for is_first_pass in [true, false] {
        // What was below it goes with it.
        let mut last_leaf: Option<&[Vec<u8>]> = None;
        for names in &paths {
            if last_leaf.is_some_and(|leaf| names.starts_with(leaf)) {
                continue;
            }
            let path = if names.is_empty() { b".".to_vec() } else { names.join(&b'/') };
            let is_dir = packer
                .add_change(&path, is_first_pass)
                .map_err(|error| at_path("pack", &path, error))?;
            last_leaf = (!is_dir).then_some(names);
        }
    }
    packer.writer.finish()
}

impl<'a, W: Write> Packer<'a, W> {
    fn new(task: &'a Task, top: impl ToLocation, output: W) -> Result<Self> {
        Ok(Packer {
            task,
            top: task.handle(top)?,
            writer: Writer::new(output),
            linked: HashMap::new(),
        })
    }

    fn find(&self, path: &[u8]) -> Result<Handle> {
        self.task.handle(self.top.at(path).resolve(Resolve::NO_SYMLINKS).follow(false))
    }

    /// Adds what is at `path`, or a whiteout if nothing is. The first pass adds only the whiteouts of names that now have
    /// another spelling. Returns whether it is a directory.
    fn add_change(&mut self, path: &[u8], is_first_pass: bool) -> Result<bool> {
        let (dir, name) =
            path.split_at(path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1));
        if name.starts_with(WHITEOUT) {
            return Err(Error::with_reason(
                Errno::EINVAL,
                "a layer would take its name for a whiteout",
            ));
        }
        let found = match self.find(path) {
            Err(error) if error == Errno::ENOENT => None,
            found => Some(found?),
        };
        let stored =
            found.as_ref().filter(|_| path != b".").and_then(|file| self.task.describe(file).ok());
        let is_respelled = stored.is_some_and(|stored| {
            stored.file_name().is_some_and(|own| {
                own.as_path_bytes() != name && folded(own.as_path_bytes()) == folded(name)
            })
        });
        // A socket is left out, but not what it has replaced.
        let found = found.filter(|file| file.file_type() != FileType::Socket && !is_respelled);
        match &found {
            _ if is_first_pass != is_respelled => {}
            Some(file) => self.add(file, path)?,
            None => self
                .writer
                .add(&Member::new([dir, WHITEOUT, name].concat(), Kind::dense(0)), None)?,
        }
        Ok(found.is_some_and(|file| file.file_type().is_dir()))
    }

    fn add(&mut self, file: &Handle, path: &[u8]) -> Result<()> {
        let (task, mut data) = (self.task, None);
        let found = task.metadata(file)?;
        let has_links = found.nlink() > 1 && !found.is_dir();
        let first = has_links.then(|| {
            self.linked.entry((found.dev(), found.ino())).or_insert_with(|| path.to_vec())
        });
        let kind = match (found.file_type(), first.filter(|first| *first != path)) {
            (FileType::Socket, _) => return Ok(()),
            (_, Some(first)) => Kind::Link(first.clone()),
            (FileType::File, _) => find_parts(data.insert(task.open(file)?))?,
            (FileType::Directory, _) => Kind::Directory,
            (FileType::Symlink, _) => Kind::Symlink(task.read_link(file)?.as_path_bytes().to_vec()),
            (other, _) => Kind::Special(other, found.rdev()),
        };
        let mut member = Member::new(path.to_vec(), kind);
        (member.mode, member.uid, member.gid) =
            (found.permissions().mode(), found.uid(), found.gid());
        member.modified = found.attributes().modified;
        if !matches!(member.kind, Kind::Link(_)) {
            member.flags = found.flags();
            let names = task.list_xattrs(file).or_else(|error| {
                if error == Errno::EOPNOTSUPP { Ok(Vec::new()) } else { Err(error) }
            });
            for name in names? {
                member.xattrs.insert(name.clone(), task.get_xattr(file, name)?);
            }
        }
        self.writer.add(&member, data.as_ref())
    }
}

fn find_parts(file: &File) -> Result<Kind> {
    let (len, mut parts) = (file.metadata()?.len(), Vec::new());
    let mut end = 0;
    while end < len {
        let start = match file.seek_to(end.cast_signed(), Whence::Data) {
            Err(error) if error == Errno::ENXIO => break,
            start => start?.min(len),
        };
        // With too many holes for a reader, the last ones are written as zeros.
        let hole = if parts.len() + 2 < MAX_PARTS {
            file.seek_to(start.cast_signed(), Whence::Hole)?
        } else {
            len
        };
        // GNU tar reads each part from whole blocks.
        let start = (start - start % BLOCK).max(end);
        end = hole.max(start + 1).next_multiple_of(BLOCK).min(len);
        parts.push(start..end);
    }
    Ok(Kind::File { len, parts })
}
