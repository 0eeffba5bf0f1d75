//! `lightfoot ls`, `cat`, `get`, `put` and `ufs`, as a user runs them.

mod shell;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::thread;
use std::time::Duration;

use lightfoot::Task;
use rustix::process::{Pid, Signal, kill_process};
use shell::Shell;
use test_support::nfs::{Fate, Mock, Procedure, Proxy, Server};
use test_support::{Snapshot, random_tree};

const IMAGE: &str = "--mount type=ufs,src=disk.img,dst=/";

/// With an empty `disk.img`, and an empty directory `tree`.
fn with_image() -> Shell {
    let shell = Shell::new();
    shell.succeed("ufs new disk.img --size 4M");
    shell.host().create_dir("tree").unwrap();
    shell
}

#[test]
fn a_tree_goes_into_an_image_and_comes_out_the_same() {
    let shell = with_image();
    random_tree(&shell.host().spawn().root("/tree").start().unwrap(), 5);
    shell.succeed("ufs new full.img --size 16M --from tree");
    shell.succeed("get --mount type=ufs,src=full.img,dst=/ / one");
    shell.succeed(&format!("put {IMAGE} tree /"));
    shell.succeed(&format!("put {IMAGE} tree/. /tree"));
    shell.succeed(&format!("get {IMAGE} /tree two"));
    shell.succeed(&format!("get {IMAGE} /tree two"));
    let host = shell.host();
    Snapshot::of(&host, "two/tree").assert_equals(&Snapshot::of(&host, "tree"), "into a directory");
    host.remove_dir_all("two/tree").unwrap();
    for copy in ["one", "two"] {
        Snapshot::of(&host, copy).assert_equals(&Snapshot::of(&host, "tree"), copy);
    }
    for image in ["disk.img", "full.img"] {
        assert_eq!(shell.succeed(&format!("ufs check {image}")), "The filesystem is consistent.\n");
    }
}

#[test]
fn ls_shows_modes_and_links_and_keeps_names_from_the_terminal() {
    let shell = with_image();
    let script = "mkdir /d 1777\nopen f /d/x WRONLY|CREAT 4654\nwrite f hello\nutimes /d/x 86460\nsymlink d /l";
    shell.host().write("calls", script).unwrap();
    shell.succeed(&format!("script {IMAGE} calls"));
    assert_eq!(shell.succeed(&format!("ls {IMAGE} -R /")), "/:\nd\nl\n\n/d:\nx\n");
    assert_eq!(shell.succeed(&format!("ls {IMAGE} /l")), "x\n");
    assert_eq!(
        shell.succeed(&format!("ls {IMAGE} -l /d")),
        "-rwSr-xr--   1     0     0          5 1970-01-02 00:01 x\n"
    );
    let long = shell.succeed(&format!("ls {IMAGE} -lR"));
    assert!(long.contains("drwxr-xr-t") && long.contains(" l -> d\n"), "{long}");
    assert_eq!(shell.succeed(&format!("cat {IMAGE} /l/x d/x")), "hellohello");
    shell.fail(&format!("cat {IMAGE} /d"), 2, "EISDIR");
    shell.fail(&format!("ls {IMAGE} /missing"), 2, "/missing: No such file");

    fs::write(shell.path("tree").join(OsStr::from_bytes(b"\x1b[2J\n\xff\xc3\xa9")), "").unwrap();
    assert_eq!(shell.succeed("ls --mount type=host,src=tree,dst=/ /"), "\"\\033[2J\\n\\377é\"\n");
}

#[test]
fn a_put_that_does_not_fit_leaves_the_old_file_and_a_consistent_image() {
    let shell = with_image();
    shell.host().write("small", "old").unwrap();
    shell.host().write("large", vec![1; 5 << 20]).unwrap();
    shell.succeed(&format!("put {IMAGE} small /file"));
    shell.fail(&format!("put {IMAGE} large /file"), 2, "No space left");
    shell.fail(&format!("put {IMAGE},ro small /file"), 2, "Read-only");
    shell.fail(&format!("put {IMAGE} small /missing/"), 2, "No such file");
    assert_eq!(
        shell.succeed(&format!("ls {IMAGE}")) + &shell.succeed(&format!("cat {IMAGE} /file")),
        "file\nold"
    );
    shell.succeed("ufs check disk.img");
}

#[test]
fn get_follows_no_symlink_that_an_earlier_get_left() {
    let shell = with_image();
    shell.host().write("precious", "mine").unwrap();
    shell.host().write("theirs", "theirs").unwrap();
    symlink(shell.path("precious"), shell.path("tree/file")).unwrap();
    shell.succeed(&format!("put {IMAGE} theirs /file"));
    shell.succeed(&format!("get {IMAGE} /file tree"));
    assert_eq!(
        ["precious", "tree/file"].map(|path| shell.host().read_to_string(path).unwrap()),
        ["mine", "theirs"]
    );
}

#[test]
fn an_unclean_image_is_read_but_written_only_after_a_repair() {
    let shell = with_image();
    let ufs = lightfoot_ufs::Options::new().write(true).open(shell.path("disk.img"));
    let task = Task::new(ufs.unwrap());
    task.create("synced").unwrap().sync_all().unwrap();
    shell.fail(&format!("put {IMAGE} tree /"), 2, "in use by another program");
    let crashed = shell.host().read("disk.img").unwrap();
    drop(task);
    shell.host().write("disk.img", &crashed).unwrap();

    assert_eq!(shell.succeed(&format!("ls {IMAGE}")), "synced\n");
    shell.fail(&format!("put {IMAGE} tree /"), 2, "ufs check --repair");
    shell.fail("ufs check disk.img", 1, "not unmounted cleanly");
    assert!(shell.host().read("disk.img").unwrap() == crashed);
    shell.fail("ufs check disk.img --repair", 0, "is repaired");
    shell.succeed(&format!("put {IMAGE} tree /"));
}

