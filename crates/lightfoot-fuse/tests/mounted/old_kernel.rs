//! Kernels that lack something: `FUSE_EXPIRE_ONLY`, or `RWF_APPEND`.

use std::fs;
use std::io::Write;

use lightfoot::{Host, Permissions, Task, Tmpfs};
use lightfoot_fuse::Options;

use crate::Scene;

#[test]
#[ignore = "needs root"]
fn without_expiry_a_working_directory_keeps_its_name_and_changes_still_show() {
    let scene = Scene::new(Task::new(Tmpfs::new()), Options::new().without_expiry());
    let task = &scene.task;
    ["/a/inner", "/b", "/point"].into_iter().for_each(|dir| task.create_dir_all(dir).unwrap());
    // The thread has had a working directory of its own since it entered its namespace.
    std::env::set_current_dir(scene.at("a/inner")).unwrap();
    task.write("/a/inner/new", "").unwrap();
    task.set_permissions("/a", Permissions::from_mode(0o700)).unwrap();
    task.mount("/point", Tmpfs::new()).unwrap();
    assert_eq!(std::env::current_dir().unwrap(), scene.at("a/inner"));
    assert!(fs::exists("new").unwrap());
    std::env::set_current_dir("/").unwrap();

    for _ in 0..2 {
        task.rename("/a", "/aside").unwrap();
        assert!(!scene.at("a").exists());
        task.rename("/b", "/a").unwrap();
        assert!(scene.names("a").is_empty());
        task.rename("/a", "/b").and_then(|()| task.rename("/aside", "/a")).unwrap();
        assert_eq!(scene.names("a"), ["inner"]);
    }
}

/// Makes `pwritev2` fail with EOPNOTSUPP on this thread, and on those that it starts.
#[expect(unsafe_code)]
fn refuse_pwritev2() {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_pwritev2 as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EOPNOTSUPP as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the kernel copies the program, which outlives the call.
    let status = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
    assert_eq!(status, 0);
}

#[test]
#[ignore = "needs root"]
fn without_rwf_append_a_host_file_is_appended_to() {
    refuse_pwritev2();
    let real = tempfile::tempdir().unwrap();
    let scene = Scene::new(Task::new(Host::open(&real).unwrap()), Options::new());
    let file = scene.task.create("/log").unwrap();
    for text in [b"ab", b"cd"] {
        file.append(text).unwrap();
    }
    file.write_at(b"A", 0).unwrap();
    fs::File::options().append(true).open(scene.at("log")).unwrap().write_all(b"ef").unwrap();
    assert_eq!(fs::read(real.path().join("log")).unwrap(), b"Abcdef");
}
