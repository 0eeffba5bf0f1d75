//! The project's own guests, built from `programs`, on lightfoot and on stock Wasmtime.

mod allocator;
mod arguments;
mod crowd;
mod esbuild;
mod host;
mod limits;
mod posix;
mod rules;
mod scene;
mod stock;
mod waiting;
