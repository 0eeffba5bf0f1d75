//! A task together with what is known of its back end, and the ways to get one.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lightfoot::overlay::{self, Change, ChangeKind, ChangeSet, Fault, Faults, Operation, Options};
use lightfoot::{Backend, Credentials, Errno, Host, MountOptions, Overlay, Task, Timestamp, Tmpfs};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::at_exit;
use crate::capacity::{self, Capacity};
use crate::error::OrRaise;
use crate::wait::Wait;

/// How the names of FUSE mount points start. A tree that shows the machine has to keep away from those.
pub const MOUNT_PREFIX: &str = "lightfoot-mount-";

#[pyclass(frozen, module = "lightfoot_fs._native")]
pub struct Tree {
    pub task: Task,
    pub wait: Wait,
    /// It is an overlay of the real root.
    pub is_machine: bool,
    overlay: Option<(ChangeSet, Faults)>,
    pub capacity: Arc<Capacity>,
    /// Suites that were written for pyfakefs count on this order.
    pub lists_oldest_first: AtomicBool,
    /// Set if the back end has to be shut down.
    at_exit: Option<Arc<Task>>,
}

/// A clock that moves on by a millisecond at each reading, and otherwise stands still.
#[pyclass(frozen, module = "lightfoot_fs")]
pub struct TickingClock(lightfoot::TickingClock);

#[pymethods]
impl TickingClock {
    #[new]
    fn new(start: f64) -> TickingClock {
        let start = Timestamp::new(start.floor() as i64, ((start - start.floor()) * 1e9) as u32);
        TickingClock(lightfoot::TickingClock::starting_at(start))
    }

    /// Moves it on, so that a test need not sleep.
    fn advance(&self, seconds: f64) -> PyResult<()> {
        let span = Duration::try_from_secs_f64(seconds)
            .map_err(|error| PyValueError::new_err(error.to_string()))?;
        self.0.advance(span);
        Ok(())
    }
}

/// The limits, clock and seeds of a new tree.
#[pyclass(frozen, module = "lightfoot_fs._native")]
pub struct Settings {
    max_bytes: Option<u64>,
    max_inodes: Option<u64>,
    clock: Option<Py<TickingClock>>,
    seed: Option<u64>,
    shuffle: Option<u64>,
}

#[pymethods]
impl Settings {
    #[new]
    #[pyo3(signature = (*, max_bytes=None, max_inodes=None, clock=None, seed=None, shuffle=None))]
    fn new(
        max_bytes: Option<u64>,
        max_inodes: Option<u64>,
        clock: Option<Py<TickingClock>>,
        seed: Option<u64>,
        shuffle: Option<u64>,
    ) -> Settings {
        Settings { max_bytes, max_inodes, clock, seed, shuffle }
    }
}

/// `Tmpfs` and `Options` have the same methods for these.
macro_rules! configured {
    ($settings:expr, $type:ident) => {{
        let built = $settings.max_bytes.into_iter().fold($type::new(), $type::max_bytes);
        let built = $settings.max_inodes.into_iter().fold(built, $type::max_inodes);
        let built =
            $settings.clock.iter().map(|clock| clock.get().0.clone()).fold(built, $type::clock);
        let built = $settings.seed.into_iter().fold(built, $type::seed);
        $settings.shuffle.into_iter().fold(built, $type::shuffle)
    }};
}

impl Settings {
    fn options(&self) -> Options {
        configured!(self, Options)
    }

    pub fn tmpfs(&self, casefold: bool, windows_names: bool) -> Tmpfs {
        let tmpfs = configured!(self, Tmpfs);
        let tmpfs = if casefold { tmpfs.casefold() } else { tmpfs };
        if windows_names { tmpfs.windows_names() } else { tmpfs }
    }
}

