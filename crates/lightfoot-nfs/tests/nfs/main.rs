//! The client against a mock in this process; and, in the tests that are ignored, against the real
//! server of `tests/with-server`. Those take turns, as one of them restarts it:
//!
//! `tests/with-server cargo test --test nfs -- --ignored --test-threads 1`

/// Makes a test of each function for each server, or for those named first.
macro_rules! on_servers {
    (usual: $($name:ident),* $(,)?) => {
        mod mock {
            $(#[test] fn $name() { super::$name(&test_support::nfs::Mock::start()) })*
        }
        mod ganesha {
            $(#[test] #[ignore = "needs tests/with-server"]
            fn $name() { super::$name(&test_support::nfs::Ganesha::start()) })*
        }
    };
    ($($name:ident),* $(,)?) => {
        on_servers!(usual: $($name),*);
        mod grudging_mock {
            use test_support::nfs::{Habits, Mock};
            $(#[test] fn $name() { super::$name(&Mock::with(Habits::GRUDGING)) })*
        }
    };
}

mod addresses;
mod caching;
mod files;
mod interrupts;
mod malformed;
mod mounting;
mod outages;
mod replacing;
mod scene;
