//! One application, built on `std::fs` and on `lightfoot_std::fs`, gives the same results.

mod entering;

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use lightfoot::{Task, Tmpfs};

mod on_std {
    use std::fs;
    use std::os::unix::fs as unix;
    include!("application.rs");
}

mod on_lightfoot {
    use lightfoot_std::fs;
    use lightfoot_std::os::unix::fs as unix;
    include!("application.rs");
}

/// A task in which `dir` exists, with this process's user and umask.
fn task_with(dir: &Path) -> Task {
    let (task, probe) = (Task::new(Tmpfs::new()), dir.join("probe"));
    std::fs::create_dir(&probe).unwrap();
    let made = std::fs::metadata(&probe).unwrap();
    std::fs::remove_dir(probe).unwrap();
    task.create_dir_all(dir).unwrap();
    task.chown(dir, Some(made.uid()), Some(made.gid())).unwrap();
    task.set_permissions(dir, lightfoot::Permissions::from_mode(0o777 & made.mode())).unwrap();
    task.set_umask(!made.mode());
    if made.uid() == 0 { task } else { task.spawn().user(made.uid(), made.gid()).start().unwrap() }
}

fn compare(on_std: impl Fn(&Path) -> Vec<String>, on_lightfoot: impl Fn(&Path) -> Vec<String>) {
    let in_new_dir = |run: &dyn Fn(&Path) -> Vec<String>| {
        let top = tempfile::tempdir().unwrap();
        let dir = top.path().canonicalize().unwrap().join("dir");
        std::fs::create_dir(&dir).unwrap();
        run(&dir)
    };
    let in_task = |dir: &Path| {
        let _entered = lightfoot_std::enter(&task_with(dir));
        let results = on_lightfoot(dir);
        assert_eq!(std::fs::read_dir(dir).unwrap().count(), 0, "a call has reached the disk");
        results
    };
    let expected = in_new_dir(&on_std);
    for (side, found) in [("the disk", in_new_dir(&on_lightfoot)), ("a task", in_new_dir(&in_task))]
    {
        for (step, (found, expected)) in found.iter().zip(&expected).enumerate() {
            assert_eq!(found, expected, "on {side}, at step {step}");
        }
        assert_eq!(found.len(), expected.len());
    }
}

#[test]
fn open_files_behave_alike() {
    compare(on_std::open_files, on_lightfoot::open_files);
}

#[test]
fn every_combination_of_options_opens_alike() {
    compare(on_std::options, on_lightfoot::options);
}

#[test]
fn random_calls_on_paths_give_the_same_results() {
    let rounds = std::env::var("LIGHTFOOT_STRESS").map_or(1, |factor| factor.parse().unwrap());
    for seed in 0..100 * rounds {
        compare(|dir| on_std::random(dir, seed), |dir| on_lightfoot::random(dir, seed));
    }
}
