//! ACLs: their text, the path cache, the quota, and back ends that cache them. Call scripts hold their rules,
//! and those of file flags, to the kernel.

use lightfoot::AclKind::{Access, Default};
use lightfoot::{Acl, Errno, FileFlags, Overlay, Task, Tmpfs};

use crate::remote::Remote;
use crate::scene::*;

fn acl(text: &str) -> Acl {
    text.parse().unwrap()
}

#[test]
fn the_text_is_taken_as_people_and_getfacl_write_it() {
    let expected = "u::rw-,u:7:r-x,g::r--,g:8:-w-,m::rwx,o::---";
    for text in [
        expected,
        "o:-, g:8:w ,g::4,user:7:xr,u::rw,",
        "\u{feff}# file: a,b\r\nuser::rw-\r\nuser:7:r-x\t#effective:r-x\r\n\r\ngroup::r--\r\ngroup:8:-w-\r\nmask::rwx\r\nother::---\r\n",
    ] {
        assert_eq!(acl(text).to_string(), expected);
    }
    for text in [
        "",
        "u::r,g::r",
        "u::r,u::w,g::r,o::r",
        "u::r,u:bob:r,g::r,o::r",
        "u::rq,g::r,o::r",
        "u::r,g::r,o:1:r",
    ] {
        assert_eq!(errno(text.parse::<Acl>()), Errno::EINVAL, "{text}");
    }
}

#[test]
fn damaged_text_or_bytes_are_refused_or_survive_a_round_trip() {
    let (original, mut random) =
        (acl("u::rw,u:7:r,u:70:x,g::r,g:8:w,m::rw,o::-"), fastrand::Rng::with_seed(3));
    let mut accepted = [0; 2];
    for round in 0..rounds(20_000) {
        let is_text = round % 2 == 0;
        let mut bytes =
            if is_text { original.to_string().into_bytes() } else { original.to_xattr() };
        for _ in 0..random.u8(1..4) {
            let at = random.usize(..bytes.len());
            match random.u8(..4) {
                0 => drop(bytes.remove(at)),
                1 => bytes[at] = random.u8(..),
                _ => bytes[at] = *random.choice(b"\0\x01\x02\x04\x08\x10 ugmo:,#rwx-7\n").unwrap(),
            }
        }
        let parsed =
            if is_text { String::from_utf8_lossy(&bytes).parse() } else { Acl::from_xattr(&bytes) };
        if let Ok(parsed) = parsed {
            assert_eq!(Acl::from_xattr(&parsed.to_xattr()).unwrap(), parsed);
            assert!(!is_text || acl(&parsed.to_string()) == parsed);
            accepted[round % 2] += 1;
        }
    }
    assert!(accepted.iter().all(|&count| count > 100), "{accepted:?}");
}

#[test]
fn a_change_of_a_directory_s_acl_reaches_paths_that_were_cached() {
    let lower = tree(&["/dir/sub/file"]);
    let over = Task::new(lightfoot::overlay::Options::new().over_dir(&lower, "/").unwrap());
    let fresh = Task::new(Overlay::over(Tmpfs::new()));
    fresh.create_dir_all("/dir/sub").and_then(|()| fresh.write("/dir/sub/file", "")).unwrap();
    for (setter, viewer) in [(&lower, &lower), (&lower, &over), (&fresh, &fresh)] {
        let guest = user(viewer, 1000);
        for (entry, is_allowed) in
            [("u:1000:x", true), ("u:1000:r", false), ("g:1000:x", true), ("g:1000:-", false)]
        {
            let text = format!("u::rwx,{entry},g::rx,m::rx,o::rx");
            setter.set_acl("/dir", Access, Some(&acl(&text))).unwrap();
            (0..4).for_each(|_| {
                assert_eq!(guest.metadata("/dir/sub/file").is_ok(), is_allowed, "{text}")
            });
        }
        setter.set_acl("/dir", Access, None).unwrap();
        guest.metadata("/dir/sub/file").unwrap();
    }
}

#[test]
fn nobody_gets_in_while_one_acl_replaces_another_that_also_keeps_them_out() {
    let task = tree(&["/dir/file"]);
    let both = [acl("u::rwx,u:1000:-,g::rwx,o::rwx"), acl("u::rwx,u:7:rwx,g::-,g:1000:-,o::rwx")];
    task.set_acl("/dir", Access, Some(&both[0])).unwrap();
    let guest = user(&task, 1000);
    beside(&[&|random| task.set_acl("/dir", Access, random.choice(&both)).unwrap()], || {
        (0..rounds(50_000))
            .for_each(|_| assert_eq!(errno(guest.metadata("/dir/file")), Errno::EACCES));
    });
}

