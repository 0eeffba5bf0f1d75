//! A guest prints the same, and leaves the same tree, as on stock Wasmtime over a real directory.

use lightfoot::{Overlay, Task, Tmpfs};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::scene::{PREVIEWS, memory, program, real, run, stock, tree, whole};

/// On three back ends and in both kinds of store. Returns the output.
fn agree(name: &'static str, preview: u8, case: &str) -> String {
    let dir = tempfile::tempdir().unwrap();
    let expected = run(name, preview, case, stock(&dir));
    let expected_tree = tree(&real(&dir), "/");
    for is_async in [false, true] {
        let scratch = tempfile::tempdir().unwrap();
        let overlay = Task::new(Overlay::over(Tmpfs::new()));
        for (kind, task) in [("tmpfs", memory()), ("overlay", overlay), ("host", real(&scratch))] {
            let context = format!("preview {preview}, {kind}, async: {is_async}");
            let guest = program(name, preview).start(whole(&task), is_async, &[case]);
            let output = guest.unwrap().run().unwrap();
            let differences: Vec<_> =
                output.lines().zip(expected.lines()).filter(|(got, want)| got != want).collect();
            assert!(output == expected, "{context}: {differences:#?}");
            tree(&task, "/").assert_equals(&expected_tree, context);
        }
    }
    expected
}

fn agree_under_all(case: &str, sample: &str) {
    for preview in PREVIEWS {
        let output = agree("ordinary", preview, case);
        assert!(output.contains(sample), "{output}");
    }
}

#[test]
fn in_reading_writing_and_appending() {
    agree_under_all("contents", "/file holds: Hello___end!\n");
}

#[test]
fn in_names_links_and_listings() {
    agree_under_all("names", "entry-299 ");
}

#[test]
fn in_times() {
    agree_under_all("times", "3000.000000004\n2000.999999999\n");
}

#[test]
fn in_polling_and_in_renumbering_the_standard_streams() {
    for preview in [1, 2] {
        assert!(agree("ordinary", preview, "streams").contains("some input\n"));
    }
}

#[test]
fn in_streams_that_outlive_their_descriptors() {
    assert!(agree("native", 2, "objects").ends_with("me t|ext|closed: 1\n"));
}

#[test]
fn with_a_thousand_files_open() {
    // They are real descriptors too, and other tests run meanwhile.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    assert_eq!(agree("ordinary", 1, "many_open"), "1000 files were open\n");
    assert_eq!(agree("native", 2, "many_open"), "1000 files were open\n");
}
