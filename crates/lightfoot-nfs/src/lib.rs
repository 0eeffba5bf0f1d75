#![doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
#![warn(missing_docs)]

// Each module imports only from those listed before it.
//
// lock         a brief lock, and a fair one that a waiter can give up on
// wire         encodes calls and decodes replies
// options      the mount options
// address      parses the export's URL
// rpc          the connection: sending, retransmitting and reconnecting
// export       finds the server's ports and the export's root
// freshness    how long cached attributes and names are trusted
// writeback    one file's writes, until the server has committed them
// node         the client's state for one file on the server
// silly_names  the `.nfs` names of files that were unlinked while open
// read_ahead   one open file's READ calls in flight
// dir_cursor   one open directory's position
// open_file    the state of one open file or directory
// unfinished   the work that interrupted callers have left
// client       the state that all operations on a mount share
// ops          the operations, as methods of the client
// backend      the public `Nfs`, which implements `lightfoot::Backend`
mod address;
mod backend;
mod client;
mod dir_cursor;
mod export;
mod freshness;
mod lock;
mod node;
mod open_file;
mod ops;
mod options;
mod read_ahead;
mod rpc;
mod silly_names;
mod unfinished;
mod wire;
mod writeback;

pub use backend::Nfs;
pub use options::Options;
