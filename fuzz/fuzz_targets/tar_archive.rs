//! The input is a container layer, whose headers are given the right checksums.
#![no_main]

use lightfoot::{Task, Tmpfs};
use lightfoot_tar::Unpack;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut archive = input.to_vec();
    for block in archive.as_chunks_mut::<512>().0.iter_mut().filter(|block| block[257] == b'u') {
        block[148..156].fill(b' ');
        let sum: u32 = block.iter().copied().map(u32::from).sum();
        block[148..156].copy_from_slice(format!("{sum:07o}\0").as_bytes());
    }
    let task = Task::new(Tmpfs::new().max_bytes(1 << 20));
    task.write("/outside", "kept").unwrap();
    let result = Unpack::new().layer(true).devices(true).run(&archive[..], &task, "/top");
    assert!(
        result.is_ok() || result.is_err_and(|error| !error.to_string().contains(char::is_control))
    );
    assert_eq!(task.read_dir("/").unwrap().count(), 2);
    assert_eq!(
        (task.read("/outside").unwrap(), task.metadata("/outside").unwrap().nlink()),
        (b"kept".to_vec(), 1)
    );
});
