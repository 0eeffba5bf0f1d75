//! Devices, and the embedder's streams.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};

use lightfoot::backend::Call;
use lightfoot::{
    Errno, FileType, MountOptions, OpenFlags, OpenOptions, Result, Stream, Task, Tmpfs, Unmount,
    Whence, device_number,
};

use crate::scene::{errno, link, start, user, with_proc};

fn with_dev() -> Task {
    let task = with_proc(&["/dev/"]);
    task.mount_with("/dev", Tmpfs::new(), MountOptions::new().devices(true)).unwrap();
    task.create_standard_devices("/dev").unwrap();
    task
}

/// Reads, a byte at a time, what was written to it.
struct Loopback(Sender<u8>, Mutex<Receiver<u8>>);

fn loopback() -> Arc<dyn Stream> {
    let (sender, receiver) = channel();
    Arc::new(Loopback(sender, Mutex::new(receiver)))
}

impl Stream for Loopback {
    fn read(&self, _: &Call, buffer: &mut [u8], _: Option<u64>) -> Result<usize> {
        buffer[0] = self.1.lock().unwrap().recv().unwrap();
        Ok(1)
    }

    fn write(&self, _: &Call, data: &[u8], _: Option<u64>) -> Result<usize> {
        Ok(data.iter().map(|&byte| self.0.send(byte).unwrap()).count())
    }

    fn reopen(self: Arc<Self>, _: &Call, _: OpenFlags) -> Result<Arc<dyn Stream>> {
        Ok(self)
    }
}

#[cfg(target_os = "linux")]
#[test]
fn the_ready_made_devices_behave_as_the_machine_s_own() {
    use std::io::{Seek, SeekFrom, Write};
    use std::os::unix::fs::{FileExt, MetadataExt};

    let task = user(&with_dev(), 1000);
    macro_rules! probe {
        ($file:expr, $errno:expr) => {{
            let (mut file, mut buffer) = ($file, [7; 64]);
            let read = file.read_at(&mut buffer, 5).unwrap();
            let spread = buffer.iter().filter(|&&byte| byte != buffer[0]).count() > 32;
            let written = file.write(b"data").map_err(|error| error.raw_os_error());
            let refusals = [file.set_len(0), file.sync_all()].map(|result| result.map_err($errno));
            let metadata = file.metadata().unwrap();
            let position = file.seek(SeekFrom::Start(9)).unwrap();
            (
                read,
                spread,
                !spread && buffer[0] == 0,
                written,
                refusals,
                position,
                metadata.rdev(),
                metadata.mode(),
            )
        }};
    }
    for path in ["/dev/null", "/dev/zero", "/dev/full", "/dev/urandom"] {
        let real =
            std::fs::File::options().read(true).write(true).truncate(true).open(path).unwrap();
        let own =
            task.open_with(path, OpenOptions::new().read(true).write(true).truncate(true)).unwrap();
        assert_eq!(
            probe!(own, |error| error.errno().raw()),
            probe!(real, |error| error.raw_os_error().unwrap()),
            "{path}"
        );
    }
}

#[test]
fn only_a_mount_that_allows_devices_serves_them_even_if_it_is_read_only() {
    let task = with_dev();
    let open = task.create("/dev/null").unwrap();
    task.remount("/dev", MountOptions::new().devices(true).read_only(true)).unwrap();
    task.write("/dev/null", "gone").unwrap();
    assert_eq!(task.copy("/proc/sys/kernel/ostype", "/dev/null").unwrap(), 6);
    task.remount("/dev", MountOptions::new()).unwrap();
    assert_eq!(errno(task.open("/dev/null")), Errno::ENXIO);

    let guest = task.spawn().own_namespace().start().unwrap();
    assert_eq!(errno(guest.remount("/dev", MountOptions::new().devices(true))), Errno::EPERM);
    assert_eq!(errno(guest.make_node("/disk", FileType::BlockDevice, 0o600, 1)), Errno::EPERM);
    task.unmount_with("/dev", Unmount::Forced).unwrap();
    assert_eq!(errno(open.write_next(b"late")), Errno::EIO);
}

#[test]
fn an_embedder_s_device_serves_its_process_and_later_children() {
    let (task, number) = (with_dev(), device_number(5, 0));
    task.make_node("/dev/tty", FileType::CharDevice, 0o600, number).unwrap();
    task.make_node("/dev/block", FileType::BlockDevice, 0o600, number).unwrap();
    let earlier = task.spawn().start().unwrap();
    let terminal = loopback();
    let open = move |_: &Call, _: OpenFlags| Ok(Arc::clone(&terminal));
    task.add_device(FileType::CharDevice, number, open).unwrap();

    task.spawn().start().unwrap().write("/dev/tty", "y").unwrap();
    let (file, mut byte) = (task.open("/dev/tty").unwrap(), [0]);
    assert_eq!((file.read_next(&mut byte).unwrap(), byte), (1, *b"y"));
    assert_eq!(errno(file.write_next(b"n")), Errno::EBADF);
    assert_eq!([earlier.open("/dev/tty"), task.open("/dev/block")].map(errno), [Errno::ENXIO; 2]);
    assert_eq!(errno(user(&task, 1000).open("/dev/tty")), Errno::EACCES);
}

#[test]
fn a_stream_in_a_descriptor_shows_in_proc_and_ends_with_its_last_file() {
    let (task, stream) = (with_dev(), loopback());
    let ended = Arc::downgrade(&stream);
    let pipe = task.open_stream(stream, FileType::Fifo, "pipe:[77]", OpenFlags::RDWR).unwrap();
    task.descriptors().insert_at(1, pipe, false).unwrap();
    assert_eq!(link(&task, "/proc/self/fd/1"), "pipe:[77]");
    let metadata = task.metadata("/dev/stdout").unwrap();
    assert_eq!((metadata.mode(), metadata.ino()), (0o10600, 77));
    assert_eq!(errno(task.canonicalize("/dev/stdout")), Errno::ENOENT);

    // A read that waits keeps no write out of the same open file.
    let reader = start(&task, |task| task.descriptors().get(1)?.read_next(&mut [0]));
    reader.assert_waiting();
    let file = task.descriptors().get(1).unwrap();
    file.write_next(b"a").unwrap();
    assert_eq!(reader.finish().unwrap(), 1);
    task.write("/dev/stdout", "b").unwrap();
    assert_eq!(file.stream::<Loopback>().unwrap().1.lock().unwrap().try_recv(), Ok(b'b'));
    assert_eq!(errno(file.read_at(&mut [0], 0)), Errno::ESPIPE);
    assert_eq!(errno(file.seek_to(0, Whence::Start)), Errno::ESPIPE);

    let handle = file.handle();
    drop(file);
    task.descriptors().close(1).unwrap();
    assert_eq!((ended.strong_count(), errno(task.open(handle))), (0, Errno::ENXIO));
    assert_eq!(
        errno(task.open_stream(loopback(), FileType::Fifo, "", OpenFlags::RDWR)),
        Errno::EINVAL
    );
}
