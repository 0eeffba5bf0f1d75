//! The back ends that come with the library.

#[cfg(target_os = "linux")]
pub(crate) mod host;
pub(crate) mod tmpfs;
