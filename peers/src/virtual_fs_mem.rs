//! `virtual-fs`'s `mem_fs`. Its asynchronous calls never wait, so they are polled once, with no
//! runtime.

use std::hint::black_box;
use std::io::SeekFrom;
use std::path::PathBuf;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use anyhow::{Result, bail};
use virtual_fs::{
    AsyncReadExt, AsyncSeek, AsyncWriteExt, FileSystem, FsError, VirtualFile, mem_fs,
};

use crate::system::System;
use crate::workload::Workload;

#[derive(Default)]
pub struct VirtualFs(mem_fs::FileSystem);

impl System for VirtualFs {
    const NAME: &'static str = "virtual-fs";
    const UNSUPPORTED: &'static [Workload] = &[Workload::Realpath];
    // Its unlink finds an entry's position under one lock and removes it under another, so two in
    // one directory can panic.
    const ONE_THREAD_ONLY: &'static [Workload] = &[Workload::CreateUnlink];

    type Path = PathBuf;
    type File = Box<dyn VirtualFile + Send + Sync>;

    fn path(bytes: &[u8]) -> Result<PathBuf> {
        Ok(str::from_utf8(bytes)?.into())
    }

    fn lstat(&self, path: &PathBuf) -> Result<bool> {
        match self.0.symlink_metadata(path) {
            Ok(ref metadata) => Ok(black_box(metadata).is_dir()),
            Err(error) => Err(error.into()),
        }
    }

    fn is_missing(&self, path: &PathBuf) -> Result<bool> {
        let answer = self.0.symlink_metadata(path);
        black_box(&answer);
        match answer {
            Ok(_) => Ok(false),
            Err(FsError::EntryNotFound) => Ok(true),
            Err(error) => Err(error.into()),
        }
    }

    fn realpath(&self, _: &PathBuf) -> Result<bool> {
        bail!("virtual-fs has no realpath")
    }

    fn list(&self, path: &PathBuf) -> Result<usize> {
        self.0.read_dir(path)?.try_fold(0, |count, entry| {
            black_box(&entry?);
            Ok(count + 1)
        })
    }

    fn create(&self, path: &PathBuf) -> Result<()> {
        black_box(self.0.new_open_options().write(true).create(true).open(path)?);
        Ok(())
    }

    fn unlink(&self, path: &PathBuf) -> Result<()> {
        Ok(self.0.remove_file(path)?)
    }

    fn mkdir(&self, path: &PathBuf) -> Result<()> {
        Ok(self.0.create_dir(path)?)
    }

    fn rmdir(&self, path: &PathBuf) -> Result<()> {
        Ok(self.0.remove_dir(path)?)
    }

    fn rename(&self, from: &PathBuf, to: &PathBuf) -> Result<()> {
        Ok(at_once(self.0.rename(from, to))??)
    }

    fn write(&self, path: &PathBuf, contents: &[u8]) -> Result<()> {
        let mut file = self.0.new_open_options().write(true).create(true).open(path)?;
        Ok(at_once(file.write_all(contents))??)
    }

    fn open_to_read(&self, path: &PathBuf) -> Result<Self::File> {
        Ok(self.0.new_open_options().read(true).open(path)?)
    }

    fn open_to_append(&self, path: &PathBuf) -> Result<Self::File> {
        Ok(self.0.new_open_options().append(true).open(path)?)
    }

    fn pread(file: &mut Self::File, buffer: &mut [u8], offset: u64) -> Result<usize> {
        // This alone moves the cursor. Awaiting a whole seek would take its lock twice more.
        Pin::new(&mut *file).start_seek(SeekFrom::Start(offset))?;
        Ok(at_once(file.read(buffer))??)
    }

    fn append(file: &mut Self::File, data: &[u8]) -> Result<usize> {
        Ok(at_once(file.write(data))??)
    }

    fn truncate(file: &mut Self::File) -> Result<()> {
        Ok(file.set_len(0)?)
    }
}

fn at_once<T>(future: impl Future<Output = T>) -> Result<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Ok(output),
        Poll::Pending => bail!("a call on memory had to wait"),
    }
}
