//! Prints the measurements, as a table or as lines of JSON.
//!
//! The system measured first is the one under study. Ratios compare it with the fastest other.

use std::io::{self, Write};

use anyhow::{Context, Result};

use super::workload::Workload;

const BAR_WIDTH: usize = 20;
const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

/// Pairs of workloads, of which one repeats the other under harder conditions, with a description
/// for the report.
const DISTURBED: [(Workload, Workload, &str); 10] = [
    (Workload::OverlayLstat, Workload::Lstat, "Through an overlay"),
    (Workload::ForkLstat, Workload::Lstat, "In a fork"),
    (Workload::FoldedLstat, Workload::Lstat, "With case folded"),
    (Workload::RespelledLstat, Workload::Lstat, "In another case"),
    (Workload::Fork, Workload::ForkEmpty, "With 100,000 files"),
    (Workload::UfsLstat, Workload::Lstat, "On a UFS image"),
    (Workload::UfsRealpath, Workload::Realpath, "On a UFS image"),
    (Workload::LstatChurn, Workload::Lstat, "Under churn"),
    (Workload::LstatManyMounts, Workload::LstatMounts, "Among 10,000 mounts"),
    (Workload::LstatMounting, Workload::LstatMounts, "While another namespace mounts"),
];

#[derive(Clone, Copy)]
pub struct Measurement {
    pub workload: Workload,
    pub system: &'static str,
    pub threads: usize,
    pub rounds: u32,
    /// The operations of all threads together, in the best round.
    pub ops_per_sec: f64,
}

#[derive(Default)]
pub struct Report {
    /// Sentences on what was measured.
    pub facts: Vec<String>,
    /// Grouped by workload, then by ascending thread count.
    pub measurements: Vec<Measurement>,
}

/// Writes a line to standard error, where a failure has nowhere to be reported.
pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Writes results to standard output, whose reader may have left.
pub fn print_lines(lines: &[String]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match lines.iter().try_for_each(|line| writeln!(stdout, "{line}")) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the results"),
    }
}

impl Report {
    pub fn print(&self, json: bool) -> Result<()> {
        let lines = if json {
            self.facts.iter().for_each(|fact| note(fact));
            self.measurements.iter().map(json_line).collect()
        } else if self.measurements.is_empty() {
            self.facts.clone()
        } else {
            [self.facts.clone(), self.table(), self.legend()].join(&String::new())
        };
        print_lines(&lines)
    }

