//! The workloads on mounts, written once for both systems. They run in namespaces of their own,
//! copies of one that has ten mounts.

mod embedded;
mod kernel;

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::hint::black_box;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, ensure};

pub use embedded::EmbeddedNamespace;
pub use kernel::KernelNamespace;

use super::crew::{Seat, Subject};
use super::lap::Lap;
use super::workload::{Group, Workload};

/// The mount points, which with the root make ten mounts. A lookup of [`FAR`] crosses the first
/// three.
const POINTS: [&str; 9] = ["/a", "/a/b/c", "/a/b/c/d/e", "/m1", "/m2", "/m3", "/m4", "/m5", "/m6"];
const FAR: &CStr = c"/a/b/c/d/e/f/g";
const OTHER_MOUNTS: usize = 10_000;

/// A namespace whose root is a tmpfs. Calls act on the one that the thread has entered.
pub trait Namespace: Sized + Send + Sync {
    const NAME: &'static str;

    /// Copies the namespace, and calls `fill` on a thread that has entered the copy.
    fn copy(&self, fill: impl FnOnce(&Self) -> Result<()> + Send) -> Result<Self>;
    fn enter(&self) -> Result<()>;

    fn mkdir_all(&self, path: &str) -> Result<()>;
    fn mount_tmpfs(&self, point: &CStr) -> Result<()>;
    fn unmount(&self, point: &CStr) -> Result<()>;
    /// Returns whether the path is a directory.
    fn lstat(&self, path: &CStr) -> Result<bool>;
    /// In a copy of the namespace, mounts a tmpfs on `point` and writes `file`; then drops it all.
    fn sandbox(&self, point: &CStr, file: &CStr, data: &[u8]) -> Result<()>;
}

pub struct Mounts<N> {
    base: Arc<N>,
    /// The copies of `base`. The key is the number of the thread that uses a copy, or `None` if all
    /// threads share it.
    copies: Mutex<HashMap<Option<usize>, Arc<N>>>,
}

fn add_tmpfs(namespace: &impl Namespace, point: &str) -> Result<()> {
    namespace.mkdir_all(point)?;
    namespace.mount_tmpfs(&CString::new(point)?)
}

impl<N: Namespace> Mounts<N> {
    pub fn build(empty: N) -> Result<Self> {
        let base = empty.copy(|base| {
            POINTS.iter().try_for_each(|point| add_tmpfs(base, point))?;
            base.mkdir_all(FAR.to_str()?)?;
            base.mkdir_all("/box")
        })?;
        Ok(Self { base: Arc::new(base), copies: Mutex::default() })
    }

    fn copy_for(&self, thread: Option<usize>) -> Result<Arc<N>> {
        let mut copies = self.copies.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = copies.get(&thread) {
            return Ok(Arc::clone(known));
        }
        let copy = Arc::new(self.base.copy(|copy| match thread {
            Some(thread) => copy.mkdir_all(&format!("/own/{thread}")),
            None => {
                (0..OTHER_MOUNTS).try_for_each(|other| add_tmpfs(copy, &format!("/many/{other}")))
            }
        })?);
        copies.insert(thread, Arc::clone(&copy));
        Ok(copy)
    }
}

impl<N: Namespace> Subject for Mounts<N> {
    fn name(&self) -> &'static str {
        N::NAME
    }

    fn supports(&self, workload: Workload, _threads: usize) -> bool {
        workload.group() == Group::Mounts
    }

    fn enter_thread(&self) {}

    fn run(&self, workload: Workload, seat: Seat, lap: &mut Lap) -> Result<()> {
        let is_mounting = workload == Workload::MountUmount || seat.is_bystander;
        let namespace = match workload {
            _ if is_mounting => self.copy_for(Some(seat.thread))?,
            Workload::LstatManyMounts => self.copy_for(None)?,
            _ => Arc::clone(&self.base),
        };
        namespace.enter()?;
        if is_mounting {
            let point = CString::new(format!("/own/{}", seat.thread))?;
            lap.repeat(|| {
                namespace.mount_tmpfs(black_box(&point))?;
                namespace.unmount(black_box(&point))
            })
        } else if workload == Workload::Sandbox {
            lap.repeat(|| namespace.sandbox(c"/box", c"/box/file", black_box(&[0xa5; 1024])))
        } else {
            lap.repeat(|| {
                ensure!(namespace.lstat(black_box(FAR))?, "the path led to no directory");
                Ok(())
            })
        }
    }
}
