//! Keeping an open file alive under a `.nfs` name, as the server knows nothing of opens.
//!
//! This mount's own such names are left out of its listings and link counts, and moved out of a
//! directory that it removes, so that its users see what they would on a local filesystem.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use lightfoot::{Credentials, Errno, Result};
use parking_lot::Mutex;

use crate::client::Client;
use crate::node::Node;
use crate::open::Users;
use crate::rpc::{Caller, is_refusal};

pub struct KeptFiles {
    prefix: String,
    last_number: AtomicU64,
    by_number: Mutex<HashMap<u64, Arc<Kept>>>,
}

struct Kept {
    name: Vec<u8>,
    node: Arc<Node>,
    /// Held while the name is moved or removed, which is after the node's users.
    turn: Mutex<()>,
    /// The directory that has the name, and a user who could change it.
    home: Mutex<(Arc<Node>, Credentials)>,
}

impl KeptFiles {
    pub fn new() -> KeptFiles {
        let (last_number, by_number) = Default::default();
        KeptFiles { prefix: format!(".nfs{:016x}", fastrand::u64(..)), last_number, by_number }
    }

    pub fn hides(&self, name: &[u8]) -> bool {
        name.starts_with(self.prefix.as_bytes())
    }

    fn new_name(&self) -> (u64, Vec<u8>) {
        let number = self.last_number.fetch_add(1, Relaxed);
        (number, format!("{}{number:08x}", self.prefix).into())
    }

    fn add(
        &self,
        (number, name): (u64, Vec<u8>),
        node: &Arc<Node>,
        home: (&Arc<Node>, &Credentials),
        users: &mut Users,
    ) {
        let home = Mutex::new((Arc::clone(home.0), home.1.clone()));
        let kept = Kept { name, node: Arc::clone(node), turn: Mutex::new(()), home };
        self.by_number.lock().insert(number, Arc::new(kept));
        users.kept_as = Some(number);
        set_kept(node, true);
    }
}

fn set_kept(node: &Node, is_kept: bool) {
    let mut freshness = node.freshness.lock();
    freshness.is_kept = is_kept;
    freshness.touch();
}

/// Runs `act` as `other`, and as the caller if the server refuses that.
fn as_either<T>(
    caller: Caller,
    other: &Credentials,
    act: impl Fn(Caller) -> Result<T>,
) -> Result<(T, Credentials)> {
    match act(caller.acting_as(other)) {
        Err(error) if is_refusal(&error) => Ok((act(caller)?, caller.who.clone())),
        result => Ok((result?, other.clone())),
    }
}

impl Client {
    /// Takes `name` away from an open file.
    pub fn keep_by_rename(
        &self,
        caller: Caller,
        dir: &Arc<Node>,
        name: &[u8],
        node: &Arc<Node>,
        users: &mut Users,
    ) -> Result<()> {
        let (hidden, asked) = (self.kept.new_name(), Instant::now());
        let [change, _] =
            self.move_name(caller, node, (&dir.handle, name), (&dir.handle, &hidden.1))?;
        dir.freshness.lock().follow(&change, asked);
        self.kept.add(hidden, node, (dir, caller.who), users);
        Ok(())
    }

    /// Keeps an open file through `replace`, which gives its `name` to another.
    pub fn keep_through(
        &self,
        caller: Caller,
        dir: &Arc<Node>,
        name: &[u8],
        node: &Arc<Node>,
        users: &mut Users,
        replace: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (hidden, asked) = (self.kept.new_name(), Instant::now());
        let (own, aside) = ((&dir.handle, name), (&dir.handle, &*hidden.1));
        let refusals = [Errno::EPERM, Errno::EACCES, Errno::EOPNOTSUPP, Errno::EMLINK];
        match self.link(caller, node, aside) {
            // With a second link, the name is never absent.
            Ok(change) => {
                dir.freshness.lock().follow(&change, asked);
                self.kept.add(hidden, node, (dir, caller.who), users);
                replace().inspect_err(|_| self.let_go(caller, users))
            }
            // Another client has removed it, so there is nothing to keep.
            Err(error) if error == Errno::ESTALE || error == Errno::ENOENT => replace(),
            // As on Linux's client, other clients can then find the name absent for a moment.
            Err(error) if refusals.contains(&error.errno()) => {
                self.move_name(caller, node, own, aside)?;
                replace().inspect_err(|_| drop(self.move_name(caller, node, aside, own)))?;
                self.kept.add(hidden, node, (dir, caller.who), users);
                Ok(())
            }
            Err(error) => Err(error),
        }
    }

    /// Removes a file's `.nfs` name, if it has one. If that fails, the unmount tries again.
    pub fn let_go(&self, caller: Caller, users: &mut Users) {
        if let Some(number) = users.kept_as.take() {
            users.is_doubted = true;
            let _ = self.discard(caller, number);
        }
    }

    pub fn let_all_go(&self, caller: Caller) {
        let numbers: Vec<_> = self.kept.by_number.lock().keys().copied().collect();
        numbers.into_iter().for_each(|number| drop(self.discard(caller, number)));
    }

    fn discard(&self, caller: Caller, number: u64) -> Result<()> {
        let Some(kept) = self.kept.by_number.lock().get(&number).cloned() else { return Ok(()) };
        let _turn = caller.lock(&kept.turn)?;
        let ((dir, keeper), asked) = (kept.home.lock().clone(), Instant::now());
        match as_either(caller, &keeper, |user| {
            self.remove_name(user, (&dir.handle, &kept.name), false)
        }) {
            Ok((change, _)) => dir.freshness.lock().follow(&change, asked),
            Err(error) if error == Errno::ENOENT || error == Errno::ESTALE => {}
            Err(error) => return Err(error),
        }
        set_kept(&kept.node, false);
        self.kept.by_number.lock().remove(&number);
        Ok(())
    }

    /// Clears `dir`, which is about to be removed. What cannot be moved makes that ENOTEMPTY.
    pub fn move_kept_files(
        &self,
        caller: Caller,
        dir: &Arc<Node>,
        parent: &Arc<Node>,
    ) -> Result<()> {
        let is_inside = |kept: &&Arc<Kept>| Arc::ptr_eq(&kept.home.lock().0, dir);
        let inside: Vec<_> =
            self.kept.by_number.lock().values().filter(is_inside).cloned().collect();
        for kept in inside {
            let _turn = caller.lock(&kept.turn)?;
            let (from, to) = ((&dir.handle, &*kept.name), (&parent.handle, &*kept.name));
            let keeper = kept.home.lock().1.clone();
            if let Ok((_, mover)) =
                as_either(caller, &keeper, |user| self.move_name(user, &kept.node, from, to))
            {
                *kept.home.lock() = (Arc::clone(parent), mover);
            }
        }
        Ok(())
    }
}
