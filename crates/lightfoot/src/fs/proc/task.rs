//! The entries in the directory of a process or a thread, and the text of its files.

use std::sync::Arc;

use super::entry::TaskDir;
use super::text::Text;
use super::{Proc, mounts, status};
use crate::backend::{Call, Lease};
use crate::ops;
use crate::process::{Linked, Thread};
use crate::sync::pin;
use crate::types::FileType::{self, Directory, File, Symlink};
use crate::types::{Errno, OpenFlags, Result};
use crate::walk::Context;

/// The task that a `PID` or `PID/task/TID` directory describes.
#[derive(Clone)]
pub(super) struct ProcTask {
    pub(super) thread: Arc<Thread>,
    /// It is `PID/task/TID`, and not `PID`.
    pub(super) is_under_task: bool,
    /// The serial of the thread whose `PID` directory this is under. Every thread has such a
    /// directory, each with its own `task`.
    pub(super) top: u64,
    /// Valid for as long as the directory exists.
    pub(super) alive: Lease,
}

impl ProcTask {
    /// ESRCH once the directory is gone.
    #[inline]
    pub(super) fn check_alive(&self) -> Result<&Thread, Errno> {
        if self.alive.is_valid() { Ok(&self.thread) } else { Err(Errno::ESRCH) }
    }

    /// What the embedder's files are told. ESRCH once the directory is gone.
    pub(super) fn dir(&self) -> Result<TaskDir, Errno> {
        let thread = self.check_alive()?;
        Ok(TaskDir {
            task_id: thread.id,
            process_id: thread.process.id,
            is_thread: self.is_under_task,
        })
    }
}

pub(super) fn may_trace(call: &Call, thread: &Thread) -> bool {
    let guard = pin();
    let owner = thread.context.try_peek(&guard).map(|context| context.get().credentials());
    owner.is_some_and(|owner| {
        call.credentials().may_trace(owner.uid(), owner.gid(), owner.is_privileged())
    }) && thread.process.confinement.is_open_to(call.caller)
}

/// A task's directory, or one of the standard entries in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PidEntry {
    TaskDir,
    Threads,
    Descriptors,
    /// A link in `fd`: the descriptor's number, and a mode that shows how it was opened.
    Descriptor(u32, u32),
    DescriptorInfos,
    DescriptorInfo(u32),
    Namespaces,
    MountNamespace,
    Net,
    MapFiles,
    Cwd,
    Root,
    Exe,
    Cmdline,
    Comm,
    Environ,
    Mountinfo,
    Mounts,
    Stat,
    Statm,
    Status,
}

/// In the order in which Linux lists them.
const TASK_DIR_ENTRIES: [(&str, PidEntry); 17] = [
    ("task", PidEntry::Threads),
    ("fd", PidEntry::Descriptors),
    ("map_files", PidEntry::MapFiles),
    ("fdinfo", PidEntry::DescriptorInfos),
    ("ns", PidEntry::Namespaces),
    ("net", PidEntry::Net),
    ("environ", PidEntry::Environ),
    ("status", PidEntry::Status),
    ("comm", PidEntry::Comm),
    ("cmdline", PidEntry::Cmdline),
    ("stat", PidEntry::Stat),
    ("statm", PidEntry::Statm),
    ("cwd", PidEntry::Cwd),
    ("root", PidEntry::Root),
    ("exe", PidEntry::Exe),
    ("mounts", PidEntry::Mounts),
    ("mountinfo", PidEntry::Mountinfo),
];

impl PidEntry {
    /// The standard entry of this name in a process's directory.
    pub(super) fn named(name: &[u8]) -> Option<PidEntry> {
        TASK_DIR_ENTRIES.iter().find(|named| named.0.as_bytes() == name).map(|named| named.1)
    }

    /// The entries of a directory whose names are fixed.
    pub(super) fn children(
        self,
        task: &ProcTask,
    ) -> impl Iterator<Item = (&'static str, PidEntry)> {
        let all: &[_] = match self {
            PidEntry::TaskDir => &TASK_DIR_ENTRIES,
            PidEntry::Namespaces => &[("mnt", PidEntry::MountNamespace)],
            _ => &[],
        };
        let is_of_process = |part| matches!(part, PidEntry::Threads | PidEntry::MapFiles);
        all.iter().copied().filter(move |(_, part)| !task.is_under_task || !is_of_process(*part))
    }

    pub(super) fn descriptor(number: u32, flags: OpenFlags) -> PidEntry {
        PidEntry::Descriptor(
            number,
            (u32::from(flags.reads()) * 0o500) | (u32::from(flags.writes()) * 0o300),
        )
    }

