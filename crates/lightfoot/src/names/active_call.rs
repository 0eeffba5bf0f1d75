//! One call's access to a filesystem, during which the back end may be called and the caller may block.

use super::children::Shard;
use super::observers::Notice;
use super::superblock::RenameLock;
use super::target::CallTarget;
use super::{Entry, Name, Superblock};
use crate::backend::{Call, Caller, Credentials, Writes, refuses_to_wait};
use crate::node::{DynBackend, MountedBackend, Node, NodeLock};
use crate::sync::{Gate, Held, Idea, Pass, Shared, pin};
use crate::types::{Access, Errno, Packed, Result, Rights, Timestamp};

/// A call in progress on one filesystem. It is counted in a [`Gate`], so a forced unmount waits for it.
/// When dropped, it leaves the gate and then announces the call's events.
pub(crate) struct ActiveCall<'a> {
    pub(crate) sb: &'a Superblock,
    pub(crate) call: Call<'a>,
    pub(crate) driver: &'a dyn DynBackend,
    pub(super) mounted: Held<'a, MountedBackend>,
    _pass: Pass<'a>,
    notice: Notice<'a>,
}

/// What a name was found to lead to.
pub(crate) struct Child {
    pub(crate) entry: Shared<Entry>,
    /// The node's attributes came with this very lookup, so this call may use them whatever their lease.
    pub(crate) is_current: bool,
}

