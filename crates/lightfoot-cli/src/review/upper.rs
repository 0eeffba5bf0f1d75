//! Where a set of changes is kept: in a directory that the user names, or in the state directory.

use std::env;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use lightfoot::overlay::ChangeSet;

use super::git;
use crate::quote::shell_word;

/// No name can be this.
const UNNAMED: &str = "@default";

#[derive(clap::Args)]
pub struct Upper {
    /// The directory of changes [default: one for the current directory, in ~/.local/state/lightfoot]
    #[arg(long = "upper", value_name = "DIR", conflicts_with = "name")]
    path: Option<PathBuf>,

    /// Which of the current directory's sets of changes, to keep several apart
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,
}

fn parse_name(name: &str) -> Result<String, &'static str> {
    let is_plain = name.chars().all(|letter| letter.is_alphanumeric() || "._-".contains(letter));
    match is_plain && (1..=100).contains(&name.len()) && !name.starts_with(['.', '-']) {
        true => Ok(name.into()),
        false => Err("expected up to 100 letters, digits and `._-`, with no `.` or `-` first"),
    }
}

/// It holds a directory for each of the current directory's sets.
fn home() -> Result<PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let state = absolute("XDG_STATE_HOME").or_else(|| Some(env::home_dir()?.join(".local/state")));
    let state = state.context("there is no home directory; set XDG_STATE_HOME, or give --upper")?;
    let tree = env::current_dir().context("cannot find the current directory")?;
    let digest = sha1_smol::Sha1::from(tree.as_os_str().as_bytes()).digest();
    Ok(state.join("lightfoot").join(digest.to_string()))
}

impl Upper {
    pub fn locate(&self) -> Result<PathBuf> {
        match &self.path {
            Some(path) => Ok(path.clone()),
            None => Ok(home()?.join(self.name.as_deref().unwrap_or(UNNAMED))),
        }
    }

    /// The directory, or what to tell the user if `run` has kept none.
    pub fn find(&self) -> Result<Result<PathBuf, String>> {
        let path = self.locate()?;
        if self.path.is_some() || path.exists() {
            return Ok(Ok(path));
        }
        let names = std::fs::read_dir(home()?).into_iter().flatten().flatten();
        let mut names: Vec<_> =
            names.filter_map(|entry| parse_name(entry.file_name().to_str()?).ok()).collect();
        names.sort();
        let named = self.name.as_ref().map(|name| format!(" named {name}")).unwrap_or_default();
        let others =
            names.iter().map(|name| format!("; --name {name} has some")).collect::<String>();
        Ok(Err(format!("no changes{named} are kept for this directory{others}")))
    }

    pub fn is_named(&self) -> bool {
        self.name.is_some()
    }

    /// What selects this set on a command line, with a space before it.
    pub fn options(&self) -> String {
        match (&self.path, &self.name) {
            (Some(path), _) => format!(" --upper={}", shell_word(path.as_os_str().as_bytes())),
            (None, Some(name)) => format!(" --name {name}"),
            (None, None) => String::new(),
        }
    }

    /// Removes the directory at `path`, which this has located.
    pub fn remove(&self, path: &Path) -> Result<()> {
        ChangeSet::discard(path)?;
        git::remove_baseline(path);
        // Either stays if it holds anything more.
        let own = path.ancestors().take(if self.path.is_some() { 1 } else { 2 });
        own.for_each(|dir| _ = std::fs::remove_dir(dir));
        Ok(())
    }

    /// For a set that has no changes left.
    pub fn remove_if_implicit(&self, path: &Path) -> Result<()> {
        if self.path.is_none() { self.remove(path) } else { Ok(()) }
    }
}
