//! Vectored calls, `copy_file_range` and `getdents` at sizes that call scripts do not reach.

use std::collections::BTreeSet;
use std::io::{IoSlice, IoSliceMut, Read, Write};
use std::thread;

use lightfoot::{Errno, OpenFlags, OpenOptions, Overlay, Task, Tmpfs, Whence};

use crate::pipes::open;
use crate::scene::*;

fn noise(len: usize) -> Vec<u8> {
    let mut data = vec![0; len];
    fastrand::Rng::with_seed(2).fill(&mut data);
    data
}

#[test]
fn the_flags_that_git_and_the_c_library_pass_are_accepted() {
    let flags = OpenFlags::from_bits(0o2000000 | 0o100000 | 0o4000 | 0o400).unwrap();
    let file = open(&tree(&["/file"]), "/file", flags).unwrap();
    assert_eq!(file.status_flags().bits(), 0o104000);
}

#[test]
fn vectored_appends_of_two_threads_do_not_mix_at_any_size() {
    for (part, count) in [(10, 2000), (400_000, 12)] {
        let task = tree(&[]);
        let append = |id| {
            let mut file =
                task.open_with("/log", OpenOptions::new().append(true).create(true)).unwrap();
            let data = vec![id; part];
            (0..count).for_each(|_| {
                assert_eq!(file.write_vectored(&[IoSlice::new(&data); 3]).unwrap(), 3 * part)
            });
        };
        thread::scope(|scope| [1, 2].map(|id| drop(scope.spawn(move || append(id)))));
        let log = task.read("/log").unwrap();
        assert_eq!(log.len(), 2 * count * 3 * part);
        assert!(log.chunks(3 * part).all(|write| write.iter().all(|&byte| byte == write[0])));
    }
}

#[test]
fn a_vectored_read_fills_its_buffers_in_order_up_to_the_end() {
    for len in [1000, 3_000_000] {
        let (task, data) = (tree(&[]), noise(len));
        task.write("/file", &data).unwrap();
        let (mut file, mut buffer) = (task.open("/file").unwrap(), vec![0; 2 * len]);
        let mut parts: Vec<_> = buffer.chunks_mut(len / 3).map(IoSliceMut::new).collect();
        parts.insert(1, IoSliceMut::new(&mut []));
        assert_eq!(file.read_vectored_at(&mut parts, 7).unwrap(), len - 7);
        assert_eq!(file.read_vectored(&mut parts).unwrap(), len);
        assert!(buffer[..len] == data && file.seek_to(0, Whence::Current).unwrap() == len as u64);
    }
}

#[test]
fn too_many_buffers_are_einval_but_a_short_write_through_std() {
    let (mut file, parts) = (tree(&[]).create("/file").unwrap(), [IoSlice::new(b"x"); 1025]);
    assert_eq!(errno(file.write_vectored_next(&parts)), Errno::EINVAL);
    assert_eq!(file.write_vectored(&parts).unwrap(), 1024);
}

#[test]
fn a_copy_that_runs_out_of_room_reports_what_it_has_copied() {
    let (task, data) = (Task::new(Tmpfs::new().max_bytes(3 << 20)), noise(2 << 20));
    task.write("/from", &data).unwrap();
    let (from, to, mut offset) = (task.open("/from").unwrap(), task.create("/to").unwrap(), 5);
    let count = from.copy_range(Some(&mut offset), &to, None, 1 << 40).unwrap();
    assert!(count > 512 << 10 && offset == 5 + count as u64);
    assert!(task.read("/to").unwrap() == data[5..][..count]);
    assert_eq!(errno(from.copy_range(Some(&mut offset), &to, None, 1 << 40)), Errno::ENOSPC);
}

#[test]
fn a_listing_from_the_offset_goes_on_where_it_stopped_and_can_go_back() {
    for task in [Task::new(Tmpfs::new()), Task::new(Overlay::over(Tmpfs::new()))] {
        task.create_dir("/dir").unwrap();
        (0..700).for_each(|index| task.write(format!("/dir/{index}"), "").unwrap());
        let (dir, mut all) = (task.open("/dir").unwrap(), Vec::new());
        for most in 1.. {
            let end = all.len() + most;
            let count = dir.read_entries(|entry| {
                all.len() < end && {
                    all.push((entry.file_name(), entry.ino(), entry.cookie()));
                    true
                }
            });
            if count.unwrap() == 0 {
                break;
            }
        }
        let ino = |path| task.metadata(path).unwrap().ino();
        assert_eq!(all[..2], [(".".into(), ino("/dir"), 1), ("..".into(), ino("/"), 2)]);
        assert_eq!(
            (all.len(), all.iter().map(|entry| &entry.0).collect::<BTreeSet<_>>().len()),
            (702, 702)
        );
        for at in [0, 1, 2, 3, 400, 700, 701] {
            dir.seek_to(all[at].2 as i64, Whence::Start).unwrap();
            assert_eq!(dir.read_entries(|_| true).unwrap(), 701 - at);
        }
    }
}
