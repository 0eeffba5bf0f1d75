//! Setting `.git` and ignored output apart from the changes that a person wants to read.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use lightfoot::overlay::Change;

use super::{DIRECTORY, real};
use crate::quote::quoted_word;
use crate::review::change::{file_type, paths};

const MAX_PLACES: usize = 5;

#[derive(Default)]
pub struct Folded {
    pub plain: Vec<Change>,
    pub git: Vec<Change>,
    pub ignored: Vec<Change>,
}

/// Whether it can decide what git runs.
fn is_hook_or_config(path: &Path) -> bool {
    let has = |wanted: &[&str]| path.iter().any(|name| wanted.iter().any(|wanted| name == *wanted));
    let is_config = ["config", "config.worktree", "commondir", "attributes"]
        .iter()
        .any(|name| path.ends_with(name));
    (is_config || has(&["hooks"]) || path == Path::new(DIRECTORY))
        && !path.starts_with(".git/refs")
        && !path.starts_with(".git/logs")
}

fn count(changes: &[Change]) -> String {
    format!("{} {}", changes.len(), if changes.len() == 1 { "change" } else { "changes" })
}

fn listed<'a>(paths: impl Iterator<Item = &'a Path>) -> String {
    paths.map(|path| quoted_word(path.as_os_str().as_bytes())).collect::<Vec<_>>().join(", ")
}

impl Folded {
    /// What is ignored is for the real tree to say, so that a guest cannot fold its own work away.
    pub fn new(tree: &Path, changes: Vec<Change>) -> Folded {
        let is_git = |change: &Change| paths(change).all(|path| path.starts_with(DIRECTORY));
        let (git, rest): (Vec<_>, Vec<_>) = changes.into_iter().partition(is_git);
        let asked = rest
            .iter()
            .flat_map(|change| paths(change).map(|path| (path, file_type(change).is_dir())));
        let mut ignored = real::ignored(tree, asked);
        if let Some(hooks) = (!ignored.is_empty()).then(|| real::hooks(tree)).flatten() {
            ignored.retain(|path| !path.starts_with(&hooks));
        }
        let (ignored, plain) =
            rest.into_iter().partition(|change| paths(change).all(|path| ignored.contains(path)));
        Folded { plain, git, ignored }
    }

    /// A line for each of the two that has any changes.
    pub fn write(&self, output: &mut impl Write) -> io::Result<()> {
        if !self.ignored.is_empty() {
            let tops: BTreeSet<_> =
                self.ignored.iter().filter_map(|change| change.path().iter().next()).collect();
            let (places, more) =
                (listed(tops.iter().take(MAX_PLACES).map(Path::new)), tops.len() > MAX_PLACES);
            let more = if more { ", …" } else { "" };
            writeln!(output, "!! {} ignored by git: {places}{more}", count(&self.ignored))?;
        }
        if !self.git.is_empty() {
            // A directory counts only if it comes from elsewhere, with what is in it.
            let named = self
                .git
                .iter()
                .filter(|change| !file_type(change).is_dir() || change.renamed_from().is_some());
            let named = named.flat_map(paths).filter(|path| is_hook_or_config(path));
            let named =
                listed(named.filter(|path| path.extension().is_none_or(|end| end != "sample")));
            let named = if named.is_empty() {
                named
            } else {
                format!(", among them hooks or config: {named}")
            };
            writeln!(output, "M  .git/ ({}{named})", count(&self.git))?;
        }
        Ok(())
    }
}
