//! FreeBSD's file flags, and its journal.

use lightfoot::{
    Errno, FileFlags, OpenFlags, OpenOptions, RenameMode, Result, SetTime, Task, XattrMode,
};
use lightfoot_ufs::{Layout, Memory, Options};

use crate::image::*;

const DI_FLAGS: usize = 88;
const UCHG: usize = 0x2;
const UAPPND: usize = 0x4;
const UUNLNK: usize = 0x10;
const HIDDEN: usize = 0x8000;
const ARCH: usize = 0x1_0000;
const SCHG: usize = 0x2_0000;
const SAPPND: usize = 0x4_0000;
const SUNLNK: usize = 0x10_0000;
const SNAPSHOT: usize = 0x20_0000;
const JOURNAL: &str = ".sujournal";

/// An image with a file that has `bits` for its flags, and where that file's inode is.
fn with_flagged(name: &str, bits: usize) -> (Raw, usize) {
    let image = formatted(Layout::new(), MIB);
    let ino = edit(&image, |task| {
        task.write("other", "other").and_then(|()| task.write(name, "data")).unwrap();
        task.metadata(name).unwrap().ino()
    });
    let mut raw = Raw(image.to_vec()).unhashed();
    let inode = raw.inode(ino);
    raw.put(inode + DI_FLAGS, bits);
    (raw, inode)
}

fn journaled(mut raw: Raw) -> Memory {
    raw.put(SUPERBLOCK + 1312, raw.field(1312) | 0x8);
    raw.image()
}

fn ways_to_lose_a_name(task: &Task, name: &str) -> [Result<()>; 5] {
    [
        task.remove_file(name),
        task.rename(name, "moved"),
        task.rename("other", name),
        task.rename_with("other", name, RenameMode::Exchange),
        task.rename_with(name, "other", RenameMode::Exchange),
    ]
}

fn ways_to_change(task: &Task, name: &str) -> [Result<()>; 9] {
    let open = |flags| task.open_with(name, &OpenOptions::from_flags(flags)).map(drop);
    [
        open(OpenFlags::WRONLY),
        open(OpenFlags::WRONLY | OpenFlags::APPEND),
        open(OpenFlags::RDONLY | OpenFlags::TRUNC),
        task.truncate(name, 0),
        task.hard_link(name, "link"),
        task.set_permissions(name, lightfoot::Permissions::from_mode(0o777)),
        task.chown(name, Some(1), None),
        task.set_times(name, SetTime::Now, SetTime::Now),
        task.set_xattr(name, "user.a", "b", XattrMode::Create),
    ]
}

#[track_caller]
fn assert_refused(results: impl IntoIterator<Item = Result<()>>) {
    for (number, result) in results.into_iter().enumerate() {
        assert_eq!(result.map_err(|error| error.errno()), Err(Errno::EPERM), "call {number}");
    }
}

#[test]
fn user_and_system_flags_both_bind() {
    for bits in [UCHG, SCHG] {
        edit(&with_flagged("file", bits).0.image(), |task| {
            assert_eq!(task.metadata("file").unwrap().flags(), FileFlags::IMMUTABLE);
            assert_refused(ways_to_lose_a_name(task, "file"));
            assert_refused(ways_to_change(task, "file"));
        });
    }
    for bits in [UAPPND, SAPPND] {
        edit(&with_flagged("file", bits).0.image(), |task| {
            assert_eq!(task.metadata("file").unwrap().flags(), FileFlags::APPEND);
            assert_refused(ways_to_lose_a_name(task, "file"));
            assert_refused([task.write("file", "new")]);
            let file = task.open_with("file", OpenOptions::new().append(true)).unwrap();
            file.write_next(b"+").unwrap();
            assert_eq!(task.read("file").unwrap(), b"data+");
        });
    }
}

#[test]
fn a_change_of_flags_keeps_every_bit_that_it_can() {
    let (none, others) = (FileFlags::empty(), HIDDEN | ARCH | UUNLNK);
    for (before, wanted, after) in [
        (0, FileFlags::IMMUTABLE, SCHG),
        (0, FileFlags::APPEND | FileFlags::NODUMP, SAPPND | 1),
        (UCHG, FileFlags::IMMUTABLE | FileFlags::NODUMP, UCHG | 1),
        (UCHG | SCHG | UAPPND | SAPPND | 1, none, 0),
    ] {
        let (raw, inode) = with_flagged("file", before | others);
        let image = raw.image();
        edit(&image, |task| task.set_file_flags("file", wanted).unwrap());
        assert_eq!(Raw(image.to_vec()).get(inode + DI_FLAGS), after | others);
        assert_eq!(edit(&image, |task| task.metadata("file").unwrap().flags()), wanted);
    }
}

#[test]
fn new_files_inherit_no_dump() {
    let image = formatted(Layout::new(), MIB);
    edit(&image, |task| {
        task.set_file_flags(".", FileFlags::NODUMP | FileFlags::APPEND).unwrap();
        task.create_dir("dir").and_then(|()| task.write("dir/file", "")).unwrap();
    });
    assert_eq!(edit(&image, |task| task.metadata("dir/file").unwrap().flags()), FileFlags::NODUMP);
}

#[test]
fn a_file_that_may_not_be_unlinked_keeps_its_name_and_can_be_written() {
    for bits in [UUNLNK, SUNLNK] {
        edit(&with_flagged("file", bits).0.image(), |task| {
            task.set_file_flags("file", FileFlags::empty()).unwrap();
            assert_refused(ways_to_lose_a_name(task, "file"));
            task.write("file", "new").unwrap();
        });
    }
}

#[test]
fn no_call_changes_the_journal_or_a_snapshot() {
    // FreeBSD can mount a filesystem whose journal has lost its flags, so that one is protected too.
    for (name, bits) in [(JOURNAL, SCHG | SUNLNK | 1), (JOURNAL, 0), ("snapshot", SNAPSHOT)] {
        let (raw, inode) = with_flagged(name, bits);
        let image = if name == JOURNAL { journaled(raw.clone()) } else { raw.image() };
        edit(&image, |task| {
            let flags = task.metadata(name).unwrap().flags();
            assert!(flags.contains(FileFlags::IMMUTABLE));
            task.set_file_flags(name, flags).unwrap();
            assert_refused([task.set_file_flags(name, FileFlags::empty())]);
            assert_refused(ways_to_lose_a_name(task, name));
            assert_refused(ways_to_change(task, name));
            task.write("other", "a refusal does not stop other writes").unwrap();
            assert_eq!(task.read(name).unwrap(), b"data");
        });
        let after = Raw(image.to_vec());
        assert_eq!(after.0[inode..][..32], raw.0[inode..][..32]);
        assert_eq!(after.get(inode + DI_FLAGS), bits);
    }
}

#[test]
fn without_journaling_the_name_is_an_ordinary_one() {
    edit(&with_flagged(JOURNAL, 0).0.image(), |task| task.remove_file(JOURNAL).unwrap());
}

#[test]
fn repair_turns_journaling_off_if_the_journal_is_missing() {
    let image = journaled(with_flagged("file", 0).0);
    assert!(matches!(&problems(&image)[..], [only] if only.contains("/.sujournal is missing")));
    Options::new().repair(image.clone()).unwrap();
    assert_consistent(&image);
    assert_eq!(Raw(image.to_vec()).field(1312), 0x2);
}
