//! Scripts on NFS. They are recorded with `--nfs`, which leaves out the documented differences.

use std::path::{Path, PathBuf};
use std::time::Duration;

use lightfoot::Task;
use lightfoot_nfs::Options;
use test_support::nfs::{Ganesha, Habits, Mock, Server};

use super::{Mode, assert_all_agree, fresh, recorded};

fn difference(script: &Path, turn: usize, server: &impl Server) -> Option<String> {
    let (usual, modes) = (Options::new(), Mode::all());
    let options = match turn % 5 {
        1 => usual.attribute_timeout(Duration::ZERO),
        3 => usual.cache_budget(0),
        _ => usual,
    };
    let mode = modes[if turn % 7 < 3 { 0 } else { turn / 7 % modes.len() }];
    let task = Task::new(options.connect(server.url()).unwrap());
    Some(format!("{} ({options:?})", mode.first_difference(task, script)?))
}

fn assert_all_agree_on<S: Server>(scripts: &[PathBuf], start: impl Fn() -> S) {
    let mut turns = 0..;
    assert_all_agree(scripts, |script| difference(script, turns.next().unwrap(), &start()));
}

#[test]
fn the_recorded_scripts_agree_with_linux_on_the_mock() {
    for habits in [Habits::USUAL, Habits::GRUDGING] {
        assert_all_agree_on(&recorded::scripts("nfs"), || Mock::with(habits));
    }
}

#[test]
#[ignore = "needs the server and the scripts of oracle/check-nfs"]
fn scripts_agree_with_linux_on_ganesha() {
    assert_all_agree_on(&fresh::scripts(), Ganesha::start);
}
