//! How to mount an export.

use std::ops::RangeInclusive;
use std::time::Duration;

use lightfoot::Credentials;

/// How to mount an export. The defaults are Linux's, and each method gives the name of
/// Linux's mount option in brackets.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Options {
    pub(crate) file_leases: RangeInclusive<Duration>,
    pub(crate) dir_leases: RangeInclusive<Duration>,
    pub(crate) is_soft: bool,
    pub(crate) timeout: Duration,
    pub(crate) retransmissions: u32,
    pub(crate) wants_reserved_port: bool,
    pub(crate) root_as: Option<Credentials>,
    pub(crate) cache_budget: Option<usize>,
}

impl Options {
    /// A hard mount.
    pub fn new() -> Options {
        let seconds = Duration::from_secs;
        Options {
            file_leases: seconds(3)..=seconds(60),
            dir_leases: seconds(30)..=seconds(60),
            is_soft: false,
            timeout: seconds(60),
            retransmissions: 2,
            wants_reserved_port: true,
            root_as: None,
            cache_budget: None,
        }
    }

    /// How long names and attributes are trusted (`actimeo`). By default that grows, while nothing
    /// changes, from 3 to 60 seconds for a file and from 30 to 60 for a directory and its names.
    pub fn attribute_timeout(self, span: Duration) -> Options {
        Options { file_leases: span..=span, dir_leases: span..=span, ..self }
    }

    /// Whether a call that gets no answer fails with EIO (`soft`), or waits for ever (`hard`).
    pub fn soft(self, is_soft: bool) -> Options {
        Options { is_soft, ..self }
    }

    /// How long an answer is awaited before the call is sent again (`timeo`): 60 seconds by
    /// default, and from 10 ms to a day. Each further wait is longer by as much, up to ten minutes.
    pub fn timeout(self, timeout: Duration) -> Options {
        let timeout = timeout.clamp(Duration::from_millis(10), Duration::from_secs(86_400));
        Options { timeout, ..self }
    }

    /// How often a soft mount sends a call again before it gives up (`retrans`). The default is 2.
    pub fn retransmissions(self, retransmissions: u32) -> Options {
        Options { retransmissions, ..self }
    }

    /// Whether to connect from a port below 1024 if the process may (`resvport`), as by default.
    pub fn reserved_port(self, wants_reserved_port: bool) -> Options {
        Options { wants_reserved_port, ..self }
    }

    /// Sends the calls of user 0 with the credentials of `user`. A task is user 0 by default, and
    /// most exports map that user to `nobody`. `uid=` and `gid=` in a URL override these ids.
    pub fn root_as(self, user: Credentials) -> Options {
        Options { root_as: Some(user), ..self }
    }

    /// The size of the name cache; see [`Traits::cache_budget`](lightfoot::backend::Traits::cache_budget).
    pub fn cache_budget(self, bytes: usize) -> Options {
        Options { cache_budget: Some(bytes), ..self }
    }
}

impl Default for Options {
    fn default() -> Options {
        Options::new()
    }
}
