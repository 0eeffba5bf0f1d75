//! Scripts on a UFS image, which must then be consistent.

use std::fs;
use std::path::{Path, PathBuf};

use lightfoot_ufs::{Layout, Memory, Options};
use test_support::{Snapshot, sleuthkit};

use super::{Mode, assert_all_agree, fresh, has_no_mounts, is_of, portable, recorded, task_on};

fn difference(script: &Path, turn: usize, asks_sleuthkit: bool) -> Option<String> {
    let (image, modes) = (Memory::new(8 << 20), Mode::all());
    let block = 4096 << (turn % 5);
    Layout::new().sizes(block, block / 8).big_endian(turn % 2 == 1).format(image.clone()).unwrap();
    let options = [Options::new(), Options::new().cache_budget(0), Options::new().block_cache(0)];
    let open = |write| {
        options[turn % 3].clone().write(write).open_storage(image.clone()).map(task_on).unwrap()
    };
    let mode = modes[if turn % 7 < 3 { 0 } else { turn / 7 % modes.len() }];
    // UFS cannot hold blocks past the end of a file, and The Sleuth Kit does not show flags.
    // Extended attributes take blocks, so truncating an empty file that has some sets its times.
    let mut has_xattrs = false;
    let text = portable(script, |line| {
        has_xattrs |= line.starts_with("setxattr ") && line.ends_with(" => ok");
        line.ends_with(" KEEP_SIZE => ok")
            || has_xattrs && line.starts_with("truncate ") && line.ends_with(" 0 => ok")
    });
    let asks_sleuthkit = asks_sleuthkit && !is_of(script, &["flags"]);
    mode.first_difference_in(open(true), script, &text).or_else(|| {
        let report = Options::new().check(image.clone()).unwrap();
        let problem = report.problems().first().map(ToString::to_string).or_else(|| {
            let file = asks_sleuthkit.then(|| tempfile::NamedTempFile::new().unwrap())?;
            fs::write(&file, image.to_vec()).unwrap();
            sleuthkit::difference(file.path(), &Snapshot::of(&open(false), "/"))
        });
        Some(format!("{script:?}: {}", problem?))
    })
}

fn assert_all_agree_on_images(mut scripts: Vec<PathBuf>, asks_sleuthkit: bool) {
    scripts.retain(|script| has_no_mounts(script) && !is_of(script, &["acls"]));
    let mut turns = 0..;
    assert_all_agree(&scripts, |script| difference(script, turns.next().unwrap(), asks_sleuthkit));
}

#[test]
fn the_recorded_scripts_agree_with_linux() {
    assert_all_agree_on_images(["cases", "seeds"].map(recorded::scripts).concat(), false);
}

#[test]
#[ignore = "needs sleuthkit, and scripts from oracle/check"]
fn fresh_scripts_agree_with_linux_and_sleuthkit_finds_the_same_tree() {
    assert_all_agree_on_images(fresh::scripts(), true);
}
