//! loom models of `lightfoot`'s `sync` module, which is compiled here from the files that ship.
//!
//! Each model runs under every interleaving and weak ordering that loom can make with a bounded
//! number of preemptions: 3, or `LOOM_MAX_PREEMPTIONS`.

#![cfg(test)]

#[path = "../../lightfoot/src/sync/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the library uses the rest")]
#[allow(clippy::modulo_one, reason = "a model shrinks its tables to one slot")]
mod sync;

mod copy_locks;
mod counts;
mod probe;
mod reclamation;
mod sequences;
mod tables;
mod versions;
mod waits;
