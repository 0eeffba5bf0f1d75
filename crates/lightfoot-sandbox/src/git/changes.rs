//! The command's changes to one git directory, and the refs and stashes that they amount to.
//!
//! Loose refs and `packed-refs` are parsed here. To read a reftable, or to walk the command's
//! commits, git is run on a scratch repository that has copies of those files and a configuration
//! of our own. The command may have written anything, so every name and id is checked.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use lightfoot::overlay::{Change, ConflictKind, Version};
use tempfile::TempDir;

use super::command::{fields, run};
use super::reftable::TABLES_LIST;
use super::repository::{HEAD, MAX_LEN, Refs, Repository, STASH, SYMBOLIC, Stash};
use crate::change::{file_type, paths};

const PACKED: &str = "packed-refs";
pub const STASH_LOG: &str = "logs/refs/stash";

/// The changes to the files of one git directory.
pub struct GitChanges<'a> {
    repository: &'a Repository<'a>,
    /// The key is the path in the git directory. A rename is listed under both of its paths.
    changes: BTreeMap<&'a Path, &'a Change>,
    /// A repository that has the command's objects, and borrows the real ones. It is made when
    /// first needed.
    scratch: OnceCell<TempDir>,
}

/// A ref that the command may have changed.
pub struct TheirRef {
    /// The command's value, or `None` if it has deleted the ref.
    pub value: Option<Vec<u8>>,
    /// Whether the command is known to have started from the value that the real ref has now.
    pub is_based_on_real: bool,
}

pub fn read(file: &Version) -> Result<Vec<u8>> {
    ensure!(file.len() <= MAX_LEN, "a file in .git has over 1 GiB");
    Ok(file.read()?)
}

fn have_same_contents(one: Option<&Version>, other: Option<&Version>) -> bool {
    let read = |file: Option<&Version>| file.map(|file| read(file).ok());
    read(one).is_some_and(|one| one.is_some() && Some(one) == read(other))
}

/// Whether the command has only written the same bytes again. That is no conflict, whatever the
/// user has done.
pub fn is_unchanged(change: &Change) -> bool {
    change.renamed_from().is_none() && have_same_contents(change.base().as_ref(), change.after())
}

/// Whether the real file is still the version that the command started from.
fn is_based_on_real(change: &Change) -> bool {
    change.conflict().is_none()
        && (change.before().is_none()
            || have_same_contents(change.base().as_ref(), change.before()))
}

fn is_object_id(value: &[u8]) -> bool {
    [40, 64].contains(&value.len()) && value.iter().all(u8::is_ascii_hexdigit)
}

/// Whether `name` is `HEAD`, or a name under `refs/` that `git check-ref-format` would accept.
fn is_ref_name(name: &[u8]) -> bool {
    let is_part =
        |part: &[u8]| !part.is_empty() && !part.starts_with(b".") && !part.ends_with(b".lock");
    (name == HEAD || name.starts_with(b"refs/"))
        && name.split(|&byte| byte == b'/').all(is_part)
        && !name.iter().any(|byte| byte.is_ascii_control() || b" ~^:?*[\\".contains(byte))
        && !name.windows(2).any(|pair| pair == b".." || pair == b"@{")
        && !name.ends_with(b".")
}

fn parse_packed_refs(text: &[u8]) -> Refs {
    let refs = fields(text, b'\n').filter_map(|line| {
        let (id, name) = line.split_at(line.iter().position(|&byte| byte == b' ')?);
        (is_object_id(id) && is_ref_name(&name[1..]))
            .then(|| (name[1..].to_vec(), id.to_ascii_lowercase()))
    });
    refs.collect()
}

