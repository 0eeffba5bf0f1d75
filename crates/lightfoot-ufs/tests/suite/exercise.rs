//! Puts any bytes through all that reads an image. The fuzz target runs this too.

use lightfoot::{OpenOptions, Task, Whence, XattrMode};
use lightfoot_ufs::{Layout, Memory, Options};

/// A small image with one of everything, and no check-hashes to give damage away.
pub struct Sample {
    pub bytes: Vec<u8>,
    /// Where its structures have a word that is in use, or follows one.
    pub words: Vec<usize>,
}

impl Sample {
    pub fn image() -> Memory {
        let image = Memory::new(512 << 10);
        Layout::new().sizes(4096, 512).format(image.clone()).unwrap();
        let task = Task::new(Options::new().write(true).open_storage(image.clone()).unwrap());
        task.create_dir_all("outer/inner/deepest").unwrap();
        task.write("outer/small", [1; 700]).unwrap();
        task.write("large", [1; 60_000]).unwrap();
        task.symlink("x".repeat(200), "outer/link").unwrap();
        task.set_xattr("large", "user.note", "value", XattrMode::Set).unwrap();
        (0..14).for_each(|number| task.write(format!("{number:200}"), "").unwrap());
        image
    }

    pub fn new() -> Sample {
        let mut bytes = Sample::image().to_vec();
        bytes[65536 + 1313] &= !2;
        let is_filler = |word: &[u8]| matches!(word, [0, 0, 0, 0] | [1, 1, 1, 1] | b"    ");
        let is_used = |at: &usize| !bytes[at - 4..at + 4].chunks(4).all(is_filler);
        Sample { words: (4..bytes.len()).step_by(4).filter(is_used).collect(), bytes }
    }
}

/// Looks at, and tries to change, the first few hundred things in the tree.
fn wander(task: &Task) {
    let mut pending: Vec<_> = task.handle("/").into_iter().collect();
    for _ in 0..300 {
        let Some(here) = pending.pop() else { return };
        let _ = (task.read_link(&here), task.list_xattrs(&here), task.statfs(&here));
        if let Ok(file) = task.open(&here) {
            let _ = (file.seek_to(1, Whence::Data), file.seek_to(1, Whence::Hole));
            let _ = file.read_at(&mut [0; 70_000], 0);
            for entry in file.read_dir(0).take(300).flatten() {
                pending.extend(task.handle(here.at(entry.name()).follow(false)));
                let _ = task.rename(here.at(entry.name()), here.at("moved"));
            }
        }
        if let Ok(file) = task.open_with(&here, OpenOptions::new().append(true)) {
            let _ = (file.write_next(&[1; 5000]), file.set_len(700));
        }
        let _ = task.write(here.at("new"), [1; 5000]);
    }
}

pub fn exercise(bytes: &[u8]) {
    for write in [false, true] {
        if let Ok(ufs) = Options::new().write(write).open_storage(Memory::from(bytes)) {
            let task = Task::new(ufs);
            wander(&task);
            let _ = task.remove_dir_all("/moved");
        }
    }
    let image = Memory::from(bytes);
    if Options::new().repair(image.clone()).is_ok_and(|report| report.is_repairable()) {
        let report = Options::new().check(image).unwrap();
        assert!(report.is_consistent(), "after a repair: {:?}", report.problems());
    }
}
