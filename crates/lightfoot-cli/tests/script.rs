//! `lightfoot script` as a user runs it: its output, its messages and its exit status.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::Path;
use std::process::Command;

#[derive(Debug, PartialEq)]
struct Run {
    status: i32,
    output: String,
    errors: String,
}

fn command(directory: &Path, arguments: &[&str], input: impl AsRef<[u8]>) -> Command {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_ref()).unwrap();
    file.rewind().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_lightfoot"));
    command.current_dir(directory).arg("script").args(arguments).stdin(file);
    command
}

fn finish(command: &mut Command) -> Run {
    let done = command.output().unwrap();
    Run {
        status: done.status.code().expect("a signal ended it"),
        output: String::from_utf8(done.stdout).unwrap(),
        errors: String::from_utf8(done.stderr).unwrap(),
    }
}

fn script(input: impl AsRef<[u8]>) -> Run {
    finish(&mut command(Path::new("."), &["-"], input))
}

fn expect(status: i32, output: &str, errors: &str) -> Run {
    Run { status, output: output.to_owned(), errors: errors.to_owned() }
}

#[test]
fn calls_are_printed_with_their_results_and_other_lines_unchanged() {
    assert_eq!(
        script("  # a note \n\nmkdir /a 755\nstat /a/b => ENOENT\nls /"),
        expect(0, "  # a note \n\nmkdir /a 755 => ok\nstat /a/b => ENOENT\nls / => [a]\n", "")
    );
}

#[test]
fn a_script_is_read_however_it_was_saved() {
    assert_eq!(
        script("\u{feff}# note\r\n\r\n\tmkdir\t/a  755 \t=>  ok \r\nstat /a => dir\t755  0:0\r"),
        expect(0, "# note\n\nmkdir\t/a  755 => ok\nstat /a => dir 755 0:0\n", "")
    );
}

#[test]
fn spaces_inside_quotes_matter() {
    let run = script("mkdir \"a b\" 755\nls / => [\"a  b\"]");
    assert_eq!(run.errors, "-:2: ls /: expected [\"a  b\"], got [\"a b\"]\n");
}

#[test]
fn a_difference_is_reported_and_the_script_goes_on() {
    assert_eq!(
        script("# note\nrmdir /a => ok\ngetcwd => /\x1b[2J\n"),
        expect(
            1,
            "# note\nrmdir /a => ENOENT\ngetcwd => /\n",
            "-:2: rmdir /a: expected ok, got ENOENT\n-:3: getcwd: expected /\\x1b[2J, got /\n"
        )
    );
}

#[test]
fn a_malformed_line_is_named_and_ends_its_script() {
    let cases: &[(&[u8], &str)] = &[
        (b"frobnicate /a", "frobnicate: unknown call"),
        (b"=> ok", "no call comes before `=>`"),
        (b"stat", "stat: missing a path"),
        (b"stat @d => ok", "stat: missing a path"),
        (b"mkdir /a", "mkdir: missing an octal mode"),
        (b"mkdir /a 789", "mkdir: `789` is not an octal mode"),
        (b"unlink my file", "unlink: `file` is one argument too many"),
        (b"stat \"/a", "the quote in `\"/a` is never closed"),
        (b"as -1 0", "as: `-1` is not a user or group number"),
        (b"access / rz", "access: `rz` is not `f` or some of `rwx`"),
        (b"open f /a O_RDWR", "open: `O_RDWR` is not a flag; the flags are RDONLY, WRONLY, "),
        (b"seek f 0 START", "seek: `START` is not one of SET, CUR, END"),
        (b"read f 99999999999999999999", "read: `99999999999999999999` is not a count"),
        (b"remount /a up", "remount: "),
        (b"stat caf\xe9", "this line is not UTF-8"),
        (b"\xff\xfel\0s\0", "this is UTF-16"),
    ];
    for (line, message) in cases {
        let run = script([b"getcwd\n", *line, b"\ngetcwd\n"].concat());
        assert_eq!((run.status, &*run.output), (2, "getcwd => /\n"), "{message}");
        assert!(run.errors.starts_with(&format!("-:2: {message}")), "{}", run.errors);
    }
}

