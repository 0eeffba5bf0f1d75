//! A task's descriptor table.

use super::{File, Task};
use crate::file::SharedFile;
use crate::process::{DescriptorTable, MAX_DESCRIPTORS};
use crate::types::{Errno, Error, Result};

/// The numbered files of a task's process, with Linux's rules. Using it is optional: a [`File`]
/// works without a number. A number that is not open is EBADF.
///
/// ```
/// use lightfoot::{Task, Tmpfs};
///
/// let task = Task::new(Tmpfs::new());
/// let table = task.descriptors();
/// let log = table.insert(task.create("/log")?, false)?;
/// table.dup2(log, 2)?;
/// table.get(2)?.write_next(b"oops")?;
/// assert_eq!((log, task.read("/log")?), (0, b"oops".to_vec()));
/// # Ok::<(), lightfoot::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Descriptors<'a>(&'a Task);

impl Task {
    /// The descriptor table, which threads share and a spawned task gets a copy of.
    pub fn descriptors(&self) -> Descriptors<'_> {
        Descriptors(self)
    }
}

impl Descriptors<'_> {
    #[inline]
    fn table(&self) -> &DescriptorTable {
        &self.0.0.process.descriptors
    }

    /// The file, acting with the task's present credentials. This takes no lock, except the first time
    /// in each process.
    #[inline]
    pub fn get(&self, number: u32) -> Result<File> {
        Ok(File::for_task(self.0.0.process.lend(number)?, self.0))
    }

    /// Gives `file` the lowest free number. EMFILE at the limit.
    pub fn insert(&self, file: File, close_on_exec: bool) -> Result<u32> {
        let number = self.table().add(SharedFile::clone(&file.open), 0, close_on_exec)?;
        drop(file.keeping_process_locks());
        Ok(number)
    }

    /// Gives `file` this number, closing any file that has it. EBADF at or past the limit.
    pub fn insert_at(&self, number: u32, file: File, close_on_exec: bool) -> Result<()> {
        self.table().replace(number, close_on_exec, || Ok(SharedFile::clone(&file.open)))?;
        drop(file.keeping_process_locks());
        Ok(())
    }

    /// `dup`.
    pub fn dup(&self, number: u32) -> Result<u32> {
        self.dup_from(number, 0, false)
    }

    /// `F_DUPFD`: as `dup`, to a number that is at least `lowest`. EINVAL if that is past the limit.
    pub fn dup_from(&self, number: u32, lowest: u32, close_on_exec: bool) -> Result<u32> {
        Ok(self.table().add(self.table().get(number)?, lowest, close_on_exec)?)
    }

    /// `dup2`: makes `new` a copy of `old`, in one step.
    pub fn dup2(&self, old: u32, new: u32) -> Result<()> {
        if old == new { self.close_on_exec(old).map(drop) } else { self.dup3(old, new, false) }
    }

    /// `dup3`: as `dup2`, but EINVAL if the numbers are the same.
    pub fn dup3(&self, old: u32, new: u32, close_on_exec: bool) -> Result<()> {
        if old == new {
            return Err(Errno::EINVAL.into());
        }
        Ok(self.table().replace(new, close_on_exec, || self.table().get(old))?)
    }

    /// Frees the number, even if closing the file then fails.
    pub fn close(&self, number: u32) -> Result<()> {
        self.table().remove(number)?.close()
    }

    /// Whether [`Task::exec`] closes it.
    pub fn close_on_exec(&self, number: u32) -> Result<bool> {
        Ok(self.table().closes_on_exec(number)?)
    }

    /// Sets whether [`Task::exec`] closes it.
    pub fn set_close_on_exec(&self, number: u32, close_on_exec: bool) -> Result<()> {
        Ok(self.table().set_closes_on_exec(number, close_on_exec)?)
    }

    /// The open numbers, in ascending order.
    pub fn numbers(&self) -> Vec<u32> {
        self.table().numbers(0, usize::MAX)
    }

    /// `RLIMIT_NOFILE`: every new number is below this. It starts at 1,024.
    pub fn limit(&self) -> u32 {
        self.table().limit()
    }

    /// Sets the limit, and closes nothing. EPERM above 1,048,576, as on Linux.
    pub fn set_limit(&self, limit: u32) -> Result<()> {
        if limit > MAX_DESCRIPTORS {
            return Err(Error::with_reason(Errno::EPERM, "the limit is at most 1,048,576"));
        }
        self.table().set_limit(limit);
        Ok(())
    }
}
