//! The refs and the index that a guest started from, kept in the directory of changes.
//!
//! Files cannot tell this: a ref moves with no change to its file if it is packed again, and an index
//! changes with no meaning when it is refreshed.

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use lightfoot::overlay::Change;
use serde_json::{Value, json};

use super::snapshot::{Files, INDEX, PACKED_REFS, Snapshot, key};

const NAME: &str = "git-baseline.json";
const FORMAT: u64 = 1;

/// Whether a file has changed since the set of changes began.
pub fn is_newer(file: &Path, upper: &Path) -> bool {
    let changed = |path: &Path| path.metadata().ok().map(|file| (file.ctime(), file.ctime_nsec()));
    changed(file) >= changed(&upper.join("format"))
}

/// Where none was kept, as `--mount type=overlay` keeps none, it is what can be told from `now`.
pub fn load(tree: &Path, upper: &Path, now: &Snapshot) -> Result<Snapshot> {
    let text = match fs::read(upper.join(NAME)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let is_repacked = is_newer(&tree.join(PACKED_REFS), upper);
            let mut known = if is_repacked { Snapshot::new() } else { now.clone() };
            known.insert(key(INDEX), "unknown".into());
            return Ok(known);
        }
        text => text?,
    };
    let parse = || {
        let mut all =
            serde_json::from_slice::<Value>(&text).ok().filter(|all| all["format"] == FORMAT)?;
        serde_json::from_value(all["values"].take()).ok()
    };
    parse()
        .with_context(|| format!("{:?} is damaged, or needs a later lightfoot", upper.join(NAME)))
}

/// At the start of a run, the guest has the real value of whatever `changes` have left alone.
pub fn update_baseline(tree: &Path, upper: &Path, changes: &[Change]) -> Result<()> {
    let Some(files) = Files::real(tree) else { return Ok(()) };
    let mut values = files.snapshot(tree);
    if !changes.is_empty() {
        let (shown, former) = (files.after(changes)?.snapshot(tree), load(tree, upper, &values)?);
        let names = values.keys().chain(shown.keys());
        let own: Vec<_> =
            names.filter(|&name| values.get(name) != shown.get(name)).cloned().collect();
        for name in own {
            values.remove(&name);
            values.extend(former.get(&name).map(|value| (name, value.clone())));
        }
    }
    save(upper, &values)
}

pub fn save(upper: &Path, values: &Snapshot) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(upper)?;
    file.write_all(json!({ "format": FORMAT, "values": values }).to_string().as_bytes())?;
    file.as_file().sync_data()?;
    file.persist(upper.join(NAME))?;
    Ok(())
}

pub fn remove_baseline(upper: &Path) {
    let _ = fs::remove_file(upper.join(NAME));
}
