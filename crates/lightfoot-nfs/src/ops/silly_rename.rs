//! Keeps a file that loses its name while it is open alive under a `.nfs` name, until its last
//! close. The server knows nothing of opens, and would otherwise free the file.
//!
//! This mount hides its own `.nfs` names from listings and link counts, and moves them out of a
//! directory that it removes, so that its users see what they would on a local filesystem.

use std::sync::Arc;
use std::time::Instant;

use lightfoot::{Credentials, Errno, Result};

use crate::client::Client;
use crate::node::{Node, OpenState};
use crate::rpc::{Caller, is_access_denied};
use crate::silly_names::{SillyName, set_has_silly_name};
use crate::unfinished::Close;

/// Runs `act` as `other`, and again as the caller if access is denied. Also returns who succeeded.
fn as_either<T>(
    caller: Caller,
    other: &Credentials,
    act: impl Fn(Caller) -> Result<T>,
) -> Result<(T, Credentials)> {
    match act(caller.acting_as(other)) {
        Err(error) if is_access_denied(&error) => Ok((act(caller)?, caller.who.clone())),
        result => Ok((result?, other.clone())),
    }
}

impl Client {
    /// Whether the file is open, and has no `.nfs` name yet.
    pub fn needs_silly_name(&self, caller: Caller, open_state: &mut OpenState) -> Result<bool> {
        if let Some(number) = open_state.silly_name
            && let Some(silly) = self.silly_name(number)
        {
            let _busy = caller.lock(&silly.busy)?;
            if !self.locate(caller, &silly)? {
                self.silly_names.by_number.lock().remove(&number);
                open_state.silly_name = None;
            }
        }
        Ok(open_state.count > 0 && open_state.silly_name.is_none())
    }

    fn silly_name(&self, number: u64) -> Option<Arc<SillyName>> {
        self.silly_names.by_number.lock().get(&number).cloned()
    }

    /// Finds out what an interrupted call has done to a `.nfs` name. Returns whether the name exists. The caller
    /// holds `silly.busy`.
    fn locate(&self, caller: Caller, silly: &SillyName) -> Result<bool> {
        let Some((dir, user)) = silly.maybe_in.lock().clone() else { return Ok(true) };
        self.settle(caller, &dir)?;
        if self.leads_to(caller.acting_as(&user), (&dir.handle, &silly.name), &silly.node)? {
            *silly.dir.lock() = (dir, user);
            set_has_silly_name(&silly.node, true);
        } else if Arc::ptr_eq(&silly.dir.lock().0, &dir) {
            return Ok(false);
        }
        *silly.maybe_in.lock() = None;
        Ok(true)
    }

    /// Unlinks an open file by renaming `name` to a `.nfs` name.
    pub fn silly_rename(
        &self,
        caller: Caller,
        dir: &Arc<Node>,
        name: &[u8],
        node: &Arc<Node>,
        open_state: &mut OpenState,
    ) -> Result<()> {
        let (hidden, sent_at) = (self.silly_names.new_name(), Instant::now());
        let moved = self.move_name(caller, node, (&dir.handle, name), (&dir.handle, &hidden.1));
        if moved.as_ref().err().is_none_or(|error| *error == Errno::EINTR) {
            self.silly_names.add(hidden, node, (dir, caller.who), open_state, moved.is_ok());
        }
        let [change, _] = moved?;
        dir.freshness.lock().apply_own_change(&change, sent_at);
        Ok(())
    }

