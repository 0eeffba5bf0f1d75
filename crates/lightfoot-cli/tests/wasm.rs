//! `lightfoot wasm`, as a user runs it.

#[expect(dead_code, reason = "other tests use the rest")]
mod shell;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::LazyLock;

use shell::Shell;
use test_support::wasm;

const GUESTS: [&str; 2] = ["bin/module.wasm", "bin/component.wasm"];

/// With both guests, and `project/file`.
fn shell() -> Shell {
    static BUILT: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
        let module = wasm::module(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/guest.c"));
        let component = wasm::component(&module);
        [module, component]
    });
    let shell = Shell::new();
    fs::create_dir(shell.path("bin")).unwrap();
    fs::create_dir(shell.path("project")).unwrap();
    fs::write(shell.path("project/file"), "real\n").unwrap();
    for (name, bytes) in GUESTS.into_iter().zip(&*BUILT) {
        fs::write(shell.path(name), bytes).unwrap();
    }
    shell
}

/// The status and both outputs, with a compilation cache of the test's own.
fn run(shell: &Shell, line: &str) -> (i32, String) {
    let mut command = shell.command(&format!("wasm {line}"));
    let done = command.env("XDG_CACHE_HOME", shell.path("cache")).output().unwrap();
    (done.status.code().unwrap(), String::from_utf8([done.stdout, done.stderr].concat()).unwrap())
}

#[track_caller]
fn expect(shell: &Shell, line: &str, status: i32, message: &str) {
    let got = run(shell, line);
    assert!(got.0 == status && got.1.contains(message), "{line}: {got:?}");
}

fn read(shell: &Shell, path: &str) -> String {
    fs::read_to_string(shell.path(path)).unwrap()
}

#[test]
fn a_guest_has_the_mounts_its_arguments_and_only_the_variables_given() {
    let shell = shell();
    let mount = "--mount type=host,src=project,dst=/p,ro";
    for guest in GUESTS {
        let line = format!("{mount} --env A=b=c {guest} --env -h cat /p/file env A env PATH");
        let name = &guest["bin/".len()..];
        let output = format!("{name} got --env\n{name} got -h\nreal\nb=c\nunset\n");
        assert_eq!(run(&shell, &line), (0, output));
        expect(&shell, &format!("{mount} {guest} write /p/file x"), 1, "Read-only");
    }
    expect(&shell, "bin/module.wasm exit 42", 42, "");
    expect(&shell, "bin/module.wasm exit -1", 255, "");
}

#[test]
fn compiled_code_is_cached() {
    let shell = shell();
    expect(&shell, "bin/module.wasm", 0, "");
    let cache = test_support::Snapshot::of(&shell.host(), "cache/wasmtime");
    assert!(cache.0.values().any(|object| object.len > 4096));
}

#[test]
fn files_are_exported_even_after_a_trap() {
    for guest in GUESTS {
        let shell = shell();
        let exports = "--export /out:result --export /note:project";
        let line = format!("{exports} {guest} mkdir /out write /out/a one write /note two trap");
        expect(&shell, &line, 134, "unreachable");
        assert_eq!([read(&shell, "result/a"), read(&shell, "project/note")], ["one", "two"]);
    }
}

#[test]
fn an_export_that_fails_does_not_stop_the_next() {
    let shell = shell();
    expect(&shell, "--export /none:a --export /b:b bin/module.wasm write /b text", 2, "/none");
    assert_eq!(read(&shell, "b"), "text");
}

#[test]
fn a_guest_cannot_redirect_an_export_or_export_a_set_id_program() {
    let shell = shell();
    fs::create_dir(shell.path("project/private")).unwrap();
    let options = "--mount type=host,src=project,dst=/p --export /file:project/out";
    for target in ["..", "private", "file"] {
        let line = format!("{options} bin/module.wasm write /file x symlink {target} /p/out");
        expect(&shell, &line, 0, "");
        assert!(shell.path("project/out").symlink_metadata().unwrap().is_file());
        fs::remove_file(shell.path("project/out")).unwrap();
    }
    assert_eq!(read(&shell, "project/file"), "real\n");

    fs::set_permissions(shell.path("project/file"), fs::Permissions::from_mode(0o4755)).unwrap();
    let options = "--mount type=overlay,src=project,dst=/p --export /p/file:copy";
    expect(&shell, &format!("{options} bin/module.wasm write /p/file mine"), 0, "");
    assert_eq!(shell.path("copy").metadata().unwrap().permissions().mode() & 0o7777, 0o755);
}

#[test]
fn changes_to_an_overlay_and_an_image_outlast_a_trap() {
    let shell = shell();
    shell.succeed("ufs new disk --size 8M");
    let (overlay, image) = ("type=overlay,src=project,dst=/p,upper=up", "type=ufs,src=disk,dst=/d");
    let work = "bin/module.wasm write /p/file changed write /d/new text trap";
    expect(&shell, &format!("--mount {overlay} --mount {image} {work}"), 134, "trapped");
    assert_eq!(
        shell.succeed("diff --upper up").split_whitespace().collect::<Vec<_>>(),
        ["M", "file"]
    );
    assert_eq!(read(&shell, "project/file"), "real\n");
    shell.succeed("ufs check disk");
    assert_eq!(shell.succeed(&format!("cat --mount {image} /d/new")), "text");
}

#[test]
fn bad_input_is_named_before_anything_runs() {
    let shell = shell();
    fs::write(shell.path("empty.wasm"), b"\0asm\x01\0\0\0").unwrap();
    expect(&shell, "none.wasm", 2, "cannot load \"none.wasm\"");
    expect(&shell, "project/file", 2, "not WebAssembly");
    expect(&shell, "empty.wasm", 2, "`_start`");
    expect(&shell, "--env A bin/module.wasm", 2, "NAME=VALUE");
    expect(&shell, "--export /out bin/module.wasm", 2, "a colon");
    let (status, output) = run(&shell, "--export /out:no/such/dir bin/module.wasm hello");
    assert!(status == 2 && output.contains("no/such/dir") && !output.contains("hello"), "{output}");
}
