//! `lightfoot mount`: the mounts, served to other programs through FUSE.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

use crate::descriptor_limit;
use crate::mount::{Intent, Mounts};
use crate::signal_disposition::is_ignored;

#[derive(clap::Args)]
#[command(
    after_help = "It stays in the foreground. On Ctrl-C or SIGTERM it unmounts and flushes; a \
                        second signal ends it at once."
)]
pub struct Args {
    #[command(flatten)]
    mounts: Mounts,

    /// Let other users in too
    #[arg(long)]
    allow_other: bool,

    /// Keep file locks among the programs on the mount, which makes closing a file faster
    #[arg(long)]
    local_locks: bool,

    /// Judge programs by a file's mode alone, which is faster for those that do not own it
    #[arg(long)]
    ignore_acls: bool,

    /// The directory of the host to mount on
    dir: PathBuf,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    args.mounts.extras.binds_files = true;
    let cannot = || format!("cannot mount on {:?}", args.dir);
    let dir = args.dir.canonicalize().with_context(cannot)?;
    ensure!(
        !args.mounts.reach_into(&dir),
        "{}: it lies inside a mount's `src`, so lightfoot would wait for itself there",
        cannot()
    );
    let is_asked_to_stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM].into_iter().chain((!is_ignored(SIGHUP)).then_some(SIGHUP)) {
        flag::register_conditional_default(signal, Arc::clone(&is_asked_to_stop))?;
        flag::register(signal, Arc::clone(&is_asked_to_stop))?;
    }
    descriptor_limit::raise();
    args.mounts.run(Intent::Write, |task| {
        // Nothing else uses this task, so only a host directory has locks that others could see.
        let local_locks = args.local_locks || !args.mounts.has_host_directory();
        let options = lightfoot_fuse::Options::new()
            .allow_other(args.allow_other)
            .local_locks(local_locks)
            .ignore_acls(args.ignore_acls);
        let mounted = options.mount(&task, &dir).with_context(cannot)?;
        while !is_asked_to_stop.load(Relaxed) && !mounted.has_ended() {
            std::thread::sleep(Duration::from_millis(50));
        }
        if !mounted.has_ended() {
            // This flushes the pages that programs have written through a mapping, and still have
            // mapped.
            let _ = std::fs::File::open(&dir).map(rustix::fs::syncfs);
        }
        mounted.unmount().context("cannot unmount")
    })?;
    Ok(ExitCode::SUCCESS)
}
