//! Trees that fold case, and trees with Windows's rules for names.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lightfoot::backend::Traits;
use lightfoot::overlay::{Frozen, Options};
use lightfoot::{Errno, RenameMode, Task, Tmpfs};

use crate::remote::Remote;

fn tmpfs() -> Task {
    Task::new(Tmpfs::new().casefold())
}

fn remote(source: Task, tells_spelling: bool) -> Remote {
    let traits = Traits::cached().casefold();
    Remote::new(source)
        .with(|remote| (remote.traits, remote.tells_spelling) = (traits, tells_spelling))
}

/// Checks each kind of tree that folds case. `fill` has made its first files, below any overlay.
fn on_each(fill: impl Fn(&Task), check: impl Fn(Task)) {
    let filled = || Some(tmpfs()).inspect(&fill).unwrap();
    check(filled());
    check(Task::new(Frozen::new(&filled(), "/").unwrap().fork()));
    check(Some(Task::new(Frozen::new(&tmpfs(), "/").unwrap().fork())).inspect(&fill).unwrap());
    check(Task::new(Options::new().over_dir(&filled(), "/").unwrap()));
    check(remote(filled(), true).mounted());
}

fn names(task: &Task, dir: &str) -> String {
    let names = task.read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names = Vec::from_iter(names.map(|name| name.into_string().unwrap()));
    names.sort();
    names.join(" ")
}

fn real(task: &Task, path: &str) -> String {
    task.canonicalize(path).unwrap().into_os_string().into_string().unwrap()
}

#[test]
fn every_spelling_finds_the_name_and_canonicalize_gives_the_stored_one() {
    let long = "A Name Too Long To Be Kept Inside Its Entry, However Much Room That Has: \u{e9}";
    let pairs = [
        ("ReadMe.MD", "rEADmE.md"),
        ("Exactly 16 bytes", "EXACTLY 16 BYTES"),
        ("Seventeen bytes!?", "sEVENTEEN BYTES!?"),
        ("Caf\u{e9}", "CAFE\u{301}"),
        ("Stra\u{df}e", "STRASSE"),
        ("\u{212a}elvin", "kelvin"),
        ("\u{3a3}\u{3c2}", "\u{3c3}\u{3c3}"),
        (long, &long.to_uppercase().replace('\u{c9}', "e\u{301}")),
    ];
    for (stored, other) in pairs.into_iter().flat_map(|(one, other)| [(one, other), (other, one)]) {
        let (path, asked) = (format!("/{stored}/{stored}"), format!("/{other}/{other}"));
        let fill =
            |task: &Task| task.create_dir(stored).and_then(|()| task.write(&path, "old")).unwrap();
        on_each(fill, |task| {
            // Often enough for the path cache to answer.
            for _ in 0..10 {
                assert_eq!([real(&task, &asked), real(&task, &path)], [&*path; 2]);
            }
            assert_eq!(task.create_dir(other).unwrap_err(), Errno::EEXIST);
            assert_eq!(task.create_new(&asked).unwrap_err(), Errno::EEXIST);
            task.write(&asked, "new").unwrap();
            assert_eq!(
                (names(&task, other), task.read(&path).unwrap()),
                (stored.into(), b"new".into())
            );
            task.remove_file(&asked).unwrap();
            assert!(!task.exists(&path).unwrap() && !task.exists(&asked).unwrap());
            task.write(&asked, "").unwrap();
            assert_eq!(real(&task, &path), format!("/{stored}/{other}"));
        });
    }
}

#[test]
fn names_that_only_look_alike_stay_apart() {
    let all: [&[u8]; 8] = [b"@", b"`", b"[", b"{", b"e", "\u{e9}".as_bytes(), b"\xc9", b"\xe9"];
    on_each(
        |task| all.iter().for_each(|name| drop(task.create_new(name).unwrap())),
        |task| {
            assert_eq!(task.read_dir("/").unwrap().count(), all.len());
        },
    );
}

