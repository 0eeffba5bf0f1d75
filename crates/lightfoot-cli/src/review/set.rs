//! The options that choose a set of changes, which `run` and the commands in this folder share.

use std::env;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use lightfoot_sandbox::quote::shell_word;
use lightfoot_sandbox::{Builder, Errno, Error, ErrorKind, Project, Sandbox, Session};

use super::{note, quoted_path};

#[derive(clap::Args)]
pub struct SetArgs {
    /// Keep the changes in DIR [default: a directory in ~/.local/state/lightfoot]
    #[arg(long = "changes-dir", alias = "upper", value_name = "DIR", conflicts_with = "name")]
    path: Option<PathBuf>,

    /// Which of this directory's sets of changes, to keep several apart
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,

    /// Take over the changes that were made to this directory before it was copied or moved to another disk
    #[arg(long, value_name = "OLD_DIR")]
    moved_from: Option<PathBuf>,
}

pub fn parse_name(name: &str) -> Result<String, &'static str> {
    match Sandbox::is_valid_name(name) {
        true => Ok(name.into()),
        false => Err("expected up to 100 letters, digits and `._-`, with no `.` or `-` first"),
    }
}

/// Adds the option that would help to an error from the library, which knows of no options.
pub fn with_advice(error: Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::NoStateDirectory => anyhow!("{error}, or give --changes-dir"),
        ErrorKind::TreeMissing => anyhow!(
            "{error}; if it has moved, run this there, with --moved-from if that is on another disk"
        ),
        _ if error.errno() == Some(Errno::ENOSPC) && error.to_string().contains("cannot write") => {
            anyhow!("{error}; `lightfoot undo --forget` frees the space that the history takes")
        }
        _ => error.into(),
    }
}

impl SetArgs {
    fn builder(&self) -> Result<Builder> {
        let tree = match env::current_dir() {
            // A set that is given by its path knows its own tree, so it works from a removed directory.
            Err(_) if self.has_upper() && self.moved_from.is_none() => "/".into(),
            dir => dir.context("cannot find the current directory")?,
        };
        let tree = self.project().map_or(tree, |project| project.root().to_owned());
        let builder = self.path.iter().fold(Sandbox::builder(tree), Builder::changes_dir);
        let builder = self.name.iter().fold(builder, Builder::name);
        Ok(self.moved_from.iter().fold(builder, Builder::moved_from))
    }

    /// The project that the current directory is in.
    pub fn project(&self) -> Option<Project> {
        Project::find(env::current_dir().ok()?)
    }

    /// Inside a run, the overlay stands where the real directory is, so its sets cannot be used. A subdirectory can have
    /// sets of its own there.
    fn refuse_inside(&self, is_meant: impl FnOnce(&Path) -> bool) -> Result<()> {
        let is_inside = !self.has_upper()
            && env::var_os("LIGHTFOOT_RUN").is_some_and(|tree| is_meant(tree.as_ref()));
        ensure!(
            !is_inside || Session::connect_out().is_none(),
            "this is inside a run, where only `diff`, `log` and `checkpoint` work; do it from outside"
        );
        Ok(())
    }

    /// Finds the set, and prints any warnings about that.
    pub fn open(&self) -> Result<Sandbox> {
        let sandbox = self.open_for_run()?;
        self.refuse_inside(|tree| {
            sandbox.tree().starts_with(tree) && !sandbox.changes_dir().exists()
        })?;
        Ok(sandbox)
    }

    /// As [`SetArgs::open`], for a caller that makes the set if need be.
    pub fn open_for_run(&self) -> Result<Sandbox> {
        let root =
            self.project().map(|project| project.root().to_owned()).or(env::current_dir().ok());
        self.refuse_inside(|tree| root.as_deref() == Some(tree) && self.name.is_none())?;
        let sandbox = self.builder()?.open().map_err(with_advice)?;
        sandbox
            .warnings()
            .iter()
            .try_for_each(|warning| note(format_args!("warning: {warning}")))?;
        Ok(sandbox)
    }

    /// If no changes are kept, a message that says so, and points to other sets that the user may
    /// have meant. With `--changes-dir` this is `None`, so that a wrong path becomes an error.
    pub fn explain_if_missing(&self, sandbox: &Sandbox) -> Option<String> {
        if self.has_upper() || sandbox.exists() {
            return None;
        }
        let named = self.name.as_ref().map(|name| format!(" named {name}")).unwrap_or_default();
        Some(format!("no changes{named} are kept for this directory{}", self.others(sandbox)))
    }

    /// The end of a message that points to other sets which the user may have meant.
    pub fn others(&self, sandbox: &Sandbox) -> String {
        let names = sandbox
            .names()
            .into_iter()
            .filter(|name| Some(name) != self.name.as_ref())
            .map(|name| format!("--name {name}"));
        let others = names.chain(sandbox.enclosing_tree().map(quoted_path));
        others.map(|other| format!("; {other} has some")).collect()
    }

    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub fn changes_dir(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub fn has_upper(&self) -> bool {
        self.path.is_some()
    }

    pub fn has_name(&self) -> bool {
        self.name.is_some()
    }

    /// The option that selects this set in a command for the user to paste, with a space before it.
    pub fn as_option(&self) -> String {
        match (&self.path, &self.name) {
            (Some(path), _) => {
                format!(" --changes-dir={}", shell_word(path.as_os_str().as_bytes()))
            }
            (None, Some(name)) => format!(" --name {name}"),
            (None, None) => String::new(),
        }
    }
}
