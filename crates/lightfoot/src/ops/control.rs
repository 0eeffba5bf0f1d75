//! `F_GETFL`, `F_SETFL`, and `ioctl`.

use super::attributes::set_flags_of;
use super::io::{self, check_open};
use crate::backend::Caller;
use crate::file::{FileKind, OpenFile};
use crate::types::{Errno, FileFlags, OpenFlags, Result, ioctl};

/// `F_GETFL`.
pub(crate) fn status_flags(file: &OpenFile) -> OpenFlags {
    let of_opening = OpenFlags::CREAT | OpenFlags::EXCL | OpenFlags::TRUNC;
    let flags = file.flags().difference(of_opening | OpenFlags::NOCTTY | OpenFlags::CLOEXEC);
    // On a 64-bit machine, Linux adds this to every open by path.
    let is_by_path = !flags.contains(OpenFlags::PATH) && !file.place.sb().protocol.is_anonymous();
    flags | OpenFlags::LARGEFILE.when(is_by_path)
}

/// `F_SETFL`.
pub(crate) fn set_status_flags(file: &OpenFile, user: &Caller, new: OpenFlags) -> Result<()> {
    check_open(file, true)?;
    let (old, attributes) = (file.flags(), io::metadata(file, user)?.packed);
    let (gained, lost) = (new.difference(old), old.difference(new));
    if (gained | lost).contains(OpenFlags::APPEND) && attributes.flags().contains(FileFlags::APPEND)
        || gained.contains(OpenFlags::NOATIME) && !user.credentials.acts_as_owner(attributes.uid())
    {
        return Err(Errno::EPERM.into());
    }
    if new.contains(OpenFlags::DIRECT)
        && !matches!(file.kind, FileKind::Regular(_) | FileKind::Pipe(_))
    {
        return Err(Errno::EINVAL.into());
    }
    if lost.contains(OpenFlags::APPEND) {
        file.stop_appending(user)?;
    }
    // Linux clears `ASYNC` by ending the signals that `F_SETFL` began, so it never clears one from the open.
    let can_signal = matches!(file.kind, FileKind::Pipe(_) | FileKind::Stream(_))
        && !file.opened_with.contains(OpenFlags::ASYNC);
    let settable = OpenFlags::APPEND | OpenFlags::NONBLOCK | OpenFlags::DIRECT | OpenFlags::NOATIME;
    file.set_flags(settable | OpenFlags::ASYNC.when(can_signal), new);
    Ok(())
}

pub(crate) fn ioctl(
    file: &OpenFile,
    user: &Caller,
    request: u32,
    argument: &mut [u8],
) -> Result<u32> {
    check_open(file, true)?;
    file.place.mount.call(user)?;
    match (request, &file.kind) {
        (ioctl::FIONBIO, _) => {
            file.set_flags(
                OpenFlags::NONBLOCK,
                OpenFlags::NONBLOCK.when(ioctl::get(argument)? != 0),
            );
            Ok(0)
        }
        (_, FileKind::Stream(stream)) => stream.ioctl(&file.place, user, request, argument),
        (ioctl::FIONREAD, FileKind::Pipe(end)) => ioctl::put(argument, end.unread() as u32),
        (ioctl::FIONREAD, FileKind::Regular(_)) => {
            // As on Linux, it is negative past the end, and cut to 32 bits.
            ioctl::put(
                argument,
                io::metadata(file, user)?.len().wrapping_sub(file.offset.get()) as u32,
            )
        }
        (ioctl::FS_IOC_GETFLAGS, FileKind::Regular(_) | FileKind::Directory(_))
            if file.place.sb().protocol.has_file_flags =>
        {
            ioctl::put(argument, io::metadata(file, user)?.flags().bits())
        }
        (ioctl::FS_IOC_SETFLAGS, _) => {
            set_flags_of(&file.place, user, ioctl::get(argument)?).map(|()| 0)
        }
        _ => Err(Errno::ENOTTY.into()),
    }
}
