//! What lies in the directory of a process or of a thread.

use std::sync::Arc;

use super::text::Text;
use super::{Proc, mounts, status};
use crate::backend::Lease;
use crate::ops;
use crate::process::{Linked, Thread};
use crate::sync::pin;
use crate::types::FileType::{self, Directory, File, Symlink};
use crate::types::{Errno, OpenFlags, Result};
use crate::walk::Context;

/// Whom a directory describes.
#[derive(Clone)]
pub(super) struct Subject {
    pub(super) thread: Arc<Thread>,
    /// It is `PID/task/TID`, and not `PID`.
    pub(super) is_under_task: bool,
    /// The serial of the thread whose `PID` it is in: each thread's has its own `task`.
    pub(super) top: u64,
    /// On the directory's existence.
    pub(super) life: Lease,
}

impl Subject {
    /// ESRCH once the directory is gone.
    #[inline]
    pub(super) fn check_alive(&self) -> Result<&Thread, Errno> {
        if self.life.is_valid() { Ok(&self.thread) } else { Err(Errno::ESRCH) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Whole,
    Threads,
    Descriptors,
    /// With the mode that shows how it was opened.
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
const WHOLE: [(&str, Part); 17] = [
    ("task", Part::Threads),
    ("fd", Part::Descriptors),
    ("map_files", Part::MapFiles),
    ("fdinfo", Part::DescriptorInfos),
    ("ns", Part::Namespaces),
    ("net", Part::Net),
    ("environ", Part::Environ),
    ("status", Part::Status),
    ("comm", Part::Comm),
    ("cmdline", Part::Cmdline),
    ("stat", Part::Stat),
    ("statm", Part::Statm),
    ("cwd", Part::Cwd),
    ("root", Part::Root),
    ("exe", Part::Exe),
    ("mounts", Part::Mounts),
    ("mountinfo", Part::Mountinfo),
];

impl Part {
    /// The names in a directory that always has the same.
    pub(super) fn children(self, subject: &Subject) -> impl Iterator<Item = (&'static str, Part)> {
        let all: &[_] = match self {
            Part::Whole => &WHOLE,
            Part::Namespaces => &[("mnt", Part::MountNamespace)],
            _ => &[],
        };
        let is_of_process = |part| matches!(part, Part::Threads | Part::MapFiles);
        all.iter().copied().filter(move |(_, part)| !subject.is_under_task || !is_of_process(*part))
    }

    pub(super) fn descriptor(number: u32, flags: OpenFlags) -> Part {
        Part::Descriptor(
            number,
            (u32::from(flags.reads()) * 0o500) | (u32::from(flags.writes()) * 0o300),
        )
    }

    pub(super) fn type_and_mode(self) -> (FileType, u32) {
        match self {
            Part::Whole | Part::Threads | Part::DescriptorInfos | Part::Net => (Directory, 0o555),
            Part::Descriptors | Part::MapFiles => (Directory, 0o500),
            Part::Namespaces => (Directory, 0o511),
            Part::Descriptor(_, mode) => (Symlink, mode),
            Part::MountNamespace | Part::Cwd | Part::Root | Part::Exe => (Symlink, 0o777),
            Part::Comm => (File, 0o644),
            Part::Environ => (File, 0o400),
            _ => (File, 0o444),
        }
    }

    /// Whether Linux shows it only to those who may trace the process.
    pub(super) fn is_secret(self) -> bool {
        self.type_and_mode().0.is_symlink()
            || matches!(
                self,
                Part::Environ | Part::DescriptorInfos | Part::DescriptorInfo(_) | Part::MapFiles
            )
    }

    pub(super) fn linked(self) -> Option<Linked> {
        Some(match self {
            Part::Cwd => Linked::WorkingDirectory,
            Part::Root => Linked::Root,
            Part::Exe => Linked::Executable,
            Part::MountNamespace => Linked::Namespace,
            _ => return None,
        })
    }

    /// A number below 64 for its kind, and one that tells apart several of that kind.
    pub(super) fn code(self) -> (u64, u64) {
        match self {
            Part::Descriptor(number, _) => (1, number.into()),
            Part::DescriptorInfo(number) => (2, number.into()),
            Part::MountNamespace => (3, 0),
            _ => (WHOLE.iter().position(|named| named.1 == self).map_or(0, |at| at as u64 + 4), 0),
        }
    }

    /// Writes a file's contents.
    pub(super) fn write(self, proc: &Proc, subject: &Subject, text: &mut Text) -> Result<()> {
        let thread = match (self, subject.check_alive()) {
            (Part::Environ, Err(_)) => return Ok(()),
            (Part::DescriptorInfo(_), Err(_)) => return Err(Errno::ENOENT.into()),
            (_, thread) => thread?,
        };
        match self {
            Part::Stat => status::stat(proc, thread, text),
            Part::Statm => status::statm(proc, thread, text),
            Part::Status => status::status(proc, thread, text)?,
            Part::Comm => _ = text.put(thread.name().as_bytes()).put("\n"),
            Part::Cmdline | Part::Environ => {
                if let Some(image) = thread.process.image(&pin()) {
                    text.put(if self == Part::Cmdline {
                        &image.command_line
                    } else {
                        &image.environment
                    });
                }
            }
            Part::Mounts | Part::Mountinfo => {
                let context = thread.context.try_hold().ok_or(Errno::ESRCH)?;
                let all = Context::mounts(context.held())?;
                (if self == Part::Mounts { mounts::mounts } else { mounts::mount_info })(
                    &all, text,
                );
            }
            Part::DescriptorInfo(number) => descriptor_info(thread, number, text)?,
            _ => return Err(Errno::EISDIR.into()),
        }
        // Otherwise a part of it may have been emptied already.
        subject.check_alive()?;
        Ok(())
    }
}

fn descriptor_info(thread: &Thread, number: u32, text: &mut Text) -> Result<(), Errno> {
    const LARGEFILE: u32 = 0o100000;
    const CLOEXEC: u32 = 0o2000000;
    let table = &thread.process.descriptors;
    let (file, closes) =
        table.get(number).ok().zip(table.closes_on_exec(number).ok()).ok_or(Errno::ENOENT)?;
    let mut flags =
        file.flags.bits() & !(OpenFlags::CREAT | OpenFlags::EXCL | OpenFlags::TRUNC).bits();
    if !file.flags.contains(OpenFlags::PATH) && !file.place.sb().protocol.is_anonymous() {
        flags |= LARGEFILE;
    }
    text.put("pos:\t").number(ops::io::position(&file));
    text.put(format!("\nflags:\t0{:o}", if closes { flags | CLOEXEC } else { flags }));
    text.put("\nmnt_id:\t").number(if file.place.sb().protocol.is_anonymous() {
        0
    } else {
        file.place.mount.id
    });
    text.put("\nino:\t").number(file.place.node().attributes().ino()).put("\n");
    Ok(())
}
