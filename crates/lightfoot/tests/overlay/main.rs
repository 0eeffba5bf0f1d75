//! Overlays, through the public API. `lightfoot-cli` holds them to the kernel with call scripts.

mod apply;
mod casefold;
mod diff;
#[cfg(target_os = "linux")]
mod directory;
mod faults;
mod fixtures;
mod hidden;
mod interrupted;
mod mount_points;
mod partial;
mod races;
mod random;
mod restrictions;
mod scene;
mod snapshots;
mod stacking;
mod view;
#[cfg(target_os = "linux")]
mod watch;
