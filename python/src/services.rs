//! What the other crates do for a tree: archives, literals, power cuts and FUSE.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::PathBuf;
use std::sync::Mutex;

use lightfoot::overlay::Faults;
use lightfoot::{CopyOptions, Host, Task};
use lightfoot_test::{Crash, Disk};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::error::OrRaise;
use crate::tree::{Settings, Tree};
use crate::wait::Wait;

/// A binary file of Python's. It keeps the exception that has made it fail.
struct PyFile {
    file: Py<PyAny>,
    raised: Option<PyErr>,
}

impl PyFile {
    /// Runs `work`, and raises the file's own exception in the place of the error that it has caused.
    fn lend<T>(file: Py<PyAny>, work: impl FnOnce(&mut PyFile) -> PyResult<T>) -> PyResult<T> {
        let mut file = PyFile { file, raised: None };
        let result = work(&mut file);
        file.raised.map_or(result, Err)
    }

    fn call<T>(&mut self, call: impl FnOnce(&Bound<PyAny>) -> PyResult<T>) -> io::Result<T> {
        Python::attach(|py| py.check_signals().and_then(|()| call(self.file.bind(py)))).map_err(
            |error| {
                self.raised = Some(error);
                io::ErrorKind::Other.into()
            },
        )
    }
}

impl Read for PyFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.call(|file| {
            Ok(file.call_method1("read", (buffer.len(),))?.extract::<&[u8]>()?.read(buffer)?)
        })
    }
}

impl Write for PyFile {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.call(|file| file.call_method1("write", (PyBytes::new(file.py(), data),))?.extract())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

const STREAM_BUFFER: usize = 256 << 10;

/// A literal, as paths from its top. Each has a file's contents, a link's target, or neither for a directory; and
/// perhaps a mode.
type Literal = Vec<(PathBuf, Option<Vec<u8>>, Option<PathBuf>, Option<u32>)>;

fn tree_of(literal: Literal) -> lightfoot_test::Tree {
    literal.into_iter().fold(lightfoot_test::Tree::new(), |tree, (path, contents, target, mode)| {
        let tree = match (contents, target) {
            (Some(contents), _) => tree.file(&path, contents),
            (_, Some(target)) => tree.symlink(&path, target),
            _ => tree.subtree(&path, lightfoot_test::Tree::new()),
        };
        mode.into_iter().fold(tree, |tree, mode| tree.mode(&path, mode))
    })
}

#[pymethods]
impl Tree {
    fn unpack(&self, py: Python, archive: Py<PyAny>, dir: PathBuf, is_layer: bool) -> PyResult<()> {
        PyFile::lend(archive, |archive| {
            let (unpack, archive) = (
                lightfoot_tar::Unpack::new().layer(is_layer),
                BufReader::with_capacity(STREAM_BUFFER, archive),
            );
            self.run(py, |task| unpack.run(archive, task, dir).map(drop))
        })
    }

    /// Writes the tree at `dir`, or with `None` its changes as a container layer.
    fn pack(&self, py: Python, archive: Py<PyAny>, dir: Option<PathBuf>) -> PyResult<()> {
        let what = match dir {
            Some(dir) => Ok(dir),
            None => Err(self.changes()?),
        };
        PyFile::lend(archive, |archive| {
            let mut output = BufWriter::with_capacity(STREAM_BUFFER, archive);
            self.run(py, |task| {
                match what {
                    Ok(dir) => lightfoot_tar::pack(task, dir, &mut output)?,
                    Err(changes) => lightfoot_tar::pack_changes(changes, task, "/", &mut output)?,
                }
                Ok(output.flush()?)
            })
        })
    }

    fn write_literal(&self, py: Python, literal: Literal, dir: PathBuf) -> PyResult<()> {
        self.run(py, |task| Faults::sparing(|| tree_of(literal).write_to(task, dir)))
    }

