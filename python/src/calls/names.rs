//! The calls that add, remove and move names, and those about the working directory.

use std::os::unix::ffi::OsStrExt;

use lightfoot::{Errno, FileType};
use pyo3::prelude::*;

use super::Calls;
use super::target::{decoded, encoded, fspath, truth};
use crate::error::{OrRaise, UseReal, os_error, use_real};
use crate::routes::Use;

type Any<'py> = Bound<'py, PyAny>;

#[pymethods]
impl Calls {
    #[pyo3(signature = (path, mode=0o777, *, dir_fd=None))]
    fn mkdir(&self, path: &Any, mode: i32, dir_fd: Option<i32>) -> PyResult<()> {
        self.at(&self.path("mkdir", path, dir_fd, Use::Change)?, |task, at| {
            task.create_dir_with_mode(at, mode as u32)
        })
    }

    #[pyo3(signature = (path, mode=0o666, *, dir_fd=None))]
    fn mkfifo(&self, path: &Any, mode: u32, dir_fd: Option<i32>) -> PyResult<()> {
        self.mknod(path, libc::S_IFIFO | mode & 0o7777, 0, dir_fd)
    }

    #[pyo3(signature = (path, mode=0o600, device=0, *, dir_fd=None))]
    fn mknod(&self, path: &Any, mode: u32, device: u64, dir_fd: Option<i32>) -> PyResult<()> {
        let target = self.path("mknod", path, dir_fd, Use::Change)?;
        let (tree, at) = (self.tree(), target.location());
        let make = || {
            let file_type =
                FileType::from_mode(if mode & libc::S_IFMT == 0 { libc::S_IFREG } else { mode });
            tree.task.make_node(at, file_type.ok_or(Errno::EINVAL)?, mode & 0o7777, device)
        };
        tree.wait.run(path.py(), make)?.or_raise_bare(path.py())
    }

    #[pyo3(signature = (src, dst, target_is_directory=None, *, dir_fd=None))]
    fn symlink(
        &self,
        src: &Any,
        dst: &Any,
        target_is_directory: Option<&Any>,
        dir_fd: Option<i32>,
    ) -> PyResult<()> {
        let _only_for_windows = target_is_directory;
        let (src, link) =
            (fspath("symlink", src)?, self.path("symlink", dst, dir_fd, Use::Change)?);
        let (tree, text, at) = (self.tree(), encoded(&src)?, link.location());
        let made = tree.wait.run(dst.py(), || tree.task.symlink(&*text, at))?;
        made.map_err(|error| os_error(dst.py(), error, &[&src, &link.name]))
    }

    #[pyo3(signature = (src, dst, *, src_dir_fd=None, dst_dir_fd=None, follow_symlinks=None))]
    fn link(
        &self,
        src: &Any,
        dst: &Any,
        src_dir_fd: Option<i32>,
        dst_dir_fd: Option<i32>,
        follow_symlinks: Option<&Any>,
    ) -> PyResult<()> {
        let follow_symlinks = follow_symlinks.map(truth).transpose()?;
        // Before 3.13, Python makes the plain call unless it is given a directory, and that does not follow.
        let follows = match src.py().version_info() >= (3, 13) {
            true => follow_symlinks.unwrap_or(true),
            false => follow_symlinks.unwrap_or(true) && src_dir_fd.or(dst_dir_fd).is_some(),
        };
        let ends = [(src, src_dir_fd), (dst, dst_dir_fd)];
        self.at_both("link", ends, |task, old, new| task.hard_link(old.follow(follows), new))
    }

    #[pyo3(signature = (path, *, dir_fd=None))]
    fn unlink(&self, path: &Any, dir_fd: Option<i32>) -> PyResult<()> {
        self.at(&self.path("unlink", path, dir_fd, Use::Change)?, |task, at| task.remove_file(at))
    }

    #[pyo3(signature = (path, *, dir_fd=None))]
    fn remove(&self, path: &Any, dir_fd: Option<i32>) -> PyResult<()> {
        self.unlink(path, dir_fd)
    }

    #[pyo3(signature = (path, *, dir_fd=None))]
    fn rmdir(&self, path: &Any, dir_fd: Option<i32>) -> PyResult<()> {
        self.at(&self.path("rmdir", path, dir_fd, Use::Change)?, |task, at| task.remove_dir(at))
    }

