//! The concurrency primitives, and all of the library's `unsafe` code but for a few system calls.
//!
//! | to | use |
//! |---|---|
//! | read with no lock, as under RCU | [`pin`], [`Swap`], [`Table`], [`SeqCell`], [`PathTable`] |
//! | own or borrow an [`Object`] | [`Shared`], [`Anchor`], [`Weak`]; [`Ref`], [`Held`] |
//! | lock | `SpinLock`, `Mutex`, `LongMutex`, `RwLock`, [`CopyLock`] |
//! | wait, interruptibly | [`WaitQueue`], [`Gate`], [`block_on`], [`Signal`] |
//!
//! An object is destroyed in two steps. When the last [`Shared`] is dropped, its *last user* is gone and
//! the object is *finalized*: that runs [`Object::last_user_gone`] at once, on that thread. Its *memory* is
//! freed later, once every read section ([`pin`]) that could have seen it has ended.
//!
//! This module depends on nothing else in the crate, so that `sync-models` can build the same files against
//! loom.

#![allow(unsafe_code)]

mod arc;
mod copy_lock;
mod count;
mod critical;
mod deferred;
mod epoch;
mod field;
#[cfg(not(loom))]
mod fork;
mod gate;
mod hash;
mod ideas;
#[cfg(not(loom))]
mod lock;
mod offset;
mod park;
mod paths;
mod prefetch;
mod primitive;
mod raw_mutex;
#[cfg(not(loom))]
mod rw_lock;
mod seq;
mod shards;
mod shared;
mod signal;
#[cfg(not(loom))]
mod spin_lock;
mod swap;
mod table;
mod tail;
#[cfg(all(test, not(loom)))]
mod tests;
mod threads;
mod versioned;
mod versions;
mod wait;
mod weak;
mod with_part;
mod writer_count;

pub(crate) use arc::Arc;
pub(crate) use copy_lock::CopyLock;
pub(crate) use critical::{AlwaysShort, Critical, FixedLength, Length};
pub(crate) use epoch::{Guard, pin, reclaim, wait_for_readers};
pub(crate) use field::{Edge, EdgeCell, Last, Private};
pub(crate) use gate::{Gate, Pass};
pub(crate) use hash::{Chunk, Keys, NumberHash, chunk, leading_chunks, padded_chunk};
pub use ideas::Idea;
#[cfg(feature = "ablation")]
pub use ideas::switch_off;
pub(crate) use offset::{Field, field};
pub(crate) use park::{Wakers, Woken, block_on, unpark_all};
pub(crate) use paths::{CachedPath, PathKey, PathTable, Scope, Unmoved};
pub(crate) use prefetch::prefetch_to_write;
pub(crate) use primitive::{Line, Padded};
pub(crate) use seq::{SeqCell, SeqCount, SeqRow};
pub(crate) use shared::{Anchor, Counted, Held, MAX_ALIGN, Object, Ref, Shared};
pub(crate) use signal::Signal;
pub(crate) use swap::Swap;
pub(crate) use table::{LockProof, Table};
pub(crate) use tail::{Tail, TailField};
pub(crate) use threads::thread_index;
pub(crate) use versioned::{Change, VersionSet, Versioned};
pub(crate) use wait::WaitQueue;
pub(crate) use weak::{Weak, WeakCount};
pub(crate) use with_part::WithPart;
pub(crate) use writer_count::{WriteAccess, WriterCount};
#[cfg(not(loom))]
pub(crate) use {
    fork::{Creator, Inheritance},
    lock::{LongMutex, LongMutexGuard, Mutex, MutexGuard},
    rw_lock::{RwLock, RwLockReadGuard, RwLockUpgradableGuard, RwLockWriteGuard},
    spin_lock::SpinLock,
};
#[cfg(loom)]
pub(crate) use {
    primitive::{Mutex, SpinLock},
    raw_mutex::RawMutex,
    wait::Interrupted,
};

/// Makes each of loom's lazy statics, before a model starts its threads.
#[cfg(loom)]
pub(crate) fn touch_statics() {
    let _ =
        (shards::pool(), shards::cells(0).count(), versions::touch(), wait::touch(), park::touch());
}