    /// How the tree at `dir`, without the paths in `ignored`, differs from `literal`.
    fn compare(
        &self,
        py: Python,
        literal: Literal,
        dir: PathBuf,
        ignored: Vec<PathBuf>,
    ) -> PyResult<Option<String>> {
        let found = self.run(py, |_| {
            Faults::sparing(|| lightfoot_test::Tree::read(&self.privileged()?, dir))
        })?;
        Ok(ignored.into_iter().fold(found, lightfoot_test::Tree::without).diff(&tree_of(literal)))
    }

    /// Copies a real file or tree in. `source` is canonical.
    fn copy_in(&self, py: Python, source: PathBuf, to: PathBuf) -> PyResult<()> {
        self.run(py, |task| {
            let host = Task::new(Host::open("/")?);
            Faults::sparing(|| host.copy_tree(source, task, to, CopyOptions::new()).map(drop))
        })
    }

    fn serve(&self, py: Python, dir: PathBuf, mount_point: PathBuf) -> PyResult<Mounted> {
        let task = self.run(py, |task| task.spawn().root(dir).start())?;
        let mounted = py.detach(|| lightfoot_fuse::Options::new().mount(&task, mount_point))?;
        Ok(Mounted { mounted: Mutex::new(Some(mounted)), process: std::process::id() })
    }

    #[staticmethod]
    fn disk(
        py: Python,
        settings: &Settings,
        casefold: bool,
        windows_names: bool,
    ) -> PyResult<(Tree, Recorder)> {
        let disk = Disk::on(settings.tmpfs(casefold, windows_names));
        let recorder = disk.recorder();
        let tree = Tree::owned(disk).or_raise(py)?;
        recorder.sync();
        Ok((tree, Recorder(recorder)))
    }
}

#[pyclass(frozen, module = "lightfoot_fs._native")]
pub struct Mounted {
    mounted: Mutex<Option<lightfoot_fuse::Mounted>>,
    /// The process that serves it. The child of a fork must leave it alone.
    process: u32,
}

impl Mounted {
    fn take(&self) -> Option<lightfoot_fuse::Mounted> {
        let mounted = self.mounted.lock().ok()?.take();
        if self.process != std::process::id() {
            std::mem::forget(mounted);
            return None;
        }
        mounted
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        self.take();
    }
}

#[pymethods]
impl Mounted {
    fn unmount(&self, py: Python) -> PyResult<()> {
        let mounted = self.take();
        Ok(py.detach(|| mounted.map_or(Ok(()), lightfoot_fuse::Mounted::unmount))?)
    }
}

#[pyclass(frozen, module = "lightfoot_fs._native")]
pub struct Recorder(lightfoot_test::Recorder);

/// The disk after a crash, its recorder, the step and the seed, and a description of what was lost.
type Crashed = (Tree, Recorder, usize, u64, String);

fn crashed(crash: &Crash) -> lightfoot::Result<Crashed> {
    let tree = Tree::of(crash.task().spawn().start()?, Wait::Never);
    Ok((tree, Recorder(crash.recorder().clone()), crash.step(), crash.seed(), crash.to_string()))
}

#[pymethods]
impl Recorder {
    fn steps(&self) -> usize {
        self.0.steps()
    }

    fn sync(&self) -> usize {
        self.0.sync()
    }

    fn cut(&self, py: Python, step: usize, seed: u64) -> PyResult<Crashed> {
        py.detach(|| crashed(&self.0.cut(step, seed)?)).or_raise(py)
    }

    /// Calls `check` on each crash from step `start` on, until it raises.
    fn try_each_step(
        &self,
        py: Python,
        start: usize,
        seeds: u64,
        check: Bound<PyAny>,
    ) -> PyResult<()> {
        let mut raised = None;
        let tried = self.0.seeds(seeds).try_each_step(start.., |crash| {
            let checked =
                py.check_signals().and_then(|()| check.call1(crashed(crash).or_raise(py)?));
            checked.map(drop).map_err(|error| raised.insert(error).to_string().into())
        });
        tried
            .map_err(|failure| raised.unwrap_or_else(|| PyValueError::new_err(failure.to_string())))
    }
}
