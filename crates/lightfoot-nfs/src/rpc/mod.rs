//! Remote calls over TCP, many at a time, for synchronous callers.
//!
//! One thread makes the connection and hands out its replies. Everything else is done by whoever
//! waits for a call: sending it, sending it again, backing off and giving up. The thread never
//! writes, so a server that is blocked on its replies cannot deadlock with it.

mod caller;
mod connection;
mod endpoint;
mod pending;

pub use caller::{Caller, is_refusal};
pub use connection::Connection;
pub use endpoint::Endpoint;
pub use pending::{Pending, Reply};
