//! ACLs, file flags, birth times and the smaller requests.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use lightfoot::overlay::{Fault, Operation};
use lightfoot::{Acl, AclKind, Errno, FileFlags, Overlay, Proc, Task, Tmpfs};
use lightfoot_fuse::Options;
use rustix::mount::UnmountFlags;

use crate::program::Program;
use crate::{Scene, enter_own_namespace, on_the_kernels_tmpfs, soon};

/// Runs each line as a command, and returns all that they print, and their statuses.
fn transcript(dir: &Path, lines: &str) -> Vec<String> {
    let prelude = r#"exec 2>&1; umask 022
        as() { id=$1; shift; setpriv --reuid $id --regid $id --clear-groups sh -c "$*"; }"#;
    let run = |line: &str| {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{prelude}\n{line}")]).current_dir(dir).env("LC_ALL", "C");
        let done = command.output().unwrap();
        assert_ne!(done.status.code(), Some(127), "a tool is missing: {done:?}");
        format!("{} => {}, {}", line.trim(), String::from_utf8_lossy(&done.stdout), done.status)
    };
    lines.lines().map(run).collect()
}

#[track_caller]
fn assert_as_on_linux(scene: &Scene, lines: &str) {
    let expected = on_the_kernels_tmpfs(|dir| transcript(dir, lines));
    let pairs = transcript(scene.dir.path(), lines).into_iter().zip(expected);
    let wrong: Vec<_> = pairs.filter(|(found, expected)| found != expected).collect();
    assert!(wrong.is_empty(), "found, and expected: {wrong:#?}");
}

