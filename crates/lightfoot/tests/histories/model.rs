//! What Linux does, a step at a time: each directory on a path is looked up in one atomic step, and the
//! call's own work is another.

use std::collections::BTreeMap;

use lightfoot::Errno;

/// A file is known by its mode, since inode numbers are reused. A directory's is odd.
pub type Tag = u16;
pub const ROOT: Tag = 0o777;

/// A letter for each name.
pub type Path = &'static str;

#[derive(Clone, Copy, Debug)]
pub enum Call {
    Stat(Path),
    Create { path: Path, tag: Tag, is_exclusive: bool },
    Mkdir(Path, Tag),
    Link(Path, Path),
    Unlink(Path),
    Rmdir(Path),
    Rename(Path, Path),
}

/// What `Stat` or `Create` has found.
pub type Outcome = Result<Option<Tag>, Errno>;

#[derive(Clone, Debug, Default, Hash, PartialEq, Eq)]
pub struct Tree(pub BTreeMap<(Tag, u8), Tag>);

/// How far a call has come with its paths.
#[derive(Clone, Copy, Hash, PartialEq, Eq)]
pub struct Walk {
    steps: usize,
    at: [Tag; 2],
}

impl Walk {
    pub const START: Walk = Walk { steps: 0, at: [ROOT; 2] };
}

pub fn is_dir(tag: Tag) -> bool {
    tag % 2 == 1
}

fn split(path: Path) -> (&'static [u8], u8) {
    path.as_bytes().split_last().map(|(&last, dirs)| (dirs, last)).unwrap()
}

fn refuse(is_wrong: bool, errno: Errno) -> Result<(), Errno> {
    if is_wrong { Err(errno) } else { Ok(()) }
}

impl Tree {
    pub fn names_of(&self, tag: Tag) -> usize {
        self.0.values().filter(|&&other| other == tag).count()
    }

    fn find(&self, dir: Tag, name: u8) -> Result<Option<Tag>, Errno> {
        refuse(!is_dir(dir), Errno::ENOTDIR)?;
        refuse(dir != ROOT && self.names_of(dir) == 0, Errno::ENOENT)?;
        Ok(self.0.get(&(dir, name)).copied())
    }

    fn is_within(&self, dir: Tag, top: Tag) -> bool {
        let parent = |dir: &Tag| self.0.iter().find(|entry| entry.1 == dir).map(|entry| entry.0.0);
        std::iter::successors(Some(dir), parent).any(|dir| dir == top)
    }

    fn check_removable(&self, tag: Tag, as_dir: bool) -> Result<(), Errno> {
        refuse(is_dir(tag) != as_dir, if as_dir { Errno::ENOTDIR } else { Errno::EISDIR })?;
        refuse(self.0.keys().any(|key| key.0 == tag), Errno::ENOTEMPTY)
    }

    /// Takes the call's next step, and returns its outcome if that was the last.
    pub fn step(&mut self, call: Call, walk: &mut Walk) -> Option<Outcome> {
        let ways: [&[u8]; 2] = match call {
            Call::Link(from, to) => [from.as_bytes(), split(to).0],
            Call::Rename(from, to) => [split(from).0, split(to).0],
            Call::Stat(path)
            | Call::Create { path, .. }
            | Call::Mkdir(path, _)
            | Call::Unlink(path)
            | Call::Rmdir(path) => [split(path).0, &[]],
        };
        let mut steps = (0..2).flat_map(|way| (0..ways[way].len()).map(move |at| (way, at)));
        let Some((way, at)) = steps.nth(walk.steps) else { return Some(self.act(call, walk.at)) };
        let is_source = matches!(call, Call::Link(..)) && (way, at + 1) == (0, ways[0].len());
        match self.find(walk.at[way], ways[way][at]).and_then(|found| found.ok_or(Errno::ENOENT)) {
            Ok(found) if is_dir(found) || is_source => walk.at[way] = found,
            Ok(_) => return Some(Err(Errno::ENOTDIR)),
            Err(errno) => return Some(Err(errno)),
        }
        walk.steps += 1;
        None
    }

    fn act(&mut self, call: Call, [dir, other]: [Tag; 2]) -> Outcome {
        let name = |path| split(path).1;
        match call {
            Call::Stat(path) => return self.find(dir, name(path))?.ok_or(Errno::ENOENT).map(Some),
            Call::Create { path, tag, is_exclusive } => {
                let found = self.find(dir, name(path))?;
                refuse(found.is_some() && is_exclusive, Errno::EEXIST)?;
                refuse(found.is_some_and(is_dir), Errno::EISDIR)?;
                return Ok(Some(*self.0.entry((dir, name(path))).or_insert(tag)));
            }
            Call::Mkdir(path, tag) => {
                refuse(self.find(dir, name(path))?.is_some(), Errno::EEXIST)?;
                self.0.insert((dir, name(path)), tag);
            }
            Call::Link(_, to) => {
                let file = dir;
                refuse(self.find(other, name(to))?.is_some(), Errno::EEXIST)?;
                refuse(is_dir(file), Errno::EPERM)?;
                refuse(self.names_of(file) == 0, Errno::ENOENT)?;
                self.0.insert((other, name(to)), file);
            }
            Call::Unlink(path) | Call::Rmdir(path) => {
                let found = self.find(dir, name(path))?.ok_or(Errno::ENOENT)?;
                self.check_removable(found, matches!(call, Call::Rmdir(_)))?;
                self.0.remove(&(dir, name(path)));
            }
            Call::Rename(from, to) => {
                let moved = self.find(dir, name(from))?.ok_or(Errno::ENOENT)?;
                let replaced = self.find(other, name(to))?;
                refuse(self.is_within(other, moved), Errno::EINVAL)?;
                refuse(
                    replaced.is_some_and(|replaced| self.is_within(dir, replaced)),
                    Errno::ENOTEMPTY,
                )?;
                if replaced != Some(moved) {
                    replaced.map(|old| self.check_removable(old, is_dir(moved))).transpose()?;
                    self.0.remove(&(dir, name(from)));
                    self.0.insert((other, name(to)), moved);
                }
            }
        }
        Ok(None)
    }
}
