//! `rsfs`'s in-memory filesystem, with its open options built once.

use std::hint::black_box;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::Result;
use rsfs::mem::{self, FS};
use rsfs::unix_ext::FileExt;
use rsfs::{File, GenFS, Metadata, OpenOptions};

use crate::system::System;

pub struct Rsfs {
    fs: FS,
    create: mem::OpenOptions,
}

impl Default for Rsfs {
    fn default() -> Self {
        let fs = FS::new();
        let mut create = fs.new_openopts();
        create.write(true).create(true);
        Self { fs, create }
    }
}

impl System for Rsfs {
    const NAME: &'static str = "rsfs";

    type Path = PathBuf;
    type File = mem::File;

    fn path(bytes: &[u8]) -> Result<PathBuf> {
        Ok(str::from_utf8(bytes)?.into())
    }

    fn lstat(&self, path: &PathBuf) -> Result<bool> {
        match self.fs.symlink_metadata(path) {
            Ok(ref metadata) => Ok(black_box(metadata).is_dir()),
            Err(error) => Err(error.into()),
        }
    }

    fn is_missing(&self, path: &PathBuf) -> Result<bool> {
        let answer = self.fs.symlink_metadata(path);
        black_box(&answer);
        match answer {
            Ok(_) => Ok(false),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
            Err(error) => Err(error.into()),
        }
    }

    fn realpath(&self, path: &PathBuf) -> Result<bool> {
        Ok(black_box(self.fs.canonicalize(path)?).as_os_str() == path.as_os_str())
    }

    fn list(&self, path: &PathBuf) -> Result<usize> {
        self.fs.read_dir(path)?.try_fold(0, |count, entry| {
            black_box(&entry?);
            Ok(count + 1)
        })
    }

    fn create(&self, path: &PathBuf) -> Result<()> {
        black_box(self.create.open(path)?);
        Ok(())
    }

    fn unlink(&self, path: &PathBuf) -> Result<()> {
        Ok(self.fs.remove_file(path)?)
    }

    fn mkdir(&self, path: &PathBuf) -> Result<()> {
        Ok(self.fs.create_dir(path)?)
    }

    fn rmdir(&self, path: &PathBuf) -> Result<()> {
        Ok(self.fs.remove_dir(path)?)
    }

    fn rename(&self, from: &PathBuf, to: &PathBuf) -> Result<()> {
        Ok(self.fs.rename(from, to)?)
    }

    fn write(&self, path: &PathBuf, contents: &[u8]) -> Result<()> {
        Ok(self.create.open(path)?.write_all(contents)?)
    }

    fn open_to_read(&self, path: &PathBuf) -> Result<mem::File> {
        Ok(self.fs.open_file(path)?)
    }

    fn open_to_append(&self, path: &PathBuf) -> Result<mem::File> {
        Ok(self.fs.new_openopts().write(true).append(true).open(path)?)
    }

    fn pread(file: &mut mem::File, buffer: &mut [u8], offset: u64) -> Result<usize> {
        Ok(file.read_at(buffer, offset)?)
    }

    fn append(file: &mut mem::File, data: &[u8]) -> Result<usize> {
        Ok(file.write(data)?)
    }

    fn truncate(file: &mut mem::File) -> Result<()> {
        Ok(file.set_len(0)?)
    }
}