impl<'a> GitChanges<'a> {
    /// Picks the changes in `repository` from `changes`, which must list the files of a renamed
    /// directory singly.
    pub fn new(
        repository: &'a Repository,
        changes: impl IntoIterator<Item = &'a Change>,
    ) -> GitChanges<'a> {
        let ends =
            changes.into_iter().flat_map(|change| paths(change).map(move |path| (path, change)));
        let mut changes = BTreeMap::new();
        for (path, change) in ends {
            let Ok(within) = path.strip_prefix(&repository.dir) else { continue };
            // If one file leaves a path and another arrives there, the arrival is the one that
            // counts.
            if change.path() == path && change.after().is_some() || !changes.contains_key(within) {
                changes.insert(within, change);
            }
        }
        GitChanges { repository, changes, scratch: OnceCell::new() }
    }

    pub fn change(&self, path: impl AsRef<Path>) -> Option<&'a Change> {
        self.changes.get(path.as_ref()).copied()
    }

    pub fn all(&self) -> impl Iterator<Item = (&'a Path, &'a Change)> {
        self.changes.iter().map(|(path, change)| (*path, *change))
    }

    /// The contents of the regular file that the command has written at this path in the git
    /// directory. `None` if it has written none.
    pub fn file(&self, path: impl AsRef<Path>) -> Result<Option<Vec<u8>>> {
        let change =
            self.change(&path).filter(|change| change.path() == self.repository.dir.join(&path));
        change
            .and_then(Change::after)
            .filter(|file| file.file_type().is_file())
            .map(read)
            .transpose()
    }

    /// Whether the command has converted the refs between files and a reftable.
    pub fn has_changed_ref_format(&self) -> bool {
        self.change(TABLES_LIST)
            .is_some_and(|list| list.after().is_some() != self.repository.has_reftable())
    }

    /// Whether refs or stashes are stored at this path in the git directory.
    pub fn holds_refs(path: &Path) -> bool {
        ["refs", "reftable", PACKED, "HEAD", STASH_LOG].iter().any(|top| path.starts_with(top))
    }

    /// The refs that the command may have changed, by name. `real` is the real refs, and
    /// `base_names` are those that existed when the set began.
    ///
    /// A reftable is one file for all refs, so if the command has changed it, every ref is listed.
    pub fn refs(
        &self,
        real: &Refs,
        base_names: impl Iterator<Item = Vec<u8>>,
    ) -> Result<BTreeMap<Vec<u8>, TheirRef>> {
        if !self.repository.has_reftable() {
            return self.refs_in_files();
        }
        let Some(list) = self.change(TABLES_LIST) else { return Ok(BTreeMap::new()) };
        let (theirs, is_based_on_real) = (self.scratch()?.refs()?, is_based_on_real(list));
        let names = base_names.chain(real.keys().chain(theirs.keys()).cloned());
        Ok(names
            .map(|name| {
                (name.clone(), TheirRef { value: theirs.get(&name).cloned(), is_based_on_real })
            })
            .collect())
    }

    /// Reads the refs from the files that the command has written, and from no others, since the
    /// user may have changed those.
    fn refs_in_files(&self) -> Result<BTreeMap<Vec<u8>, TheirRef>> {
        let (mut all, theirs) =
            (BTreeMap::new(), parse_packed_refs(&self.file(PACKED)?.unwrap_or_default()));
        if let Some(change) = self.change(PACKED) {
            let base = match change.conflict() {
                Some(ConflictKind::Appeared) => Some(Refs::new()),
                None if change.before().is_none() => Some(Refs::new()),
                _ => change
                    .base()
                    .as_ref()
                    .map(read)
                    .transpose()?
                    .map(|text| parse_packed_refs(&text)),
            };
            // Without the base, a ref that the command's file lacks may be one that the user has
            // made since, so it does not count as deleted.
            let names: BTreeSet<_> =
                theirs.keys().chain(base.iter().flat_map(Refs::keys)).collect();
            for name in names
                .into_iter()
                .filter(|&name| base.as_ref().is_none_or(|base| base.get(name) != theirs.get(name)))
            {
                all.insert(
                    name.clone(),
                    TheirRef { value: theirs.get(name).cloned(), is_based_on_real: false },
                );
            }
        }
        for (path, change) in self.all() {
            let name = path.as_os_str().as_bytes();
            let is_the_user_s =
                change.conflict() == Some(ConflictKind::Appeared) && change.after().is_none();
            if !is_ref_name(name)
                || is_the_user_s
                || is_unchanged(change)
                || file_type(change).is_dir() && !self.repository.path(path).is_file()
            {
                continue;
            }
            let value = match self.file(path)?.map(|text| text.trim_ascii().to_vec()) {
                Some(value)
                    if !is_object_id(&value)
                        && !value.strip_prefix(SYMBOLIC).is_some_and(is_ref_name) =>
                {
                    continue;
                }
                None if name == HEAD => continue,
                Some(value) if is_object_id(&value) => Some(value.to_ascii_lowercase()),
                value => value.or_else(|| theirs.get(name).cloned()),
            };
            let is_based_on_real = is_based_on_real(change) && self.repository.path(path).is_file();
            all.insert(name.to_vec(), TheirRef { value, is_based_on_real });
        }
        Ok(all)
    }

    /// The command's stashes, oldest first, and whether it started from the real list as that is
    /// now. `None` if it has left the stashes alone.
    pub fn stashes(&self) -> Result<Option<(Vec<Stash>, bool)>> {
        if self.repository.has_reftable() {
            let Some(list) = self.change(TABLES_LIST) else { return Ok(None) };
            let scratch = self.scratch()?;
            let refs = scratch.refs()?;
            refs.contains_key(STASH).then(|| self.add_objects()).transpose()?;
            return Ok(Some((scratch.stashes(&refs)?, is_based_on_real(list))));
        }
        let Some(change) = self.change(STASH_LOG).filter(|log| !is_unchanged(log)) else {
            return Ok(None);
        };
        let log = String::from_utf8_lossy(&self.file(STASH_LOG)?.unwrap_or_default()).into_owned();
        let stashes = log.lines().filter_map(|line| {
            let id = line.split(' ').nth(1).filter(|id| is_object_id(id.as_bytes()))?;
            Some(Stash {
                id: id.into(),
                message: line.split_once('\t').unwrap_or_default().1.into(),
            })
        });
        Ok(Some((stashes.collect(), is_based_on_real(change))))
    }

    /// Whether the commit `older` is an ancestor of `newer`. Either may be the command's. It is
    /// false if git cannot tell.
    pub fn is_ancestor(&self, older: &[u8], newer: &[u8]) -> bool {
        let check = || {
            let mut command =
                self.add_objects().and_then(|()| self.scratch())?.git("merge-base --is-ancestor");
            run(command.args([older, newer].map(OsStr::from_bytes)), b"")
        };
        is_object_id(older) && is_object_id(newer) && check().is_ok()
    }

    fn scratch(&self) -> Result<Repository<'_>> {
        if self.scratch.get().is_none() {
            let _ =
                self.scratch.set(self.make_scratch().context("cannot read the program's refs")?);
        }
        Ok(Repository {
            tree: self.scratch.get().map_or(Path::new(""), TempDir::path),
            dir: "".into(),
        })
    }

    fn make_scratch(&self) -> Result<TempDir> {
        let (scratch, real) = (tempfile::tempdir()?, self.repository);
        let at = |name: &str| scratch.path().join(name);
        ["refs", "reftable", "objects/info"]
            .into_iter()
            .try_for_each(|dir| fs::create_dir_all(at(dir)))?;
        fs::write(at("HEAD"), "ref: refs/heads/.invalid\n")?;
        std::os::unix::fs::symlink(real.path("objects"), at("real"))?;
        fs::write(at("objects/info/alternates"), "../real\n")?;
        let format = String::from_utf8(run(&mut real.git("rev-parse --show-object-format"), b"")?)?;
        let mut config = format!(
            "[core]\nrepositoryformatversion = 1\nbare = true\n[extensions]\nobjectformat = {format}"
        );
        if let Some(list) = self.file(TABLES_LIST)? {
            config.push_str("refstorage = reftable\n");
            for name in super::reftable::tables(&list) {
                let path = Path::new("reftable").join(name);
                let table = self.file(&path)?.map_or_else(|| fs::read(real.path(&path)), Ok);
                fs::write(
                    scratch.path().join(&path),
                    table.with_context(|| format!("{path:?} has gone"))?,
                )?;
            }
            fs::write(at(TABLES_LIST), list)?;
        }
        fs::write(at("config"), config)?;
        Ok(scratch)
    }

    /// Copies the command's objects into the scratch repository, unless that has been done.
    fn add_objects(&self) -> Result<()> {
        let scratch = self.scratch()?;
        if !scratch.path("objects/pack").exists() {
            fs::create_dir(scratch.path("objects/pack"))?;
            for (path, _) in self.all().filter(|(path, _)| {
                path.starts_with("objects") && !path.starts_with("objects/info")
            }) {
                let Some(data) = self.file(path)? else { continue };
                fs::create_dir_all(scratch.path(path.parent().unwrap_or(path)))?;
                fs::write(scratch.path(path), data)?;
            }
        }
        Ok(())
    }
}
