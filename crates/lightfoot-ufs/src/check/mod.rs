//! Checks a filesystem, and repairs the flaws that a crash of lightfoot can leave.
//!
//! The checker reads all inodes, walks the tree (`tree`), checks each inode's blocks (`blocks`),
//! and compares the cylinder groups' maps with what it found (`groups`). Repair runs it once to
//! report. Only if every problem is repairable does it run it again, making the repairs.

mod blocks;
mod groups;
mod lost;
mod tree;

use std::collections::BTreeMap;
use std::fmt;

use lightfoot::{Errno, Error, FileType, Result};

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
    obstacle: Option<Error>,
}

/// One thing that is wrong. It displays as a sentence that names the structure.
#[derive(Clone, Debug)]
pub struct Problem(String);

impl Report {
    /// Whether nothing is wrong, and the filesystem is marked clean.
    pub fn is_consistent(&self) -> bool {
        self.count == 0
    }

    /// Whether all that is wrong is what a crash of lightfoot's can leave, or a missing journal.
    pub fn is_repairable(&self) -> bool {
        !self.is_beyond_repair
    }

    /// The error with which a repair would be refused whatever the problems, as for UFS1.
    pub fn obstacle(&self) -> Option<&Error> {
        self.obstacle.as_ref()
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

/// What the checker has learnt about an inode that is in use.
struct InodeInfo {
    file_type: FileType,
    claimed_links: u16,
    found_links: u32,
    /// A name leads to the inode, or it is to get one in `lost+found`.
    is_reachable: bool,
}

struct Checker<'a> {
    volume: &'a Volume,
    repairs: bool,
    report: Report,
    inodes: BTreeMap<u32, InodeInfo>,
    /// The inodes that have a nonzero link count and no name.
    lost: Vec<u32>,
    /// A bit for each fragment, set if an inode uses it.
    claimed: Vec<u64>,
}

impl Checker<'_> {
    /// Records a problem that a crash can leave, and returns whether this run repairs it.
    fn report_flaw(&mut self, text: impl fmt::Display) -> bool {
        self.report.count += 1;
        if self.report.problems.len() < MAX_LISTED {
            self.report.problems.push(Problem(text.to_string()));
        }
        self.repairs
    }

    /// If `result` is EUCLEAN, records that as damage beyond repair and returns `None`.
    fn record_damage<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error == Errno::EUCLEAN => {
                self.report.is_beyond_repair = true;
                self.report_flaw(error.reason().unwrap_or_default());
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    fn damage(&mut self, error: Error) -> Result<()> {
        self.record_damage::<()>(Err(error)).map(drop)
    }

    fn check_journal(&mut self) -> Result<()> {
        let is_journaled = self.volume.superblock.lock().journal_mount_time().is_some();
        // After other damage, the root directory may not be readable.
        if is_journaled
            && self.report.is_repairable()
            && self.volume.find_journal()?.is_none()
            && self.report_flaw(
                "the superblock says that there is a journal, but /.sujournal is missing",
            )
        {
            self.volume.superblock.lock().disable_journal();
        }
        Ok(())
    }

    fn read_inodes(&mut self) -> Result<()> {
        let (volume, geometry) = (self.volume, &self.volume.geometry);
        for number in 0..geometry.groups {
            let Some(group) = self.record_damage(Group::read(&volume.disk, geometry, number))?
            else {
                continue;
            };
            let first = number * geometry.group_inodes;
            for ino in first.max(ROOT)..first + group.initialized_inodes() {
                let inode = volume.read_inode(ino)?;
                if inode.mode() != 0
                    && let Some(file_type) = self.record_damage(inode.check(geometry))?
                {
                    self.inodes.insert(
                        ino,
                        InodeInfo {
                            file_type,
                            claimed_links: inode.links(),
                            found_links: 0,
                            is_reachable: false,
                        },
                    );
                }
            }
        }
        Ok(())
    }
}

fn run_checker(volume: &Volume, repairs: bool) -> Result<Checker<'_>> {
    let claimed = vec![0; volume.geometry.size.div_ceil(64) as usize];
    let mut run_checker = Checker {
        volume,
        repairs,
        report: Report { problems: Vec::new(), count: 0, is_beyond_repair: false, obstacle: None },
        inodes: BTreeMap::new(),
        lost: Vec::new(),
        claimed,
    };
    let superblock = volume.superblock.lock();
    let (hash, is_clean, totals) =
        (superblock.check_hash(), superblock.is_clean(), superblock.totals());
    drop(superblock);
    if let Err(error) = hash {
        run_checker.report_flaw(error.reason().unwrap_or_default());
    }
    if !is_clean {
        run_checker
            .report_flaw("the superblock says that the filesystem was not unmounted cleanly");
    }
    run_checker.read_inodes()?;
    run_checker.walk_tree()?;
    run_checker.check_inodes()?;
    run_checker.check_groups(totals)?;
    run_checker.check_journal()?;
    Ok(run_checker)
}

pub(crate) fn check(volume: &Volume) -> Result<Report> {
    if volume.superblock.lock().has_snapshots() {
        return Err(Error::with_reason(
            Errno::EOPNOTSUPP,
            "the filesystem has snapshots, which only FreeBSD's fsck can check",
        ));
    }
    let report = run_checker(volume, false)?.report;
    let obstacle = (!report.is_consistent()).then(|| check_may_repair(volume).err()).flatten();
    Ok(Report { obstacle, ..report })
}

fn check_may_repair(volume: &Volume) -> Result<()> {
    volume.superblock.lock().check_writable()?;
    if volume.has_live_journal()? {
        return Err(Error::with_reason(
            Errno::EROFS,
            "the filesystem has a journal that is yet to be replayed; run FreeBSD's fsck on it",
        ));
    }
    Ok(())
}

pub(crate) fn repair(volume: &Volume) -> Result<Report> {
    let report = check(volume)?;
    if report.is_consistent() {
        return Ok(report);
    }
    report.obstacle.clone().map_or(Ok(()), Err)?;
    if report.is_repairable() {
        volume.begin_writing()?;
        let lost = run_checker(volume, true)?.lost;
        volume.commit()?;
        if !lost.is_empty() {
            // The checker has cached some of the blocks that it then freed.
            volume.cache.discard_all();
            lost::give_names(volume, &lost)?;
            volume.commit()?;
            // Run again to correct the `..` entries and link counts of the newly named inodes.
            run_checker(volume, true)?;
        }
        volume.close()?;
    }
    Ok(report)
}
