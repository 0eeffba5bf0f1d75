//! The input chooses a file in a directory of changes, and lists changes to its frames. They get the right digests, so that
//! they are read.
#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;

use lightfoot::Task;
use lightfoot::overlay::{ChangeSet, Checkpoint, Options};
use tempfile::TempDir;

/// Each with the number of its frames that stay as they are. A journal's first names the lower tree.
const FILES: [(&str, usize); 3] = [("journal", 1), ("checkpoints/list", 0), ("reads", 0)];

struct Sample {
    _dir: TempDir,
    upper: PathBuf,
    /// The frames of each of [`FILES`], without their headers.
    files: [Vec<Vec<u8>>; 3],
}

static SAMPLE: LazyLock<Sample> = LazyLock::new(|| {
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let (lower, upper) = (dir.path().join("lower"), dir.path().join("upper"));
    std::fs::create_dir_all(lower.join("d/sub")).unwrap();
    ["f", "g", "d/h"].iter().for_each(|name| std::fs::write(lower.join(name), name).unwrap());
    let overlay = Options::new().upper(&upper).over_host(&lower).unwrap();
    let (changes, task) = (overlay.changes(), Task::new(overlay));
    task.read("g")
        .and_then(|_| task.write("f", "changed"))
        .and_then(|()| task.rename("d", "e"))
        .unwrap();
    changes.checkpoint(b"first").unwrap();
    task.symlink("f", "e/link").and_then(|()| task.hard_link("g", "e/sub/g")).unwrap();
    task.create_dir("new").and_then(|()| task.remove_file("e/h")).unwrap();
    changes.checkpoint(b"second").unwrap();
    drop((task, changes));
    let files = FILES.map(|(name, _)| {
        let bytes = std::fs::read(upper.join(name)).unwrap();
        let (mut rest, mut frames) = (&bytes[..], Vec::new());
        while let Some(&len) = rest.first_chunk() {
            frames.push(rest.split_off(..16 + usize::from_le_bytes(len)).unwrap()[16..].to_vec());
        }
        frames
    });
    Sample { _dir: dir, upper, files }
});

/// As `docs/overlay-format.md` gives it.
fn digest(steps: &[u8]) -> u64 {
    let mix = |sum: u64, word: u64| {
        let product = u128::from(sum ^ word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
        (product >> 64) as u64 ^ product as u64
    };
    let word = |part: &[u8]| part.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    steps.chunks(8).map(word).fold(mix(0, steps.len() as u64), mix)
}

fn framed(frame: &[u8]) -> Vec<u8> {
    [[frame.len() as u64, digest(frame)].map(u64::to_le_bytes).as_flattened(), frame].concat()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut files = SAMPLE.files.clone();
    for &[which, frame, at, change] in input.as_chunks().0 {
        let which = usize::from(which) % FILES.len();
        let frames = &mut files[which][FILES[which].1..];
        let frame = &mut frames[usize::from(frame) % frames.len()];
        if let Some(at) = usize::from(at).checked_rem(frame.len()) {
            frame[at] ^= change;
        }
    }
    for ((name, _), frames) in FILES.iter().zip(&files) {
        let bytes = Vec::from_iter(frames.iter().flat_map(|frame| framed(frame)));
        std::fs::write(SAMPLE.upper.join(name), bytes).unwrap();
    }
    let read = ChangeSet::open_read_only(&SAMPLE.upper).and_then(|set| {
        let _ = set.files_read();
        for checkpoint in Checkpoint::all_in(&SAMPLE.upper)? {
            set.at_checkpoint(checkpoint.number)?.diff()?;
        }
        set.diff().and(set.diff_each_file())
    });
    assert!(read.is_ok() || files != SAMPLE.files);
});
