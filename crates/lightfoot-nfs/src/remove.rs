//! Taking names away, by removal or by rename.
//!
//! A call that was sent twice may be told that the name, which it removed itself, is absent.

use std::sync::Arc;
use std::time::Instant;

use lightfoot::backend::{Inode, Rename};
use lightfoot::{Errno, RenameMode, Result};

use crate::client::Client;
use crate::node::Node;
use crate::rpc::Caller;
use crate::wire::reply::{self, Change};
use crate::wire::request::{self, Place};

impl Client {
    pub fn remove(
        &self,
        caller: Caller,
        dir: Inode<Arc<Node>>,
        name: &[u8],
        node: Inode<Arc<Node>>,
    ) -> Result<()> {
        let is_dir = node.metadata().is_dir();
        if is_dir {
            self.move_kept_files(caller, &node, &dir)?;
        }
        let mut users = caller.lock(&node.users)?;
        if users.need_a_name() {
            return self.keep_by_rename(caller, &dir, name, &node, &mut users);
        }
        users.is_doubted = true;
        let asked = Instant::now();
        self.report_change(dir, &self.remove_name(caller, (&dir.handle, name), is_dir)?, asked);
        Ok(())
    }

    pub fn rename(&self, caller: Caller, rename: &Rename<Arc<Node>>) -> Result<()> {
        if rename.mode != RenameMode::Replace {
            return Err(Errno::EINVAL.into());
        }
        let &Rename { from_dir, from_name, to_dir, to_name, node, replaced, .. } = rename;
        let run = || {
            let (from, to, asked) =
                ((&from_dir.handle, from_name), (&to_dir.handle, to_name), Instant::now());
            let [left, arrived] = self.move_name(caller, &node, from, to)?;
            self.report_change(from_dir, &left, asked);
            self.report_change(to_dir, &arrived, asked);
            Ok(())
        };
        let Some(replaced) = replaced else { return run() };
        if replaced.metadata().is_dir() {
            self.move_kept_files(caller, &replaced, &to_dir)?;
        }
        let mut users = caller.lock(&replaced.users)?;
        if users.need_a_name() {
            return self.keep_through(caller, &to_dir, to_name, &replaced, &mut users, run);
        }
        users.is_doubted = true;
        run()
    }

    pub fn remove_name(&self, caller: Caller, place: Place, is_dir: bool) -> Result<Change> {
        let reply = self.call(caller, request::remove(place, is_dir))?;
        match reply::changed(&mut reply.results()) {
            Err(error) if error == Errno::ENOENT && reply.was_resent => Ok(Change::default()),
            // POSIX lets a server say either.
            Err(error) if error == Errno::EEXIST && is_dir => Err(Errno::ENOTEMPTY.into()),
            result => result,
        }
    }

    /// Moves a name of `node`, and returns what that did to the two directories.
    pub fn move_name(
        &self,
        caller: Caller,
        node: &Node,
        from: Place,
        to: Place,
    ) -> Result<[Change; 2]> {
        let reply = self.call(caller, request::rename(from, to))?;
        match reply::rename(&mut reply.results()) {
            Err(error)
                if error == Errno::ENOENT
                    && reply.was_resent
                    && self.leads_to(caller, to, node)? =>
            {
                Ok(Default::default())
            }
            Err(error) if error == Errno::EEXIST => Err(Errno::ENOTEMPTY.into()),
            result => result,
        }
    }
}
