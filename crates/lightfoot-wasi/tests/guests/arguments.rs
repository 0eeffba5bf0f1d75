//! A bad pointer or a huge length is an error or a trap, never a panic or a matching allocation.

use lightfoot::{Task, Tmpfs};

use crate::allocator::LARGEST;
use crate::scene::{memory, program, results, whole};

/// The guest's lengths are 64 MiB and more.
fn run_lengths(name: &'static str, preview: u8) -> String {
    let task = Task::new(Tmpfs::new().max_bytes(1 << 20));
    let mut guest = program(name, preview).start(whole(&task), false, &["lengths"]).unwrap();
    LARGEST.set(0);
    let output = guest.run().unwrap();
    assert!(LARGEST.get() <= 1 << 20, "{} bytes were allocated at once", LARGEST.get());
    output
}

#[test]
fn a_module_s_huge_lengths_and_unknown_flags_are_errors() {
    let output = run_lengths("wild", 1);
    let on_descriptors = ["ok", "ok", "EINVAL", "EINVAL", "EINVAL", "ENOSPC", "EINVAL", "EBADF"];
    let on_paths = ["ENAMETOOLONG", "EINVAL", "EBADF", "ENAMETOOLONG"];
    let expected = [&on_descriptors[..], &on_paths, &["EINVAL", "ok"]].concat();
    assert_eq!(results(&output), expected, "{output}");
}

#[test]
fn a_component_s_huge_lengths_are_errors_or_cut_short() {
    let output = run_lengths("native", 2);
    assert_eq!(results(&output), ["4", "4", "invalid", "name-too-long", "1"], "{output}");
}

#[test]
fn a_module_s_bad_pointers_trap() {
    for (case, is_async) in (0..12).flat_map(|case| [(case, false), (case, true)]) {
        let guest = program("wild", 1).start(whole(&memory()), is_async, &[&case.to_string()]);
        let trap = format!("{:?}", guest.unwrap().run().unwrap_err());
        assert!(trap.contains("outside the guest's memory"), "case {case}: {trap}");
    }
}

#[test]
fn a_component_s_bad_pointers_and_handles_trap() {
    let cases = [("bad_path", "bounds"), ("bad_buffer", "bounds"), ("bad_handle", "handle index")];
    for (case, cause) in cases {
        let guest = program("native", 2).start(whole(&memory()), false, &[case]);
        let trap = format!("{:?}", guest.unwrap().run().unwrap_err());
        assert!(trap.contains(cause), "{case}: {trap}");
    }
}