#[test]
#[ignore = "needs root"]
fn acls_are_kept_enforced_and_inherited_as_on_linux() {
    const LINES: &str = "chmod 1777 .; echo text >f; chmod 600 f; as 70 cat f
        setfacl -m u:70:r,g:71:rw f; getfacl -n f; stat -c %a f; ls -l f | cut -c -11
        as 70 cat f; as 70 'echo >>f'; as 71 'echo more >>f'; as 72 cat f
        as 70 setfacl -m u:70:rw f
        chmod g-w f; getfacl -n f; as 71 'echo >>f'
        chmod 664 f; setfacl -m u:72:- f; as 72 cat f; as 73 cat f
        cp -p f copy; getfacl -n copy
        setfacl -b f; getfacl -n f; stat -c %a f; ls -l f | cut -c -11
        mkdir d; chmod 700 d; echo in >d/f; as 70 cat d/f; setfacl -m u:70:x d; as 70 'cat d/f; ls d'
        mkdir team; setfacl -m u:70:rwx,d:u:71:rwx,d:g::rwx,d:o::- team; getfacl -n team
        as 70 'umask 077; cd team; echo >f; mkdir d; mkfifo p; ln -s f l'; getfacl -n team/*
        as 70 'umask 027; echo >g; mkdir e; mkfifo p; umask 0; echo >h'; stat -c %a g e p h
        setfacl -k team; echo >team/late; getfacl -n team team/late
        setfacl -m d:u:70:r f
        for g in 70 80; do rm -f s; echo >s; chown 70:$g s; chmod 2755 s; as 70 setfacl -m u:1:r s; stat -c %a s; done
        setfacl -m u:2:r f; chmod 2755 s; setfacl -m u:2:r s; stat -c %a s";
    Scene::in_each_mode(|scene| assert_as_on_linux(&scene, LINES));
}

#[test]
#[ignore = "needs root"]
fn an_acl_from_the_library_holds_at_once_and_a_filesystem_without_acls_stays_readable() {
    Scene::in_each_mode(|scene| {
        let can_read = |name| {
            scene.succeeds(&format!(
                "setpriv --reuid 70 --regid 70 --clear-groups cat {name} >/dev/null 2>&1"
            ))
        };
        assert!(scene.succeeds("echo >f; chmod 640 f") && !can_read("f"));
        for (text, is_allowed) in [("u:70:r", true), ("u:70:-", false), ("g:70:r", true)] {
            let acl: Acl = format!("u::rw,g::r,m::r,o::-,{text}").parse().unwrap();
            scene.task.set_acl("/f", AclKind::Access, Some(&acl)).unwrap();
            assert_eq!(can_read("f"), is_allowed, "{text}");
        }
        scene.task.create_dir("/proc").unwrap();
        scene.task.mount("/proc", Proc::new(&scene.task)).unwrap();
        assert!(can_read("proc/self/status"));
    });
}

#[test]
#[ignore = "needs root"]
fn ignored_acls_are_kept_but_only_the_mode_counts() {
    let scene = Scene::new(Task::new(Tmpfs::new()), Options::new().ignore_acls(true));
    let lines = "echo text >f; chmod 600 f; setfacl -m u:70:r f; stat -c %a f; getfacl -cn f
        mkdir d; setfacl -m d:o::rwx d; umask 077; echo >d/f; echo >g; stat -c %a d/f g";
    assert_as_on_linux(&scene, lines);
    assert!(!scene.succeeds("setpriv --reuid 70 --regid 70 --clear-groups cat f 2>/dev/null"));
}

#[test]
#[ignore = "needs root"]
fn flags_are_kept_and_enforced_as_on_linux() {
    // With `skip_opens` it is the write that is refused, so messages that name the call are dropped.
    const LINES: &str = "chmod 1777 .; echo text >f; mkdir d; echo >d/f; lsattr -d f d
        chattr +d f d; lsattr -d f d; as 70 chattr -d f
        as 70 'echo >own; chattr +d own; chattr +i own; chattr +a own'; lsattr own
        chattr +i f; lsattr f; echo more | tee -a f >/dev/null; stat -c %s f
        rm -f f; mv f g; ln f g; chmod 600 f; chown 1 f; touch -c -d @1 f; setfacl -m u:1:r f
        truncate -s 0 f 2>/dev/null; stat -c %s f
        chattr -i +a f; lsattr f; echo more >>f; echo again >>f; cat f
        echo over | tee f; cat f
        echo X | dd of=f conv=notrunc 2>/dev/null
        rm -f f; mv f g; chmod 600 f
        chattr -a f; echo Y | dd of=f conv=notrunc status=none; cat f; rm f
        chattr +i d; echo >d/new; rm d/f; echo ok >d/f; cat d/f
        chattr -i +a d; echo >d/new; rm d/new; mv d/f d/g; ls d
        chattr -a d; rm -r d
        echo >g; chattr +c g; lsattr g";
    Scene::in_each_mode(|scene| assert_as_on_linux(&scene, LINES));
}

#[test]
#[ignore = "needs root"]
fn both_interfaces_to_the_flags_agree_with_the_library() {
    Scene::in_each_mode(|scene| {
        let program = Program::start(scene.dir.path());
        program.open("f", "");
        let get = "struct.unpack('7I', fcntl.ioctl(f, 0x801c581f, bytes(28)))";
        let set = |flags: u32, project: u32| {
            let argument = format!("struct.pack('7I', {flags}, 0, 0, {project}, 0, 0, 0)");
            program.ask(&format!("fcntl.ioctl(f, 0x401c5820, {argument}) and None"))
        };
        scene.task.set_file_flags("/f", FileFlags::APPEND).unwrap();
        assert_eq!(program.ask(get), "(16, 0, 0, 0, 0, 0, 0)");
        scene.at("f").metadata().unwrap();
        assert_eq!(set(0x88, 0), "ok");
        let (kept, shown) = (scene.task.metadata("/f").unwrap(), scene.at("f").metadata().unwrap());
        assert_eq!(kept.flags(), FileFlags::IMMUTABLE | FileFlags::NODUMP);
        assert_eq!((shown.ctime(), shown.ctime_nsec()), (kept.ctime(), kept.ctime_nsec()));
        assert_eq!([set(0x20, 0), set(0, 7), set(0, 0)], ["ENOTSUP", "ENOTSUP", "ok"]);
        assert_eq!(program.ask("fcntl.ioctl(f, 0x5401, bytes(64))"), "ENOTTY");
    });
}

#[test]
#[ignore = "needs root"]
fn o_append_can_be_set_and_cleared_but_opens_no_way_into_an_append_only_file() {
    Scene::in_each_mode(|scene| {
        let program = Program::start(scene.dir.path());
        let write = |flags, text| {
            program.ask(&format!("fcntl.fcntl(f, fcntl.F_SETFL, {flags}), os.lseek(f, 0, 0)"));
            program.ask(&format!("os.write(f, b'{text}')"))
        };
        scene.task.write("/f", "one").unwrap();
        program.open("f", "");
        assert_eq!([write("os.O_APPEND", "+"), write("0", "O")], ["1", "1"]);
        assert_eq!(scene.task.read_to_string("/f").unwrap(), "One+");

        scene.task.set_file_flags("/f", FileFlags::APPEND).unwrap();
        program.open("f", "os.O_RDWR | os.O_APPEND");
        assert_eq!([write("os.O_APPEND", "two"), write("0", "X")], ["3", "EPERM"]);
        assert_eq!(program.ask("os.pread(f, 9, 0), os.pwrite(f, b'X', 0)"), "EPERM");
        soon(|| program.ask("os.pread(f, 9, 0)") == "b'One+two'");
        scene.task.set_file_flags("/f", FileFlags::empty()).unwrap();
        assert_eq!(write("0", "o"), "1");
        assert_eq!(scene.task.read_to_string("/f").unwrap(), "one+two");
    });
}

#[test]
#[ignore = "needs root"]
fn a_birth_time_shows() {
    Scene::in_each_mode(|scene| {
        assert!(scene.succeeds("echo >f; mkdir d; sleep 0.02; touch -d @1 f d"));
        for name in ["f", "d"] {
            let born = scene.task.metadata(name).unwrap().created().unwrap();
            assert_eq!(scene.at(name).metadata().unwrap().created().unwrap(), born);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_range_is_copied_within_a_file_between_files_and_between_mounts() {
    Scene::in_each_mode(|scene| {
        let data: Vec<u8> = (0..300_000_u32).map(|index| (index % 251) as u8).collect();
        scene.task.create_dir("/m").unwrap();
        scene.task.mount("/m", Tmpfs::new()).unwrap();
        for name in ["g", "m/g", "f"] {
            ["f", name].iter().for_each(|name| fs::write(scene.at(name), &data).unwrap());
            assert!(fs::read(scene.at(name)).unwrap() == data);
            let from = File::open(scene.at("f")).unwrap();
            let to = File::options().write(true).open(scene.at(name)).unwrap();
            let (mut from_offset, mut to_offset) = (7, 250_000);
            while from_offset < 200_007 {
                let left = 200_007 - from_offset as usize;
                let (from_offset, to_offset) = (Some(&mut from_offset), Some(&mut to_offset));
                assert_ne!(
                    rustix::fs::copy_file_range(&from, from_offset, &to, to_offset, left).unwrap(),
                    0
                );
            }
            let expected = [&data[..250_000], &data[7..200_007]].concat();
            assert!(fs::read(scene.at(name)).unwrap() == expected, "{name}");
            assert!(scene.task.read(name).unwrap() == expected, "{name}");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn syncfs_reaches_every_filesystem_of_a_mount_that_has_a_block_device() {
    enter_own_namespace();
    let (dir, disk) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    disk.as_file().set_len(1 << 20).unwrap();
    let (task, overlay) = (Task::new(Tmpfs::new()), Overlay::over(Tmpfs::new()));
    let faults = overlay.faults();
    task.create_dir("/m").unwrap();
    task.mount("/m", overlay).unwrap();

    // A loop device that is detached while it is mounted goes away with the mount.
    let script = r#"loop=$(losetup --find --show "$1"); trap 'losetup --detach $loop' EXIT
        mount -it fuseblk -o fd=0,rootmode=40000,user_id=0,group_id=0 $loop "$2""#;
    let (device, mut mount) = (lightfoot_fuse::open_device().unwrap(), Command::new("sh"));
    mount.args(["-ec", script, "sh"]).args([disk.path(), dir.path()]);
    assert!(mount.stdin(device.try_clone().unwrap()).status().unwrap().success());
    drop(mount);
    let _mounted = Options::new().serve(&task, device).unwrap();

    let sync = || rustix::fs::syncfs(File::open(&dir).unwrap());
    let before = sync();
    faults.add(Fault::error(Operation::Sync, Errno::ENOSPC));
    let after = sync();
    rustix::mount::unmount(dir.path(), UnmountFlags::DETACH).unwrap();
    assert_eq!([before, after], [Ok(()), Err(rustix::io::Errno::NOSPC)]);
}
