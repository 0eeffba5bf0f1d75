//! The commonest calls on a tmpfs, made without a call into its back end.
//!
//! A direct call never reports an error. It goes ahead only if every check passes and no other thread holds
//! a lock that it needs. Otherwise it *declines*: it returns `None`, having changed nothing. The general
//! code then makes the call, waiting for locks and giving errors in Linux's order. The only lock that a
//! direct call waits for is the one on a file's contents.

mod data;
mod names;

pub(super) use data::{read, wait_for_write, write};
pub(super) use names::{create, unlink};
