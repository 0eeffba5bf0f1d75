//! No path leaves its directory, and read-only stays read-only.

use std::path::Path;

use lightfoot::{BindOptions, Task};
use lightfoot_wasi::Files;

use crate::host::Filesystem;
use crate::scene::{PREVIEWS, memory, real, results, run, stock, tree};

/// `root` is the absolute path by which a guest's host knows the task's root.
fn plant_ways_out(task: &Task, root: &Path) {
    task.create_dir_all("/inside/sub").unwrap();
    task.create_dir("/empty").unwrap();
    task.write("/secret", "secret").unwrap();
    task.write("/inside/file", "file").unwrap();
    task.symlink("..", "/inside/up").unwrap();
    task.symlink("../..", "/inside/sub/deep").unwrap();
    task.symlink(root, "/inside/absolute").unwrap();
}

#[test]
fn every_way_out_is_refused_as_on_stock_wasmtime() {
    for preview in PREVIEWS {
        let dir = tempfile::tempdir().unwrap();
        plant_ways_out(&real(&dir), dir.path());
        let expected = run("rules", preview, "escapes", stock(dir.path().join("inside")));
        assert_eq!(results(&expected), ["EPERM"; 7 * 14 + 4], "{expected}");

        let dir = tempfile::tempdir().unwrap();
        for task in [memory(), real(&dir)] {
            plant_ways_out(&task, Path::new("/"));
            let before = tree(&task, "/");
            for (case, count) in
                [("escapes", 7 * 14 + 4), ("link_through_symlink", 1), ("name_the_parent", 4)]
            {
                let files = Files::new(task.clone()).preopen("/inside", "/").unwrap();
                let output = run("rules", preview, case, Filesystem::Lightfoot(files));
                assert_eq!(results(&output), vec!["EPERM"; count], "{output}");
                task.remove_file("/inside/planted").unwrap();
                tree(&task, "/").assert_equals(&before, case);
            }
        }
    }
}

#[test]
fn an_absolute_symlink_resolves_inside_the_preopened_directory() {
    for preview in PREVIEWS {
        let dir = tempfile::tempdir().unwrap();
        for task in [memory(), real(&dir)] {
            plant_ways_out(&task, Path::new("/"));
            let mut outside = tree(&task, "/");
            let files = Files::new(task.clone()).preopen("/inside", "/").unwrap();
            let on = Filesystem::Lightfoot(files.allow_absolute_symlinks(true));
            let output = run("rules", preview, "absolute", on);
            let inside = ["ELOOP", "0", "0", "made", "8", "ENOTDIR"];
            assert_eq!(
                results(&output),
                [&["ENOENT"; 6 * 7][..], &["EPERM"; 4], &inside].concat(),
                "{output}"
            );
            assert_eq!(task.read_to_string("/inside/dir/moved").unwrap(), "made");

            let mut after = tree(&task, "/");
            for snapshot in [&mut outside, &mut after] {
                snapshot.0.retain(|path, _| !path.starts_with(b"/inside"));
            }
            assert!(after.0.len() >= 2);
            after.assert_equals(&outside, "outside");
        }
    }
}

#[test]
fn nothing_changes_through_a_read_only_directory_or_mount() {
    for (preview, is_mount) in PREVIEWS.into_iter().flat_map(|one| [(one, false), (one, true)]) {
        let task = memory();
        for dir in ["/ro/sub", "/ro/empty", "/rw"] {
            task.create_dir_all(dir).unwrap();
        }
        for file in ["/ro/file", "/ro/sub/file", "/rw/file"] {
            task.write(file, "text").unwrap();
        }
        let (before, modified) = (tree(&task, "/"), task.metadata("/ro/file").unwrap().mtime());
        let files = Files::new(task.clone()).preopen("/rw", "/rw").unwrap();
        let (files, across) = if is_mount {
            task.bind_with("/ro", "/ro", BindOptions::new().read_only(true)).unwrap();
            (files.preopen("/ro", "/ro"), "EXDEV")
        } else {
            (files.preopen_read_only("/ro", "/ro"), "EROFS")
        };
        let output = run("rules", preview, "read_only", Filesystem::Lightfoot(files.unwrap()));
        let expected = [&["text"][..], &["EROFS"; 12], &[across; 3], &["EBADF", "EINVAL"]].concat();
        assert_eq!(results(&output), expected, "{output}");
        tree(&task, "/").assert_equals(&before, "read-only");
        assert_eq!(task.metadata("/ro/file").unwrap().mtime(), modified);
    }
}
