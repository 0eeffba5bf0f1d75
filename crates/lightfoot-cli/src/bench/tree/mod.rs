//! `--tree`: checks and times lookups in a real directory tree, which is only ever read.

mod answer;
mod check;
mod listing;
mod mount;
mod timing;

use std::path::Path;

use anyhow::Result;

use super::embedded::Embedded;
use super::kernel::Kernel;
use super::options::Options;
use super::report::{Report, note};
use super::schedule;
use super::workload::Workload;
use listing::Listing;
use timing::Lookups;

const DISAGREEMENTS_SHOWN: usize = 20;

/// Adds the named workloads to `report`, or both if none is named. Returns whether lightfoot and the
/// kernel agree on every path; nothing is timed if they do not.
pub fn measure(
    directory: &Path,
    named: &[Workload],
    options: &Options,
    report: &mut Report,
) -> Result<bool> {
    let wanted = |workload| named.is_empty() || named.contains(&workload);
    let listing = Listing::read(directory)?;
    let (root, total) = (listing.root(), listing.entries.len());

    let task = mount::fresh(&listing)?;
    let verdict = check::compare(&listing, &task)?;
    if !verdict.disagreements.is_empty() {
        verdict.disagreements.iter().take(DISAGREEMENTS_SHOWN).for_each(|line| note(line));
        let count = verdict.disagreements.len();
        note(&format!("lightfoot and the kernel disagree on {count} of {total} paths in {root:?}"));
        return Ok(false);
    }
    let agreed = total - verdict.unsettled;
    report.facts.push(format!("lightfoot and the kernel agree on {agreed} paths in {root:?}."));
    if verdict.unsettled > 0 {
        report.facts.push(format!("Changing too fast to compare: {}.", verdict.unsettled));
    }
    report.facts.extend(listing.omissions());

    if wanted(Workload::TreeCold) {
        report.measurements.extend(timing::cold(&listing)?);
    }
    if wanted(Workload::Tree) {
        let mut order: Vec<_> = (0..total).collect();
        fastrand::Rng::with_seed(0).shuffle(&mut order);
        let lightfoot = Lookups::new(Embedded::new(task), &listing, &order)?;
        let kernel = Lookups::new(Kernel, &listing, &order)?;
        let warm = schedule::measure(&[&lightfoot, &kernel], &[Workload::Tree], options)?;
        report.measurements.extend(warm);
    }
    Ok(true)
}
