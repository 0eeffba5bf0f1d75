//! Faults on request.

use lightfoot::overlay::{Fault, Faults, Frozen, Operation};
use lightfoot::{Errno, OpenFlags, OpenOptions, Permissions, Result, Task};

use crate::scene::*;

fn fork() -> (Task, Faults) {
    let overlay = Frozen::new(&tree("dir/file other"), "/").unwrap().fork();
    let faults = overlay.faults();
    (Task::new(overlay), faults)
}

#[test]
fn each_operation_fails_on_its_path_and_on_no_other() {
    type Call = fn(&Task, &str) -> Result<()>;
    let calls: [(Operation, Call); 12] = [
        (Operation::Lookup, |task, path| task.metadata(path).map(drop)),
        (Operation::Open, |task, path| task.open(path).map(drop)),
        (Operation::Read, |task, path| task.read(path).map(drop)),
        (Operation::Write, |task, path| task.write(path, "x")),
        (Operation::Resize, |task, path| task.truncate(path, 1)),
        (Operation::Sync, |task, path| task.open(path)?.sync_all()),
        (Operation::Close, |task, path| task.open(path)?.close()),
        (Operation::List, |task, path| {
            task.read_dir(format!("/{}", path.trim_end_matches(char::is_alphabetic)))?
                .try_for_each(|entry| entry.map(drop))
        }),
        (Operation::Create, |task, path| task.create_dir(format!("{path}.d"))),
        (Operation::Remove, |task, path| task.remove_file(path)),
        (Operation::Rename, |task, path| task.rename(path, "moved")),
        (Operation::SetAttributes, |task, path| {
            task.set_permissions(path, Permissions::from_mode(0))
        }),
    ];
    for (operation, call) in calls {
        let (task, faults) = fork();
        // Into the name cache and the path cache.
        (0..8).for_each(|_| assert!(task.exists("dir/file").unwrap()));
        faults.add(Fault::error(operation, Errno::EDQUOT).path("/dir"));
        call(&task, "other").unwrap();
        assert_eq!(call(&task, "dir/file").unwrap_err(), Errno::EDQUOT, "{operation:?}");
        assert_eq!(faults.clear(), 1, "{operation:?}");
        call(&task, "dir/file").unwrap();
    }
}

#[test]
fn a_rule_counts_calls_cached_lookups_among_them() {
    let (task, faults) = fork();
    task.write("dir/new", "").unwrap();
    faults.add(Fault::error(Operation::Lookup, Errno::EIO).path("new").after(2).times(2));
    assert_eq!(
        [(); 6].map(|()| task.metadata("dir/new").is_ok()),
        [true, true, false, false, true, true]
    );
}

#[test]
fn a_short_write_takes_a_part_and_follows_a_rename() {
    let (task, faults) = fork();
    let file = task.create("temp").unwrap();
    faults.add(Fault::short_write(2).path("*.log").times(1));
    faults.add(Fault::short_read(3));
    assert_eq!(file.write_next(b"abc").unwrap(), 3);
    task.rename("temp", "dir/a.log").unwrap();
    assert_eq!([(); 2].map(|()| file.write_next(b"xyz").unwrap()), [2, 3]);
    assert_eq!(task.open("dir/a.log").unwrap().read_next(&mut [0; 9]).unwrap(), 3);
    assert_eq!(text(&task, "dir/a.log"), "abcxyxyz");
}

#[test]
fn paths_are_read_as_people_write_them() {
    let struck = |pattern: &str| {
        let (task, faults) = fork();
        task.create_dir("dir/log").and_then(|()| task.write("log", "")).unwrap();
        let unnamed = OpenOptions::from_flags(OpenFlags::TMPFILE | OpenFlags::RDWR);
        let paths = ["/", "dir", "dir/file", "dir/log", "log"];
        let files = paths.map(|path| task.open(path).unwrap());
        let unnamed = task.open_with("dir", &unnamed).unwrap();
        faults.add(Fault::error(Operation::Sync, Errno::EIO).path(pattern));
        let all = paths.iter().zip(&files).chain([(&"unnamed", &unnamed)]);
        Vec::from_iter(all.filter(|(_, file)| file.sync_all().is_err()).map(|(path, _)| *path))
            .join(" ")
    };
    for root in ["/", ".", "./", "\u{feff}/\r\n"] {
        assert_eq!(struck(root), "/ dir dir/file dir/log log unnamed");
    }
    assert_eq!(struck("./dir"), "dir dir/file dir/log unnamed");
    assert_eq!(struck("./log"), "log");
    assert_eq!(struck("log/"), "dir/log");
    assert_eq!(struck(".\n!./dir"), "/ log");
}

#[test]
fn a_pattern_for_directories_spares_a_file_s_name() {
    for operation in [Operation::Lookup, Operation::Create, Operation::Rename, Operation::Remove] {
        let (task, faults) = fork();
        task.write("log", "").and_then(|()| task.write("dir/log", "")).unwrap();
        faults.add(Fault::error(operation, Errno::EIO).path("log/"));
        task.rename("log", "dir/log").and_then(|()| task.remove_file("dir/log")).unwrap();
        let cycle = || {
            task.create_dir("log")
                .and_then(|()| task.rename("log", "dir/log"))
                .and_then(|()| task.remove_dir("dir/log"))
        };
        assert_eq!(cycle(), Err(Errno::EIO.into()), "{operation:?}");
    }
}

#[test]
fn the_conveniences_try_again_after_eintr() {
    let (task, faults) = fork();
    let strike = || {
        for operation in [Operation::Open, Operation::Read, Operation::Write, Operation::Resize] {
            faults.add(Fault::error(operation, Errno::EINTR).times(2));
        }
    };
    strike();
    task.write("other", "text").unwrap();
    strike();
    assert_eq!(task.copy("other", "copy"), Ok(4));
    strike();
    assert_eq!(task.read("copy"), Ok(b"text".to_vec()));
    let (file, mut buffer) = (task.create_new("new"), [0; 4]);
    let file = file.unwrap();
    strike();
    faults.add(Fault::short_write(1));
    faults.add(Fault::short_read(1));
    file.write_all_at(b"text", 2).and_then(|()| file.read_exact_at(&mut buffer, 2)).unwrap();
    assert_eq!(&buffer, b"text");
    let short = std::io::Error::from(file.read_exact_at(&mut buffer, 3).unwrap_err());
    assert_eq!(short.kind(), std::io::ErrorKind::UnexpectedEof);
}

#[test]
fn a_path_may_have_doubled_slashes_and_dots_and_a_test_can_spare_its_own_calls() {
    for pattern in ["db//wal", "/db/././wal"] {
        let overlay = lightfoot::overlay::Options::new().over_dir(&tree("db/wal"), "/").unwrap();
        overlay.faults().add(Fault::error(Operation::Open, Errno::EIO).path(pattern));
        let task = lightfoot::Task::new(overlay);
        assert_eq!(task.read("db/wal").unwrap_err(), Errno::EIO);
        lightfoot::overlay::Faults::sparing(|| task.read("db/wal")).unwrap();
    }
}

#[test]
fn a_spared_open_does_not_count_as_having_seen_the_file() {
    let scene = Scene::new("file");
    scene.over.read("file").and_then(|_| scene.lower.write("file", "the user's edit")).unwrap();
    lightfoot::overlay::Faults::sparing(|| scene.over.open("file")).unwrap();
    scene.over.write("file", "made from the first version").unwrap();
    assert_eq!(scene.conflicts(lightfoot::overlay::Apply::new()).len(), 1);
}
