//! Reading a directory. READDIRPLUS returns each name's handle and attributes, which fill the name
//! cache. Plain READDIR is the fallback for servers without it.

use std::sync::Arc;
use std::time::Instant;

use lightfoot::backend::{Inode, Lease, Listing};
use lightfoot::{Errno, FileType, Result};

use super::lookup::found;
use crate::client::Client;
use crate::dir_cursor::DirCursor;
use crate::node::Node;
use crate::rpc::Caller;
use crate::wire::reply::{self, Entry, Object, Page};
use crate::wire::{malformed, request, status};

/// After this many replies in a row with no name to show, the listing is taken to be endless.
const MAX_BLANK_PAGES: usize = 1000;

impl Client {
    pub fn list(
        &self,
        caller: Caller,
        dir: Inode<Arc<Node>>,
        cursor: &mut DirCursor,
        mut cookie: u64,
        listing: &mut Listing<Arc<Node>>,
    ) -> Result<()> {
        if cursor.end.take() == Some(cookie) {
            return Ok(());
        }
        cursor.rewind_to(cookie);
        // Lightfoot takes an empty batch for the end of the directory. A reply may hold only hidden
        // names, so read on until a name has been added.
        let (mut has_added, mut pages) = (false, 0..MAX_BLANK_PAGES);
        while !has_added && cursor.end.is_none() {
            pages
                .next()
                .ok_or_else(|| malformed("a listing has page after page without a name"))?;
            let (start, sent_at) = (cookie, Instant::now());
            let page = self.read_page(caller, &dir, cursor, cookie)?;
            self.report(dir, page.dir, sent_at);
            let lease = self.name_lease(&dir, page.dir.as_ref(), sent_at);
            for entry in page.entries {
                cookie = cursor.advance(entry.cookie)?;
                has_added |= self.add_entry(
                    caller,
                    &dir,
                    Entry { cookie, ..entry },
                    (&lease, sent_at),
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
        cursor: &mut DirCursor,
        cookie: u64,
    ) -> Result<Page> {
        if cookie == 0 {
            cursor.verifier = 0;
        }
        let cookie = cursor.server_cookie(cookie);
        loop {
            let plus = !cursor.lacks_plus;
            let request =
                request::read_dir(&dir.handle, cookie, cursor.verifier, self.limits.listing, plus);
            let page = match self.call(caller, request) {
                // The directory has changed. Servers that check the verifier still accept the
                // cookie with a verifier of 0.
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

    /// Adds an entry to `listing` unless it is hidden or has gone. Returns whether it was added.
    fn add_entry(
        &self,
        caller: Caller,
        dir: &Node,
        entry: Entry,
        (lease, sent_at): (&Lease, Instant),
        listing: &mut Listing<Arc<Node>>,
    ) -> Result<bool> {
        let Entry { ino, name, cookie, attributes, handle } = entry;
        if matches!(&*name, b"." | b"..") || self.silly_names.hides(&name) {
            return Ok(false);
        }
        let Some(attributes) = attributes else {
            // Lightfoot needs the file's type, so look it up. The server withholds it from a caller
            // who may not search the directory.
            let (ino, file_type) = match self.probe(caller, (&dir.handle, &name)) {
                Ok(None) => return Ok(false),
                Ok(Some(Object { attributes: Some(found), .. })) => {
                    (self.ino(found.ino), found.file_type)
                }
                Ok(Some(Object { handle, .. })) => {
                    let (found, _) = self.fetch_attributes(caller, &self.nodes.get(handle))?;
                    (found.ino, found.file_type)
                }
                Err(error) if error == Errno::EACCES => (ino, FileType::File),
                Err(error) => return Err(error),
            };
            listing.add(&name, ino, file_type, cookie);
            return Ok(true);
        };
        let node = handle.map(|handle| self.nodes.get(handle));
        // Caching a symlink needs its target, which is not worth a READLINK until the name is
        // looked up.
        let node =
            node.filter(|node| !attributes.file_type.is_symlink() || node.target.get().is_some());
        match node.and_then(|node| {
            Some((self.trusted_attributes(&node, Some(attributes), sent_at)?, node))
        }) {
            Some((described, node)) => {
                listing.add_found(&name, found(node, described, lease.clone()), cookie)
            }
            None => listing.add(&name, self.ino(attributes.ino), attributes.file_type, cookie),
        };
        Ok(true)
    }
}
