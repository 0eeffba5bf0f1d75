//! Linux's rules for each call: what is checked, in which order, and with which error.
//!
//! Each rule is written once, here, and never in a back end.

pub(crate) mod acl;
pub(crate) mod attributes;
pub(crate) mod control;
pub(crate) mod copy_range;
pub(crate) mod create;
mod direct;
pub(crate) mod inspect;
pub(crate) mod io;
pub(crate) mod list;
pub(crate) mod locks;
pub(crate) mod mount;
pub(crate) mod open;
pub(crate) mod pipe;
pub(crate) mod poll;
pub(crate) mod remove;
pub(crate) mod rename;
mod rights;
mod set_id;
pub(crate) mod stream;
pub(crate) mod task;
pub(crate) mod vectored;
pub(crate) mod watch;
pub(crate) mod xattr;
