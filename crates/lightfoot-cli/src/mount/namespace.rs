//! Builds a namespace from mount specifications.
//!
//! Mounts are made parents first, as in Docker, so that their order on the command line never hides
//! one. Building a namespace never changes a host directory.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use lightfoot::{
    Backend, Errno, FileType, Handle, Host, MountOptions, Proc, Task, Tmpfs, Unmount, overlay,
};
use lightfoot_ufs::{Monitor, Options};

use super::single_file::{self, SingleFile};
use super::spec::{Filesystem, Spec};
use super::{Intent, archive};

/// What a command asks for besides its `--mount` options.
#[derive(Clone, Copy, Default)]
pub struct Extras {
    /// The most files and directories that each tmpfs may hold, and each overlay may add.
    pub max_inodes: Option<u64>,
    /// Directories in the root that get a tmpfs, if they are missing and can be made.
    pub scratch_dirs: &'static [&'static str],
    /// A single file's mount stays with that file, and does not follow its name. A kernel would mix two files' pages.
    pub binds_files: bool,
}

/// What is left to do once the task has been dropped.
#[derive(Default)]
pub struct Ending {
    /// What was made in overlays to hold mounts, parents first. Each has a task that does not see those mounts.
    scaffolding: Vec<(Task, PathBuf)>,
    images: Vec<Monitor>,
}

impl Ending {
    /// A failure to write an image back is an error.
    pub fn finish(mut self) -> Result<()> {
        self.remove_scaffolding();
        let mut outcomes = self.images.iter().filter_map(Monitor::outcome);
        outcomes.try_for_each(|outcome| outcome.context("cannot write the image"))
    }

    /// A directory that a program has put something in stays.
    fn remove_scaffolding(&mut self) {
        while let Some((task, path)) = self.scaffolding.pop() {
            let is_placeholder = || task.open(&path).is_err();
            if task.remove_dir(&path).is_err_and(|error| error == Errno::ENOTDIR)
                && is_placeholder()
            {
                let _ = task.remove_file(&path);
            }
        }
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        self.remove_scaffolding();
    }
}

#[derive(Default)]
struct Builder {
    /// `None` until there is a root.
    task: Option<Task>,
    binds_files: bool,
    /// Every mount point, made or to come.
    targets: Vec<PathBuf>,
    max_inodes: Option<u64>,
    /// The devices of the tmpfs mounts, in which a missing mount point is simply made.
    scratch_devices: Vec<u64>,
    overlays: Vec<MountedOverlay>,
    /// The options of mounts. They are set last, since a read-only mount takes no mount points.
    options: Vec<(Handle, MountOptions)>,
    ending: Ending,
}

struct MountedOverlay {
    device: u64,
    root: PathBuf,
    changes: overlay::ChangeSet,
    /// It has the mounts as they were before any was made in the overlay.
    earlier: Task,
}

pub fn build(specs: &[Spec], intent: Intent, extras: Extras) -> Result<(Task, Ending)> {
    let default_root = Spec {
        filesystem: Filesystem::Tmpfs {
            max_bytes: None,
            archives: Vec::new(),
            folds_case: false,
            has_windows_names: false,
        },
        target: "/".into(),
        read_only: false,
        fifos: false,
    };
    let mut specs: Vec<_> = specs.iter().collect();
    if specs.iter().all(|spec| spec.target != default_root.target) {
        specs.push(&default_root);
    }
    // Paths compare name by name, so a parent sorts before everything in it.
    specs.sort_by_key(|spec| &spec.target);
    if let Some(pair) = specs.windows(2).find(|pair| pair[0].target == pair[1].target) {
        bail!("--mount dst={:?} is given twice; each mount needs its own `dst`", pair[0].target);
    }

    let targets = specs.iter().map(|spec| spec.target.clone());
    let targets = targets.chain(extras.scratch_dirs.iter().map(PathBuf::from)).collect();
    let mut builder = Builder {
        targets,
        binds_files: extras.binds_files,
        max_inodes: extras.max_inodes,
        ..Builder::default()
    };
    for spec in &specs {
        builder.mount(spec, intent).with_context(|| format!("--mount dst={:?}", spec.target))?;
        if spec.target == default_root.target {
            let is_free = |dir: &&&str| specs.iter().all(|spec| spec.target != Path::new(dir));
            for dir in extras.scratch_dirs.iter().filter(is_free) {
                builder.add_scratch_dir(spec, dir).with_context(|| format!("cannot make {dir}"))?;
            }
        }
    }
    let task = builder.task.context("no mount has dst=/")?;
    for (mount, options) in builder.options {
        task.remount(mount, options)?;
    }
    Ok((task, builder.ending))
}

