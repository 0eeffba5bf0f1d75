//! Progress on standard error, drawn only when that is a terminal.
//!
//! A bar is drawn by the thread that advances it, so it never disturbs a benchmark's round.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar that clears itself when dropped.
pub fn bar(activity: &'static str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:10} {bar:40} {percent:>3}%  {elapsed}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(total).with_style(style).with_message(activity);
    bar.with_finish(ProgressFinish::AndClear)
}

/// A spinner, for work of unknown size. The caller sets its message. It clears itself when dropped.
pub fn spinner() -> ProgressBar {
    ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear)
}
