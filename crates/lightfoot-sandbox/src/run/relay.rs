//! Copying between a command's pipes and the real files that its standard streams were to be.
//!
//! Given such a file's descriptor, a command could open the file again, or change its mode. The copying ends with the session.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::io::ioctl_fionread;

const AT_ONCE: usize = 64 << 10;

pub struct Relays {
    /// Closing the writer tells the threads to end.
    end: (Arc<PipeReader>, Option<PipeWriter>),
    threads: Vec<JoinHandle<io::Result<()>>>,
}

/// Waits until `pipe` is ready, and returns true; or until the session ends.
fn is_ready(pipe: &File, flags: PollFlags, end: &PipeReader) -> bool {
    let mut both = [PollFd::new(pipe, flags), PollFd::new(end, PollFlags::IN)];
    rustix::io::retry_on_intr(|| poll(&mut both, None)).is_ok() && both[1].revents().is_empty()
}

/// It leaves the file's offset after what the command has read, so that the caller's next command gets the rest.
fn feed(mut file: File, mut pipe: File, unread: &OwnedFd, end: &PipeReader) -> io::Result<()> {
    let (mut offset, mut buffer) = (file.stream_position()?, vec![0; AT_ONCE]);
    fcntl_setfl(&pipe, OFlags::NONBLOCK)?;
    while let count @ 1.. = file.read_at(&mut buffer, offset)?
        && is_ready(&pipe, PollFlags::OUT, end)
    {
        offset += pipe.write(&buffer[..count]).unwrap_or(0) as u64;
    }
    drop(pipe);
    let _ = (&*end).read(&mut [0]);
    file.seek(SeekFrom::Start(offset.saturating_sub(ioctl_fionread(unread)?))).map(drop)
}

fn drain(mut pipe: File, mut file: File, end: &PipeReader) -> io::Result<()> {
    let mut buffer = vec![0; AT_ONCE];
    while is_ready(&pipe, PollFlags::IN, end) {
        match pipe.read(&mut buffer)? {
            0 => break,
            count => file.write_all(&buffer[..count])?,
        }
    }
    // A process that is left behind may write for ever.
    io::copy(&mut (&pipe).take(ioctl_fionread(pipe.as_fd())?), &mut file).map(drop)
}

impl Relays {
    pub fn new() -> io::Result<Relays> {
        let (reader, writer) = io::pipe()?;
        Ok(Relays { end: (Arc::new(reader), Some(writer)), threads: Vec::new() })
    }

    /// Takes what a child has sent: for input a file and both ends of a pipe, and for output a file and the end to read.
    pub fn add(&mut self, mut descriptors: Vec<OwnedFd>) -> io::Result<()> {
        let (unread, end) =
            (descriptors.split_off(descriptors.len().min(2)).pop(), Arc::clone(&self.end.0));
        let [file, pipe] =
            <[_; 2]>::try_from(descriptors).map_err(|_| rustix::io::Errno::MFILE)?.map(File::from);
        let work = move || match unread {
            // Input that cannot be read, such as a directory, is at its end.
            Some(unread) => feed(file, pipe, &unread, &end).or(Ok(())),
            None => drain(pipe, file, &end),
        };
        self.threads.push(thread::Builder::new().name("lightfoot-relay".into()).spawn(work)?);
        Ok(())
    }

    /// Waits until all that the commands have written so far is in its file.
    pub fn finish(mut self) -> io::Result<()> {
        self.end.1 = None;
        let outcomes =
            Vec::from_iter(self.threads.into_iter().filter_map(|thread| thread.join().ok()));
        outcomes.into_iter().collect()
    }
}
