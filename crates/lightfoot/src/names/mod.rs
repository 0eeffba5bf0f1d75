//! Names: the entries of one filesystem's directories, and how they are found and changed.
//!
//! For a resident back end the entries *are* the tree. For any other they are a cache.
//!
//! An [`Entry`] is Linux's dentry, and a [`Superblock`] is one filesystem. Readers search a directory's
//! table inside a read section, with no lock. A change starts an [`ActiveCall`], locks the directory
//! ([`DirLock`]), claims a name ([`LockedName`]), calls the back end, and then updates the table. The
//! commonest changes to a tmpfs take the shorter way in [`direct`].

mod acls;
mod active_call;
mod active_superblock;
mod cache;
mod children;
mod direct;
mod directory;
mod entry;
mod listing;
mod lock;
mod name;
mod observers;
mod path;
mod stored_name;
mod superblock;
mod table_lock;
mod target;
mod watched;

pub(crate) use active_call::{ActiveCall, Child};
pub(crate) use active_superblock::ActiveSuperblock;
pub(crate) use cache::CacheCounts;
pub(crate) use directory::LockedName;
pub(crate) use entry::Entry;
pub(crate) use listing::{Batch, Listed, is_valid_name};
pub(crate) use lock::DirLock;
pub(crate) use name::{Name, NameBuffer};
pub(crate) use observers::Observers;
#[cfg(target_os = "linux")]
pub(crate) use observers::announce_after;
pub use observers::{Event, Subscription};
pub(crate) use superblock::Superblock;
pub(crate) use watched::TreeLock;
pub(crate) use watched::Watched;