#[test]
fn a_rename_can_change_only_the_case() {
    let fill =
        |task: &Task| task.create_dir("dir").and_then(|()| task.write("dir/file", "data")).unwrap();
    on_each(fill, |task| {
        (0..10).for_each(|_| assert_eq!(real(&task, "/DIR/FILE"), "/dir/file"));
        task.rename("dir/file", "dir/File").unwrap();
        task.rename_with("diR", "Dir", RenameMode::NoReplace).unwrap();
        assert_eq!(real(&task, "/DIR/FILE"), "/Dir/File");
        task.rename("dir/FILE", "dir/File").unwrap();
        task.rename_with("dir/FILE", "dir/file", RenameMode::Exchange).unwrap();
        assert_eq!([names(&task, "/"), names(&task, "dir")], ["Dir", "File"]);
        assert_eq!(task.read("dir/file").unwrap(), b"data");
        assert_eq!(task.metadata("dir/file").unwrap().nlink(), 1);
    });
}

#[test]
fn a_name_that_is_replaced_or_exchanged_keeps_its_spelling() {
    let fill = |task: &Task| {
        ["One", "Two", "Three"].iter().for_each(|name| task.write(name, name).unwrap())
    };
    on_each(fill, |task| {
        task.rename("ONE", "TWO").unwrap();
        task.rename_with("two", "three", RenameMode::Exchange).unwrap();
        assert_eq!([names(&task, "/"), real(&task, "TWO")], ["Three Two", "/Two"]);
        assert_eq!(task.read("three").unwrap(), b"One");
    });
}

#[test]
fn a_back_end_that_does_not_tell_the_spelling_still_gets_the_rename() {
    let source = tmpfs();
    source.write("file", "").unwrap();
    let task = remote(source.clone(), false).mounted();
    assert!(task.exists("FILE").unwrap());
    task.rename("file", "FILE").unwrap();
    assert_eq!(names(&source, "/"), "FILE");
}

#[test]
fn a_change_of_spelling_at_the_source_shows_after_an_invalidation() {
    let source = tmpfs();
    source.create_dir_all("dir/sub").unwrap();
    let task = remote(source.clone(), true).mounted();
    (0..10).for_each(|_| assert_eq!(real(&task, "/dir/sub"), "/dir/sub"));
    source.rename("dir", "DIR").unwrap();
    task.filesystem("/").unwrap().invalidate("Dir").unwrap();
    assert_eq!(real(&task, "/dir/sub"), "/DIR/sub");
}

#[test]
fn the_quota_gets_back_what_a_name_took_in_whichever_spelling_it_is_removed() {
    let task = Task::new(Tmpfs::new().casefold().max_bytes(64 << 10));
    let (short, long) = ("k".repeat(80), "\u{212a}".repeat(80));
    let free = task.statfs("/").unwrap().free_blocks;
    for (made, removed) in [(&short, &long), (&long, &short)] {
        (0..1000)
            .for_each(|_| task.write(made, "").and_then(|()| task.remove_file(removed)).unwrap());
        assert_eq!(task.statfs("/").unwrap().free_blocks, free);
    }
}

#[test]
fn a_name_is_never_missing_while_its_case_changes() {
    on_each(
        |task| task.write("name", "").unwrap(),
        |task| {
            let is_done = AtomicBool::new(false);
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    let names = ["NAME", "name"].into_iter().cycle().take(4000);
                    let renamed = names.map(|name| task.rename("Name", name)).find(Result::is_err);
                    is_done.store(true, Relaxed);
                    assert_eq!(renamed, None);
                });
                while !is_done.load(Relaxed) {
                    assert!(matches!(&*real(&task, "/nAme"), "/name" | "/NAME"));
                }
            });
        },
    );
}

#[test]
fn windows_refuses_some_names_in_every_call_that_makes_one() {
    let source = Task::new(Tmpfs::new().casefold().windows_names());
    source.write("file", "").unwrap();
    for task in [Task::new(Frozen::new(&source, "/").unwrap().fork()), source] {
        for name in [
            "a:b",
            "a\\b",
            "what?",
            "tab\t",
            "dot.",
            "space ",
            "nul",
            "Con.tar.gz",
            "COM1",
            "aux .c",
        ] {
            let made = [
                task.write(name, ""),
                task.create_dir(name),
                task.symlink("file", name),
                task.hard_link("file", name),
                task.rename("file", name),
            ];
            assert_eq!(made.map(|made| made.unwrap_err().errno()), [Errno::EINVAL; 5], "{name}");
        }
        assert_eq!(task.write(b"\xff", "").unwrap_err(), Errno::EINVAL);
        for name in [".git", " a", "console", "com10", "a.nul", "\u{e9}"] {
            task.write(name, "").unwrap();
        }
    }
}
