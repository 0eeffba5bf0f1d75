//! Keeping the overlay's reftable readable while the real one is compacted.
//!
//! A reftable is a list of table files. Once the command has written its own list, that list still
//! names older tables in the real tree, which the real git may merge and delete at any time. So
//! those tables are copied up into the overlay.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use lightfoot::overlay::Change;
use lightfoot::{OpenOptions, Task};

use super::command::fields;
use super::repository::{MAX_LEN, is_in_git};

pub const TABLES_LIST: &str = "reftable/tables.list";

/// The file names in a `tables.list`, without any that could lead out of its directory.
pub fn tables(list: &[u8]) -> impl Iterator<Item = &OsStr> {
    fields(list, b'\n')
        .filter(|name| name.ends_with(b".ref") && !name.contains(&b'/'))
        .map(OsStr::from_bytes)
}

/// Copies up the tables that the command's list shares with the real one. `git` is a git directory,
/// from the tree's root. This costs one system call if that has no reftable.
pub fn copy_up_tables(tree: &Path, git: &Path, overlay: &Task) -> Result<()> {
    let list = git.join(TABLES_LIST);
    let Ok(real) = std::fs::read(tree.join(&list)) else { return Ok(()) };
    anyhow::ensure!(overlay.metadata(&list)?.len() <= MAX_LEN, "{list:?} has over 1 GiB");
    let theirs = overlay.read(&list)?;
    for name in
        tables(&theirs).filter(|name| theirs != real && tables(&real).any(|other| other == *name))
    {
        let path = list.with_file_name(name);
        let written = std::os::unix::fs::MetadataExt::mtime_nsec(&tree.join(&path).metadata()?);
        // Writing the first byte again makes the overlay copy the file. The copy has another mtime,
        // so this happens only once.
        if overlay.metadata(&path)?.mtime_nsec() == written {
            let (table, mut first) =
                (overlay.open_with(&path, OpenOptions::new().read(true).write(true))?, [0]);
            table.read_at(&mut first, 0).and_then(|len| table.write_at(&first[..len], 0))?;
        }
    }
    Ok(())
}

/// Calls [`copy_up_tables`] for each repository whose list of tables is among `changes`.
pub fn copy_up_all_tables(tree: &Path, changes: &[Change], overlay: &Task) -> Result<()> {
    let lists = changes
        .iter()
        .filter(|change| change.path().ends_with(TABLES_LIST) && change.after().is_some());
    let gits = lists.filter_map(|list| list.path().ancestors().nth(2)).filter(|git| is_in_git(git));
    gits.into_iter().try_for_each(|git| copy_up_tables(tree, git, overlay))
}