    pub(super) fn type_and_mode(self) -> (FileType, u32) {
        match self {
            PidEntry::TaskDir | PidEntry::Threads | PidEntry::DescriptorInfos | PidEntry::Net => {
                (Directory, 0o555)
            }
            PidEntry::Descriptors | PidEntry::MapFiles => (Directory, 0o500),
            PidEntry::Namespaces => (Directory, 0o511),
            PidEntry::Descriptor(_, mode) => (Symlink, mode),
            PidEntry::MountNamespace | PidEntry::Cwd | PidEntry::Root | PidEntry::Exe => {
                (Symlink, 0o777)
            }
            PidEntry::Comm => (File, 0o644),
            PidEntry::Environ => (File, 0o400),
            _ => (File, 0o444),
        }
    }

    /// Whether Linux shows it only to those who may trace the process.
    pub(super) fn needs_ptrace_access(self) -> bool {
        self.type_and_mode().0.is_symlink()
            || matches!(
                self,
                PidEntry::Environ
                    | PidEntry::DescriptorInfos
                    | PidEntry::DescriptorInfo(_)
                    | PidEntry::MapFiles
            )
    }

    pub(super) fn linked(self) -> Option<Linked> {
        Some(match self {
            PidEntry::Cwd => Linked::WorkingDirectory,
            PidEntry::Root => Linked::Root,
            PidEntry::Exe => Linked::Executable,
            PidEntry::MountNamespace => Linked::Namespace,
            _ => return None,
        })
    }

    /// The parts of the inode number: a value below 64 for the kind of entry, and a descriptor's
    /// number or 0.
    pub(super) fn code(self) -> (u64, u64) {
        match self {
            PidEntry::Descriptor(number, _) => (1, number.into()),
            PidEntry::DescriptorInfo(number) => (2, number.into()),
            PidEntry::MountNamespace => (3, 0),
            _ => (
                TASK_DIR_ENTRIES
                    .iter()
                    .position(|named| named.1 == self)
                    .map_or(0, |at| at as u64 + 4),
                0,
            ),
        }
    }

    /// Writes a file's contents.
    pub(super) fn write(self, proc: &Proc, task: &ProcTask, text: &mut Text) -> Result<()> {
        let thread = match (self, task.check_alive()) {
            (PidEntry::Environ, Err(_)) => return Ok(()),
            (PidEntry::DescriptorInfo(_), Err(_)) => return Err(Errno::ENOENT.into()),
            (_, thread) => thread?,
        };
        match self {
            PidEntry::Stat => status::stat(proc, thread, text),
            PidEntry::Statm => status::statm(proc, thread, text),
            PidEntry::Status => status::status(proc, thread, text)?,
            PidEntry::Comm => _ = text.put(thread.name().as_bytes()).put("\n"),
            PidEntry::Cmdline | PidEntry::Environ => {
                if let Some(image) = thread.process.image(&pin()) {
                    text.put(if self == PidEntry::Cmdline {
                        &image.command_line
                    } else {
                        &image.environment
                    });
                }
            }
            PidEntry::Mounts | PidEntry::Mountinfo => {
                let context = thread.context.try_hold().ok_or(Errno::ESRCH)?;
                let all = Context::mounts(context.held())?;
                (if self == PidEntry::Mounts { mounts::mounts } else { mounts::mount_info })(
                    &all, text,
                );
            }
            PidEntry::DescriptorInfo(number) => descriptor_info(thread, number, text)?,
            _ => return Err(Errno::EISDIR.into()),
        }
        // If the task exited meanwhile, some of the text may come from state that was already
        // cleared.
        task.check_alive()?;
        Ok(())
    }
}

fn descriptor_info(thread: &Thread, number: u32, text: &mut Text) -> Result<(), Errno> {
    let table = &thread.process.descriptors;
    let (file, closes) =
        table.get(number).ok().zip(table.closes_on_exec(number).ok()).ok_or(Errno::ENOENT)?;
    let flags = ops::control::status_flags(&file) | OpenFlags::CLOEXEC.when(closes);
    text.put("pos:\t").number(ops::io::position(&file));
    text.put(format!("\nflags:\t0{:o}", flags.bits()));
    text.put("\nmnt_id:\t").number(if file.place.sb().protocol.is_anonymous() {
        0
    } else {
        file.place.mount.id
    });
    text.put("\nino:\t").number(file.place.node().attributes().ino()).put("\n");
    Ok(())
}
