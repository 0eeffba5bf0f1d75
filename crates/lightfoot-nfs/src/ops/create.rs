//! The operations that add a name: CREATE, MKDIR, SYMLINK, MKNOD and LINK.
//!
//! If a call is retransmitted, the server may run it twice and answer the second with EEXIST. So
//! after a retransmission, EEXIST counts as success if the name holds exactly what was asked for.

use std::sync::Arc;
use std::time::Instant;

use lightfoot::backend::{Found, Inode, NewNode};
use lightfoot::{Errno, FileType, OpenFlags, Result, SetTime};

use crate::client::Client;
use crate::node::Node;
use crate::open_file::OpenFile;
use crate::rpc::Caller;
use crate::wire::reply::{self, Object, WccData};
use crate::wire::request::{self, DirOpArgs, SetAttr};
use crate::wire::rpc::Request;

impl Client {
    pub fn create(
        &self,
        caller: Caller,
        dir: Inode<Arc<Node>>,
        name: &[u8],
        new: &NewNode,
        flags: OpenFlags,
    ) -> Result<(Found<Arc<Node>>, OpenFile)> {
        let (at, sent_at) = ((&dir.handle, name), Instant::now());
        let guarded = || self.send_create(caller, at, new, request::create_guarded(at, new.mode));
        let (object, change) = match flags.contains(OpenFlags::EXCL) {
            true => self.create_exclusive(caller, at, new).transpose().unwrap_or_else(guarded)?,
            false => guarded()?,
        };
        let node = self.nodes.get(object.handle.clone());
        let found = self.finish_create(caller, dir, object, &change, sent_at)?;
        Ok((found, OpenFile::file(&node, &mut *caller.lock(&node.open_state)?, caller.who, flags)))
    }

    /// An exclusive CREATE, whose verifier lets the server tell a retransmission from another
    /// client's call, even after a restart. Returns `None` if the server does not support it.
    fn create_exclusive(
        &self,
        caller: Caller,
        at: DirOpArgs,
        new: &NewNode,
    ) -> Result<Option<(Object, WccData)>> {
        // Servers keep the verifier in the file's times, and some of those have only 31 bits.
        let verifier = fastrand::u64(..) & 0x7fff_ffff_7fff_ffff;
        let new_attributes =
            SetAttr { accessed: SetTime::Now, modified: SetTime::Now, ..SetAttr::mode(new.mode) };
        let request = request::create_exclusive(at, verifier);
        let reply = self.change_then_set(caller, &[at.0], request, Some(new_attributes))?;
        let (object, change) = match reply::made(&mut reply.results()) {
            Err(error) if error == Errno::EOPNOTSUPP => return Ok(None),
            made => made?,
        };
        let node = self.nodes.get(self.or_probe(caller, at, object)?.handle);
        let attributes = self.setattr(caller, &node, &new_attributes)?.after;
        Ok(Some((Object { handle: node.handle.clone(), attributes }, change)))
    }

    pub fn make(
        &self,
        caller: Caller,
        dir: Inode<Arc<Node>>,
        name: &[u8],
        new: &NewNode,
    ) -> Result<Found<Arc<Node>>> {
        let (at, sent_at) = ((&dir.handle, name), Instant::now());
        let (object, change) = self.send_create(caller, at, new, request::make(at, new))?;
        let node = self.nodes.get(object.handle.clone());
        if new.file_type.is_symlink() {
            node.target.get_or_init(|| new.target.into());
        }
        self.finish_create(caller, dir, object, &change, sent_at)
    }

    fn send_create(
        &self,
        caller: Caller,
        at: DirOpArgs,
        new: &NewNode,
        request: Request,
    ) -> Result<(Object, WccData)> {
        let reply = self.change(caller, &[at.0], request)?;
        match reply::made(&mut reply.results()) {
            Ok((object, change)) => Ok((self.or_probe(caller, at, object)?, change)),
            Err(error) if error == Errno::EEXIST && reply.was_resent => {
                let object = self.or_probe(caller, at, None)?;
                let node = self.nodes.get(object.handle.clone());
                let (found, _) = self.fetch_attributes(caller, &node)?;
                let is_as_asked = found.file_type == new.file_type
                    && match new.file_type {
                        FileType::Directory => true,
                        FileType::File => found.size == 0,
                        FileType::Symlink => self.read_link(caller, &node)? == new.target,
                        _ => found.rdev == new.rdev,
                    };
                if is_as_asked { Ok((object, WccData::default())) } else { Err(error) }
            }
            Err(error) => Err(error),
        }
    }

    /// A server may leave the new file's handle out of its reply. It is then looked up.
    fn or_probe(&self, caller: Caller, at: DirOpArgs, object: Option<Object>) -> Result<Object> {
        match object {
            Some(object) => Ok(object),
            None => Ok(self.probe(caller, at)?.ok_or(Errno::ESTALE)?),
        }
    }

    fn finish_create(
        &self,
        caller: Caller,
        dir: Inode<Arc<Node>>,
        object: Object,
        change: &WccData,
        sent_at: Instant,
    ) -> Result<Found<Arc<Node>>> {
        self.report_change(dir, change, sent_at);
        self.complete(
            caller,
            object,
            self.name_lease(&dir, change.after.as_ref(), sent_at),
            sent_at,
        )
    }

    /// Gives `file` another name, and returns the directory's attributes before and after.
    pub fn link(&self, caller: Caller, file: &Node, at: DirOpArgs) -> Result<WccData> {
        let reply = self.change(caller, &[at.0, &file.handle], request::link(&file.handle, at))?;
        match reply::link(&mut reply.results()) {
            Err(error)
                if error == Errno::EEXIST
                    && reply.was_resent
                    && self.leads_to(caller, at, file)? =>
            {
                Ok(WccData::default())
            }
            result => result,
        }
    }

    pub fn leads_to(&self, caller: Caller, at: DirOpArgs, node: &Node) -> Result<bool> {
        Ok(self.probe(caller, at)?.is_some_and(|object| object.handle == node.handle))
    }
}
