//! `lightfoot::notify`. Run with `--features notify`.

mod behaviour;
#[cfg(target_os = "linux")]
mod inotify;
mod scene;