impl Builder {
    /// It has the `size` of the root.
    fn add_scratch_dir(&mut self, root: &Spec, dir: &str) -> Result<()> {
        let (Filesystem::Tmpfs { max_bytes, .. } | Filesystem::Overlay { max_bytes, .. }) =
            root.filesystem
        else {
            return Ok(());
        };
        if self.task.as_ref().is_some_and(|task| task.symlink_metadata(dir).is_ok()) {
            return Ok(());
        }
        // `/dev` is filled and then made read-only, so it needs no limits.
        let (max_bytes, max_inodes) =
            if dir == "/dev" { (None, None) } else { (max_bytes, self.max_inodes) };
        let tmpfs = max_bytes.into_iter().fold(Tmpfs::new(), Tmpfs::max_bytes);
        let spec = Spec {
            target: dir.into(),
            read_only: false,
            fifos: false,
            filesystem: root.filesystem.clone(),
        };
        let tmpfs = max_inodes.into_iter().fold(tmpfs, Tmpfs::max_inodes);
        let device = self.attach(&spec, tmpfs)?.metadata(dir)?.dev();
        self.scratch_devices.push(device);
        Ok(())
    }

    fn mount(&mut self, spec: &Spec, intent: Intent) -> Result<()> {
        match &spec.filesystem {
            Filesystem::Tmpfs { max_bytes, archives, folds_case, has_windows_names } => {
                let mut tmpfs = self.max_inodes.into_iter().fold(Tmpfs::new(), Tmpfs::max_inodes);
                if let Some(bytes) = *max_bytes {
                    tmpfs = tmpfs.max_bytes(bytes);
                }
                if *folds_case {
                    tmpfs = tmpfs.casefold();
                }
                if *has_windows_names {
                    tmpfs = tmpfs.windows_names();
                }
                let task = self.attach(spec, tmpfs)?;
                for (index, path) in archives.iter().enumerate() {
                    archive::unpack(path, index > 0, task, &spec.target)
                        .with_context(|| format!("from={path:?}"))?;
                }
                let device = task.metadata(&spec.target)?.dev();
                self.scratch_devices.push(device);
            }
            Filesystem::Host { source, cache } => {
                let (dir, file) = split_source(source)?;
                let mut host = Host::open(dir)
                    .context("`src` must be a directory of the host, or a regular file")?;
                if let Some(cache) = *cache {
                    host = host.cache(cache);
                }
                match file {
                    Some(name) => self.attach_file(spec, host, "host", name)?,
                    None => _ = self.attach(spec, host)?,
                }
            }
            Filesystem::Nfs { source, options } => {
                self.attach(spec, options.clone().root_as(own_user()?).connect(source)?)?;
            }
            Filesystem::Ufs { source, partition } => {
                let options = Options::new().write(intent == Intent::Write && !spec.read_only);
                let ufs =
                    partition.iter().copied().fold(options, Options::partition).open(source)?;
                self.ending.images.push(ufs.monitor());
                self.attach(spec, ufs)?;
            }
            Filesystem::Overlay { source, upper, hidden, max_bytes } => {
                let options = hidden.iter().fold(overlay::Options::new(), overlay::Options::hide);
                let options = max_bytes.iter().copied().fold(options, overlay::Options::max_bytes);
                let options =
                    self.max_inodes.into_iter().fold(options, overlay::Options::max_inodes);
                let (dir, file) = split_source(source)?;
                let backend = upper.iter().fold(options, overlay::Options::upper).over_host(dir)?;
                if let Some(name) = file {
                    return self.attach_file(spec, backend, "overlay", name);
                }
                let (changes, task) = (backend.changes(), self.attach(spec, backend)?);
                let (device, root) =
                    (task.metadata(&spec.target)?.dev(), task.canonicalize(&spec.target)?);
                let task = task.clone();
                if self
                    .targets
                    .iter()
                    .any(|target| target.starts_with(&spec.target) && *target != spec.target)
                {
                    let earlier = task.spawn().start()?;
                    earlier.unshare_mounts()?;
                    self.overlays.push(MountedOverlay { device, root, changes, earlier });
                }
            }
            Filesystem::Proc { hide } => {
                let task =
                    self.task.as_ref().context("type=proc cannot be the root; use dst=/proc")?;
                self.attach(spec, Proc::new(task).hide_pid(*hide))?;
            }
        }
        Ok(())
    }

