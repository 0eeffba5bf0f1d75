//! `lightfoot run`: a command, with an overlay on the current directory.
//!
//! This process serves the overlay, and stays in the caller's mount namespace. A child of it, `inside`,
//! makes a new one, mounts there, hands the FUSE descriptor back, and becomes the command.

mod descriptors;
pub mod inside;
mod report;
mod signals;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{ExitCode, ExitStatus};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use lightfoot::overlay::{ChangeSet, Options};
use lightfoot::{Task, Tmpfs, Unmount};

use crate::descriptor_limit;
use crate::review::{Upper, git};

/// For lightfoot's own failure, as `env` and `timeout` have it, since the rest are the command's.
const TROUBLE: u8 = 125;
/// How long processes that the command leaves behind may go on using the overlay.
const GRACE: Duration = Duration::from_secs(2);
const INDEX_POLL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
#[command(after_help = "This guards that one directory against accidents. It is not a security \
                        boundary: the command has all your rights to the rest of the machine, and can \
                        reach the real directory if it tries.\n\nExit status: the command's; 125 if \
                        lightfoot fails, 126 if the command cannot be run, 127 if it is not found.")]
pub struct Args {
    #[command(flatten)]
    upper: Upper,

    /// Hide what matches this line of a .gitignore file; repeatable
    #[arg(long, value_name = "PATTERN")]
    hide: Vec<OsString>,

    /// Limit the space that changes take, as in 64M or 2G
    #[arg(long, value_name = "N", value_parser = crate::mount::parse_size)]
    size: Option<u64>,

    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// With standard error closed there is nowhere to say it.
fn say(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "lightfoot: {message}");
}

fn trouble(error: anyhow::Error) -> ExitCode {
    say(format_args!("{error:#}"));
    TROUBLE.into()
}

pub fn run(args: Args) -> ExitCode {
    supervise(&args).map_or_else(trouble, signals::end_like)
}

fn supervise(args: &Args) -> Result<ExitStatus> {
    let tree = std::env::current_dir().context("cannot find the current directory")?;
    ensure!(tree.parent().is_some(), "an overlay cannot cover /; change to the directory to guard");
    let upper = std::path::absolute(args.upper.locate()?)?;
    // First, so that it has the caller's limits and signal dispositions, and no descriptor of ours.
    let mut child = inside::Child::start(&tree, &args.command)?;
    let spare_descriptors = descriptor_limit::raise();
    let Some(device) = child.receive_device()? else { return Ok(child.process.wait()?) };
    std::env::set_current_dir("/")?;

    let options =
        args.hide.iter().map(|pattern| pattern.as_bytes()).fold(Options::new(), Options::hide);
    let options = args.size.map(crate::mount::limit).into_iter().fold(options, Options::max_bytes);
    let overlay = options.upper(&upper).watch(true).over_host(&tree)?;
    let (changes, mut fuse) = (overlay.changes(), lightfoot_fuse::Options::new());
    if overlay.is_watching() {
        // Each may hold a descriptor for its original and one for its copy.
        fuse = fuse.skip_opens(spare_descriptors / 3);
    }
    let mut index = git::IndexFollower::new(&tree, &upper);
    prepare(args, &tree, &upper, &changes)?;

    // Mounted rather than made the root, so that unmounting reports a failure to flush.
    let host = Task::new(Tmpfs::new());
    host.create_dir("/tree")?;
    host.mount("/tree", overlay)?;
    let guest = host.spawn().root("/tree").start()?;
    let mounted = fuse.serve(&guest, device)?;
    let status = std::thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(INDEX_POLL) == Err(RecvTimeoutError::Timeout) {
                // If the index stays behind, applying finds the conflict.
                let _ = index.follow(&guest);
            }
        });
        signals::forward_while_running(&mut child)
    })?;

    let deadline = Instant::now() + GRACE;
    while !mounted.has_ended() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
    if !mounted.has_ended() {
        say("the command has left processes running, which can no longer use this directory");
    }
    mounted
        .unmount()
        .and_then(|()| Ok(host.unmount_with("/tree", Unmount::Forced)?))
        .context("cannot save the changes")?;

    git::drop_leftovers(&tree, &upper, &changes)?;
    if !report::changes(&tree, &args.upper, &changes)? {
        drop(changes);
        args.upper.remove_if_implicit(&upper)?;
    }
    Ok(status)
}

fn prepare(args: &Args, tree: &Path, upper: &Path, changes: &ChangeSet) -> Result<()> {
    let earlier = changes.diff_each_file()?;
    report::start(tree, args, earlier.len());
    git::update_baseline(tree, upper, &earlier)
}
