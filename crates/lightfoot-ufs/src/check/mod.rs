//! Checking a filesystem, and mending what a crash can leave.
//!
//! One survey does both: it reports each problem, and on a later run, once it is known that all
//! can be mended, mends each as it goes.

mod blocks;
mod groups;
mod lost;
mod tree;

use std::collections::BTreeMap;
use std::fmt;

use lightfoot::{Errno, Error, FileType, Result};

use crate::directory::Directory;
use crate::format::{Group, ROOT};
use crate::volume::Volume;

/// Further problems are only counted.
const MAX_LISTED: usize = 1000;

/// What a check found.
#[derive(Clone, Debug)]
pub struct Report {
    problems: Vec<Problem>,
    count: u64,
    is_beyond_repair: bool,
}

/// One thing that is wrong. It displays as a sentence that names the structure.
#[derive(Clone, Debug)]
pub struct Problem(String);

impl Report {
    /// Whether nothing is wrong, and the filesystem is marked clean.
    pub fn is_consistent(&self) -> bool {
        self.count == 0
    }

    /// Whether all that is wrong is what a crash of lightfoot's can leave.
    pub fn is_repairable(&self) -> bool {
        !self.is_beyond_repair
    }

    /// The first 1,000 problems.
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }

    /// How many problems there are in all.
    pub fn count(&self) -> u64 {
        self.count
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What is known of an inode that is in use.
struct Known {
    file_type: FileType,
    claimed_links: u16,
    found_links: u32,
    /// A name leads to it, or will in `lost+found`.
    is_kept: bool,
}

struct Survey<'a> {
    volume: &'a Volume,
    mends: bool,
    report: Report,
    inodes: BTreeMap<u32, Known>,
    /// Those that claim a name and have none.
    lost: Vec<u32>,
    /// A bit for each fragment that a file has.
    claimed: Vec<u64>,
}

impl Survey<'_> {
    /// Records a problem that a crash can leave, and returns whether to mend it.
    fn flaw(&mut self, text: impl fmt::Display) -> bool {
        self.report.count += 1;
        if self.report.problems.len() < MAX_LISTED {
            self.report.problems.push(Problem(text.to_string()));
        }
        self.mends
    }

    /// Records damage that no crash leaves, if `result` has any.
    fn unless_damaged<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error == Errno::EUCLEAN => {
                self.report.is_beyond_repair = true;
                self.flaw(error.reason().unwrap_or_default());
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    fn damage(&mut self, error: Error) -> Result<()> {
        self.unless_damaged::<()>(Err(error)).map(drop)
    }

    fn read_inodes(&mut self) -> Result<()> {
        let (volume, geometry) = (self.volume, &self.volume.geometry);
        for number in 0..geometry.groups {
            let Some(group) = self.unless_damaged(Group::read(&volume.disk, geometry, number))?
            else {
                continue;
            };
            let first = number * geometry.group_inodes;
            for ino in first.max(ROOT)..first + group.ready_inodes() {
                let inode = volume.read_inode(ino)?;
                if inode.mode() != 0
                    && let Some(file_type) = self.unless_damaged(inode.check(geometry))?
                {
                    self.inodes.insert(
                        ino,
                        Known {
                            file_type,
                            claimed_links: inode.links(),
                            found_links: 0,
                            is_kept: false,
                        },
                    );
                }
            }
        }
        Ok(())
    }
}

fn survey(volume: &Volume, mends: bool) -> Result<Survey<'_>> {
    let claimed = vec![0; volume.geometry.size.div_ceil(64) as usize];
    let mut survey = Survey {
        volume,
        mends,
        report: Report { problems: Vec::new(), count: 0, is_beyond_repair: false },
        inodes: BTreeMap::new(),
        lost: Vec::new(),
        claimed,
    };
    let superblock = volume.superblock.lock();
    let (hash, is_clean, totals) =
        (superblock.check_hash(), superblock.is_clean(), superblock.totals());
    drop(superblock);
    if let Err(error) = hash {
        survey.flaw(error.reason().unwrap_or_default());
    }
    if !is_clean {
        survey.flaw("the superblock says that the filesystem was not unmounted cleanly");
    }
    survey.read_inodes()?;
    survey.walk_tree()?;
    survey.settle_inodes()?;
    survey.settle_groups(totals)?;
    Ok(survey)
}

pub(crate) fn check(volume: &Volume) -> Result<Report> {
    if volume.superblock.lock().has_snapshots() {
        return Err(Error::with_reason(
            Errno::EOPNOTSUPP,
            "the filesystem has snapshots, which only FreeBSD's fsck can check",
        ));
    }
    Ok(survey(volume, false)?.report)
}

/// FreeBSD replays a journal only if it has the superblock's stamp, which lightfoot changes.
fn has_live_journal(volume: &Volume) -> Result<bool> {
    let superblock = volume.superblock.lock();
    let Some(stamp) = superblock.journal_stamp().filter(|_| !superblock.is_clean()) else {
        return Ok(false);
    };
    let root = volume.node(ROOT)?;
    let journal = Directory { volume, inode: &root.inode.read() }.find(&root, b".sujournal")?;
    journal.map_or(Ok(false), |journal| Ok(volume.read_inode(journal.ino)?.revision() == stamp))
}

pub(crate) fn repair(volume: &Volume) -> Result<Report> {
    let report = check(volume)?;
    if report.is_consistent() {
        return Ok(report);
    }
    volume.superblock.lock().check_writable()?;
    if has_live_journal(volume)? {
        return Err(Error::with_reason(
            Errno::EROFS,
            "the filesystem has a journal that is yet to be replayed; run FreeBSD's fsck on it",
        ));
    }
    if report.is_repairable() {
        volume.begin_writing()?;
        let lost = survey(volume, true)?.lost;
        volume.commit()?;
        if !lost.is_empty() {
            // The survey has read some of the blocks that it freed.
            volume.cache.discard_all();
            lost::give_names(volume, &lost)?;
            volume.commit()?;
            // Now for their `..` and counts.
            survey(volume, true)?;
        }
        volume.close()?;
    }
    Ok(report)
}