#[test]
fn each_file_starts_afresh_and_the_worst_status_wins() {
    let directory = tempfile::tempdir().unwrap();
    let good = "mkdir /a 777 => ok\nstat /a => dir 755 0:0\numask 0 => ok\nas 1 1 => ok\n";
    for (name, text) in [("good", good), ("differs", "ls / => [a]"), ("bad", "ls")] {
        fs::write(directory.path().join(name), text).unwrap();
    }
    let run = |files: &[&str]| finish(&mut command(directory.path(), files, ""));
    assert_eq!(run(&["good", "good"]), expect(0, &good.repeat(2), ""));
    assert_eq!(run(&["differs", "good"]).status, 1);
    let errors = "bad:1: ls: missing a path\ndiffers:1: ls /: expected [a], got []\n";
    assert_eq!(run(&["bad", "differs"]), expect(2, "ls / => []\n", errors));
    for unreadable in ["missing", "."] {
        let run = run(&[unreadable, "good"]);
        assert_eq!((run.status, &*run.output), (2, good));
        assert!(run.errors.starts_with(&format!("{unreadable}:")), "{}", run.errors);
    }
}

#[test]
fn a_read_takes_memory_for_what_it_gives_up_to_a_limit() {
    let text = "x".repeat(200_000);
    let run = script(format!(
        "open f /a RDWR|CREAT 644\nwrite f {text}\npread f 999999999999999 0 => \"{text}\"\n\
         ftruncate f 999999999999999 => ok\nread f 999999999999999\n"
    ));
    assert_eq!(
        (run.status, &*run.errors),
        (2, "-:5: this reads over 16 MiB; use a smaller count\n")
    );
}

#[test]
fn a_script_works_on_the_mounts_that_it_is_given() {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir(directory.path().join("a,b")).unwrap();
    let arguments = [
        r#"--mount=type=host,"source=a,b",target=/work/rw,cache=0"#,
        r#"--mount=type=host,"src=./a,b",dst=/work/ro,readonly"#,
        "-",
    ];
    let calls = "ls /work => [ro rw]\nopen f /work/rw/note WRONLY|CREAT 644 => ok\n\
                 write f hello => 5\nunlink /work/ro/note => EROFS\n";
    assert_eq!(finish(&mut command(directory.path(), &arguments, calls)), expect(0, calls, ""));
    assert_eq!(fs::read_to_string(directory.path().join("a,b/note")).unwrap(), "hello");
}

#[test]
fn a_bad_mount_is_reported_before_any_call() {
    for (spec, message) in [
        ("type=tmpfs,dst=/a,size=lots", "`size` cannot be `lots`; it takes a number of bytes"),
        ("type=host,dst=/a,src=missing", "`src` must be a directory of the host"),
    ] {
        let run = finish(&mut command(Path::new("."), &["--mount", spec, "-"], "getcwd"));
        assert_eq!((run.status, &*run.output), (2, ""));
        assert!(run.errors.contains(message), "{}", run.errors);
    }
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    // Another test's child may hold the pipe open for a moment, but cannot make room for all this.
    let calls = "getcwd\n".repeat(100_000);
    assert_eq!(finish(command(Path::new("."), &["-"], calls).stdout(writer)), expect(141, "", ""));
}

#[test]
fn a_full_disk_is_an_error() {
    let full = File::options().write(true).open("/dev/full").unwrap();
    let run = finish(command(Path::new("."), &["-"], "getcwd").stdout(full));
    assert_eq!(run.status, 2);
    assert!(run.errors.starts_with("lightfoot: cannot write the results: "), "{}", run.errors);
}
