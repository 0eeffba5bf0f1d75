//! Reading a directory. READDIRPLUS brings each name's node, and so fills the name cache.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use lightfoot::backend::{Inode, Lease, Listing};
use lightfoot::{Errno, FileType, Result};

use crate::client::Client;
use crate::lookup::found;
use crate::node::Node;
use crate::rpc::Caller;
use crate::wire::reply::{self, Entry, Page};
use crate::wire::{malformed, request, status};

/// So many pages in a row with no name to show are taken for a listing that has no end.
const MAX_BLANK_PAGES: usize = 1000;

/// How far an open directory has been read.
#[derive(Default)]
pub struct Cursor {
    verifier: u64,
    /// The cookies that led to the present place, in order and as a set.
    trail: Vec<u64>,
    visited: HashSet<u64>,
    /// The server's cookies that have 64 bits, by the 63 that the core was given.
    wide: HashMap<u64, u64>,
    /// The last cookie, if the server has just said that nothing follows it.
    end: Option<u64>,
    lacks_plus: bool,
}

impl Cursor {
    fn go_back_to(&mut self, cookie: u64) {
        while let Some(later) = self.trail.pop_if(|last| *last != cookie) {
            self.visited.remove(&later);
        }
    }

    /// Returns the core's cookie for the server's.
    fn pass(&mut self, cookie: u64) -> Result<u64> {
        let narrow = (cookie & i64::MAX as u64).max(1);
        if narrow != cookie {
            self.wide.insert(narrow, cookie);
        }
        // Names whose hashes collide follow one another with one cookie.
        if self.trail.last() != Some(&narrow) {
            if cookie == 0 || !self.visited.insert(narrow) {
                return Err(malformed("a listing's cookies go round in a loop"));
            }
            self.trail.push(narrow);
        }
        Ok(narrow)
    }
}

impl Client {
    pub fn list(
        &self,
        caller: Caller,
        dir: Inode<Arc<Node>>,
        cursor: &mut Cursor,
        mut cookie: u64,
        listing: &mut Listing<Arc<Node>>,
    ) -> Result<()> {
        if cursor.end.take() == Some(cookie) {
            return Ok(());
        }
        cursor.go_back_to(cookie);
        // To add nothing would end the listing, and a page may have only names that are left out.
        let (mut has_added, mut pages) = (false, 0..MAX_BLANK_PAGES);
        while !has_added && cursor.end.is_none() {
            pages
                .next()
                .ok_or_else(|| malformed("a listing has page after page without a name"))?;
            let (start, asked) = (cookie, Instant::now());
            let page = self.read_page(caller, &dir, cursor, cookie)?;
            self.report(dir, page.dir, asked);
            let lease = self.name_lease(&dir, page.dir.as_ref(), asked);
            for entry in page.entries {
                cookie = cursor.pass(entry.cookie)?;
                has_added |= self.add_entry(
                    caller,
                    &dir,
                    Entry { cookie, ..entry },
                    (&lease, asked),
                    listing,
                )?;
            }
            cursor.end = page.is_last.then_some(cookie);
            if cookie == start && !page.is_last {
                return Err(malformed("a listing's cookies go round in a loop"));
            }
        }
        if !has_added {
            cursor.end = None;
        }
        Ok(())
    }

    fn read_page(
        &self,
        caller: Caller,
        dir: &Node,
        cursor: &mut Cursor,
        cookie: u64,
    ) -> Result<Page> {
        if cookie == 0 {
            cursor.verifier = 0;
        }
        let cookie = cursor.wide.get(&cookie).copied().unwrap_or(cookie);
        loop {
            let plus = !cursor.lacks_plus;
            let request =
                request::read_dir(&dir.handle, cookie, cursor.verifier, self.limits.listing, plus);
            let page = match self.call(caller, request) {
                // Servers that mind a changed directory go on from a cookie that has no verifier.
                Ok(reply)
                    if reply.results().u32()? == status::BAD_COOKIE && cursor.verifier != 0 =>
                {
                    cursor.verifier = 0;
                    continue;
                }
                reply => reply.and_then(|reply| reply::read_dir(&mut reply.results(), plus)),
            };
            match page {
                Err(error) if error == Errno::EOPNOTSUPP && plus => cursor.lacks_plus = true,
                page => return page.inspect(|page| cursor.verifier = page.verifier),
            }
        }
    }

    /// Returns whether it is shown.
    fn add_entry(
        &self,
        caller: Caller,
        dir: &Node,
        entry: Entry,
        (lease, asked): (&Lease, Instant),
        listing: &mut Listing<Arc<Node>>,
    ) -> Result<bool> {
        let Entry { ino, name, cookie, attributes, handle } = entry;
        if matches!(&*name, b"." | b"..") || self.kept.hides(&name) {
            return Ok(false);
        }
        let Some(attributes) = attributes else {
            // The core needs its type, which the server keeps from those who may not search.
            let file_type = match self.probe(caller, (&dir.handle, &name)) {
                Ok(None) => return Ok(false),
                Ok(Some(object)) => match object.attributes {
                    Some(attributes) => attributes.file_type,
                    None => {
                        self.fetch_attributes(caller, &self.nodes.get(object.handle))?.0.file_type
                    }
                },
                Err(error) if error == Errno::EACCES => FileType::File,
                Err(error) => return Err(error),
            };
            listing.add(&name, ino, file_type, cookie);
            return Ok(true);
        };
        let node = handle.map(|handle| self.nodes.get(handle));
        // A symlink's target is not worth a call until somebody asks for that name.
        let node =
            node.filter(|node| !attributes.file_type.is_symlink() || node.target.get().is_some());
        match node.and_then(|node| Some((self.usable(&node, Some(attributes), asked)?, node))) {
            Some((described, node)) => {
                listing.add_found(&name, found(node, described, lease.clone()), cookie)
            }
            None => listing.add(&name, ino, attributes.file_type, cookie),
        };
        Ok(true)
    }
}
