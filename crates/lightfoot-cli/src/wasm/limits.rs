//! The limits on a guest, and saying which one it has reached.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use indicatif::HumanBytes;
use lightfoot::{Errno, Error, Handle, Task};
use wasmtime::ResourceLimiter;

use super::complain;
use crate::mount::parse_size;

/// The stack that Wasmtime's and lightfoot's own code get, above the guest's deepest frame.
const HOST_STACK: usize = 2 << 20;
const STACK_SIZES: std::ops::RangeInclusive<u64> = 16 << 10..=4 << 30;

#[derive(clap::Args)]
pub struct Limits {
    /// The most stack for the guest's calls
    #[arg(long, value_name = "SIZE", default_value = "8M", value_parser = stack_size)]
    pub max_stack: usize,

    /// The most that the guest's memories and tables may take together
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_memory: Option<u64>,

    /// The most files and directories that each tmpfs may hold, and each overlay may add
    #[arg(long, value_name = "N")]
    pub max_inodes: Option<u64>,

    /// Stop the guest after this long, as in 30s or 5min
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub timeout: Option<Duration>,
}

fn stack_size(text: &str) -> Result<usize, String> {
    let size = Some(parse_size(text)?).filter(|size| STACK_SIZES.contains(size));
    size.and_then(|size| size.try_into().ok()).ok_or("expected a size from 16K to 4G".into())
}

impl Limits {
    pub fn whole_stack(&self) -> usize {
        self.max_stack + HOST_STACK
    }

    pub fn memory(&self) -> MemoryLimit {
        MemoryLimit { limit: self.max_memory.unwrap_or(u64::MAX), used: 0, is_reported: false }
    }

    pub fn stack_reached(&self) -> String {
        format!(
            "the guest trapped: it has reached --max-stack, {}",
            HumanBytes(self.max_stack as u64)
        )
    }

    pub fn time_reached(&self) -> String {
        let limit = humantime::format_duration(self.timeout.unwrap_or_default());
        format!("the guest was stopped: it has reached --timeout, {limit}")
    }

    /// A callback that names each limit of a filesystem in `tasks`, the first time that a guest's call fails on it.
    pub fn reporter(&self, tasks: &[Task]) -> Result<impl Fn(&Error) + Send + Sync + 'static> {
        let mut limited = Vec::new();
        for task in tasks {
            for mount in task.mounts()? {
                if matches!(mount.kind(), "tmpfs" | "overlay" | "ufs") {
                    let root = task.handle(mount.mount_point())?;
                    let is_reported = AtomicBool::new(false);
                    limited.push(Limited {
                        task: task.clone(),
                        root,
                        path: mount.mount_point().into(),
                        is_image: mount.kind() == "ufs",
                        is_reported,
                    });
                }
            }
        }
        let (max_inodes, is_reported) = (self.max_inodes, AtomicBool::new(false));
        Ok(move |error: &Error| {
            if *error != Errno::EMFILE {
                limited.iter().for_each(|mount| _ = mount.report_if_full(max_inodes));
            } else if !is_reported.swap(true, Relaxed) {
                complain("the guest has reached the limit on open files that `ulimit -n` sets", 0);
            }
        })
    }
}

struct Limited {
    task: Task,
    root: Handle,
    path: PathBuf,
    is_image: bool,
    is_reported: AtomicBool,
}

impl Limited {
    fn report_if_full(&self, max_inodes: Option<u64>) -> Option<u8> {
        let space = self.task.statfs(&self.root).ok()?;
        // A filesystem without a limit says that it has none in all.
        let lacks_inodes = space.inodes > 0 && space.free_inodes == 0;
        let lacks_blocks = space.blocks > 0 && space.available_blocks == 0;
        let limit = match max_inodes {
            _ if self.is_image && (lacks_inodes || lacks_blocks) => "the end of the image".into(),
            Some(limit) if lacks_inodes => format!("--max-inodes, {limit},"),
            _ if lacks_inodes || lacks_blocks => "the `size` of the mount".into(),
            _ => return None,
        };
        let is_first = !self.is_reported.swap(true, Relaxed);
        is_first
            .then(|| complain(format_args!("the guest has reached {limit} at {:?}", self.path), 0))
    }
}

/// A refusal is no trap: `memory.grow` fails, and the guest may go on.
pub struct MemoryLimit {
    limit: u64,
    used: u64,
    is_reported: bool,
}

impl MemoryLimit {
    /// `maximum` is the guest's own, past which Wasmtime refuses anyway.
    fn grow(&mut self, sizes: [usize; 2], maximum: Option<usize>, unit: usize) -> bool {
        if maximum.is_some_and(|maximum| sizes[1] > maximum) {
            return false;
        }
        let more = (sizes[1].saturating_sub(sizes[0]) as u64).saturating_mul(unit as u64);
        let is_allowed = self.used.saturating_add(more) <= self.limit;
        if is_allowed {
            self.used = self.used.saturating_add(more);
        } else if !std::mem::replace(&mut self.is_reported, true) {
            complain(
                format_args!("the guest has reached --max-memory, {}", HumanBytes(self.limit)),
                0,
            );
        }
        is_allowed
    }
}

impl ResourceLimiter for MemoryLimit {
    fn memory_growing(
        &mut self,
        now: usize,
        wanted: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        Ok(self.grow([now, wanted], maximum, 1))
    }

    fn table_growing(
        &mut self,
        now: usize,
        wanted: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        Ok(self.grow([now, wanted], maximum, size_of::<usize>()))
    }
}
