//! The part of [`std::os`] that is about files.

/// The part of [`std::os::unix`] that is about files.
pub mod unix {
    /// [`std::os::unix::fs`]. The traits are `std`'s own, which this crate's types implement.
    pub mod fs {
        use std::io;
        use std::os::unix::fs as real;
        #[doc(no_inline)]
        pub use std::os::unix::fs::{
            DirBuilderExt, DirEntryExt, FileExt, FileTypeExt, MetadataExt, OpenOptionsExt,
            PermissionsExt,
        };
        use std::path::Path;

        use crate::entered::task;
        use crate::fs::File;

        /// As [`std::os::unix::fs::symlink`].
        pub fn symlink<P: AsRef<Path>, Q: AsRef<Path>>(original: P, link: Q) -> io::Result<()> {
            match task() {
                None => real::symlink(original, link),
                Some(task) => Ok(task.symlink(original.as_ref(), link.as_ref())?),
            }
        }

        /// As [`std::os::unix::fs::chown`].
        pub fn chown<P: AsRef<Path>>(
            path: P,
            uid: Option<u32>,
            gid: Option<u32>,
        ) -> io::Result<()> {
            match task() {
                None => real::chown(path, uid, gid),
                Some(task) => Ok(task.chown(path.as_ref(), uid, gid)?),
            }
        }

        /// As [`std::os::unix::fs::lchown`].
        pub fn lchown<P: AsRef<Path>>(
            path: P,
            uid: Option<u32>,
            gid: Option<u32>,
        ) -> io::Result<()> {
            match task() {
                None => real::lchown(path, uid, gid),
                Some(task) => Ok(task.lchown(path.as_ref(), uid, gid)?),
            }
        }

        /// As [`std::os::unix::fs::fchown`], for a [`File`] alone.
        pub fn fchown(file: &File, uid: Option<u32>, gid: Option<u32>) -> io::Result<()> {
            file.chown(uid, gid)
        }

        /// As [`std::os::unix::fs::chroot`].
        pub fn chroot<P: AsRef<Path>>(dir: P) -> io::Result<()> {
            match task() {
                None => real::chroot(dir),
                Some(task) => Ok(task.set_root(dir.as_ref())?),
            }
        }
    }
}
