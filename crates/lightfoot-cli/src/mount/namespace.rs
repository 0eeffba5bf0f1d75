//! Builds a namespace from mount specifications.
//!
//! Mounts are made parents first, as in Docker, so that their order on the command line never hides
//! one. Building a namespace never changes a host directory.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use lightfoot::{Backend, Handle, Host, MountOptions, Proc, Task, Tmpfs, overlay};
use lightfoot_ufs::{Monitor, Options};

use super::spec::{Filesystem, Spec};
use super::{Intent, archive};

#[derive(Default)]
struct Builder {
    /// `None` until there is a root.
    task: Option<Task>,
    /// The devices of the filesystems in which a missing mount point may be made.
    scratch_devices: Vec<u64>,
    /// The options of mounts. They are set last, since a read-only mount takes no mount points.
    options: Vec<(Handle, MountOptions)>,
    images: Vec<Monitor>,
}

pub fn build(specs: &[Spec], intent: Intent) -> Result<(Task, Vec<Monitor>)> {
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

    let mut builder = Builder::default();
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
                let mut tmpfs = Tmpfs::new();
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
                let mut host =
                    Host::open(source).context("`src` must be a directory of the host")?;
                if let Some(cache) = *cache {
                    host = host.cache(cache);
                }
                self.attach(spec, host)?;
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
                self.attach(
                    spec,
                    upper.iter().fold(options, overlay::Options::upper).over_host(source)?,
                )?;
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
                task.mount(self.mount_point(&task, &spec.target)?, backend)?;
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
    fn mount_point(&self, task: &Task, target: &Path) -> Result<Handle> {
        let mut directory = task.handle("/")?;
        for name in target.iter().skip(1) {
            if !task.exists(directory.at(name))? {
                ensure!(
                    self.scratch_devices.contains(&task.metadata(&directory)?.dev()),
                    "{name:?} does not exist, and mount points are made only in a tmpfs; \
                     make it first, or choose another `dst`"
                );
                task.create_dir(directory.at(name)).with_context(|| {
                    format!("cannot make {name:?}; is the `size` of its tmpfs too small?")
                })?;
            }
            directory = task.handle(directory.at(name))?;
            ensure!(task.metadata(&directory)?.is_dir(), "{name:?} in `dst` is not a directory");
        }
        Ok(directory)
    }
}

/// The credentials of the user who runs the command. The command's task has other ones: it is root
/// in the mounts.
pub fn own_user() -> Result<lightfoot::Credentials> {
    use rustix::process::{getegid, geteuid, getgroups};
    let groups: Vec<_> = getgroups()?.iter().map(|group| group.as_raw()).collect();
    Ok(lightfoot::Credentials::new(geteuid().as_raw(), getegid().as_raw()).with_groups(&groups))
}