    fn attach(&mut self, spec: &Spec, backend: impl Backend) -> Result<&Task> {
        let task = match self.task.take() {
            None => Task::new(backend),
            Some(task) => {
                task.mount(self.mount_point(&task, &spec.target, FileType::Directory)?, backend)?;
                task
            }
        };
        self.settle(spec, task)
    }

    fn attach_file(
        &mut self,
        spec: &Spec,
        dir: impl Backend,
        kind: &'static str,
        name: OsString,
    ) -> Result<()> {
        let task =
            self.task.take().context("a single file cannot be the root; give its name in `dst`")?;
        let point = self.mount_point(&task, &spec.target, FileType::File)?;
        // Only what is in the namespace can be bound. A mount on the root hides nothing, and `/..` leads to it.
        let name = if self.binds_files {
            task.mount("/", dir).map(|()| name)?
        } else {
            task.mount("/", SingleFile::new(dir, kind, name)?).map(|()| single_file::NAME.into())?
        };
        let whole = task.handle("/..")?;
        task.bind(whole.at(&name), point)?;
        task.unmount_with(whole, Unmount::Lazy)?;
        self.settle(spec, task).map(drop)
    }

    /// The last step for each mount.
    fn settle(&mut self, spec: &Spec, task: Task) -> Result<&Task> {
        // Otherwise a program on the host could make writes go elsewhere, by replacing a mount point.
        task.filesystem(&spec.target)?.pin_mount_points();
        if spec.read_only || spec.fifos {
            let options = MountOptions::new().read_only(spec.read_only).fifos(spec.fifos);
            self.options.push((task.handle(&spec.target)?, options));
        }
        Ok(self.task.insert(task))
    }

    /// Finds or makes the mount point. It goes one name at a time, because a symlink can lead from
    /// one filesystem into another.
    fn mount_point(&mut self, task: &Task, target: &Path, file_type: FileType) -> Result<Handle> {
        let (mut at, mut names) = (task.handle("/")?, target.iter().skip(1).peekable());
        while let Some(name) = names.next() {
            let is_last = names.peek().is_none();
            let wanted = if is_last { file_type } else { FileType::Directory };
            if !task.exists(at.at(name))? {
                self.make_point(task, (&at, Path::new(name)), wanted, is_last)?;
            }
            at = task.handle(at.at(name))?;
            match (wanted.is_dir(), at.file_type().is_dir()) {
                (true, false) => bail!("{name:?} in `dst` is not a directory"),
                (false, true) => {
                    bail!("{name:?} is a directory, so a file cannot be mounted on it")
                }
                _ => {}
            }
        }
        Ok(at)
    }

    fn make_point(
        &mut self,
        task: &Task,
        (dir, name): (&Handle, &Path),
        file_type: FileType,
        is_last: bool,
    ) -> Result<()> {
        let (device, point) = (task.metadata(dir)?.dev(), dir.at(name));
        if let Some(overlay) = self.overlays.iter().find(|overlay| overlay.device == device) {
            let path = task.canonicalize(dir)?.join(name);
            // A directory on the way is a real one, so that programs can write in it.
            let made = match is_last {
                true => {
                    overlay.changes.add_mount_point(path.strip_prefix(&overlay.root)?, file_type)
                }
                false => task.create_dir(point),
            };
            made.with_context(|| format!("cannot make {name:?}"))?;
            self.ending.scaffolding.push((overlay.earlier.clone(), path));
            return Ok(());
        }
        ensure!(
            self.scratch_devices.contains(&device),
            "{name:?} does not exist, and mount points are made only in a tmpfs or an overlay; \
             make it first, or choose another `dst`"
        );
        let made = if file_type.is_dir() {
            task.create_dir(point)
        } else {
            task.create_new(point).map(drop)
        };
        made.with_context(|| format!("cannot make {name:?}; is the `size` of its tmpfs too small?"))
    }
}

/// The directory to open for `source`, and if that is a single file, its name there.
fn split_source(source: &Path) -> Result<(PathBuf, Option<OsString>)> {
    if !source.is_file() {
        return Ok((source.to_owned(), None));
    }
    let mut path = source.canonicalize()?;
    let name = path.file_name().map(ToOwned::to_owned);
    path.pop();
    Ok((path, name))
}

/// The credentials of the user who runs the command. The command's task has other ones: it is root
/// in the mounts.
pub fn own_user() -> Result<lightfoot::Credentials> {
    use rustix::process::{getegid, geteuid, getgroups};
    let groups: Vec<_> = getgroups()?.iter().map(|group| group.as_raw()).collect();
    Ok(lightfoot::Credentials::new(geteuid().as_raw(), getegid().as_raw()).with_groups(&groups))
}
