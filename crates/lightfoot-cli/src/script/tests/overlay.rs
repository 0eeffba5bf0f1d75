//! Scripts on overlays. Those that `oracle/check` records on copies of random trees are in
//! `$LIGHTFOOT_TREES`, each with its tree as it was `.before` and `.after`.

use std::path::Path;
use std::{env, fs};

use lightfoot::overlay::{Applied, Apply, Options};
use lightfoot::{Host, Overlay, Task, Tmpfs};
use test_support::Snapshot;

use super::scratch::{Scratch, copy_tree};
use super::{
    Mode, assert_all_agree, fresh, has_no_mounts, is_of, portable, recorded, scripts_under, task_on,
};

fn difference_over_tmpfs(script: &Path, mode: Mode) -> Option<String> {
    let task = task_on(Overlay::over(Tmpfs::new()));
    mode.first_difference_in(task, script, &portable(script, |_| false))
}

#[test]
fn the_recorded_scripts_agree_with_linux() {
    let (mut scripts, mut modes) =
        (["cases", "seeds"].map(recorded::scripts).concat(), Mode::all().into_iter().cycle());
    scripts.retain(|script| has_no_mounts(script));
    assert_all_agree(&scripts, |script| difference_over_tmpfs(script, modes.next()?));
}

#[test]
#[ignore = "needs scripts from oracle/check"]
fn fresh_scripts_of_locks_pipes_and_watches_agree_with_linux() {
    let (mut scripts, mut modes) = (fresh::scripts(), Mode::all().into_iter().cycle());
    scripts.retain(|script| is_of(script, &["locks", "pipes", "watch"]));
    assert_all_agree(&scripts, |script| difference_over_tmpfs(script, modes.next()?));
}

fn on_host(dir: &Path) -> Snapshot {
    Snapshot::of(&Task::new(Host::open(dir).unwrap()), "/")
}

fn difference(script: &Path, mode: Mode, is_stored: bool, is_reopened: bool) -> Option<String> {
    let scratch = Scratch::new_in(script.parent().unwrap());
    let [tree, upper, part] = ["tree", "upper", "part.calls"].map(|name| scratch.path().join(name));
    copy_tree(&script.with_extension("before"), &tree);
    let (original, text, mut changes) = (on_host(&tree), fs::read_to_string(script).unwrap(), None);
    let parts: Vec<_> = if is_reopened { text.split("# afresh\n").collect() } else { vec![&text] };
    assert_eq!(parts.len(), 1 + usize::from(is_reopened));
    for text in parts {
        drop(changes.take());
        let overlay = if is_stored { Options::new().upper(&upper) } else { Options::new() }
            .over_host(&tree)
            .unwrap();
        changes = Some(overlay.changes());
        fs::write(&part, text).unwrap();
        if let Some(difference) = mode.first_difference(Task::new(overlay), &part) {
            return Some(difference);
        }
    }
    on_host(&tree).difference(&original).or_else(|| match changes?.apply(&Apply::new()) {
        Ok(Applied::Done { .. }) => {
            on_host(&tree).difference(&on_host(&script.with_extension("after")))
        }
        other => Some(format!("{other:?}")),
    })
}

#[test]
#[ignore = "needs root, and trees from oracle/check"]
fn fresh_scripts_on_copies_of_trees_agree_on_overlays_of_them_and_apply_makes_those_copies() {
    let trees =
        env::var_os("LIGHTFOOT_TREES").expect("LIGHTFOOT_TREES is not set; oracle/check sets it");
    let scripts = fs::read_dir(&trees)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file());
    let (scripts, modes) =
        (scripts.flat_map(|path| scripts_under(&path)).collect::<Vec<_>>(), Mode::all());
    assert!(!scripts.is_empty());
    let mut others = modes.iter().cycle();
    assert_all_agree(&scripts, |script| {
        let ways =
            [(modes[0], false, false), (*others.next()?, true, false), (modes[0], true, true)];
        ways.into_iter().find_map(|(mode, is_stored, is_reopened)| {
            let difference = difference(script, mode, is_stored, is_reopened)?;
            Some(format!("{script:?}, stored {is_stored}, reopened {is_reopened}: {difference}"))
        })
    });
}
