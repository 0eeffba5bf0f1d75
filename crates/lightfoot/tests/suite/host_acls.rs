//! A host directory's ACLs, flags and other attributes, held to what the kernel says of the same files.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use lightfoot::{Acl, AclKind, Cache, Errno, FileFlags, FileType, OpenFlags, OpenOptions};
use rustix::fs::{IFlags, XattrFlags};

use crate::host::Scene;
use crate::scene::{chmod, errno, user};

const CACHES: [Cache; 4] =
    [Cache::Never, Cache::For(Duration::from_secs(600)), Cache::Always, Cache::Watch];

fn acl(text: &str) -> Acl {
    text.parse().unwrap()
}

fn set_on_host(path: &Path, kind: AclKind, text: &str) {
    rustix::fs::setxattr(path, kind.xattr_name(), &acl(text).to_xattr(), XattrFlags::empty())
        .unwrap();
}

fn on_host(path: &Path) -> (u32, [Option<Acl>; 2]) {
    let acls = [AclKind::Access, AclKind::Default].map(|kind| {
        let mut value = [0; 256];
        let len = rustix::fs::getxattr(path, kind.xattr_name(), &mut value).ok()?;
        Some(Acl::from_xattr(&value[..len]).unwrap())
    });
    (fs::metadata(path).unwrap().mode() & 0o7777, acls)
}

fn flags_on_host(path: &Path) -> IFlags {
    rustix::fs::ioctl_getflags(fs::File::open(path).unwrap()).unwrap()
}

#[test]
fn an_acl_decides_whoever_has_set_it() {
    for cache in CACHES {
        let scene = Scene::new(cache);
        let (task, named, other) =
            (&scene.task, user(&scene.task, 40_000), user(&scene.task, 40_001));
        chmod(task, "/", 0o755);
        fs::create_dir(scene.inside("dir"))
            .and_then(|()| fs::write(scene.inside("dir/file"), ""))
            .unwrap();
        set_on_host(&scene.inside("dir"), AclKind::Access, "u::rwx,u:40001:-,g::rx,o::rx");
        set_on_host(&scene.inside("dir/file"), AclKind::Access, "u::rw,u:40000:r,g::-,o::-");
        assert_eq!(
            (named.read("dir/file").unwrap(), errno(other.metadata("dir/file"))),
            (vec![], Errno::EACCES)
        );
        assert!(task.list_xattrs("dir").unwrap().contains(&AclKind::Access.xattr_name().to_vec()));

        // The mode stays the same, and an open asks the host in every mode of caching.
        set_on_host(&scene.inside("dir/file"), AclKind::Access, "u::rw,u:40002:r,g::-,o::-");
        assert_eq!(errno(named.read("dir/file")), Errno::EACCES, "{cache:?}");

        task.set_acl("dir", AclKind::Access, Some(&acl("u::rwx,g::x,o::x"))).unwrap();
        task.set_acl("dir/file", AclKind::Access, Some(&acl("u::rw,u:40001:rw,g::-,o::-")))
            .unwrap();
        assert_eq!(on_host(&scene.inside("dir")), (0o711, [None, None]));
        other.write("dir/file", "theirs").unwrap();
        chmod(task, "dir/file", 0o640);
        assert_eq!(errno(other.write("dir/file", "")), Errno::EACCES, "{cache:?}");
        let narrowed = Some(acl("u::rw,u:40001:rw,g::-,m::r,o::-"));
        assert_eq!(task.acl("dir/file", AclKind::Access).unwrap(), narrowed);
        assert_eq!(on_host(&scene.inside("dir/file")), (0o640, [narrowed, None]));
    }
}

#[test]
fn a_default_acl_takes_the_place_of_the_umask_as_soon_as_it_is_set() {
    let defaults = ["u::rwx,u:40000:rwx,g::rwx,o::-", "u::rwx,g::rwx,o::rwx", "u::rwx,g::-,o::-"];
    for (cache, umask) in
        CACHES.into_iter().flat_map(|cache| [0, 0o022, 0o077].map(|umask| (cache, umask)))
    {
        let scene = Scene::new(cache);
        let task = scene.task.spawn().umask(umask).start().unwrap();
        task.write("before", "").unwrap();
        assert_eq!(on_host(&scene.inside("before")), (0o666 & !umask, [None, None]));
        for (index, default) in defaults.into_iter().enumerate() {
            set_on_host(&scene.inside(""), AclKind::Default, default);
            let name = |name| format!("{name}{index}");
            task.write(name("file"), "").and_then(|()| task.create_dir(name("dir"))).unwrap();
            task.make_node(name("fifo"), FileType::Fifo, 0o666, 0).unwrap();
            fs::write(scene.inside(&name("real file")), "").unwrap();
            fs::create_dir(scene.inside(&name("real dir"))).unwrap();
            for (ours, real) in [("file", "real file"), ("fifo", "real file"), ("dir", "real dir")]
            {
                let expected = on_host(&scene.inside(&name(real)));
                assert_eq!(
                    on_host(&scene.inside(&name(ours))),
                    expected,
                    "{cache:?} {umask:o} {ours}"
                );
                assert_eq!(task.metadata(name(ours)).unwrap().mode() & 0o7777, expected.0);
            }
        }
    }
}