#[test]
fn ufs_new_overwrites_nothing_and_leaves_nothing_when_it_fails() {
    let shell = with_image();
    shell.host().write("tree/large", vec![1; 2 << 20]).unwrap();
    shell.fail("ufs new disk.img --size 1M", 2, "exists");
    shell.fail("ufs new new.img --size 10K", 2, "too small");
    shell.fail("ufs new new.img --size 1M --from tree", 2, "No space left");
    shell.fail("ufs new new.img --size 9M --from .", 2, "into itself");
    shell.fail("ufs check tree/large", 2, "not a UFS image");
    assert_eq!(shell.succeed("ls --mount type=host,src=.,dst=/"), "disk.img\ntree\n");
}

#[test]
fn get_replaces_no_fifo_and_makes_no_file_where_a_directory_was_asked_for() {
    let shell = with_image();
    shell.host().write("file", "data").unwrap();
    shell.succeed(&format!("put {IMAGE} file /"));
    assert!(Command::new("mkfifo").arg(shell.path("pipe")).status().unwrap().success());
    shell.fail(&format!("get {IMAGE} /file pipe"), 2, "device or FIFO");
    shell.fail(&format!("get {IMAGE} /file missing/"), 2, "no directory");
    assert!(!shell.path("pipe").is_file() && !shell.path("missing").exists());
    shell.succeed(&format!("get {IMAGE} / missing/"));
}

#[test]
fn a_tree_is_not_copied_into_itself_through_a_host_mount() {
    let (shell, mount) = (with_image(), "--mount type=host,src=tree,dst=/host");
    shell.host().create_dir_all("tree/one/below").unwrap();
    shell.fail(&format!("get {mount} /host/one tree/one/below/copy"), 2, "into itself");
    shell.fail(&format!("get {mount} / tree/one"), 2, "into itself");
    shell.fail(&format!("put {mount} tree/one /host/one/below"), 2, "into itself");
    shell.host().create_dir("tree/dist").unwrap();
    shell.fail("get --mount type=overlay,src=tree,dst=/over /over tree/dist", 2, "the copy itself");
    shell.succeed(&format!("get {mount} /host/one tree/two"));
    shell.succeed(&format!("put {mount} tree/one /host/three"));
    shell.succeed(&format!("put {mount} --mount type=tmpfs,dst=/host/two tree /host/two"));
    assert_eq!(shell.host().read_dir("tree/one/below").unwrap().count(), 0);
}

#[test]
fn files_go_to_an_nfs_server_and_back() {
    let (shell, server, data) = (Shell::new(), Mock::start(), vec![7; 300_000]);
    let mount = format!("--mount type=nfs,src={},dst=/mnt", server.url());
    shell.host().create_dir("tree").and_then(|()| shell.host().write("tree/file", &data)).unwrap();
    shell.succeed(&format!("put {mount} tree /mnt"));
    assert!(server.tree.read("/tree/file").unwrap() == data);
    shell.succeed(&format!("get {mount} /mnt/tree back"));
    assert!(fs::read(shell.path("back/file")).unwrap() == data);

    server.refuse(|call| (call.procedure == Procedure::Commit).then_some(28));
    shell.fail(&format!("put {mount} tree/file /mnt/full"), 2, "No space left");
    shell.fail("ls --mount type=nfs,src=nowhere,dst=/", 2, "HOST:/EXPORT");
}

#[test]
fn a_second_interrupt_ends_a_copy_that_waits_for_a_dead_server() {
    let (shell, server) = (Shell::new(), Mock::start());
    let proxy = Proxy::start(&server.url());
    proxy.once(|call| call.procedure == Procedure::Create, Fate::Hold);
    shell.host().write("file", "data").unwrap();
    let line = format!("put --mount type=nfs,src={},dst=/ file /", proxy.url());
    let mut put = shell.command(&line).spawn().unwrap();
    proxy.await_held(1);
    let ended = (0..100).find_map(|signals| {
        kill_process(Pid::from_child(&put), Signal::INT).unwrap();
        thread::sleep(Duration::from_millis(100));
        Some((signals, put.try_wait().unwrap()?))
    });
    let _ = put.kill().and_then(|()| put.wait());
    let (earlier_signals, status) = ended.expect("it cannot be interrupted");
    assert!(earlier_signals > 0 && status.signal() == Some(Signal::INT.as_raw()));
}

#[test]
fn bash_completes_commands_and_options() {
    let script = Shell::new().succeed("completions bash");
    let complete = |words: &str| {
        let ask = "COMP_WORDS=($1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
                   _lightfoot lightfoot ${COMP_WORDS[-1]} ${COMP_WORDS[-2]}; echo ${COMPREPLY[*]}";
        let mut bash = std::process::Command::new("bash");
        bash.args(["-c", &format!("{script}\n{ask}"), "bash", words]).output().unwrap().stdout
    };
    assert_eq!(complete("lightfoot re"), b"redo restore\n");
    assert_eq!(complete("lightfoot apply --no"), b"--no-undo --no-git\n");
}
