//! NFS servers for tests, and a proxy to put in front of them. Nothing here shares code with the
//! client, so that a mistake in one is not mirrored in the other.

mod mock;
mod procedures;
mod proxy;
mod server;
mod xdr;

pub use mock::{Habits, Mock};
pub use proxy::{Fate, Proxy};
pub use server::{Ganesha, Server};
pub use xdr::{Call, Procedure};
