//! A tmpfs's limits: exact, and with no way round them.

use std::thread;

use lightfoot::{
    Allocate, Errno, OpenFlags, OpenOptions, RenameMode, Result, Task, Tmpfs, XattrMode,
};

use crate::scene::errno;

#[test]
fn the_inode_limit_is_exact_across_threads() {
    let task = Task::new(Tmpfs::new().max_inodes(5001));
    let fill = |thread| {
        (0..).take_while(|index| task.create(format!("/{thread}-{index}")).is_ok()).count()
    };
    let made: usize = thread::scope(|scope| {
        let threads: Vec<_> = (0..4).map(|thread| scope.spawn(move || fill(thread))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert_eq!((made, task.statfs("/").unwrap().free_inodes), (5000, 0));
    assert_eq!(errno(task.create_dir("/more")), Errno::ENOSPC);
}

#[test]
fn a_write_is_short_at_the_limit_and_holes_are_free() {
    let task = Task::new(Tmpfs::new().max_bytes(5 * 4096));
    let file = task.create("/file").unwrap();
    file.set_len(1 << 50).unwrap();
    assert_eq!(file.write_at(&[1; 100_000], 1 << 40).unwrap(), 4 * 4096);
    assert_eq!(errno(file.write_at(b"x", 0)), Errno::ENOSPC);
    assert_eq!(errno(file.allocate(Allocate::Extend, 0, 1 << 62)), Errno::ENOSPC);
    file.write_at(b"over what is there", 1 << 40).unwrap();

    task.remove_file("/file").unwrap();
    assert_eq!(errno(task.write("/next", "x")), Errno::ENOSPC);
    drop(file);
    task.write("/next", [1; 4 * 4096]).unwrap();
}

#[test]
fn everything_that_was_charged_is_refunded() {
    let task = Task::new(Tmpfs::new().max_bytes(1 << 20).max_inodes(100));
    // Counts single bytes, which `statfs` rounds to blocks.
    let capacity = || {
        task.write("/probe", "").unwrap();
        let file = task.open_with("/probe", OpenOptions::new().append(true)).unwrap();
        while file.write_next(&[0; 4096]).is_ok() {}
        let fits = |len| task.set_xattr("/probe", "user.k", vec![0; len], XattrMode::Set).is_ok();
        file.set_len(file.metadata().unwrap().len() - 4096).unwrap();
        let result = (
            task.statfs("/").unwrap(),
            file.metadata().unwrap().len(),
            (0..9000).take_while(|&len| fits(len)).count(),
        );
        task.remove_file("/probe").unwrap();
        result
    };
    let empty = capacity();
    task.create_dir("/d").unwrap();
    let mut random = fastrand::Rng::with_seed(2);
    let mut succeeded = 0;
    for _ in 0..20_000 {
        let [a, b] = [(); 2].map(|()| {
            format!("/d/{}", random.choice(["a", "b"]).unwrap().repeat(1 + 20 * random.usize(..3)))
        });
        let (key, len) = (format!("user.{}", random.u8(..3)), random.u64(..20_000));
        let result: Result<()> = match random.u8(..12) {
            0 => task.write(&a, vec![1; len as usize]),
            1 => task.create_dir(&a),
            2 => task.symlink("/d/a", &a),
            3 => task.hard_link(&a, &b),
            4 => task.rename(&a, &b),
            5 => task.rename_with(&a, &b, RenameMode::Exchange),
            6 => task.remove_file(&a).or_else(|_| task.remove_dir(&a)),
            7 => task.set_xattr(&a, key, vec![1; len as usize], XattrMode::Set),
            8 => task.remove_xattr(&a, key),
            9 => task.truncate(&a, len),
            10 => task.create(&a).and_then(|file| file.allocate(Allocate::KeepSize, len, 5000)),
            _ => task
                .open_with("/d", &OpenOptions::from_flags(OpenFlags::TMPFILE | OpenFlags::RDWR))
                .and_then(|file| task.hard_link(&file, &a)),
        };
        succeeded += usize::from(result.is_ok());
    }
    assert!(succeeded > 5000);
    task.remove_dir_all("/d").unwrap();
    assert_eq!(capacity(), empty);
}

#[test]
fn a_full_tmpfs_still_does_what_needs_no_space() {
    let task = Task::new(Tmpfs::new().max_bytes(256));
    let file = task.create("/file").unwrap();
    file.set_len(3).unwrap();
    file.allocate(Allocate::PunchHole, 0, 1).unwrap();
    assert_eq!(errno(task.remove_xattr("/file", "user.k")), Errno::ENODATA);
    task.rename("/file", "/moved").unwrap();
    assert_eq!(task.read("/moved").unwrap(), [0; 3]);
    assert_eq!(errno(task.create("/more")), Errno::ENOSPC);
}
