//! Temporary directories for the kernel's side, on a tmpfs where there is one.
//!
//! Each directory of the tree's first level is a temporary one. A single one around them all would
//! add a third name to the prefix `/dev/shm`, and a step to every lookup.

use std::env;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::layout::{Layout, NAMES};

const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;

/// Dropping it removes everything.
pub struct Scratch {
    layout: Layout,
    _directories: Vec<TempDir>,
}

impl Scratch {
    pub fn create() -> Result<Self> {
        let from_environment = |name| env::var_os(name).map(PathBuf::from);
        let candidates = [
            from_environment("TMPDIR"),
            Some("/dev/shm".into()),
            from_environment("XDG_RUNTIME_DIR"),
        ];
        let mut on_tmpfs = candidates.iter().flatten().filter(|base| is_tmpfs(base));
        if let Some(scratch) = on_tmpfs.find_map(|base| Self::create_in(base).ok()) {
            return Ok(scratch);
        }
        let base = env::temp_dir();
        Self::create_in(&base).with_context(|| format!("cannot make a directory in {base:?}"))
    }

    fn create_in(base: &Path) -> Result<Self> {
        let text = |path: &Path| path.to_str().map(String::from).context("the path is not UTF-8");
        // `realpath` expects each leaf to be its own canonical form.
        let base = base.canonicalize()?;
        let mut directories = Vec::new();
        let mut make = |name: &str| {
            let directory = tempfile::Builder::new()
                .prefix("lf-")
                .suffix(&format!("-{name}"))
                .permissions(Permissions::from_mode(0o700))
                .tempdir_in(&base)?;
            text(directories.push_mut(directory).path())
        };
        let tops = NAMES.into_iter().map(&mut make).collect::<Result<_>>()?;
        let layout = Layout { base: text(&base)?, tops, work: make("w")? };
        Ok(Self { layout, _directories: directories })
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn describe(&self) -> String {
        let base = &self.layout.base;
        let kind = if is_tmpfs(base.as_ref()) { "a tmpfs" } else { "which is not a tmpfs" };
        format!("The kernel's side ran in {base:?}, {kind}.")
    }
}

fn is_tmpfs(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|filesystem| filesystem.f_type == TMPFS_MAGIC)
}
