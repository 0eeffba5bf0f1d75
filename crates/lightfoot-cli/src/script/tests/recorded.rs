//! The scripts kept in `tests/scripts`, which need neither root nor the kernel.

use std::path::{Path, PathBuf};

use super::{assert_all_agree_on_tmpfs, scripts_under};

pub fn scripts(kind: &str) -> Vec<PathBuf> {
    scripts_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/scripts").join(kind))
}

#[test]
fn the_cases_agree_with_linux_in_every_mode() {
    assert_all_agree_on_tmpfs(&scripts("cases"));
}

#[test]
fn the_random_scripts_agree_with_linux_in_every_mode() {
    assert_all_agree_on_tmpfs(&scripts("seeds"));
}
