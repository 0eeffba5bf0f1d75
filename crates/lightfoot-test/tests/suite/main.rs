//! Trees as literals, and power cuts.

mod power;
mod tree;
