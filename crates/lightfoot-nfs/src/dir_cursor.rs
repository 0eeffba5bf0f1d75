//! An open directory's position, and the translation of the server's cookies to lightfoot's.
//!
//! Lightfoot's cookies have 63 bits and the server's have 64. The cookies that have been seen are
//! recorded, so that a server whose listing loops causes an error and not an endless listing.

use std::collections::{HashMap, HashSet};

use lightfoot::Result;

use crate::wire::malformed;

/// How far an open directory has been read.
#[derive(Default)]
pub struct DirCursor {
    /// The cookie verifier of the last reply.
    pub verifier: u64,
    /// The cookies up to the present position, in order and as a set.
    history: Vec<u64>,
    visited: HashSet<u64>,
    /// The server's cookies that do not fit in 63 bits, keyed by the cookie that lightfoot was
    /// given.
    wide: HashMap<u64, u64>,
    /// The last cookie, if the server has just said that nothing follows it.
    pub end: Option<u64>,
    /// The server does not support READDIRPLUS.
    pub lacks_plus: bool,
}

impl DirCursor {
    pub fn server_cookie(&self, cookie: u64) -> u64 {
        self.wide.get(&cookie).copied().unwrap_or(cookie)
    }

    /// Forgets the cookies after `cookie`, so that seeing them again is not taken for a loop.
    pub fn rewind_to(&mut self, cookie: u64) {
        while let Some(later) = self.history.pop_if(|last| *last != cookie) {
            self.visited.remove(&later);
        }
    }

    /// Records the server's cookie for the next entry, and returns lightfoot's cookie for it.
    pub fn advance(&mut self, cookie: u64) -> Result<u64> {
        let narrow = (cookie & i64::MAX as u64).max(1);
        if narrow != cookie {
            self.wide.insert(narrow, cookie);
        }
        // Consecutive names may share a cookie if their hashes collide. That is not a loop.
        if self.history.last() != Some(&narrow) {
            if cookie == 0 || !self.visited.insert(narrow) {
                return Err(malformed("a listing's cookies go round in a loop"));
            }
            self.history.push(narrow);
        }
        Ok(narrow)
    }
}