fn own_credentials() -> Credentials {
    let groups = rustix::process::getgroups().unwrap_or_default();
    let groups = Vec::from_iter(groups.iter().map(|group| group.as_raw()));
    Credentials::new(rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw())
        .with_groups(&groups)
}

fn own_umask() -> u32 {
    // It can only be read by setting it, so readers take turns. A real file that is made meanwhile is private.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let umask = rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
    rustix::process::umask(umask);
    umask.bits()
}

impl Tree {
    /// Gives `task`, which is privileged, the process's user and umask.
    pub fn of(task: Task, wait: Wait) -> Tree {
        task.set_credentials(own_credentials());
        task.set_umask(own_umask());
        Tree {
            task,
            wait,
            is_machine: false,
            overlay: None,
            capacity: Arc::default(),
            lists_oldest_first: false.into(),
            at_exit: None,
        }
    }

    pub fn mounted(backend: impl Backend) -> Task {
        Task::with_options(backend, MountOptions::new().fifos(true).devices(true))
    }

    /// A new tree in memory, whose root belongs to the process's user.
    pub fn owned(backend: impl Backend) -> lightfoot::Result<Tree> {
        let (task, owner) = (Tree::mounted(backend), own_credentials());
        task.chown("/", Some(owner.uid()), Some(owner.gid()))?;
        Ok(Tree::of(task, Wait::Never))
    }

    fn of_overlay(overlay: Overlay, wait: Wait) -> Tree {
        let parts = Some((overlay.changes(), overlay.faults()));
        Tree { overlay: parts, ..Tree::of(Tree::mounted(overlay), wait) }
    }

    fn with_storage(self, py: Python) -> Tree {
        Tree { at_exit: Some(at_exit::register(py, &self.task)), ..self }
    }

    /// Another task in the same tree, which may do anything.
    pub fn privileged(&self) -> lightfoot::Result<Task> {
        self.task.spawn().credentials(self.task.credentials().with_privilege(true)).start()
    }

    pub fn changes(&self) -> PyResult<&ChangeSet> {
        Ok(&self.overlay()?.0)
    }

    fn overlay(&self) -> PyResult<&(ChangeSet, Faults)> {
        let remedy =
            "only machine(), empty(), a fork, or host(overlay=True) has changes and faults";
        self.overlay.as_ref().ok_or_else(|| PyValueError::new_err(remedy))
    }

    /// Makes a call that lightfoot's own errors describe well.
    pub fn run<T: Send>(
        &self,
        py: Python,
        call: impl FnOnce(&Task) -> lightfoot::Result<T> + Send,
    ) -> PyResult<T> {
        let wait = if self.wait == Wait::Never { Wait::Briefly } else { self.wait };
        wait.run(py, || call(&self.task))?.or_raise(py)
    }
}

/// One side of a change.
#[pyclass(frozen, module = "lightfoot_fs._native")]
pub struct Version(overlay::Version);

#[pymethods]
impl Version {
    fn read(&self, py: Python) -> PyResult<Vec<u8>> {
        py.detach(|| self.0.read()).or_raise(py)
    }
}

/// The kind, the path, the old path of a rename, and both versions.
type Described = (
    &'static str,
    std::ffi::OsString,
    Option<std::ffi::OsString>,
    Option<Version>,
    Option<Version>,
);

fn described(changes: Vec<Change>) -> Vec<Described> {
    let describe = |change: Change| {
        let kind = match change.kind() {
            ChangeKind::Added => "added",
            ChangeKind::Removed => "removed",
            ChangeKind::Renamed => "renamed",
            _ => "changed",
        };
        let [before, after] =
            [change.before(), change.after()].map(|version| version.cloned().map(Version));
        (kind, change.path().into(), change.renamed_from().map(Into::into), before, after)
    };
    changes.into_iter().map(describe).collect()
}