    /// Gives an open file a `.nfs` name, and then runs `replace`, which renames another file onto
    /// `name`.
    pub fn replace_open_file(
        &self,
        caller: Caller,
        dir: &Arc<Node>,
        name: &[u8],
        node: &Arc<Node>,
        open_state: &mut OpenState,
        replace: impl FnOnce(Caller) -> Result<()>,
    ) -> Result<()> {
        let (hidden, sent_at) = (self.silly_names.new_name(), Instant::now());
        let (own, hidden_name) = ((&dir.handle, name), (&dir.handle, &*hidden.1));
        let refusals = [Errno::EPERM, Errno::EACCES, Errno::EOPNOTSUPP, Errno::EMLINK];
        match self.link(caller, node, hidden_name) {
            // The `.nfs` name is a second link, so other clients never find `name` absent.
            Ok(change) => {
                dir.freshness.lock().apply_own_change(&change, sent_at);
                self.silly_names.add(hidden, node, (dir, caller.who), open_state, true);
                // An interrupted rename may still take effect, so the file then keeps its `.nfs` name.
                replace(caller).inspect_err(|error| {
                    if *error != Errno::EINTR {
                        self.remove_silly_name(caller, open_state);
                    }
                })
            }
            Err(error) if error == Errno::EINTR => {
                self.silly_names.add(hidden, node, (dir, caller.who), open_state, false);
                Err(error)
            }
            // Another client has removed it, so there is nothing to keep.
            Err(error) if error == Errno::ESTALE || error == Errno::ENOENT => replace(caller),
            // The server refuses the link, so rename the file aside, as Linux's client does. Other
            // clients can then find `name` absent for a moment.
            Err(error) if refusals.contains(&error.errno()) => {
                // Stopping between the two renames would leave the file with no name that lasts.
                let caller = caller.uninterruptible();
                self.move_name(caller, node, own, hidden_name)?;
                replace(caller)
                    .inspect_err(|_| drop(self.move_name(caller, node, hidden_name, own)))?;
                self.silly_names.add(hidden, node, (dir, caller.who), open_state, true);
                Ok(())
            }
            Err(error) => Err(error),
        }
    }

    /// Removes a file's `.nfs` name, if it has one. If that fails, the unmount tries again.
    pub fn remove_silly_name(&self, caller: Caller, open_state: &mut OpenState) {
        if let Some(number) = open_state.silly_name.take() {
            open_state.may_be_stale = true;
            self.discard_now_or_later(caller, number);
        }
    }

    pub fn discard_now_or_later(&self, caller: Caller, number: u64) {
        if self.discard(caller, number).is_err_and(|error| error == Errno::EINTR) {
            self.unfinished.closes.lock().push(Close::SillyName(number));
        }
    }

    pub fn remove_all_silly_names(&self, caller: Caller) {
        let numbers: Vec<_> = self.silly_names.by_number.lock().keys().copied().collect();
        numbers.into_iter().for_each(|number| drop(self.discard(caller, number)));
    }

    fn discard(&self, caller: Caller, number: u64) -> Result<()> {
        let Some(silly) = self.silly_name(number) else {
            return Ok(());
        };
        let _busy = caller.lock(&silly.busy)?;
        self.locate(caller, &silly)?;
        let ((dir, keeper), sent_at) = (silly.dir.lock().clone(), Instant::now());
        match as_either(caller, &keeper, |user| {
            self.remove_name(user, (&dir.handle, &silly.name), false)
        }) {
            Ok((change, _)) => dir.freshness.lock().apply_own_change(&change, sent_at),
            Err(error) if error == Errno::ENOENT || error == Errno::ESTALE => {}
            Err(error) => return Err(error),
        }
        set_has_silly_name(&silly.node, false);
        self.silly_names.by_number.lock().remove(&number);
        Ok(())
    }

    /// Moves the `.nfs` names in `dir`, which is about to be removed, to `parent`. If one cannot be
    /// moved, the removal fails with ENOTEMPTY.
    pub fn move_silly_names_up(
        &self,
        caller: Caller,
        dir: &Arc<Node>,
        parent: &Arc<Node>,
    ) -> Result<()> {
        let is_inside = |silly: &&Arc<SillyName>| Arc::ptr_eq(&silly.dir.lock().0, dir);
        let inside: Vec<_> =
            self.silly_names.by_number.lock().values().filter(is_inside).cloned().collect();
        for silly in inside {
            let _busy = caller.lock(&silly.busy)?;
            if !self.locate(caller, &silly)? || !Arc::ptr_eq(&silly.dir.lock().0, dir) {
                continue;
            }
            let (from, to) = ((&dir.handle, &*silly.name), (&parent.handle, &*silly.name));
            let keeper = silly.dir.lock().1.clone();
            match as_either(caller, &keeper, |user| self.move_name(user, &silly.node, from, to)) {
                Ok((_, mover)) => *silly.dir.lock() = (Arc::clone(parent), mover),
                Err(error) if error == Errno::EINTR => {
                    *silly.maybe_in.lock() = Some((Arc::clone(parent), caller.who.clone()));
                    return Err(error);
                }
                Err(_) => {}
            }
        }
        Ok(())
    }
}
