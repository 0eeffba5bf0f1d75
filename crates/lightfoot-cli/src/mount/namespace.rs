//! Builds a namespace from mount specifications.
//!
//! Mounts are made parents first, as in Docker, so that their order on the command line never hides
//! one. Building a namespace never changes a host directory.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use lightfoot::{
    Backend, FileType, Handle, Host, MountOptions, Proc, Task, Tmpfs, Unmount, overlay,
};
use lightfoot_ufs::{Monitor, Options};

use super::spec::{Filesystem, Spec};
use super::{Intent, archive};

#[derive(Default)]
struct Builder {
    /// `None` until there is a root.
    task: Option<Task>,
    max_inodes: Option<u64>,
    /// The devices of the tmpfs mounts, in which a missing mount point is simply made.
    scratch_devices: Vec<u64>,
    /// The overlays by their devices, each with the path of its root.
    overlays: Vec<(u64, PathBuf, overlay::ChangeSet)>,
    /// The options of mounts. They are set last, since a read-only mount takes no mount points.
    options: Vec<(Handle, MountOptions)>,
    images: Vec<Monitor>,
}

pub fn build(
    specs: &[Spec],
    intent: Intent,
    max_inodes: Option<u64>,
) -> Result<(Task, Vec<Monitor>)> {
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

    let mut builder = Builder { max_inodes, ..Builder::default() };
    for spec in specs {
        builder.mount(spec, intent).with_context(|| format!("--mount dst={:?}", spec.target))?;
    }
    let task = builder.task.context("no mount has dst=/")?;
    for (mount, options) in builder.options {
        task.remount(mount, options)?;
    }
    Ok((task, builder.images))
}

impl Builder {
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
                let mut host =
                    Host::open(dir).context("`src` must be a directory or file of the host")?;
                if let Some(cache) = *cache {
                    host = host.cache(cache);
                }
                self.attach_part(spec, host, file)?;
            }
            Filesystem::Nfs { source, options } => {
                self.attach(spec, options.clone().root_as(own_user()?).connect(source)?)?;
            }
            Filesystem::Ufs { source, partition } => {
                let options = Options::new().write(intent == Intent::Write && !spec.read_only);
                let ufs =
                    partition.iter().copied().fold(options, Options::partition).open(source)?;
                self.images.push(ufs.monitor());
                self.attach(spec, ufs)?;
            }
            Filesystem::Overlay { source, upper, hidden, max_bytes } => {
                let options = hidden.iter().fold(overlay::Options::new(), overlay::Options::hide);
                let options = max_bytes.iter().copied().fold(options, overlay::Options::max_bytes);
                let options =
                    self.max_inodes.into_iter().fold(options, overlay::Options::max_inodes);
                let (dir, file) = split_source(source)?;
                let backend = upper.iter().fold(options, overlay::Options::upper).over_host(dir)?;
                let (changes, task) = (backend.changes(), self.attach_part(spec, backend, file)?);
                let (device, root) =
                    (task.metadata(&spec.target)?.dev(), task.canonicalize(&spec.target)?);
                self.overlays.push((device, root, changes));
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
        self.attach_part(spec, backend, None)
    }

    /// Mounts all of `backend`, or only `file` in its root.
    fn attach_part(
        &mut self,
        spec: &Spec,
        backend: impl Backend,
        file: Option<OsString>,
    ) -> Result<&Task> {
        let task = match (self.task.take(), file) {
            (None, None) => Task::new(backend),
            (None, Some(_)) => bail!("a single file cannot be the root; give its name in `dst`"),
            (Some(task), None) => {
                task.mount(self.mount_point(&task, &spec.target, FileType::Directory)?, backend)?;
                task
            }
            (Some(task), Some(file)) => {
                let point = self.mount_point(&task, &spec.target, FileType::File)?;
                // Only what is in the namespace can be bound. A mount on the root hides nothing, and `/..` leads to it.
                task.mount("/", backend)?;
                let whole = task.handle("/..")?;
                task.bind(whole.at(&file), point)?;
                task.unmount_with(whole, Unmount::Lazy)?;
                task
            }
        };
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
        if let Some((_, root, changes)) = self.overlays.iter().find(|overlay| overlay.0 == device) {
            let path = task.canonicalize(dir)?.strip_prefix(root)?.join(name);
            changes
                .add_mount_point(path, file_type)
                .with_context(|| format!("cannot make {name:?}"))?;
            if !is_last {
                // The overlay keeps nothing below its mount point, so the way on is a tmpfs. That is read-only, or what
                // a program wrote there would be missing from the changes.
                task.mount(point, Tmpfs::new())?;
                self.scratch_devices.push(task.metadata(point)?.dev());
                self.options.push((task.handle(point)?, MountOptions::new().read_only(true)));
            }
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
