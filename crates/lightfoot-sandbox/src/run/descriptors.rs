//! Descriptors in a forked child: which ones a command may inherit, and reporting to the parent.
//!
//! Everything here except [`receive`] runs between `fork` and `exec`. Another thread may have held
//! a lock at the time of the fork, so this code makes only system calls, and never allocates.

use std::ffi::CStr;
use std::io::{IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use rustix::fs::{self, CWD, FileType, Mode, OFlags, RawDir};
use rustix::io::{self, FdFlags};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::stdio;

/// Room for the most descriptors that one message carries.
const CONTROL_SPACE: usize = rustix::cmsg_space!(ScmRights(4));
/// The major and minor numbers of `/dev/fuse`.
const FUSE_DEVICE: (u32, u32) = (10, 229);

/// What a child tells its parent.
pub struct Message {
    /// The step that has failed, and its errno. The steps are numbered by the sender.
    pub failure: Option<(u8, io::Errno)>,
    pub descriptors: Vec<OwnedFd>,
}

/// Formats into `buffer`, and returns the text with a NUL after it.
pub fn format_into<'a>(buffer: &'a mut [u8], text: std::fmt::Arguments) -> io::Result<&'a CStr> {
    write!(&mut *buffer, "{text}\0").map_err(|_| io::Errno::NAMETOOLONG)?;
    CStr::from_bytes_until_nul(buffer).map_err(|_| io::Errno::INVAL)
}

/// Whether a command could reach the real tree through `fd`. Any directory can lead there, because
/// it belongs to the caller's mount namespace, where nothing covers the tree. An empty `tree` is the whole machine.
fn leads_into(fd: BorrowedFd, number: RawFd, tree: &CStr) -> bool {
    let is_in_tree = || {
        let (mut name, mut target) = ([0; 32], [MaybeUninit::uninit(); libc::PATH_MAX as usize]);
        let link = format_into(&mut name, format_args!("/proc/self/fd/{number}")).ok()?;
        let (path, _) = fs::readlinkat_raw(CWD, link, &mut target).ok()?;
        Some(path.strip_prefix(tree.to_bytes())?.starts_with(b"/"))
    };
    match fs::fstat(fd).map(|file| FileType::from_raw_mode(file.st_mode)) {
        Ok(FileType::Directory) => true,
        Ok(FileType::Fifo) => false,
        // It could be opened again, for writing, through `/proc/self/fd`.
        Ok(FileType::RegularFile | FileType::BlockDevice) if tree.is_empty() => true,
        Ok(FileType::RegularFile) => is_in_tree() == Some(true),
        _ => tree.is_empty() && number > 2,
    }
}

fn is_fuse_device(fd: BorrowedFd) -> bool {
    fs::fstat(fd).is_ok_and(|file| {
        FileType::from_raw_mode(file.st_mode) == FileType::CharacterDevice
            && (fs::major(file.st_rdev), fs::minor(file.st_rdev)) == FUSE_DEVICE
    })
}

/// Sets close-on-exec on each descriptor above 2 that leads into `tree`.
///
/// It also closes the server's descriptors of `/dev/fuse` at once, but for `needed`. `exec` would close them only after
/// it has read the program from the overlay. If the server died before that, the child's copy would
/// keep the connection alive, and the child would wait for an answer for ever.
///
/// # Safety
/// The process must be a forked child with one thread, which will only `exec` or `_exit`.
#[expect(unsafe_code)]
pub unsafe fn withhold(tree: &CStr, needed: Option<RawFd>) -> io::Result<()> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let dir = fs::open(c"/proc/self/fd", flags, Mode::empty())?;
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut entries = RawDir::new(&dir, &mut buffer);
    while let Some(entry) = entries.next() {
        let number = entry?.file_name().to_str().ok().and_then(|name| name.parse().ok());
        let Some(number) = number.filter(|&number: &RawFd| number > 2) else { continue };
        // SAFETY: the kernel has just listed it as open, and there is no other thread to close it.
        let fd = unsafe { BorrowedFd::borrow_raw(number) };
        if !io::fcntl_getfd(fd)?.contains(FdFlags::CLOEXEC) {
            leads_into(fd, number, tree)
                .then(|| io::fcntl_setfd(fd, FdFlags::CLOEXEC))
                .transpose()?;
        } else if is_fuse_device(fd) && needed != Some(number) {
            // SAFETY: its owner is a FUSE server, which never runs or is dropped in this process.
            unsafe { io::close(number) };
        }
    }
    Ok(())
}

