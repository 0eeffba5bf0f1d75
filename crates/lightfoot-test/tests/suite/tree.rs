//! Writing a tree down, and comparing two.

use lightfoot::{Errno, FileType};
use lightfoot_test::{Tree, tree};

fn project() -> Tree {
    tree! {
        "src": { "main.rs": "one\ntwo\nthree\n", "empty": {} } mode 0o500,
        "/docs/./logo": b"\x89PNG\0",
        "run": "" mode 0o4755,
        "link" -> "src",
    }
}

#[test]
fn a_literal_is_written_as_it_says_even_without_privilege() {
    let root = tree! { "home": {} mode 0o777 }.to_task();
    let task = root.spawn().user(1000, 1000).start().unwrap();
    project().write_to(&task, "/home/new/top").unwrap();
    task.set_current_dir("/home/new/top").unwrap();
    assert_eq!(task.read("link/main.rs"), Ok(b"one\ntwo\nthree\n".to_vec()));
    let modes =
        ["src", "src/empty", "docs/logo", "run"].map(|path| task.metadata(path).unwrap().mode());
    assert_eq!(modes, [0o40500, 0o40755, 0o100644, 0o104755]);
    project().assert_is_at(&task, ".");
}

#[test]
fn a_tree_that_was_read_can_be_written_again() {
    let (task, copy) = (project().to_task(), Tree::new().to_task());
    task.make_node("fifo", FileType::Fifo, 0o600, 0).unwrap();
    let found = Tree::read(&task, "/").unwrap();
    found.write_to(&copy, "/").unwrap();
    assert_eq!(Tree::read(&copy, "/").unwrap().diff(&found), None);
    assert_eq!(found.diff(&project()).unwrap(), "+ \"fifo\": Fifo 0, mode 600");
    assert_eq!(found.without("fifo").diff(&project()), None);
}

#[test]
fn a_difference_reads_like_a_diff_and_stays_data() {
    let task = project().to_task();
    task.write("src/main.rs", "one\ntwo\r\nthree").unwrap();
    task.write("docs/logo", b"\x89PNG\x01").unwrap();
    task.write("run", "").and_then(|()| task.chown("run", Some(1), None)).unwrap();
    task.rename("link", b"\x1b[2J\xff").unwrap();
    let expected = r#"+ "\x1b[2J\xff" -> "src"
- "docs/logo": 5 bytes
+ "docs/logo": 5 bytes, mode 644
  @@ byte 4 @@
  -\x00
  +\x01
- "link" -> "src"
- "run": 0 bytes, mode 4755
+ "run": 0 bytes, mode 755
- "src/main.rs": 14 bytes
+ "src/main.rs": 14 bytes, mode 644
  @@ -1,3 +1,3 @@
   one
  -two
  -three
  +two\r
  +three (no newline)"#;
    let panic = std::panic::catch_unwind(|| project().assert_is_at(&task, "/")).unwrap_err();
    assert_eq!(panic.downcast_ref::<String>().unwrap().split_once('\n').unwrap().1, expected);
}

#[test]
fn a_long_diff_is_cut_short() {
    let text = |step| String::from_iter((0..20_000).map(|line| format!("{}\n", line * step)));
    let diff = tree! { "file": (text(7)) }.diff(&tree! { "file": (text(11)) }).unwrap();
    assert!(diff.lines().count() == 201 && diff.ends_with("more lines"));
}

#[test]
fn writing_follows_no_symlink_and_names_the_path() {
    let task = tree! { "outside": {}, "top": { "dir" -> "/outside", "file" -> "/outside/file" } }
        .to_task();
    for (tree, errno, path) in [
        (tree! { "dir/a": "" }, Errno::EEXIST, "\"dir\""),
        (tree! { "file": "" }, Errno::ELOOP, "\"file\""),
    ] {
        let error = tree.write_to(&task, "top").unwrap_err();
        assert!(error == errno && error.to_string().contains(path), "{error}");
    }
    Tree::new().assert_is_at(&task, "outside");
}

#[test]
#[should_panic(expected = "\"a/b\" takes a file for a directory")]
fn a_literal_that_contradicts_itself_panics() {
    let _ = tree! { "a": "", "a/b": "" };
}