#[test]
fn a_mask_is_never_taken_for_the_group_s_rights_while_its_acl_comes_and_goes() {
    let task = tree(&["/dir/file"]);
    let both = [acl("u::rwx,u:7:rwx,g::-,o::-"), acl("u::rwx,g::-,o::-")];
    task.chown("/dir", None, Some(1000))
        .and_then(|()| task.set_acl("/dir", Access, Some(&both[1])))
        .unwrap();
    let member = user(&task, 1000);
    beside(&[&|random| task.set_acl("/dir", Access, random.choice(&both)).unwrap()], || {
        (0..rounds(200_000))
            .for_each(|_| assert_eq!(errno(member.metadata("/dir/file")), Errno::EACCES));
    });
}

/// The core trusts an ACL for as long as a change time that is a few seconds old stays the same.
#[cfg(target_os = "linux")]
#[test]
fn a_chmod_on_a_host_reaches_an_acl_that_has_long_been_cached() {
    let dir = tempfile::tempdir().unwrap();
    let task = Task::new(lightfoot::Host::open(&dir).unwrap());
    chmod(&task, "/", 0o755);
    let paths = ["/a", "/b", "/c"];
    for path in paths {
        task.write(path, "")
            .and_then(|()| task.set_acl(path, Access, Some(&acl("u::rw,u:4000:rw,g::-,o::-"))))
            .unwrap();
    }
    std::thread::sleep(std::time::Duration::from_secs(4));
    let guest = user(&task, 4000);
    for path in paths {
        guest.access(path, lightfoot::Access::WRITE).unwrap();
        chmod(&task, path, 0o640);
        assert_eq!(errno(guest.access(path, lightfoot::Access::WRITE)), Errno::EACCES);
    }
}

#[test]
fn inherited_acls_count_against_the_quota_and_are_refunded() {
    let task = Task::new(Tmpfs::new().max_bytes(64 << 10));
    task.create_dir("/dir").unwrap();
    let fill = || {
        let count =
            (0..).take_while(|index| task.create_dir(format!("/dir/{index}")).is_ok()).count();
        (0..count).for_each(|index| task.remove_dir(format!("/dir/{index}")).unwrap());
        count
    };
    let plain = fill();
    task.set_acl("/dir", Default, Some(&acl("u::rwx,u:7:rwx,g::-,o::-"))).unwrap();
    let with_acls = fill();
    assert!(with_acls < plain / 2, "{with_acls} and {plain}");
    (0..100).for_each(|_| assert_eq!(fill(), with_acls));
}

#[test]
fn a_new_file_at_a_dead_one_s_address_has_no_acl() {
    let task = tree(&[]);
    for _ in 0..300 {
        task.write("/file", "").unwrap();
        assert_eq!(task.acl("/file", Access).unwrap(), None);
        task.set_acl("/file", Access, Some(&acl("u::rw,u:7:r,g::-,o::-"))).unwrap();
        task.remove_file("/file").unwrap();
    }
}

#[test]
fn a_back_end_that_declares_neither_refuses_acls_and_flags() {
    let task = Task::new(Remote::new(tree(&["/file"])));
    assert_eq!(errno(task.acl("/file", Access)), Errno::EOPNOTSUPP);
    assert_eq!(
        errno(task.set_acl("/file", Access, Some(&acl("u::r,g::r,o::r")))),
        Errno::EOPNOTSUPP
    );
    assert_eq!(errno(task.set_file_flags("/file", FileFlags::NODUMP)), Errno::ENOTTY);
}

#[test]
fn a_guest_s_privilege_does_not_lift_the_immutable_flag() {
    let task = tree(&["/file"]);
    task.set_file_flags("/file", FileFlags::IMMUTABLE).unwrap();
    let guest = task.spawn().own_namespace().start().unwrap();
    assert_eq!(errno(guest.set_file_flags("/file", FileFlags::empty())), Errno::EPERM);
    (0..4).for_each(|_| assert_eq!(errno(guest.remove_file("/file")), Errno::EPERM));
}
