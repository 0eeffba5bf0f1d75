//! Guarding the whole machine. `docs/protect.md` says what that stops.
//!
//! `secrets` lists what is hidden, and `layout` turns that and the rest into mounts and patterns. `confine` takes away
//! the rights with which a command could get round those.

mod confine;
mod layout;
mod secrets;

pub use confine::{Confinement, landlock_ruleset};
pub use layout::{INNER_SOCKET, Layout, Overlaid};
