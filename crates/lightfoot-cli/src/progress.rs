//! Progress on standard error, drawn only when that is a terminal.
//!
//! A bar is drawn by the thread that advances it, between rounds, so it never disturbs one.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar that clears itself when dropped.
pub fn bar(activity: &'static str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:10} {bar:40} {percent:>3}%  {elapsed}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(total).with_style(style).with_message(activity);
    bar.with_finish(ProgressFinish::AndClear)
}