/// If standard input leads into `tree`, replaces it by a pipe, and sends the parent what a [relay](super::relay) needs.
/// Otherwise the command could open a real file again for writing, through `/dev/stdin`.
pub fn pipe_stdin(tree: &CStr, parent: &UnixStream) -> io::Result<()> {
    if leads_into(stdio::stdin(), 0, tree) {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        send(parent, None, &[stdio::stdin(), writer.as_fd(), reader.as_fd()])?;
        stdio::dup2_stdin(reader)?;
    }
    Ok(())
}

/// As [`pipe_stdin`], for standard output and error that are any files. If both are one, they share the pipe, to stay in order.
pub fn pipe_output(parent: &UnixStream) -> io::Result<()> {
    let identity = |fd| fs::fstat(fd).ok().map(|file| (file.st_dev, file.st_ino));
    let is_one = identity(stdio::stdout()) == identity(stdio::stderr());
    for (number, fd) in [(1, stdio::stdout()), (2, stdio::stderr())] {
        if leads_into(fd, number, c"") {
            let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
            send(parent, None, &[fd, reader.as_fd()])?;
            (number == 1).then(|| stdio::dup2_stdout(&writer)).transpose()?;
            (number == 2 || is_one).then(|| stdio::dup2_stderr(&writer)).transpose()?;
        }
    }
    Ok(())
}

/// Replaces each standard stream that is `/dev/null` or its kind by the one in the present `/dev`, where that is
/// read-only. Otherwise root could change the mode of the machine's own.
pub fn reopen_devices() -> io::Result<()> {
    let minors = [
        (3, c"/dev/null"),
        (5, c"/dev/zero"),
        (7, c"/dev/full"),
        (8, c"/dev/random"),
        (9, c"/dev/urandom"),
    ];
    for (number, fd) in [stdio::stdin(), stdio::stdout(), stdio::stderr()].into_iter().enumerate() {
        let device = fs::fstat(fd)
            .ok()
            .filter(|file| FileType::from_raw_mode(file.st_mode) == FileType::CharacterDevice);
        if let Some((_, path)) = minors
            .iter()
            .find(|known| device.is_some_and(|file| file.st_rdev == fs::makedev(1, known.0)))
        {
            let own = fs::open(*path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?;
            [stdio::dup2_stdin, stdio::dup2_stdout, stdio::dup2_stderr][number](own)?;
        }
    }
    Ok(())
}

/// Sends a [`Message`] with up to four descriptors.
pub fn send(
    socket: &UnixStream,
    failure: Option<(u8, io::Errno)>,
    descriptors: &[BorrowedFd],
) -> io::Result<()> {
    // No errno is 0, so that stands for success.
    let (step, errno) = failure.map_or((0, 0), |(step, errno)| (step, errno.raw_os_error()));
    let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(descriptors));
    }
    let (step, errno) = ([step], errno.to_ne_bytes());
    let data = [IoSlice::new(&step), IoSlice::new(&errno)];
    io::retry_on_intr(|| sendmsg(socket, &data, &mut control, SendFlags::NOSIGNAL)).map(drop)
}

/// Takes the next message of a child that has exited or executed its program. `None` if there is none.
///
/// This does not wait for the end of the stream, which a process forked by another thread could delay.
pub fn receive(socket: &UnixStream) -> Option<Message> {
    let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let (mut data, flags) = ([0; 5], RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT);
    let received = recvmsg(socket, &mut [IoSliceMut::new(&mut data)], &mut control, flags).ok()?;
    let descriptors = control.drain().filter_map(|message| match message {
        RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
        _ => None,
    });
    let descriptors = descriptors.flatten().collect();
    let [step, errno @ ..] = data;
    let errno = Some(i32::from_ne_bytes(errno)).filter(|&errno| errno != 0);
    let failure = errno.map(|errno| (step, io::Errno::from_raw_os_error(errno)));
    (received.bytes == data.len()).then_some(Message { failure, descriptors })
}
