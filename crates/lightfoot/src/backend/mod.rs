//! Writing a filesystem: the [`Backend`] trait, and what its methods take and return.
//!
//! A back end answers for one name or one node at a time. It never sees `..`, a symlink to follow
//! or a mount, and repeats no permission rule: each method is called only once Linux's checks
//! have passed.

mod answer;
mod call;
mod confinement;
mod credentials;
mod devices;
mod inode;
mod interface;
mod invalidator;
mod lease;
mod link;
mod no_wait;
mod protocol;
mod refusing;
mod request;
mod stream;
mod traits;

pub use answer::{Found, Listing, Lookup};
pub(crate) use answer::{NodeId, Sink};
pub use call::Call;
pub(crate) use call::{Caller, hide_error};
pub(crate) use confinement::Confinement;
pub use credentials::Credentials;
pub(crate) use credentials::Groups;
pub(crate) use devices::{Devices, STANDARD_DEVICES};
pub(crate) use inode::CoreInode;
pub use inode::Inode;
pub use interface::Backend;
pub(crate) use invalidator::Invalidator;
pub(crate) use lease::{LazyToken, Tokens};
pub use lease::{Lease, Token};
pub(crate) use link::JumpTarget;
pub use link::{CallerText, Jump, Link};
pub(crate) use protocol::{Acls, Protocol, Reports, Residence, Writes};
pub(crate) use refusing::Refusing;
pub use request::{Changes, LockAction, LockRequest, NewNode, Rename};
pub use stream::{Device, Stream};
pub use traits::Traits;

pub use crate::types::{Attributes, Privacy};

/// The form that all spellings of a name share in a filesystem that [folds case](Traits::casefold).
pub fn folded(name: &[u8]) -> Vec<u8> {
    crate::types::fold(name).into_vec()
}
pub(crate) use no_wait::{refuses_to_wait, refusing_to_wait};
