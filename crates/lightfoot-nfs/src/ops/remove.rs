//! The operations that take a name away: REMOVE, RMDIR and RENAME. A file that is open is given a
//! `.nfs` name first; see `silly_rename`.
//!
//! If a call is retransmitted, the server may run it twice and answer the second with ENOENT. After
//! a retransmission that counts as success, for a rename only if the new name holds the file.

use std::sync::Arc;
use std::time::Instant;

use lightfoot::backend::{Inode, Rename};
use lightfoot::{Errno, RenameMode, Result};

use crate::client::Client;
use crate::node::Node;
use crate::rpc::Caller;
use crate::wire::reply::{self, WccData};
use crate::wire::request::{self, DirOpArgs};

impl Client {
    /// EBUSY if the server has another filesystem mounted on `node`, as on Linux. Some servers would only ever say that
    /// they are busy, and a hard mount would ask again for ever.
    fn check_not_mounted_on(
        &self,
        caller: Caller,
        dir: Inode<Arc<Node>>,
        node: Inode<Arc<Node>>,
    ) -> Result<()> {
        // The inode numbers of two filesystems differ in their top bits, so the server is seldom asked.
        if !node.metadata().is_dir() || (dir.metadata().ino() ^ node.metadata().ino()) >> 32 == 0 {
            return Ok(());
        }
        let mask = |node: &Node| -> Result<u64> {
            let reply = self.call(caller, request::get_attributes(&node.handle))?;
            Ok(reply::attributes_with_mask(&mut reply.results())?.1)
        };
        if mask(&dir)? == mask(&node)? { Ok(()) } else { Err(Errno::EBUSY.into()) }
    }

    pub fn remove(
        &self,
        caller: Caller,
        dir: Inode<Arc<Node>>,
        name: &[u8],
        node: Inode<Arc<Node>>,
    ) -> Result<()> {
        self.check_not_mounted_on(caller, dir, node)?;
        let is_dir = node.metadata().is_dir();
        if is_dir {
            self.move_silly_names_up(caller, &node, &dir)?;
        }
        let mut open_state = caller.lock(&node.open_state)?;
        if self.needs_silly_name(caller, &mut open_state)? {
            return self.silly_rename(caller, &dir, name, &node, &mut open_state);
        }
        open_state.may_be_stale = true;
        let sent_at = Instant::now();
        self.report_change(dir, &self.remove_name(caller, (&dir.handle, name), is_dir)?, sent_at);
        Ok(())
    }

    pub fn rename(&self, caller: Caller, rename: &Rename<Arc<Node>>) -> Result<()> {
        if rename.mode != RenameMode::Replace {
            return Err(Errno::EINVAL.into());
        }
        let &Rename { from_dir, from_name, to_dir, to_name, node, replaced, .. } = rename;
        self.check_not_mounted_on(caller, from_dir, node)?;
        replaced.map(|old| self.check_not_mounted_on(caller, to_dir, old)).transpose()?;
        let run = |caller: Caller| {
            let (from, to, sent_at) =
                ((&from_dir.handle, from_name), (&to_dir.handle, to_name), Instant::now());
            let [left, arrived] = self.move_name(caller, &node, from, to)?;
            self.report_change(from_dir, &left, sent_at);
            self.report_change(to_dir, &arrived, sent_at);
            Ok(())
        };
        let Some(replaced) = replaced else { return run(caller) };
        if replaced.metadata().is_dir() {
            self.move_silly_names_up(caller, &replaced, &to_dir)?;
        }
        let mut open_state = caller.lock(&replaced.open_state)?;
        if self.needs_silly_name(caller, &mut open_state)? {
            return self.replace_open_file(
                caller,
                &to_dir,
                to_name,
                &replaced,
                &mut open_state,
                run,
            );
        }
        open_state.may_be_stale = true;
        run(caller)
    }

    pub fn remove_name(&self, caller: Caller, entry: DirOpArgs, is_dir: bool) -> Result<WccData> {
        let reply = self.change(caller, &[entry.0], request::remove(entry, is_dir))?;
        match reply::changed(&mut reply.results()) {
            Err(error) if error == Errno::ENOENT && reply.was_resent => Ok(WccData::default()),
            // POSIX allows EEXIST as well as ENOTEMPTY for a directory that is not empty.
            Err(error) if error == Errno::EEXIST && is_dir => Err(Errno::ENOTEMPTY.into()),
            result => result,
        }
    }

    /// Sends RENAME, and returns the attributes of both directories before and after.
    pub fn move_name(
        &self,
        caller: Caller,
        node: &Node,
        from: DirOpArgs,
        to: DirOpArgs,
    ) -> Result<[WccData; 2]> {
        let reply = self.change(caller, &[from.0, to.0], request::rename(from, to))?;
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
