#![doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
#![warn(missing_docs)]

// Each module imports only from those listed before it.
//
// arrivals    lets a request wait for those that the kernel sent before it
// attributes  converts attributes between lightfoot's types and the kernel's
// busy_poll   decides which thread waits for the next request
// caller      the ids and groups of the program that made a request
// fh_table    the table of open files, by FUSE file handle
// lru         a cache of open files, for a kernel that sends no OPEN requests
// mapped_ids  hides the entries of an ACL that the mount's user namespace cannot express
// open        the state of one open file or directory
// waiters     the threads that wait for locks
// watchdog    lets a process end although it uses its own mount
// nodes       the inodes that the kernel has looked up, by node id
// invalidate  notifies the kernel of changes that were made through the library
// server      carries out requests on a `Task`
// protocol    implements `fuser::Filesystem` by calling the server
// session     the public API: mounting and unmounting
mod arrivals;
mod attributes;
mod busy_poll;
mod caller;
mod echo;
mod fh_table;
mod invalidate;
mod lru;
mod mapped_ids;
mod nodes;
mod open;
mod protocol;
mod server;
mod session;
mod waiters;
mod watchdog;

pub use echo::Echo;
pub use session::{Mounted, Options, open_device};