fn operation(name: &str) -> PyResult<Operation> {
    Ok(match name {
        "lookup" => Operation::Lookup,
        "open" => Operation::Open,
        "read" => Operation::Read,
        "write" => Operation::Write,
        "resize" => Operation::Resize,
        "sync" => Operation::Sync,
        "close" => Operation::Close,
        "list" => Operation::List,
        "create" => Operation::Create,
        "remove" => Operation::Remove,
        "rename" => Operation::Rename,
        "set_attributes" => Operation::SetAttributes,
        _ => {
            return Err(PyValueError::new_err(format!(
                "{name:?} is no operation; see lightfoot_fs.Operation"
            )));
        }
    })
}

fn host(py: Python, dir: PathBuf) -> PyResult<Host> {
    Ok(Host::open(dir).or_raise(py)?.ignore_names(|name| name.starts_with(MOUNT_PREFIX.as_bytes())))
}

#[pymethods]
impl Tree {
    #[staticmethod]
    fn machine(py: Python, settings: &Settings) -> PyResult<Tree> {
        let overlay = settings.options().over(host(py, "/".into())?).or_raise(py)?;
        Ok(Tree { is_machine: true, ..Tree::of_overlay(overlay, Wait::Briefly) })
    }

    #[staticmethod]
    fn tmpfs(
        py: Python,
        settings: &Settings,
        casefold: bool,
        windows_names: bool,
    ) -> PyResult<Tree> {
        Tree::owned(settings.tmpfs(casefold, windows_names)).or_raise(py)
    }

    #[staticmethod]
    fn host(py: Python, dir: PathBuf, overlay: Option<&Settings>) -> PyResult<Tree> {
        Ok(match overlay {
            Some(settings) => Tree::of_overlay(
                settings.options().over(host(py, dir)?).or_raise(py)?,
                Wait::Briefly,
            ),
            None => Tree::of(Tree::mounted(Host::open(dir).or_raise(py)?), Wait::Briefly),
        })
    }

    /// With a `size`, it makes the image first.
    #[staticmethod]
    fn ufs(py: Python, image: PathBuf, write: bool, size: Option<u64>) -> PyResult<Tree> {
        let open = || {
            if let Some(size) = size {
                std::fs::File::create_new(&image)?.set_len(size)?;
                let storage = lightfoot_ufs::ImageFile::open(&image, true);
                let made = storage.and_then(|storage| lightfoot_ufs::Layout::new().format(storage));
                made.inspect_err(|_| drop(std::fs::remove_file(&image)))?;
            }
            lightfoot_ufs::Options::new().write(write).open(&image)
        };
        let name = image.as_os_str().into_pyobject(py)?;
        let ufs = py.detach(open).map_err(|error| crate::error::os_error(py, error, &[&name]))?;
        let tree = Tree::of(Tree::mounted(ufs), Wait::Briefly);
        // Whoever may open an image can do anything in it.
        tree.task.set_credentials(Credentials::new(0, 0));
        Ok(tree.with_storage(py))
    }

    #[staticmethod]
    fn nfs(py: Python, source: &str, soft: bool) -> PyResult<Tree> {
        let connect =
            || lightfoot_nfs::Options::new().soft(soft).root_as(own_credentials()).connect(source);
        let nfs = Wait::Indefinitely.run(py, connect)?.or_raise(py)?;
        Ok(Tree::of(Tree::mounted(nfs), Wait::Indefinitely).with_storage(py))
    }

    #[getter]
    fn is_machine(&self) -> bool {
        self.is_machine
    }

    fn spawn(&self, py: Python) -> PyResult<Tree> {
        let (task, capacity) =
            (self.task.spawn().start().or_raise(py)?, Arc::clone(&self.capacity));
        Ok(Tree {
            task,
            capacity,
            overlay: self.overlay.clone(),
            at_exit: self.at_exit.clone(),
            lists_oldest_first: self.lists_oldest_first.load(Relaxed).into(),
            ..*self
        })
    }

