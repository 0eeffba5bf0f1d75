//! `lightfoot wasm`, as a user runs it.

#[expect(dead_code, reason = "other tests use the rest")]
mod shell;

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, kill_process};
use shell::Shell;
use test_support::nfs::{Fate, Mock, Procedure, Proxy, Server};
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

#[test]
fn tmp_and_the_devices_are_there_unless_the_mounts_say_otherwise() {
    for (guest, root) in GUESTS.into_iter().flat_map(|guest| {
        ["", "host,src=project", "overlay,src=project", "tmpfs,ro"].map(|root| (guest, root))
    }) {
        let shell = shell();
        let root =
            if root.is_empty() { root.into() } else { format!("--mount type={root},dst=/ ") };
        let work =
            "write /tmp/a one write /dev/null x cat /dev/null head /dev/zero write /dev/stdout two";
        assert_eq!(
            run(&shell, &format!("{root}--export /tmp/a:a {guest} {work}")),
            (0, "0\ntwo".into())
        );
        assert_eq!(read(&shell, "a"), "one");
        assert_eq!(fs::read_dir(shell.path("project")).unwrap().count(), 1);
    }
    let shell = shell();
    expect(
        &shell,
        "--mount type=host,src=project,dst=/tmp bin/module.wasm cat /tmp/file",
        0,
        "real",
    );
    expect(&shell, "--mount type=tmpfs,dst=/dev bin/module.wasm cat /dev/null", 1, "No such file");
    let below = "--mount type=overlay,src=project,dst=/ --mount type=tmpfs,dst=/dev/shm --mount type=tmpfs,dst=/tmp/in";
    expect(
        &shell,
        &format!("{below} bin/module.wasm write /tmp/a x write /dev/shm/a x cat /dev/null"),
        0,
        "",
    );
    expect(
        &shell,
        "--mount type=host,src=project,dst=/ bin/module.wasm write /tmp/a x",
        0,
        "left files in /tmp",
    );
    expect(&shell, "--bare bin/module.wasm mkdir /tmp mkdir /dev", 0, "");
    expect(&shell, "--export /:all bin/module.wasm write /own text", 0, "");
    assert_eq!(fs::read_dir(shell.path("all")).unwrap().count(), 1);
}

#[test]
fn the_working_directory_and_absolute_symlinks_are_options() {
    let shell = shell();
    expect(&shell, "-w /tmp bin/module.wasm env PWD", 0, "/tmp\n");
    expect(&shell, "-w /none bin/module.wasm", 2, "/none");
    expect(&shell, "-w tmp bin/module.wasm", 2, "no absolute path");
    let work = "--mount type=host,src=project,dst=/p bin/module.wasm symlink /p/file /tmp/link cat /tmp/link";
    expect(&shell, work, 1, "not permitted");
    expect(&shell, &format!("--absolute-symlinks {work}"), 0, "real");
    let root = "--absolute-symlinks --mount type=overlay,src=project,dst=/ bin/module.wasm";
    expect(&shell, &format!("{root} write /tmp/x text symlink /tmp/x /link cat /link"), 0, "text");
    expect(&shell, "-w /tmp --export x:x bin/module.wasm write /tmp/x text", 0, "");
    assert_eq!(read(&shell, "x"), "text");
}

#[test]
fn a_limit_that_is_reached_is_named() {
    let shell = shell();
    for guest in GUESTS {
        expect(&shell, &format!("--max-memory 8M {guest} allocate 4"), 0, "");
        expect(&shell, &format!("--max-memory 8M {guest} allocate 9"), 1, "--max-memory, 8.00 MiB");
        expect(&shell, &format!("--timeout 100ms {guest} spin"), 124, "--timeout, 100ms");
        let dirs = String::from_iter((0..6).map(|dir| format!(" mkdir /p/{dir}")));
        for mount in ["tmpfs", "overlay,src=project"] {
            let line = format!("--mount type={mount},dst=/p --max-inodes 5 {guest}{dirs}");
            expect(&shell, &line, 1, "--max-inodes, 5, at \"/p\"");
            assert_eq!(run(&shell, &line).1.matches("has reached").count(), 1);
        }
    }
    let recursion = r#"(module
        (func $down (param i32) (if (local.get 0) (then (call $down (i32.sub (local.get 0) (i32.const 1))))))
        (func (export "_start") (call $down (i32.const 100000))))"#;
    fs::write(shell.path("deep.wasm"), wasm::from_text(recursion).unwrap()).unwrap();
    expect(&shell, "deep.wasm", 0, "");
    expect(&shell, "--max-stack 512K deep.wasm", 134, "--max-stack, 512.00 KiB");
}

#[test]
fn a_module_can_throw_and_catch() {
    let (shell, text) = (
        shell(),
        r#"(module
        (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
        (tag $error (param i32))
        (func (export "_start")
            (call $exit (block $caught (result i32)
                (try_table (catch $error $caught) (throw $error (i32.const 42)))
                (i32.const 1)))))"#,
    );
    fs::write(shell.path("throw.wasm"), wasm::from_text(text).unwrap()).unwrap();
    expect(&shell, "throw.wasm", 42, "");
}

