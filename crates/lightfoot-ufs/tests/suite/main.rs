//! UFS images, as a user of the crate sees them.

mod crashes;
mod damage;
mod dirhash;
mod exercise;
mod files;
mod flags;
mod image;
mod opening;
mod readers;
