//! Checks each cylinder group's allocation maps, and the free counts in the group itself, in the
//! summary area and in the superblock.

use lightfoot::Result;

use super::Checker;
use crate::format::{Counts, Group, ROOT};

impl Checker<'_> {
    pub(super) fn check_groups(&mut self, totals: Counts) -> Result<()> {
        let (volume, geometry, mut all) = (self.volume, &self.volume.geometry, Vec::new());
        for number in 0..geometry.groups {
            // A group that cannot be read was reported by `read_inodes`.
            let Ok(stored) = Group::read(&volume.disk, geometry, number) else { continue };
            let (span, first, mut group) =
                (geometry.span(number), number * geometry.group_inodes, stored.clone());
            let reserved = [geometry.metadata(number), geometry.summary()];
            let is_free = |address| {
                !self.is_claimed(address) && !reserved.iter().any(|taken| taken.contains(&address))
            };
            group.set_all_free(|fragment| is_free(span.start + fragment));
            for index in 0..geometry.group_inodes {
                group.set_inode(
                    index,
                    first + index < ROOT || self.inodes.contains_key(&(first + index)),
                );
            }
            let own = self.inodes.range(first..first + geometry.group_inodes);
            group.counts.directories =
                own.filter(|(_, info)| info.file_type.is_dir()).count() as u64;

            // How many fragments, and how many inodes, are free in `one` but not in `other`.
            let only_free_in = |one: &Group, other: &Group| {
                let fragments = (0..span.end - span.start)
                    .filter(|&at| one.is_free(at) && !other.is_free(at))
                    .count();
                (
                    fragments,
                    (0..geometry.group_inodes)
                        .filter(|&at| !one.has_inode(at) && other.has_inode(at))
                        .count(),
                )
            };
            let (leaked, exposed) = (only_free_in(&group, &stored), only_free_in(&stored, &group));
            let flaws = [
                (stored.check_hash().is_err(), "has a wrong check-hash".to_owned()),
                (
                    leaked != (0, 0),
                    format!("has leaked {} fragments and {} inodes", leaked.0, leaked.1),
                ),
                (
                    exposed != (0, 0),
                    format!(
                        "marks {} fragments and {} inodes free that are in use",
                        exposed.0, exposed.1
                    ),
                ),
                (!group.store_counts(), "has wrong counts".to_owned()),
                (
                    volume.space.counts(number) != group.counts,
                    "has wrong counts in the summary area".to_owned(),
                ),
            ];
            all.push(group.counts);
            let repairs = flaws
                .into_iter()
                .filter(|flaw| flaw.0)
                .map(|(_, text)| self.report_flaw(format_args!("cylinder group {number} {text}")));
            if repairs.last() == Some(true) {
                volume.space.replace(geometry, number, group);
            }
        }
        if totals != all.into_iter().sum() {
            self.report_flaw("the superblock has wrong counts");
        }
        Ok(())
    }
}
