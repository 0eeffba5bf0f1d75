//! ONC RPC over TCP, with many calls in flight, for synchronous callers.
//!
//! One background thread connects, reads replies and hands each to its call. The thread that waits
//! for a call does everything else: it sends, retransmits, backs off and gives up. The background
//! thread never writes, so it cannot deadlock with a server that is blocked on sending replies.

mod caller;
mod connection;
mod endpoint;
mod pending;

pub use caller::{Caller, is_access_denied};
pub use connection::Connection;
pub use endpoint::Endpoint;
pub use pending::{PendingCall, Reply};