    fn systems(&self) -> Vec<&'static str> {
        let mut systems = Vec::new();
        for measurement in &self.measurements {
            if !systems.contains(&measurement.system) {
                systems.push(measurement.system);
            }
        }
        systems
    }

    /// The measurements of one workload at one thread count.
    fn rows(&self) -> impl Iterator<Item = &[Measurement]> {
        self.measurements.chunk_by(|a, b| (a.workload, a.threads) == (b.workload, b.threads))
    }

    fn table(&self) -> Vec<String> {
        let systems = self.systems();
        let largest = self.rows().filter_map(ratio).fold(1.0, f64::max);
        let names: String = systems.iter().map(|system| format!("{system:>11}{:7}", "")).collect();
        let units = format!("{:>11}{:>7}", "ns/op", "gain").repeat(systems.len());
        let mut lines = vec![
            format!("{:27}{names}", ""),
            format!("{:20}threads{units}{:>9}", "workload", "ratio"),
        ];

        let mut previous = None;
        for row in self.rows() {
            let Measurement { workload, threads, .. } = row[0];
            let is_first = previous.replace(workload) != Some(workload);
            let name = if is_first { workload.to_string() } else { String::new() };
            let mut line = format!("{name:20}{threads:7}");
            for &system in &systems {
                line += &match row.iter().find(|cell| cell.system == system) {
                    Some(cell) => format!("{:11.1}{:>7}", ns_per_op(cell), self.gain(cell)),
                    None => format!("{:>11}{:7}", "-", ""),
                };
            }
            if let Some(ratio) = ratio(row) {
                line += &format!("{ratio:8.2}× {}", bar(ratio / largest));
            }
            lines.push(line);
        }
        lines.iter().map(|line| line.trim_end().to_owned()).collect()
    }

    /// The cell's throughput, divided by that of the same system and workload on the fewest
    /// threads.
    fn gain(&self, cell: &Measurement) -> String {
        let same =
            |other: &&Measurement| (other.workload, other.system) == (cell.workload, cell.system);
        match self.measurements.iter().find(same) {
            Some(fewest) if fewest.threads < cell.threads => {
                format!("{:.2}", cell.ops_per_sec / fewest.ops_per_sec)
            }
            _ => String::new(),
        }
    }

    fn legend(&self) -> Vec<String> {
        let mut lines = vec![
            "ns/op: wall time over the operations of all threads, in the best round".to_owned(),
            "gain:  throughput over that on the fewest threads".to_owned(),
        ];
        lines.extend(match self.systems()[..] {
            [first, other] => Some(format!("ratio: {first}'s throughput over {other}'s")),
            [first, _, ..] => Some(format!("ratio: {first}'s throughput over the fastest other's")),
            _ => None,
        });
        let first_of = |workload| self.measurements.iter().find(|cell| cell.workload == workload);
        for (workload, quiet, when) in DISTURBED {
            if let Some((base, disturbed)) = first_of(quiet).zip(first_of(workload)) {
                let kept = 100.0 * disturbed.ops_per_sec / base.ops_per_sec;
                lines.push(format!("{when} {} keeps {kept:.0}% of its {quiet} rate.", base.system));
            }
        }
        if let Some((hashed, scanned)) =
            first_of(Workload::UfsLookup).zip(first_of(Workload::UfsScan))
        {
            let times = hashed.ops_per_sec / scanned.ops_per_sec;
            lines.push(format!("Dirhash finds a name {times:.0} times faster than a scan."));
        }
        lines
    }
}

fn ns_per_op(measurement: &Measurement) -> f64 {
    1e9 / measurement.ops_per_sec
}

fn ratio(row: &[Measurement]) -> Option<f64> {
    let (first, others) = row.split_first()?;
    Some(first.ops_per_sec / others.iter().map(|other| other.ops_per_sec).reduce(f64::max)?)
}

fn bar(fraction: f64) -> String {
    let eighths = ((fraction * (BAR_WIDTH * 8) as f64).round() as usize).max(1);
    "█".repeat(eighths / 8) + EIGHTHS[eighths % 8]
}

fn json_line(measurement: &Measurement) -> String {
    let hundredths = |value: f64| (value * 100.0).round() / 100.0;
    let line = serde_json::json!({
        "workload": measurement.workload.to_string(),
        "system": measurement.system,
        "threads": measurement.threads,
        "ops_per_sec": hundredths(measurement.ops_per_sec),
        "ns_per_op": hundredths(ns_per_op(measurement)),
        "rounds": measurement.rounds,
    });
    line.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ratio_is_to_the_fastest_other_and_the_gain_to_the_fewest_threads() {
        let rates = [("x", 1, 8e6), ("y", 1, 1e6), ("z", 1, 4e6), ("x", 2, 12e6), ("z", 2, 3e6)];
        let measurements = rates.map(|(system, threads, ops_per_sec)| Measurement {
            workload: Workload::Lstat,
            system,
            threads,
            rounds: 1,
            ops_per_sec,
        });
        let table = Report { facts: Vec::new(), measurements: measurements.into() }.table();
        let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        assert_eq!(
            words(&table[2]),
            format!("lstat 1 125.0 1000.0 250.0 2.00× {}", "█".repeat(10))
        );
        assert_eq!(words(&table[3]), format!("2 83.3 1.50 - 333.3 0.75 4.00× {}", "█".repeat(20)));
    }
}