impl<'a> ActiveCall<'a> {
    /// EIO if the gate is closed. EAGAIN if the call could wait for a server and the thread refuses to; nothing has
    /// been changed by then.
    #[inline(always)]
    pub(crate) fn new(
        sb: Held<'a, Superblock>,
        gate: &'a Gate,
        caller: &'a Caller,
    ) -> Result<ActiveCall<'a>> {
        if sb.protocol.is_remote && refuses_to_wait() {
            return Err(Errno::EAGAIN.into());
        }
        ActiveCall::through(gate, sb, gate, caller)
    }

    /// Starts a call through a mount whose `gate` is closed. The call enters the back end's own gate
    /// instead, so it is EIO only if the back end is shut down, or cannot be used after a fork.
    pub(crate) fn aborted(
        sb: Held<'a, Superblock>,
        gate: &'a Gate,
        caller: &'a Caller,
    ) -> Result<ActiveCall<'a>> {
        ActiveCall::through(&Superblock::mounted(sb).get().gate, sb, gate, caller)
    }

    #[inline(always)]
    fn through(
        entrance: &'a Gate,
        sb: Held<'a, Superblock>,
        gate: &'a Gate,
        caller: &'a Caller,
    ) -> Result<ActiveCall<'a>> {
        sb.check_creator()?;
        let pass = entrance.enter(sb.call_length).ok_or(Errno::EIO)?;
        let mounted = Superblock::mounted(sb);
        let call = Call { caller, gate, fresh: false, by_name: false };
        let driver = MountedBackend::driver(mounted);
        let notice = sb.get().observers.notice();
        Ok(ActiveCall { sb: sb.get(), call, driver, mounted, _pass: pass, notice })
    }

    #[inline(always)]
    pub(super) fn note_change(&self, node: &Node) {
        self.notice.add(|| self.sb.file_event(node));
    }

    #[inline(always)]
    pub(super) fn note_name(&self, dir: &Shared<Entry>, name: &[u8]) {
        self.notice.add(|| self.sb.name_event(dir, name));
    }

    /// Ends the lease of a node's attributes, and tells those who cache on top.
    pub(crate) fn expire(&self, node: &Node) {
        self.note_change(node);
        self.mounted.expire(node);
    }

    /// Tells the back end whether a name led to the node.
    #[inline]
    pub(crate) fn by_name(mut self, by_name: bool) -> ActiveCall<'a> {
        self.call.by_name = by_name;
        self
    }

    #[inline]
    pub(crate) fn credentials(&self) -> &'a Credentials {
        &self.call.caller.credentials
    }

    #[inline]
    pub(crate) fn traits(&self) -> &'a crate::backend::Traits {
        &self.mounted.get().traits
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.mounted.now()
    }

    #[inline(always)]
    pub(crate) fn target<'t>(&'t self, entry: &'t Shared<Entry>) -> CallTarget<'t> {
        CallTarget::new(self, entry.held())
    }

    /// The target of `open`, `read` or `close`.
    #[inline(always)]
    pub(crate) fn read_target<'t>(&'t self, entry: &'t Shared<Entry>) -> CallTarget<'t> {
        CallTarget::for_reading(self, entry.held())
    }

    /// The wait can be [interrupted](Call::interruption).
    #[inline(always)]
    pub(crate) fn lock_node<'n>(&self, node: &'n Node) -> Result<NodeLock<'n>, Errno> {
        node.lock_within(self.call.gate).ok_or_else(|| self.call.interruption())
    }

    /// The wait can be [interrupted](Call::interruption).
    pub(crate) fn lock_renames(&self) -> Result<RenameLock<'a>, Errno> {
        self.sb.lock_renames_within(self.call.gate).ok_or_else(|| self.call.interruption())
    }

    /// What `name` leads to in `dir`. With `fresh`, whatever is cached is disregarded.
    pub(crate) fn lookup(
        &self,
        dir: &Shared<Entry>,
        name: &[u8],
        fresh: bool,
    ) -> Result<Option<Child>> {
        if dir.is_removed() {
            return Ok(None);
        }
        if !dir.is_dir() {
            return Err(Errno::ENOTDIR.into());
        }
        let name = self.name(name);
        name.check_len()?;
        if let Some(cache) = &self.sb.cache {
            return cache.lookup(self, dir, &name, fresh);
        }
        let shard = dir.shard_for(&name);
        let ticket = shard.seq.begin();
        let found = (!Idea::SharedLookups.is_off()).then(|| resident_child(shard, &name)).flatten();
        let entry = match found.filter(|_| shard.seq.validate(ticket)) {
            Some(entry) => entry,
            None => {
                let lock = dir.node().lock_name(name.stripe(), Some(self.call.gate));
                let _lock = lock.ok_or_else(|| self.call.interruption())?;
                resident_child(dir.shard_for(&name), &name).flatten()
            }
        };
        Ok(entry.map(|entry| Child { entry, is_current: true }))
    }

    #[inline(always)]
    pub(crate) fn name<'n>(&self, name: &'n [u8]) -> Name<'n> {
        Name::new(name, &self.sb.keys)
    }

    /// The attributes of `entry`'s node, from the back end if their lease has ended.
    #[inline(always)]
    pub(crate) fn attributes(&self, entry: &Shared<Entry>) -> Result<Packed> {
        match entry.node().leased() {
            Some(leased) if !leased.holds(&pin()) => self.fetch_attributes(entry),
            _ => Ok(entry.node().attributes()),
        }
    }

    /// The same, as far as a permission check needs them.
    #[inline(always)]
    pub(crate) fn rights(&self, entry: &Shared<Entry>) -> Result<Rights> {
        if self.sb.is_resident() { Ok(entry.node().rights()) } else { self.leased_rights(entry) }
    }

    #[inline(never)]
    fn leased_rights(&self, entry: &Shared<Entry>) -> Result<Rights> {
        Ok(self.attributes(entry)?.rights())
    }

    /// The attributes to base a change on. A back end that reaches by path is asked afresh.
    #[inline(always)]
    pub(crate) fn exact_attributes(&self, entry: &Shared<Entry>) -> Result<Packed> {
        if self.sb.protocol.reaches_by_path() {
            self.fetch_attributes(entry)
        } else {
            self.attributes(entry)
        }
    }

    /// The attributes that say which set-id bits a write clears.
    pub(crate) fn attributes_for_write(&self, entry: &Shared<Entry>) -> Result<Packed> {
        if self.sb.protocol.writes == Writes::Behind {
            Ok(entry.node().attributes())
        } else {
            self.exact_attributes(entry)
        }
    }

    /// The attributes of `entry`'s node, whatever their lease.
    pub(crate) fn fetch_attributes(&self, entry: &Shared<Entry>) -> Result<Packed> {
        if self.sb.is_resident() {
            return Ok(entry.node().attributes());
        }
        let target = self.target(entry);
        match self.driver.attributes(&self.call, target.arg()) {
            Ok((attributes, lease)) => {
                target.refresh(&attributes, lease);
                Ok(Packed::new(&attributes))
            }
            // The back end cannot reach a file that has lost its name, but a handle still can.
            Err(error) if error == Errno::ESTALE && entry.is_detached() && !self.call.by_name => {
                Ok(entry.node().attributes())
            }
            Err(error) => Err(error),
        }
    }

    /// What a back end that checks access allows the caller.
    pub(crate) fn backend_access(&self, entry: &Shared<Entry>) -> Result<Access> {
        let (leased, credentials) = (entry.node().leased(), self.credentials());
        let guard = pin();
        let known = leased.and_then(|leased| leased.verdict(credentials, &guard));
        if let Some((allowed, _)) = known.filter(|(_, lease)| lease.is_valid()) {
            return Ok(allowed);
        }
        drop(guard);
        let target = self.target(entry);
        let (allowed, lease) = self.driver.access(&self.call, target.arg())?;
        if let Some(leased) = leased {
            leased.keep_verdict(credentials, (allowed, lease), target.arg().ticket);
        }
        Ok(allowed)
    }
}

/// Takes a reference to the entry for `name`, or gives `Some(None)` if there is none. The outer `None`
/// means that the entry found was removed meanwhile.
#[inline(always)]
pub(super) fn resident_child(shard: &Shard, name: &Name) -> Option<Option<Shared<Entry>>> {
    let guard = pin();
    match shard.find(name, &guard) {
        Some(entry) => entry.try_share().map(Some),
        None => Some(None),
    }
}
