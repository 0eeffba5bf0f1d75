//! lightfoot's side of the workloads on mounts. A namespace is reached through a task in it.

use std::ffi::CStr;
use std::hint::black_box;

use anyhow::Result;
use lightfoot::{Task, Tmpfs};

use super::Namespace;

pub struct EmbeddedNamespace(Task);

impl EmbeddedNamespace {
    pub fn empty() -> Self {
        Self(Task::new(Tmpfs::new()))
    }
}

impl Namespace for EmbeddedNamespace {
    const NAME: &'static str = "lightfoot";

    fn copy(&self, fill: impl FnOnce(&Self) -> Result<()> + Send) -> Result<Self> {
        let copy = Self(self.0.spawn().start()?);
        copy.0.unshare_mounts()?;
        fill(&copy)?;
        Ok(copy)
    }

    fn enter(&self) -> Result<()> {
        Ok(())
    }

    fn mkdir_all(&self, path: &str) -> Result<()> {
        Ok(self.0.create_dir_all(path)?)
    }

    fn mount_tmpfs(&self, point: &CStr) -> Result<()> {
        Ok(self.0.mount(point.to_bytes(), Tmpfs::new())?)
    }

    fn unmount(&self, point: &CStr) -> Result<()> {
        Ok(self.0.unmount(point.to_bytes())?)
    }

    fn lstat(&self, path: &CStr) -> Result<bool> {
        match self.0.symlink_metadata(path.to_bytes()) {
            Ok(ref metadata) => Ok(black_box(metadata).is_dir()),
            Err(error) => Err(error.into()),
        }
    }

    fn sandbox(&self, point: &CStr, file: &CStr, data: &[u8]) -> Result<()> {
        let guest = self.0.spawn().own_namespace().start()?;
        guest.mount(point.to_bytes(), Tmpfs::new())?;
        Ok(guest.write(file.to_bytes(), data)?)
    }
}
