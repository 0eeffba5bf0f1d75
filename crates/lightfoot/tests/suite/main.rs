//! The library's behaviour, through its public API. What call scripts can express is held to the
//! kernel by the scripts of `lightfoot-cli`.

mod acls;
mod api;
mod blocking;
mod casefold;
mod conveniences;
mod copy_tree;
mod descriptors;
mod devices;
mod file_data;
mod files;
mod guests;
#[cfg(target_os = "linux")]
mod host;
#[cfg(target_os = "linux")]
mod host_acls;
#[cfg(target_os = "linux")]
mod host_locks;
#[cfg(target_os = "linux")]
mod host_races;
#[cfg(target_os = "linux")]
mod host_watch;
mod leases;
mod limits;
mod links;
mod listing;
mod locks;
mod misses;
mod mounts;
mod path_cache;
mod pipes;
mod proc;
mod proc_formats;
#[cfg(target_os = "linux")]
mod proc_kernel;
mod proc_races;
mod proc_tasks;
mod processes;
mod quota;
mod races;
mod readiness;
mod remote;
mod scene;
mod special;
mod stacked_mounts;
mod stress;
mod striped;
mod transfers;
mod unmount;
mod unmount_races;
mod watching;
