//! `lightfoot get` and `put`: copies between the mounts and the host, named as `cp -a` names them.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use indicatif::{HumanBytes, HumanCount};
use lightfoot::{CopyOptions, Errno, FileType, Host, Location, Task};

use crate::mount::{Intent, Mounts};
use crate::{interrupt, progress};

#[derive(clap::Args, Default)]
pub struct Choices {
    /// Keep the owners of new files
    #[arg(long)]
    pub owners: bool,

    /// Copy device nodes too
    #[arg(long)]
    pub devices: bool,

    /// Whether to drop set-id bits, as is needed for files that a WebAssembly guest may have
    /// written.
    #[arg(skip)]
    pub drops_set_id: bool,
}

#[derive(clap::Args)]
pub struct GetArgs {
    #[command(flatten)]
    mounts: Mounts,
    #[command(flatten)]
    choices: Choices,
    /// A file or tree in the mounts
    path: PathBuf,
    /// Its copy, or a directory to put that in
    host_path: PathBuf,
}

#[derive(clap::Args)]
pub struct PutArgs {
    #[command(flatten)]
    mounts: Mounts,
    #[command(flatten)]
    choices: Choices,
    /// A file or tree of the host; DIR/. stands for what is in DIR
    host_path: PathBuf,
    /// Its copy in the mounts, or a directory to put that in
    path: PathBuf,
}

/// A destination on the host. Its directory is opened when this is made, so a symlink that appears
/// later cannot redirect the copy.
pub struct HostTarget {
    host: Task,
    to: PathBuf,
    given: PathBuf,
    real: PathBuf,
}

impl HostTarget {
    pub fn new(path: &Path) -> Result<HostTarget> {
        let (host, to) = on_host(path)?;
        let real = nearest(path, |path| path.canonicalize().ok());
        Ok(HostTarget { host, to, given: path.to_owned(), real })
    }

    /// Copies `path` out of the mounts.
    pub fn receive(
        &self,
        mounts: &Mounts,
        task: &Task,
        path: &Path,
        choices: &Choices,
    ) -> Result<ExitCode> {
        let HostTarget { host, to, given, real } = self;
        // `on_host` drops a trailing slash, so the path is checked as it was given.
        let wants_dir = given.as_os_str().as_bytes().ends_with(b"/") && !given.is_dir();
        let is_file = task.metadata(path).is_ok_and(|found| !found.is_dir());
        ensure!(!(wants_dir && is_file), "{given:?} is no directory");
        check_apart(task.canonicalize(path).ok(), mounts.showing(real))?;
        // `to` was resolved by `on_host`. A symlink that has appeared there since is not the user's.
        let is_link = host.symlink_metadata(to).is_ok_and(|found| found.is_symlink());
        let to = if is_link { to.clone() } else { destination(host, to, path) };
        copy(task, path, host, &to, choices)
    }
}

pub fn get(args: GetArgs) -> Result<ExitCode> {
    let GetArgs { mounts, choices, path, host_path } = args;
    let target = HostTarget::new(&host_path)?;
    interrupt::after_cleanup(|| {
        mounts.run(Intent::Read, |task| target.receive(&mounts, &task, &path, &choices))
    })
}

pub fn put(args: PutArgs) -> Result<ExitCode> {
    let (host, from) = on_host(&args.host_path)?;
    interrupt::after_cleanup(|| {
        args.mounts.run(Intent::Write, |task| {
            let real_to = nearest(&args.path, |path| task.canonicalize(path).ok());
            check_apart(args.host_path.canonicalize().ok(), args.mounts.behind(&real_to))?;
            let to = destination(&task, &args.path, &args.host_path);
            copy(&host, &from, &task, &to, &args.choices)
        })
    })
}

/// The canonical form of as much of `path` as exists.
fn nearest(path: &Path, canonical: impl Fn(&Path) -> Option<PathBuf>) -> PathBuf {
    Path::new(".").join(path).ancestors().find_map(canonical).unwrap_or_default()
}

/// Fails if a destination lies inside the source. The library would notice that only on reaching
/// its own copy, with a part already written.
fn check_apart(from: Option<PathBuf>, to: impl IntoIterator<Item = PathBuf>) -> Result<()> {
    let is_inside = from.is_some_and(|from| to.into_iter().any(|to| to.starts_with(&from)));
    ensure!(!is_inside, "the destination lies in the source, which would be copied into itself");
    Ok(())
}

/// Returns a task whose root is `path` if that is a directory, and otherwise its parent, with the
/// path to use in that task. The task is privileged, so that the host alone decides what this
/// process may do.
pub fn on_host(path: &Path) -> Result<(Task, PathBuf)> {
    let real = path.canonicalize().unwrap_or(path.to_owned());
    let (dir, name) = match real.file_name().filter(|_| !real.is_dir()) {
        Some(name) => (real.with_file_name("."), name.into()),
        None => (real, ".".into()),
    };
    Ok((Task::new(Host::open(dir).with_context(|| format!("cannot reach {path:?}"))?), name))
}

/// Where the copy of `from` goes: into `to` if that is a directory, unless `from` ends in `.`.
fn destination(target: &Task, to: &Path, from: &Path) -> PathBuf {
    let to = target.canonicalize(to).unwrap_or(to.to_owned());
    let is_contents = from.as_os_str().as_bytes().ends_with(b"/.");
    match from.file_name() {
        Some(name) if !is_contents && target.metadata(&to).is_ok_and(|found| found.is_dir()) => {
            to.join(name)
        }
        _ => to,
    }
}

/// Copies a file or tree. Symlinks in the paths that the user typed have been resolved already, and
/// no symlink at or below `to` is followed.
pub fn copy(
    source: &Task,
    from: &Path,
    target: &Task,
    to: &Path,
    choices: &Choices,
) -> Result<ExitCode> {
    // `cp` would write into a device or FIFO, such as /dev/null. This copy would replace it, so it
    // is refused.
    let is_stream = |task: &Task, path| {
        let file_type = task.metadata(path).map(|found| found.file_type());
        matches!(file_type, Ok(FileType::CharDevice | FileType::BlockDevice | FileType::Fifo))
    };
    ensure!(
        !is_stream(target, to) || is_stream(source, from),
        "{to:?} is a device or FIFO, which the copy would replace"
    );
    let spinner = progress::spinner();
    let options = CopyOptions::new().owners(choices.owners).devices(choices.devices);
    let options = options.set_id(!choices.drops_set_id).progress(|copied| {
        spinner.set_message(format!(
            "{} names, {}",
            HumanCount(copied.names),
            HumanBytes(copied.bytes)
        ));
        interrupt::check().map_err(|_| Errno::EINTR.into())
    });
    let copied = source.copy_tree(
        Location::new(from).follow(true),
        target,
        Location::new(to).follow(false),
        options,
    )?;
    drop(spinner);
    if copied.skipped > 0 {
        writeln!(
            io::stderr(),
            "lightfoot: left out {} device nodes; --devices copies them",
            copied.skipped
        )?;
    }
    Ok(ExitCode::SUCCESS)
}
