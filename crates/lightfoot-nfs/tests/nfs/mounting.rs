//! Addresses, the first connection, and unmounting.

use std::collections::HashSet;
use std::net::TcpListener;
use std::sync::mpsc;

use lightfoot::{Access, CopyOptions, Errno, Task, Tmpfs};
use lightfoot_nfs::{Nfs, Options};
use test_support::nfs::{Ganesha, Habits, Mock, Procedure, Server};

use crate::scene::{client, errno};

#[track_caller]
fn assert_refused(options: Options, source: &str, expected: Errno, cause: &str) {
    let error = options.connect(source).unwrap_err();
    assert!(error == expected && error.to_string().contains(cause), "{source}: {error}");
}

#[test]
fn a_bad_address_is_explained() {
    for (source, cause) in [
        ("", "names no export"),
        ("127.0.0.1", "names no export"),
        ("nfs://127.0.0.1", "names no export"),
        ("nfs:///export", "names no host"),
        (":/export", "names no host"),
        ("::1:/export", "needs [ ]"),
        ("smb://127.0.0.1/export", "another kind"),
        ("nfs://127.0.0.1/export?nfsport=0", "port"),
        ("nfs://127.0.0.1:65536/export", "port"),
        ("nfs://127.0.0.1/export?version=4", "`version=4`"),
        ("nfs://127.0.0.1/a%2", "hex digits"),
        ("nfs://127.0.0.1/a%00", "NUL"),
    ] {
        assert_refused(Options::new(), source, Errno::EINVAL, cause);
    }
}

#[test]
fn a_url_may_have_escapes_a_name_and_a_port_after_the_host() {
    let server = Mock::start();
    let port = server.url().rsplit('=').next().unwrap().to_owned();
    Nfs::connect(format!("nfs://localhost:{port}/%65xpor%74?version=3&mountport={port}")).unwrap();
}

#[test]
fn the_first_connection_fails_even_on_a_hard_mount_and_names_the_address() {
    let server = Mock::start();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    let url = format!("{}&nfsport={}", server.url(), address.port());
    assert_refused(
        Options::new(),
        &url,
        Errno::ETIMEDOUT,
        &format!("NFS service at {address}: no answer"),
    );
    drop(silent);
    assert_refused(Options::new(), &url, Errno::EIO, &format!("NFS service at {address}"));
    let url = format!("{}&mountport={}", server.url(), address.port());
    assert_refused(Options::new(), &url, Errno::EIO, &format!("MOUNT service at {address}"));
    let url = server.url().replace("export", "other");
    assert_refused(Options::new(), &url, Errno::ENOENT, "cannot mount 127.0.0.1:/other");
}

#[test]
fn a_refusal_mentions_the_reserved_port_that_was_lacking() {
    for (procedure, status, expected) in
        [(Procedure::Mount, 13, Errno::EACCES), (Procedure::FsInfo, 1, Errno::EPERM)]
    {
        let server = Mock::start();
        server.refuse(move |call| (call.procedure == procedure).then_some(status));
        assert_refused(
            Options::new().reserved_port(false),
            &server.url(),
            expected,
            "reserved port",
        );
    }
}

#[test]
fn root_can_stand_for_another_user() {
    let server = Mock::start();
    server.tree.set_permissions("/", lightfoot::Permissions::from_mode(0o777)).unwrap();
    for (query, owner) in [("", (7, 8)), ("&uid=9", (9, 8)), ("&uid=0&gid=0", (0, 0))] {
        let options = Options::new().root_as(lightfoot::Credentials::new(7, 8));
        Task::new(options.connect(server.url() + query).unwrap()).write("/f", "").unwrap();
        let made = server.tree.metadata("/f").unwrap();
        assert_eq!((made.uid(), made.gid()), owner);
        server.tree.remove_file("/f").unwrap();
    }
}

#[test]
fn the_server_is_told_of_an_unmount() {
    let (server, (sender, calls)) = (Mock::start(), mpsc::channel());
    let task = client(&server);
    server.refuse(move |call| sender.send(call.procedure).err().map(|_| 5));
    drop(task);
    assert_eq!(calls.try_iter().collect::<Vec<_>>(), [Procedure::Unmount]);
}

#[test]
#[ignore = "needs tests/with-server"]
fn ports_come_from_the_portmapper() {
    let server = Ganesha::start();
    client(&server).write("/f", "found").unwrap();
    let url = server.url().split('?').next().unwrap().to_owned();
    for source in [url.replace("nfs://127.0.0.1", "127.0.0.1:"), url] {
        assert_eq!(Task::new(Nfs::connect(source).unwrap()).read("/f").unwrap(), b"found");
    }
}

#[test]
#[ignore = "needs tests/with-server"]
fn a_strict_export_takes_a_reserved_port_and_overrules_root() {
    let url = Ganesha::variable("NFS_STRICT_URL");
    assert_refused(Options::new().reserved_port(false), &url, Errno::EACCES, "reserved port");
    let root = Task::new(Nfs::connect(url).unwrap());
    root.access("/", Access::READ).unwrap();
    assert_eq!(errno(root.access("/", Access::WRITE)), Errno::EACCES);
    assert_eq!(errno(root.write("/f", "")), Errno::EACCES);
}

#[test]
fn files_of_two_filesystems_in_one_export_are_told_apart() {
    for habits in [Habits::USUAL, Habits::GRUDGING] {
        let server = Mock::with(habits);
        server
            .tree
            .write("/file", "outer")
            .and_then(|()| server.tree.create_dir("/inner"))
            .unwrap();
        server.tree.mount("/inner", Tmpfs::new()).unwrap();
        server.tree.write("/inner/file", "inner").unwrap();
        for dir in ["", "/inner"] {
            server.tree.hard_link(format!("{dir}/file"), format!("{dir}/link")).unwrap();
        }
        let task = client(&server);
        let numbers = |task: &Task| {
            ["/", "/file", "/inner", "/inner/file"].map(|path| task.metadata(path).unwrap().ino())
        };
        let (theirs, ours) = (numbers(&server.tree), numbers(&task));
        assert_eq!((&theirs[2..], &ours[..2]), (&theirs[..2], &theirs[..2]));
        assert_eq!(HashSet::from(ours).len(), 4);
        let listed = client(&server).read_dir("/inner").unwrap().map(|entry| entry.unwrap().ino());
        assert_eq!(Vec::from_iter(listed), [ours[3]; 2]);

        assert_eq!(errno(task.remove_dir("/inner")), Errno::EBUSY);
        assert_eq!(errno(task.rename("/inner", "/moved")), Errno::EBUSY);

        let copy = Task::new(Tmpfs::new());
        task.copy_tree("/", &copy, "/copy", CopyOptions::new()).unwrap();
        let texts = ["link", "inner/link"]
            .map(|path| copy.read_to_string(format!("/copy/{path}")).unwrap());
        assert_eq!(texts, ["outer", "inner"]);
    }
}
