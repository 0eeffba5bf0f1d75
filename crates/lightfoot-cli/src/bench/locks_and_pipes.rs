//! The workloads on locks and pipes. Each thread has a file or a pipe of its own, so nothing waits.

use std::hint::black_box;
use std::os::fd::OwnedFd;

use anyhow::{Result, ensure};
use lightfoot::{File, LockKind, LockOwner, OpenFlags};
use rustix::fs::{FlockOperation, fcntl_lock, flock};

use super::crew::{Seat, Subject};
use super::embedded::Embedded;
use super::kernel::Kernel;
use super::lap::Lap;
use super::layout::Layout;
use super::system::System;
use super::workload::{Group, Workload};

const MESSAGE: usize = 64;

/// What the workloads need beyond a [`System`]. Each lock is exclusive, and covers the whole file.
pub trait Locker: System {
    fn flock_and_unlock(file: &Self::File) -> Result<()>;
    fn lock_range_and_unlock(file: &Self::File) -> Result<()>;
    /// The end for reading, and the end for writing.
    fn pipe(&self) -> Result<(Self::File, Self::File)>;
    fn read(file: &Self::File, buffer: &mut [u8]) -> Result<usize>;
}

impl Locker for Embedded {
    fn flock_and_unlock(file: &File) -> Result<()> {
        file.lock()?;
        Ok(file.unlock()?)
    }

    fn lock_range_and_unlock(file: &File) -> Result<()> {
        file.lock_range(LockOwner::Process, LockKind::Exclusive, ..)?;
        Ok(file.unlock_range(LockOwner::Process, ..)?)
    }

    fn pipe(&self) -> Result<(File, File)> {
        Ok(self.task.pipe(OpenFlags::empty())?)
    }

    fn read(file: &File, buffer: &mut [u8]) -> Result<usize> {
        Ok(file.read_next(buffer)?)
    }
}

impl Locker for Kernel {
    fn flock_and_unlock(file: &OwnedFd) -> Result<()> {
        flock(file, FlockOperation::LockExclusive)?;
        Ok(flock(file, FlockOperation::Unlock)?)
    }

    fn lock_range_and_unlock(file: &OwnedFd) -> Result<()> {
        fcntl_lock(file, FlockOperation::LockExclusive)?;
        Ok(fcntl_lock(file, FlockOperation::Unlock)?)
    }

    fn pipe(&self) -> Result<(OwnedFd, OwnedFd)> {
        let (reader, writer) = std::io::pipe()?;
        Ok((reader.into(), writer.into()))
    }

    fn read(file: &OwnedFd, buffer: &mut [u8]) -> Result<usize> {
        Ok(rustix::io::read(file, buffer)?)
    }
}

pub struct LocksAndPipes<'a, S> {
    pub system: S,
    pub layout: &'a Layout,
}

impl<S: Locker> Subject for LocksAndPipes<'_, S> {
    fn name(&self) -> &'static str {
        S::NAME
    }

    fn supports(&self, workload: Workload, _threads: usize) -> bool {
        workload.group() == Group::LocksAndPipes
    }

    fn enter_thread(&self) {
        self.system.enter_thread();
    }

    fn run(&self, workload: Workload, seat: Seat, lap: &mut Lap) -> Result<()> {
        if workload == Workload::Pipe {
            let ((reader, mut writer), mut message) = (self.system.pipe()?, [0xa5; MESSAGE]);
            return lap.repeat(|| {
                let written = S::append(&mut writer, black_box(&message))?;
                ensure!(
                    (written, S::read(&reader, &mut message)?) == (MESSAGE, MESSAGE),
                    "a transfer was short"
                );
                Ok(())
            });
        }
        let path = S::path(format!("{}-{}", self.layout.home(workload), seat.thread).as_bytes())?;
        self.system.create(&path)?;
        let file = self.system.open_to_append(&path)?;
        match workload {
            Workload::Flock => lap.repeat(|| S::flock_and_unlock(black_box(&file))),
            _ => lap.repeat(|| S::lock_range_and_unlock(black_box(&file))),
        }
    }
}
