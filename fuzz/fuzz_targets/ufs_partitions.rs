//! The input is a disk's first two sectors and the label in its first slice. A small filesystem follows them.
#![no_main]

use std::sync::LazyLock;

use lightfoot_ufs::{Layout, Memory, Options};

static FILESYSTEM: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let image = Memory::new(128 << 10);
    Layout::new().sizes(4096, 512).format(image.clone()).unwrap();
    image.to_vec()
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choices, tables)) = input.split_first() else { return };
    let mut disk = tables.to_vec();
    disk.resize(2048, 0);
    // The signatures, which random bytes would seldom have.
    let label: &[u8] = b"\x57\x45\x56\x82";
    let signatures = [
        (510, &b"\x55\xaa"[..]),
        (512, b"EFI PART"),
        (512, label),
        (644, label),
        (1536, label),
        (1668, label),
    ];
    for (bit, (at, signature)) in signatures.into_iter().enumerate() {
        if choices >> bit & 1 != 0 {
            disk[at..at + signature.len()].copy_from_slice(signature);
        }
    }
    disk.extend(&*FILESYSTEM);
    for options in [Options::new(), Options::new().partition(1 + 4 * u32::from(choices >> 7))] {
        let _ = options.open_storage(Memory::from(&disk[..]));
    }
});
