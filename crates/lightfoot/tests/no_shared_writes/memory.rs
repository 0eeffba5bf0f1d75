//! An allocator with an arena that can be made read-only, along with the program's static data.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, UnsafeCell};
use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::mm::{MprotectFlags, mprotect};

const ARENA_BYTES: usize = 64 << 20;

/// The arena is itself static data, so one range covers both.
struct Arena(UnsafeCell<[u8; ARENA_BYTES]>);

// SAFETY: `USED` hands each part of it out once.
unsafe impl Sync for Arena {}

static ARENA: Arena = Arena(UnsafeCell::new([0; ARENA_BYTES]));
static USED: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static USES_ARENA: Cell<bool> = const { Cell::new(false) };
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: each block is a distinct, aligned part of the arena, or comes from `System`.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        if !USES_ARENA.get() {
            // SAFETY: the caller's promises are passed on.
            return unsafe { System.alloc(layout) };
        }
        let bytes = layout.size() + layout.align();
        let start = USED.fetch_add(bytes, Ordering::Relaxed);
        if start + bytes > ARENA_BYTES {
            return std::ptr::null_mut();
        }
        let block = ARENA.0.get().cast::<u8>().wrapping_add(start);
        block.wrapping_add(block.align_offset(layout.align()))
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if block.addr().wrapping_sub(ARENA.0.get().addr()) >= ARENA_BYTES {
            // SAFETY: it is not the arena's, so it came from `System`.
            unsafe { System.dealloc(block, layout) };
        }
    }
}

/// Runs `build` on another thread, which allocates in the arena.
pub fn in_arena<T: Send>(build: impl FnOnce() -> T + Send) -> T {
    let with_arena = || {
        USES_ARENA.set(true);
        build()
    };
    std::thread::scope(|scope| scope.spawn(with_arena).join().unwrap())
}

/// The writable mappings of the program's own image: its data, and the zeroed data after that.
fn static_data() -> Vec<(usize, usize)> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let program = std::env::current_exe().unwrap();
    let ranges = maps.lines().filter(|line| line.contains(" rw-p ")).filter_map(|line| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        let [start, end] = [start, end].map(|address| usize::from_str_radix(address, 16).unwrap());
        let has_arena = (start..end).contains(&(ARENA.0.get().addr() + ARENA_BYTES / 2));
        (line.ends_with(program.to_str()?) || has_arena).then_some((start, end - start))
    });
    ranges.collect()
}

/// Waits until all other threads are blocked, as those of an idle NFS mount and its server stay.
pub fn await_other_threads() {
    let is_awake = |task: &std::fs::DirEntry| {
        std::fs::read_to_string(task.path().join("stat")).is_ok_and(|stat| !stat.contains(") S "))
    };
    let awake = || std::fs::read_dir("/proc/self/task").unwrap().flatten().filter(is_awake).count();
    // More than once, as a thread may wake another just before it sleeps.
    while (0..3).any(|_| awake() > 1) {
        std::thread::yield_now();
    }
}

/// Runs `calls` with the arena and all static data read-only, and returns its allocations. No
/// other thread may be running.
pub fn protected(calls: impl FnOnce()) -> usize {
    let ranges = static_data();
    let protect = |flags| {
        for &(start, len) in &ranges {
            // SAFETY: these are the program's own mappings. A write to them meanwhile ends the
            // process, which is how this test fails.
            unsafe { mprotect(std::ptr::with_exposed_provenance_mut::<c_void>(start), len, flags) }
                .unwrap();
        }
    };
    let before = ALLOCATIONS.get();
    protect(MprotectFlags::READ);
    calls();
    protect(MprotectFlags::READ | MprotectFlags::WRITE);
    ALLOCATIONS.get() - before
}
