//! The empty files and directories that cover hidden paths outside the overlays.
//!
//! The kernel detaches a mount if its mount point is replaced in another namespace, as an editor does when it saves. So
//! the server looks at the real paths now and then, and covers those that have become other files.

use std::ffi::CStr;
use std::io;
use std::path::{Path, PathBuf};

use crate::run::mounts::{c_path, identity};
use crate::run::steps::Step;

pub const EMPTY_FILE: &CStr = c"/dev/.hidden";

#[derive(Default)]
pub struct Masks(Vec<(PathBuf, Option<(u64, u64)>)>);

pub fn step(path: &Path) -> io::Result<Step> {
    Ok(Step::Mask(c_path(path)?, (!path.is_dir()).then_some(EMPTY_FILE)))
}

impl Masks {
    /// The path need not exist yet.
    pub fn add(&mut self, path: &Path) {
        self.0.push((path.to_owned(), identity(path)));
    }

    /// The steps that cover whatever has been made or replaced since the last call.
    pub fn renew(&mut self) -> io::Result<Vec<Step>> {
        let is_new = |(path, known): &mut (PathBuf, _)| {
            let now = identity(path);
            (std::mem::replace(known, now) != now && now.is_some() && !path.is_symlink())
                .then(|| step(path))
        };
        self.0.iter_mut().filter_map(is_new).collect()
    }
}
