//! A new set that starts from another's checkpoint.
//!
//! Making one only writes the file `@branch-NAME` beside the sets. Its first use *completes* it, by linking each data
//! file, at about the cost of opening a set. Before a set drops checkpoints, moves or is removed, every branch beside
//! it is completed.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use lightfoot::overlay::ChangeSet;
use serde::{Deserialize, Serialize};

use super::notes::{self, Cause, FORMAT, Stored};
use super::record::{baseline_at, record};
use crate::error::{Error, ErrorKind, ensure_input};
use crate::listing::entries;
use crate::parts::{Area, Part};
use crate::{git, state};

const PREFIX: &str = "@branch-";

#[derive(Serialize, Deserialize)]
struct Source {
    format: u32,
    /// The other set's directory, from the one that has both.
    set: OsString,
    at: u64,
}

fn marker(upper: &Path) -> PathBuf {
    upper.with_file_name(format!("{PREFIX}{}", upper.file_name().unwrap_or_default().display()))
}

pub fn is_pending(upper: &Path) -> bool {
    marker(upper).exists()
}

/// `source` is absolute, or the name of a set beside `upper`.
pub fn begin(source: &Path, at: u64, upper: &Path) -> Result<()> {
    let sets = upper.parent().context("a set has a parent")?;
    fs::create_dir_all(sets)?;
    let mut file = tempfile::NamedTempFile::new_in(sets)?;
    file.write_all(&serde_json::to_vec(&Source { format: FORMAT, set: source.into(), at })?)?;
    Ok(file.persist_noclobber(marker(upper)).map(drop)?)
}

/// Does nothing unless `upper` is a branch that has not been used. After a kill it can be repeated.
pub fn complete(upper: &Path) -> Result<()> {
    let Ok(file) = File::open(marker(upper)) else { return Ok(()) };
    file.lock()?;
    if !is_pending(upper) {
        return Ok(());
    }
    let stored = serde_json::from_reader(&file).unwrap_or_default();
    notes::check_format(&stored)?;
    let source = serde_json::from_value(stored).map_err(anyhow::Error::from);
    let filled =
        source.and_then(|Source { set, at, .. }| fill(&upper.with_file_name(set), at, upper));
    // It can be tried again once the disk has room, or the tree is found. If the source has gone, it would only block the name.
    let is_hopeless = |error: &anyhow::Error| {
        error.is::<serde_json::Error>()
            || error.downcast_ref().map(Error::kind) == Some(ErrorKind::InvalidInput)
    };
    if filled.as_ref().map_or_else(is_hopeless, |()| true) {
        fs::remove_file(marker(upper))?;
    }
    filled.with_context(|| format!("cannot make the branch {upper:?}"))
}

pub fn complete_all(sets: &Path) {
    for path in entries(sets) {
        let name = path.file_name().and_then(|name| name.to_str()?.strip_prefix(PREFIX));
        let _ = name.map(|name| complete(&sets.join(name)));
    }
}

fn fill(source: &Path, at: u64, upper: &Path) -> Result<()> {
    let all = Stored::all_in(source)?;
    let event = notes::find(&all, at);
    ensure_input!(event.is_some() || at == 0 && source.exists(), "there is no checkpoint {at}");
    let mut parts = Vec::new();
    for area in [Area::Tree, Area::Git, Area::Home] {
        let (from, to) = (area.dir_in(source), area.dir_in(upper));
        let number = event.map_or(Ok(0), |event| event.number_in(area, &from))?;
        if area == Area::Tree || number > 0 {
            if !to.join("journal").exists() {
                ChangeSet::open_read_only(&from)?.branch(number, &to)?;
            }
            git::copy_baseline(&baseline_at(&from, number), &git::baseline_in(&to))?;
            parts.push(Part::new(area, to.clone(), ChangeSet::open(&to)?));
        }
    }
    state::record_identity(upper, &parts[0].root);
    let from = source.file_name().unwrap_or_default().display().to_string();
    record(&parts, Cause::Branch { from, at }, None).map(drop)
}
