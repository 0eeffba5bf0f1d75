//! What a back end can make depend on the caller: link texts, jumps, and privacy.

use lightfoot::backend::Jump;
use lightfoot::testing::{WalkMode, set_walk_mode};
use lightfoot::{Errno, Location, Resolve, Task};

use crate::scene::{errno, tree, user};
use crate::special::{OWNER, Special};

/// Runs `check` cold and warm in each of the walk's modes.
fn in_each_mode(check: impl Fn(&Task, &Jump)) {
    for mode in [
        WalkMode::PinnedFirst,
        WalkMode::HeldOnly,
        WalkMode::HandoverAt(1),
        WalkMode::HandoverAt(2),
    ] {
        set_walk_mode(mode);
        let (task, jump) = (tree(&["/proc/", "/a/file", "/b/file"]), Jump::new(None));
        task.mount("/proc", Special(jump.clone())).unwrap();
        (0..3).for_each(|_| check(&task, &jump));
        jump.set(None);
    }
}

#[test]
fn a_link_s_text_can_come_from_the_caller() {
    in_each_mode(|first, _| {
        for task in [first, &first.spawn().start().unwrap()] {
            let id = task.id();
            assert_eq!(task.read_link("/proc/self").unwrap().to_str(), Some(&*id.to_string()));
            let real = task.canonicalize("/proc/thread-self/x").unwrap();
            assert_eq!(real.to_str(), Some(&*format!("/proc/{id}/task/{id}/x")));
        }
    });
}

#[test]
fn a_jump_leads_to_the_object_and_moves_at_once() {
    in_each_mode(|task, jump| {
        for dir in ["/a", "/b"] {
            jump.set(Some(&task.handle(dir).unwrap()));
            assert_eq!(task.read_to_string("/proc/jump/file").unwrap(), format!("{dir}/file"));
        }
        task.write("/doomed", "still here").unwrap();
        jump.set(Some(&task.handle("/doomed").unwrap()));
        task.remove_file("/doomed").unwrap();
        assert_eq!(task.read("/proc/jump").unwrap(), b"still here");
        assert_eq!(task.metadata("/proc/jump").unwrap().nlink(), 0);
        assert_eq!(task.read_link("/proc/jump").unwrap().to_str(), Some("/doomed (deleted)"));
        assert_eq!(errno(task.canonicalize("/proc/jump")), Errno::ENOENT);
        assert_eq!(errno(task.metadata("/proc/jump/")), Errno::ENOTDIR);

        let limited = |resolve| errno(task.open(Location::new("proc/jump").resolve(resolve)));
        assert_eq!(limited(Resolve::NO_MAGICLINKS), Errno::ELOOP);
        assert_eq!([Resolve::BENEATH, Resolve::IN_ROOT].map(limited), [Errno::EXDEV; 2]);
        jump.set(None);
        assert_eq!(errno(task.metadata("/proc/jump")), Errno::ENOENT);
    });
}

#[test]
fn a_private_node_is_closed_or_hidden_to_other_users() {
    in_each_mode(|root, jump| {
        jump.set(Some(&root.handle("/a").unwrap()));
        for task in [root, &user(root, OWNER)] {
            for path in ["/proc/closed/x", "/proc/hidden/x", "/proc/own-jump/file"] {
                task.metadata(path).unwrap();
            }
        }
        let other = user(root, 2000);
        other.metadata("/proc/closed").unwrap();
        assert_eq!(errno(other.metadata("/proc/closed/x")), Errno::EACCES);
        assert_eq!(errno(other.open("/proc/closed")), Errno::EACCES);
        assert_eq!(errno(other.read_link("/proc/own-jump")), Errno::EACCES);
        assert_eq!(errno(other.metadata("/proc/own-jump")), Errno::EACCES);
        assert_eq!(errno(other.metadata("/proc/hidden")), Errno::ENOENT);
    });
}

#[test]
fn a_back_end_s_invalid_link_is_eio() {
    in_each_mode(|task, _| assert_eq!(errno(task.metadata("/proc/empty")), Errno::EIO));
}
