//! Compares lightfoot's answer for every path with the kernel's.
//!
//! The mount caches for ever, so a change to the tree makes an honest answer stale. A difference
//! counts only where nothing has changed, or if it shows again on a fresh mount.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use lightfoot::Task;

use super::answer::{Answer, Sighting};
use super::listing::{Entry, Listing};
use super::mount;
use crate::bench::report::{Report, note};
use crate::progress;

const DISAGREEMENTS_SHOWN: usize = 20;
pub const RECHECKS: usize = 3;
/// The coarsest step of the kernel's clock for file times.
pub const TICK: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Verdict {
    pub disagreements: Vec<String>,
    /// Paths that never held still for long enough to be compared.
    pub unsettled: usize,
}

impl Verdict {
    /// Tells the user, and returns whether all `total` paths agreed. `place` says where they are.
    pub fn announce(&self, total: usize, place: &str, report: &mut Report) -> bool {
        let count = self.disagreements.len();
        if count > 0 {
            self.disagreements.iter().take(DISAGREEMENTS_SHOWN).for_each(|line| note(line));
            note(&format!("lightfoot and the kernel disagree on {count} of {total} paths {place}"));
            return false;
        }
        let agreed = total - self.unsettled;
        report.facts.push(format!("lightfoot and the kernel agree on {agreed} paths {place}."));
        if self.unsettled > 0 {
            report.facts.push(format!("Changing too fast to compare: {}.", self.unsettled));
        }
        true
    }
}

enum Finding {
    Agreed,
    Unsettled,
    Differs { ours: Answer, kernel: Answer },
}

/// Compares every listed path. Afterwards all of them are in `task`'s cache.
pub fn compare(listing: &Listing, task: &Task) -> Result<Verdict> {
    let mut verdict = Verdict::default();
    let bar = progress::bar("checking", listing.entries.len() as u64);
    for entry in bar.wrap_iter(listing.entries.iter()) {
        match examine(listing, entry, task)? {
            Finding::Agreed => {}
            Finding::Unsettled => verdict.unsettled += 1,
            Finding::Differs { ours, kernel } => {
                let path = &entry.path;
                verdict.disagreements.push(format!("{path:?}: lightfoot {ours}; kernel {kernel}"));
            }
        }
    }
    Ok(verdict)
}

fn examine(listing: &Listing, entry: &Entry, task: &Task) -> Result<Finding> {
    let kernel = Sighting::now(&entry.path).answer;
    // lightfoot is asked twice: the first answer comes from the host, and the second from the
    // cache.
    let mut answers = (0..2).map(|_| Answer::of_lightfoot(task, &entry.path));
    match answers.find(|ours| *ours != kernel) {
        None => Ok(Finding::Agreed),
        Some(_) if listing.has_changed(entry) => recheck(listing, entry),
        Some(ours) => Ok(Finding::Differs { ours, kernel }),
    }
}

fn recheck(listing: &Listing, entry: &Entry) -> Result<Finding> {
    // The directories on the way count too: a name can come and go between two looks at it.
    let sight = || -> Vec<_> {
        let way = entry.path.ancestors().take_while(|path| path.starts_with(listing.root()));
        way.map(Sighting::now).collect()
    };
    let mut finding = Finding::Unsettled;
    for _ in 0..RECHECKS {
        let before = sight();
        let ours = Answer::of_lightfoot(&mount::fresh(listing)?, &entry.path);
        let kernel = before[0].answer.clone();
        if ours == kernel {
            return Ok(Finding::Agreed);
        }
        // Two changes within one tick get the same time, so this waits a tick for a further change
        // to show.
        thread::sleep(TICK);
        if sight() != before {
            return Ok(Finding::Unsettled);
        }
        finding = Finding::Differs { ours, kernel };
    }
    Ok(finding)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    fn tree() -> (tempfile::TempDir, Listing) {
        let tree = tempfile::tempdir().unwrap();
        fs::create_dir(tree.path().join("dir")).unwrap();
        fs::write(tree.path().join("dir/file"), "text").unwrap();
        symlink("dir", tree.path().join("link")).unwrap();
        let listing = Listing::read(tree.path()).unwrap();
        (tree, listing)
    }

    #[test]
    fn wrong_answers_for_an_unchanged_tree_are_reported() {
        let (_tree, listing) = tree();
        let impostor = Task::new(lightfoot::Tmpfs::new());
        let verdict = compare(&listing, &impostor).unwrap();
        assert_eq!(verdict.disagreements.len(), 4);
        assert!(verdict.disagreements.iter().any(|line| line.contains("-> \"dir\"")));
    }

    #[test]
    fn answers_made_stale_by_a_change_are_not() {
        let (tree, listing) = tree();
        let task = mount::fresh(&listing).unwrap();
        assert!(compare(&listing, &task).unwrap().disagreements.is_empty());

        fs::write(tree.path().join("dir/file"), "longer text").unwrap();
        fs::remove_file(tree.path().join("link")).unwrap();
        let verdict = compare(&listing, &task).unwrap();
        assert_eq!((verdict.disagreements, verdict.unsettled), (Vec::new(), 0));
    }
}