    fn set_user(&self, uid: u32, gid: u32, groups: Vec<u32>) {
        self.task.set_credentials(Credentials::new(uid, gid).with_groups(&groups));
    }

    fn user(&self) -> (u32, u32, Vec<u32>) {
        let own = self.task.credentials();
        (own.uid(), own.gid(), own.groups().to_vec())
    }

    fn catch_up(&self, py: Python) -> PyResult<()> {
        self.run(py, |task| {
            Faults::sparing(|| task.filesystem("/")).map(|filesystem| filesystem.catch_up())
        })
    }

    fn sync(&self, py: Python) -> PyResult<()> {
        self.run(py, |_| self.privileged()?.open("/")?.sync_filesystem())
    }

    fn shut_down(&self, py: Python) -> PyResult<()> {
        self.run(py, at_exit::shut_down)
    }

    fn diff(&self, py: Python) -> PyResult<Vec<Described>> {
        let changes = self.changes()?;
        self.run(py, |_| changes.diff().map(described))
    }

    fn snapshot(&self, py: Python) -> PyResult<Snapshot> {
        let changes = self.changes()?;
        let remedy = "only empty() or a fork of a Fixture has snapshots";
        py.detach(|| changes.snapshot()).map(Snapshot).map_err(|_| PyValueError::new_err(remedy))
    }

    fn freeze(&self, py: Python, dir: PathBuf) -> PyResult<Frozen> {
        self.run(py, |_| overlay::Frozen::one_filesystem(&self.privileged()?, dir).map(Frozen))
    }

    /// With an `errno` the calls fail, and otherwise they move at most `most` bytes.
    fn add_fault(
        &self,
        py: Python,
        name: &str,
        errno: Option<i32>,
        most: usize,
        path: Option<PathBuf>,
        after: u64,
        times: Option<u64>,
    ) -> PyResult<()> {
        let fault = match (operation(name)?, errno) {
            (operation, Some(errno)) => Fault::error(operation, Errno::from_raw(errno)),
            (Operation::Read, None) => Fault::short_read(most),
            (Operation::Write, None) => Fault::short_write(most),
            _ => return Err(PyValueError::new_err("only a read or a write can be short")),
        };
        let fault = times
            .into_iter()
            .fold(path.into_iter().fold(fault.after(after), Fault::path), Fault::times);
        let faults = &self.overlay()?.1;
        py.detach(|| faults.add(fault));
        Ok(())
    }

    fn clear_faults(&self) -> PyResult<u64> {
        Ok(self.overlay()?.1.clear())
    }

    fn list_oldest_first(&self) {
        self.lists_oldest_first.store(true, Relaxed);
    }

    fn set_capacity(&self, total: Option<u64>) {
        self.capacity.set_total(total);
    }

    /// The total, if there is one, and the bytes in use.
    fn usage(&self, py: Python) -> PyResult<(Option<u64>, u64)> {
        Ok((self.capacity.total(), self.run(py, |_| capacity::used(&self.privileged()?))?))
    }
}

#[pyclass(frozen, module = "lightfoot_fs._native")]
pub struct Frozen(overlay::Frozen);

#[pymethods]
impl Frozen {
    fn fork(&self, py: Python, settings: &Settings) -> PyResult<Tree> {
        Ok(Tree::of_overlay(self.0.fork_with(settings.options()).or_raise(py)?, Wait::Never))
    }
}

#[pyclass(frozen, module = "lightfoot_fs._native")]
pub struct Snapshot(overlay::Snapshot);

#[pymethods]
impl Snapshot {
    fn fork(&self, py: Python, settings: &Settings) -> PyResult<Tree> {
        Ok(Tree::of_overlay(self.0.fork_with(settings.options()).or_raise(py)?, Wait::Never))
    }

    fn diff(&self, py: Python, later: &Snapshot) -> PyResult<Vec<Described>> {
        py.detach(|| self.0.diff(&later.0).map(described)).or_raise(py)
    }
}
