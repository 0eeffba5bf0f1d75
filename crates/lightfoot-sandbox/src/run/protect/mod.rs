//! Guarding the whole machine. `docs/protect.md` says what that stops.
//!
//! `secrets` lists what is hidden, and `layout` turns that and the rest into mounts and patterns, which `masks` keeps in place. `confine` takes away
//! the rights with which a command could get round those.

mod confine;
mod layout;
mod masks;
mod secrets;

pub use confine::{Confinement, landlock_ruleset};
pub use layout::{INNER_SOCKET, Layout, Overlaid};
pub use masks::Masks;
pub use secrets::named_secrets;