    #[pyo3(signature = (src, dst, *, src_dir_fd=None, dst_dir_fd=None))]
    fn rename(
        &self,
        src: &Any,
        dst: &Any,
        src_dir_fd: Option<i32>,
        dst_dir_fd: Option<i32>,
    ) -> PyResult<()> {
        self.at_both("rename", [(src, src_dir_fd), (dst, dst_dir_fd)], |task, old, new| {
            task.rename(old, new)
        })
    }

    #[pyo3(signature = (src, dst, *, src_dir_fd=None, dst_dir_fd=None))]
    fn replace(
        &self,
        src: &Any,
        dst: &Any,
        src_dir_fd: Option<i32>,
        dst_dir_fd: Option<i32>,
    ) -> PyResult<()> {
        self.rename(src, dst, src_dir_fd, dst_dir_fd)
    }

    #[pyo3(signature = (path, *, dir_fd=None))]
    fn readlink<'py>(&self, path: &Any<'py>, dir_fd: Option<i32>) -> PyResult<Any<'py>> {
        let target = self.path("readlink", path, dir_fd, Use::Look)?;
        let is_open_file = target.is_descriptor();
        let text =
            self.at(
                &target,
                |task, at| if is_open_file { task.describe(at) } else { task.read_link(at) },
            )?;
        Ok(target.same_type(text.as_os_str().as_bytes()))
    }

    fn chdir(&self, path: &Any) -> PyResult<()> {
        let (py, routes) = (path.py(), self.routes.as_ref());
        let target = match self.path_or_fd("chdir", path, None, true, Use::Look) {
            Err(error) if error.is_instance_of::<UseReal>(py) => return self.enter_real(path),
            target => target?,
        };
        self.at(&target, |task, at| task.set_current_dir(at))?;
        // C libraries and subprocesses go by the real one, so that follows as far as it can.
        if let Some(routes) = routes {
            let cwd = self.tree().is_machine.then(|| self.tree().task.current_dir().ok()).flatten();
            routes.set_cwd(
                cwd.filter(|cwd| std::env::set_current_dir(cwd).is_ok()),
                &self.tree().task,
            );
        }
        Ok(())
    }

    fn fchdir(&self, fd: &Any) -> PyResult<()> {
        self.chdir(super::locks::as_descriptor(fd)?.into_pyobject(fd.py())?.as_any())
    }

    fn chroot(&self, path: &Any) -> PyResult<()> {
        self.at(&self.path("chroot", path, None, Use::Change)?, |task, at| task.set_root(at))
    }

    fn getcwd<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        self.cwd(py, false)
    }

    fn getcwdb<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        self.cwd(py, true)
    }

    #[pyo3(signature = (mask, /))]
    fn umask(&self, mask: i32) -> u32 {
        self.tree().task.set_umask(mask as u32)
    }
}

impl Calls {
    fn cwd<'py>(&self, py: Python<'py>, as_bytes: bool) -> PyResult<Any<'py>> {
        let cwd = match self.routes.as_ref().and_then(|routes| routes.real_cwd(&self.tree().task)) {
            Some(real) => real,
            None => self.tree().task.current_dir().or_raise_bare(py)?,
        };
        Ok(decoded(py, cwd.as_os_str().as_bytes(), as_bytes))
    }

    /// Enters a real directory, which the tree may have too.
    fn enter_real(&self, path: &Any) -> PyResult<()> {
        let (py, routes) = (path.py(), self.routes.as_ref().ok_or_else(use_real)?);
        let dir: std::path::PathBuf = match path.extract::<i32>() {
            Ok(fd) if !std::fs::exists(format!("/proc/self/fd/{fd}"))? => return Err(use_real()),
            Ok(fd) => format!("/proc/self/fd/{fd}").into(),
            Err(_) => crate::routes::as_path(&encoded(&*fspath("chdir", path)?)?).into(),
        };
        let enter = || std::env::set_current_dir(dir).and_then(|()| std::env::current_dir());
        let cwd = py.detach(enter).map_err(|error| os_error(py, error, &[path]))?;
        let entered = self.tree().task.set_current_dir(&cwd);
        routes.set_cwd(Some(cwd), &self.tree().task);
        if routes.real_cwd(&self.tree().task).is_some() { Ok(()) } else { entered.or_raise(py) }
    }
}