#[test]
fn another_user_s_new_names_are_judged_by_the_directory_s_present_acl() {
    for cache in CACHES {
        let scene = Scene::new(cache);
        let guest = user(&scene.task, 40_000);
        scene.task.create_dir("dir").unwrap();
        chmod(&scene.task, "/", 0o755);
        chmod(&scene.task, "dir", 0o777);
        guest.write("dir/first", "").and_then(|()| guest.create_dir("dir/second")).unwrap();
        set_on_host(&scene.inside("dir"), AclKind::Access, "u::rwx,u:40000:rx,g::rwx,o::rwx");
        assert_eq!(errno(guest.create_dir("dir/third")), Errno::EACCES, "{cache:?}");
    }
}

#[test]
fn no_dump_is_set_shown_and_inherited() {
    for cache in CACHES {
        let scene @ Scene { task, .. } = &Scene::new(cache);
        task.create_dir("dir").unwrap();
        let others = flags_on_host(&scene.inside("dir"));
        task.set_file_flags("dir", FileFlags::NODUMP).unwrap();
        assert_eq!(flags_on_host(&scene.inside("dir")), others | IFlags::NODUMP);
        task.write("dir/file", "").unwrap();
        assert_eq!(task.metadata("dir/file").unwrap().flags(), FileFlags::NODUMP);
        task.set_file_flags("dir/file", FileFlags::empty()).unwrap();
        assert_eq!(task.metadata("dir/file").unwrap().flags(), FileFlags::empty());
        assert!(!flags_on_host(&scene.inside("dir/file")).contains(IFlags::NODUMP));
    }
}

#[test]
#[ignore = "needs root"]
fn immutable_and_append_only_files_are_so_for_everybody() {
    for cache in CACHES {
        let scene @ Scene { task, .. } = &Scene::new(cache);
        let set_on_host = |flags| {
            let file = fs::File::open(scene.inside("file")).unwrap();
            let others = flags_on_host(&scene.inside("file")) - IFlags::IMMUTABLE - IFlags::APPEND;
            rustix::fs::ioctl_setflags(file, others | flags).unwrap();
        };
        task.write("file", "a").unwrap();
        task.set_file_flags("file", FileFlags::APPEND).unwrap();
        let truncated = fs::write(scene.inside("file"), "");
        let mut file = task.open_with("file", OpenOptions::new().append(true)).unwrap();
        let (appended, locked) = (file.write_all(b"b"), file.try_lock());
        set_on_host(IFlags::IMMUTABLE);
        let removed = task.remove_file("file");
        task.filesystem("/").unwrap().invalidate_all();
        let shown = task.metadata("file").unwrap().flags();
        set_on_host(IFlags::empty());
        assert!(truncated.is_err() && appended.is_ok() && locked.is_ok());
        assert_eq!((errno(removed), shown), (Errno::EPERM, FileFlags::IMMUTABLE));
        // A change does not fail on a flag that is only cached.
        task.write("file", "c").and_then(|()| task.remove_file("file")).unwrap();
    }
}

#[test]
#[ignore = "needs root"]
fn a_user_s_write_clears_the_set_id_bits_of_an_append_only_file() {
    // Linux's ext4 refuses such a write instead.
    let scene @ Scene { task, .. } = &Scene::within(Path::new("/dev/shm"), Cache::Always);
    task.write("file", "").unwrap();
    chmod(task, "/", 0o755);
    chmod(task, "file", 0o6777);
    task.set_file_flags("file", FileFlags::APPEND).unwrap();
    let modes = [task.clone(), user(task, 40_000)].map(|writer| {
        writer.open_with("file", OpenOptions::new().append(true)).unwrap().write_all(b"x").unwrap();
        (on_host(&scene.inside("file")).0, task.metadata("file").unwrap().mode() & 0o7777)
    });
    task.set_file_flags("file", FileFlags::empty()).unwrap();
    assert_eq!(modes, [(0o6777, 0o6777), (0o777, 0o777)]);
}

#[test]
fn the_type_number_and_block_size_are_the_host_s_and_appending_can_stop() {
    let scene @ Scene { task, .. } = &Scene::new(Cache::Never);
    let real = fs::File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(scene.inside("file"))
        .unwrap();
    let file = task.open_with("file", OpenOptions::new().append(true)).unwrap();
    assert_eq!(task.statfs("/").unwrap().magic, rustix::fs::fstatfs(&real).unwrap().f_type as u64);
    assert_eq!(file.metadata().unwrap().blksize(), real.metadata().unwrap().blksize());
    (&file).write_all(b"abc").unwrap();
    file.set_status_flags(OpenFlags::empty()).unwrap();
    file.write_at(b"A", 0).unwrap();
    file.set_status_flags(OpenFlags::APPEND).unwrap();
    (&file).write_all(b"d").unwrap();
    assert_eq!(fs::read(scene.inside("file")).unwrap(), b"Abcd");
}

#[test]
fn a_filesystem_is_synced_through_a_file_or_a_directory() {
    // On a disk this would wait for every other program's writes.
    let scene = Scene::within(Path::new("/dev/shm"), Cache::Never);
    scene.task.write("file", "").unwrap();
    for path in ["file", "/"] {
        scene.task.open(path).unwrap().sync_filesystem().unwrap();
    }
}
