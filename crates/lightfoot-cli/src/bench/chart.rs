//! Draws throughput against threads as SVG: a panel for each workload, with both axes logarithmic.

use super::report::Measurement;

const COLUMNS: usize = 2;
const PANEL: (f64, f64) = (380.0, 260.0);
/// The plot's left, top, right and bottom edges in its panel.
const PLOT: [f64; 4] = [50.0, 34.0, 300.0, 216.0];
const COLOURS: [&str; 2] = ["#0b6bcb", "#b3541e"];

pub fn draw(measurements: &[Measurement]) -> String {
    let panels: Vec<_> = measurements.chunk_by(|one, next| one.workload == next.workload).collect();
    let width = PANEL.0 * panels.len().min(COLUMNS) as f64;
    let height = PANEL.1 * panels.len().div_ceil(COLUMNS) as f64;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
         font-family='sans-serif' font-size='12'>\n<rect width='100%' height='100%' fill='white'/>\n"
    );
    for (index, cells) in panels.into_iter().enumerate() {
        let (x, y) = (PANEL.0 * (index % COLUMNS) as f64, PANEL.1 * (index / COLUMNS) as f64);
        svg += &format!("<g transform='translate({x} {y})'>\n{}</g>\n", panel(cells));
    }
    svg + "</svg>\n"
}

fn text((x, y): (f64, f64), anchor: &str, colour: &str, words: impl std::fmt::Display) -> String {
    format!("<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}' fill='{colour}'>{words}</text>\n")
}

fn panel(cells: &[Measurement]) -> String {
    let [left, top, right, bottom] = PLOT;
    let power = |cell: &Measurement| cell.ops_per_sec.max(1.0).log10();
    let lowest = cells.iter().map(power).fold(f64::MAX, f64::min).floor();
    let highest = cells.iter().map(power).fold(0.0, f64::max).floor() + 1.0;
    let doublings = (cells[cells.len() - 1].threads as f64).log2().max(1.0);
    let x = |cell: &Measurement| left + (right - left) * (cell.threads as f64).log2() / doublings;
    let y = |power: f64| bottom - (bottom - top) * (power - lowest) / (highest - lowest);

    let title = format!("{}, operations a second", cells[0].workload);
    let mut svg = text((left, top - 14.0), "start", "black", title);
    svg += &text(((left + right) / 2.0, bottom + 34.0), "middle", "#555", "threads");
    for power in lowest as usize..=highest as usize {
        let label =
            format!("{}{}", [1, 10, 100][power % 3], ["", "k", "M", "G"][(power / 3).min(3)]);
        let y = y(power as f64);
        svg += &format!("<path d='M{left} {y:.1}H{right}' stroke='#ddd'/>\n");
        svg += &text((left - 8.0, y + 4.0), "end", "#555", label);
    }
    let rows = cells.chunk_by(|one, next| one.threads == next.threads);
    svg.extend(rows.map(|row| text((x(&row[0]), bottom + 18.0), "middle", "#555", row[0].threads)));
    for (first, colour) in cells.iter().filter(|cell| cell.threads == cells[0].threads).zip(COLOURS)
    {
        let own = cells.iter().filter(|cell| cell.system == first.system);
        let points: Vec<_> = own.map(|cell| (x(cell), y(power(cell)))).collect();
        let line: String = points.iter().map(|(x, y)| format!("{x:.1},{y:.1} ")).collect();
        svg += &format!(
            "<polyline points='{line}' fill='none' stroke='{colour}' stroke-width='2'/>\n"
        );
        svg.extend(
            points
                .iter()
                .map(|(x, y)| format!("<circle cx='{x:.1}' cy='{y:.1}' r='3' fill='{colour}'/>\n")),
        );
        svg.extend(
            points.last().map(|&(x, y)| text((x + 8.0, y + 4.0), "start", colour, first.system)),
        );
    }
    svg
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::workload::Workload;

    #[test]
    fn each_system_has_a_line_on_logarithmic_axes() {
        let rates = [("x", 1, 1e6), ("y", 1, 1e4), ("x", 2, 1e7), ("x", 4, 1e6), ("y", 4, 1e4)];
        let svg = draw(&rates.map(|(system, threads, ops_per_sec)| Measurement {
            workload: Workload::Lstat,
            system,
            threads,
            rounds: 1,
            ops_per_sec,
        }));
        for part in
            ["'50.0,125.0 175.0,79.5 300.0,125.0 '", "'50.0,216.0 300.0,216.0 '", ">10k<", ">100M<"]
        {
            assert!(svg.contains(part), "{part} in {svg}");
        }
    }
}
