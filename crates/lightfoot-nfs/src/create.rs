//! Making names.
//!
//! A call that was sent twice may find its own work, and be told that the name exists. So after a
//! resend, a name that holds just what was asked for counts as made.

use std::sync::Arc;
use std::time::Instant;

use lightfoot::backend::{Found, Inode, NewNode};
use lightfoot::{Errno, FileType, OpenFlags, Result, SetTime};

use crate::client::Client;
use crate::node::Node;
use crate::open::Open;
use crate::rpc::Caller;
use crate::wire::reply::{self, Change, Object};
use crate::wire::request::{self, Place, Settings};
use crate::wire::rpc::Request;

impl Client {
    pub fn create(
        &self,
        caller: Caller,
        dir: Inode<Arc<Node>>,
        name: &[u8],
        new: &NewNode,
        flags: OpenFlags,
    ) -> Result<(Found<Arc<Node>>, Open)> {
        let (place, asked) = ((&dir.handle, name), Instant::now());
        let guarded = || self.add(caller, place, new, request::create_guarded(place, new.mode));
        let (object, change) = match flags.contains(OpenFlags::EXCL) {
            true => {
                self.create_exclusive(caller, place, new).transpose().unwrap_or_else(guarded)?
            }
            false => guarded()?,
        };
        let node = self.nodes.get(object.handle.clone());
        let found = self.enter(caller, dir, object, &change, asked)?;
        Ok((found, Open::file(&node, &mut *caller.lock(&node.users)?, caller.who, flags)))
    }

    /// The server tells this call from any other client's, even after a restart. `None` if it
    /// cannot.
    fn create_exclusive(
        &self,
        caller: Caller,
        place: Place,
        new: &NewNode,
    ) -> Result<Option<(Object, Change)>> {
        // Servers keep the verifier in the file's times, and some of those have only 31 bits.
        let verifier = fastrand::u64(..) & 0x7fff_ffff_7fff_ffff;
        let reply = self.call(caller, request::create_exclusive(place, verifier))?;
        let (object, change) = match reply::made(&mut reply.results()) {
            Err(error) if error == Errno::EOPNOTSUPP => return Ok(None),
            made => made?,
        };
        let node = self.nodes.get(self.or_probe(caller, place, object)?.handle);
        let settings =
            Settings { accessed: SetTime::Now, modified: SetTime::Now, ..Settings::mode(new.mode) };
        let attributes = self.set(caller, &node, &settings)?.after;
        Ok(Some((Object { handle: node.handle.clone(), attributes }, change)))
    }

    pub fn make(
        &self,
        caller: Caller,
        dir: Inode<Arc<Node>>,
        name: &[u8],
        new: &NewNode,
    ) -> Result<Found<Arc<Node>>> {
        let (place, asked) = ((&dir.handle, name), Instant::now());
        let (object, change) = self.add(caller, place, new, request::make(place, new))?;
        let node = self.nodes.get(object.handle.clone());
        if new.file_type.is_symlink() {
            node.target.get_or_init(|| new.target.into());
        }
        self.enter(caller, dir, object, &change, asked)
    }

    fn add(
        &self,
        caller: Caller,
        place: Place,
        new: &NewNode,
        request: Request,
    ) -> Result<(Object, Change)> {
        let reply = self.call(caller, request)?;
        match reply::made(&mut reply.results()) {
            Ok((object, change)) => Ok((self.or_probe(caller, place, object)?, change)),
            Err(error) if error == Errno::EEXIST && reply.was_resent => {
                let object = self.or_probe(caller, place, None)?;
                let node = self.nodes.get(object.handle.clone());
                let (found, _) = self.fetch_attributes(caller, &node)?;
                let is_as_asked = found.file_type == new.file_type
                    && match new.file_type {
                        FileType::Directory => true,
                        FileType::File => found.size == 0,
                        FileType::Symlink => self.read_link(caller, &node)? == new.target,
                        _ => found.rdev == new.rdev,
                    };
                if is_as_asked { Ok((object, Change::default())) } else { Err(error) }
            }
            Err(error) => Err(error),
        }
    }

    /// A server need not say what it has made.
    fn or_probe(&self, caller: Caller, place: Place, object: Option<Object>) -> Result<Object> {
        match object {
            Some(object) => Ok(object),
            None => Ok(self.probe(caller, place)?.ok_or(Errno::ESTALE)?),
        }
    }

    fn enter(
        &self,
        caller: Caller,
        dir: Inode<Arc<Node>>,
        object: Object,
        change: &Change,
        asked: Instant,
    ) -> Result<Found<Arc<Node>>> {
        self.report_change(dir, change, asked);
        self.complete(caller, object, self.name_lease(&dir, change.after.as_ref(), asked), asked)
    }

    /// Gives `file` another name, and returns what that did to the directory.
    pub fn link(&self, caller: Caller, file: &Node, place: Place) -> Result<Change> {
        let reply = self.call(caller, request::link(&file.handle, place))?;
        match reply::link(&mut reply.results()) {
            Err(error)
                if error == Errno::EEXIST
                    && reply.was_resent
                    && self.leads_to(caller, place, file)? =>
            {
                Ok(Change::default())
            }
            result => result,
        }
    }

    pub fn leads_to(&self, caller: Caller, place: Place, node: &Node) -> Result<bool> {
        Ok(self.probe(caller, place)?.is_some_and(|object| object.handle == node.handle))
    }
}
