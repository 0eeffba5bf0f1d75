//! The input is a list of changes to a small image, since random bytes would never pass for one.
#![no_main]

#[path = "../../crates/lightfoot-ufs/tests/suite/exercise.rs"]
mod exercise;

use std::sync::LazyLock;

use exercise::{Sample, exercise};

static SAMPLE: LazyLock<Sample> = LazyLock::new(Sample::new);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut bytes = SAMPLE.bytes.clone();
    for &[low, high, a, b, c, d] in input.as_chunks().0 {
        let at = SAMPLE.words[usize::from(u16::from_le_bytes([low, high])) % SAMPLE.words.len()];
        bytes[at..].iter_mut().zip([a, b, c, d]).for_each(|(byte, change)| *byte ^= change);
    }
    exercise(&bytes);
});