#[test]
fn a_preview_3_command_runs() {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let prelude = here.join("../lightfoot-wasi/tests/guests/programs/preview3.h");
    let (shell, module) = (shell(), wasm::reactor(&here.join("tests/guest.c"), &prelude));
    fs::write(shell.path("3.wasm"), wasm::component_3(&module)).unwrap();
    let line = "--mount type=host,src=project,dst=/p --export /tmp/a:a 3.wasm write /tmp/a one cat /p/file";
    assert_eq!((run(&shell, line), read(&shell, "a")), ((0, "real\n".into()), "one".into()));
    expect(&shell, "--timeout 100ms 3.wasm churn /f", 124, "--timeout");
}

#[test]
fn ctrl_c_still_exports_and_leaves_an_image_clean() {
    let endings = [("spin", Signal::INT), ("input", Signal::HUP), ("churn /d/f", Signal::INT)];
    for (guest, (last, signal)) in
        GUESTS.into_iter().flat_map(|guest| endings.map(|ending| (guest, ending)))
    {
        let (shell, image) = (shell(), "--mount type=ufs,src=disk,dst=/d");
        shell.succeed("ufs new disk --size 8M");
        let mut command = shell.command(&format!(
            "wasm {image} --export /out:out {guest} write /out one write /d/new two {last}"
        ));
        command.env("XDG_CACHE_HOME", shell.path("cache")).stdin(Stdio::piped());
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let _input = child.stdin.take();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        // Twice, as `timeout` does.
        for _ in 0..2 {
            kill_process(Pid::from_child(&child), signal).unwrap();
        }
        let done = child.wait_with_output().unwrap();
        assert_eq!(
            (done.status.signal(), &*String::from_utf8_lossy(&done.stderr)),
            (Some(signal.as_raw()), "")
        );
        assert_eq!(read(&shell, "out"), "one");
        shell.succeed("ufs check disk");
        // An image that is not clean cannot be written.
        shell.succeed(&format!("put {image} out /d/again"));
        assert_eq!(shell.succeed(&format!("cat {image} /d/new")), "two");
    }
}

#[test]
#[ignore = "needs Go 1.24 or later"]
fn go_s_own_tests_pass() {
    let shell = shell();
    let go = |args: &[&str]| {
        let done =
            Command::new("go").args(args).envs([("GOOS", "wasip1"), ("GOARCH", "wasm")]).output();
        let done = done.expect("cannot run go");
        assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
        String::from_utf8(done.stdout).unwrap().trim_end().to_owned()
    };
    let root = go(&["env", "GOROOT"]);
    for package in ["os", "path/filepath", "io/fs", "archive/tar", "encoding/json"] {
        go(&["test", "-c", "-o", shell.path("test.wasm").to_str().unwrap(), package]);
        let mounts = format!("--mount type=overlay,src={root},dst={root} -w {root}/src/{package}");
        let (status, output) =
            run(&shell, &format!("{mounts} --env GOROOT={root} test.wasm -test.v -test.short"));
        let failures = Vec::from_iter(output.lines().filter(|line| line.contains("--- FAIL")));
        assert!(status == 0 && output.ends_with("PASS\n"), "{package}: {failures:#?}\n{output}");
        println!("{package}: {} pass", output.matches("--- PASS").count());
    }
}

#[test]
fn a_dead_server_does_not_keep_a_timeout_from_ending_the_command() {
    let (shell, server) = (shell(), Mock::start());
    let proxy = Proxy::start(&server.url());
    let mut is_dead = false;
    proxy.set_rule(move |call, _| {
        is_dead |= call.procedure == Procedure::Write;
        if is_dead { Fate::Hold } else { Fate::Pass }
    });
    shell.succeed("ufs new disk --size 8M");
    let mounts =
        format!("--mount type=ufs,src=disk,dst=/d --mount type=nfs,src={},dst=/n", proxy.url());
    let line = format!("{mounts} --timeout 2s bin/module.wasm write /d/new text write /n/new text");
    assert!(run(&shell, &line).1.contains("--timeout"));
    shell.succeed("ufs check disk");
}

#[test]
fn a_reactor_is_initialized_and_invoked_and_its_other_imports_can_trap() {
    let text = r#"(module
        (import "host" "call" (func $call))
        (global $status (mut i32) (i32.const 1))
        (func (export "_initialize") (global.set $status (i32.const 42)))
        (func (export "run") (result i32) (global.get $status))
        (func (export "ask") (call $call)))"#;
    let shell = shell();
    fs::write(shell.path("reactor.wasm"), wasm::from_text(text).unwrap()).unwrap();
    expect(&shell, "reactor.wasm", 2, "--invoke");
    expect(&shell, "--invoke run reactor.wasm", 2, "--trap-unknown-imports");
    expect(&shell, "--invoke run --trap-unknown-imports reactor.wasm", 42, "");
    expect(&shell, "--invoke ask --trap-unknown-imports reactor.wasm", 134, "host::call");
}
