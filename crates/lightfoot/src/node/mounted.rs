//! A back end and its nodes. Unless it is resident, there is one node for each id.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::mem;
use std::ops::Deref;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::AcqRel;

use super::driver::erase;
use super::order::{self, Rank, Ranked};
use super::{DynBackend, Leased, Node, Refreshed, body};
use crate::backend::{Backend, Found, Lease, NodeId, Refusing, Traits};
use crate::sync::{
    Anchor, Creator, Edge, Gate, Held, Inheritance, Last, Length, Mutex, MutexGuard, NumberHash,
    Object, Padded, Private, Shared,
};
use crate::types::{
    Attributes, Clock, CoarseClock, Errno, Error, Metadata, Packed, Result, Timestamp, Unmount,
};

const SHARDS: usize = 16;

/// A back end while it is mounted, with the map of its nodes.
pub(crate) struct MountedBackend {
    pub(crate) traits: Traits,
    pub(crate) creator: Creator,
    dev: u64,
    driver: Private<Box<dyn DynBackend>>,
    /// Counts the calls that no mount's gate counts, such as releasing a node. Shutting down closes and
    /// drains it.
    pub(crate) gate: Gate,
    known: Option<Box<NodeMap>>,
}

/// A cached back end's nodes by id, like Linux's inode hash table, and its counter of tickets.
struct NodeMap {
    tickets: Padded<AtomicU64>,
    shards: [Padded<Mutex<Shard>>; SHARDS],
}

#[derive(Default)]
struct Shard {
    nodes: HashMap<NodeId, Anchor<Node>, NumberHash>,
    /// The latest ticket of any node that was dropped from this shard. An answer with an older ticket may
    /// predate a change to that node, so its attributes get no lease.
    forgotten: u64,
}

impl Object for MountedBackend {
    fn last_user_gone(&self, last: &mut Last) {
        let driver = last.take(&self.driver);
        if self.creator.refusal().is_some() {
            mem::forget(driver);
        }
    }
}

/// The core's node for a back end's [`Found`].
pub(crate) struct Adopted {
    pub(crate) node: NodeUse,
    pub(crate) name_lease: Lease,
    pub(crate) attributes: Refreshed,
}

/// Whether calls into the back end run only the library's own code, and do no I/O.
fn never_blocks(traits: &Traits) -> bool {
    traits.in_memory.is_some() && traits.clock.is_none() || traits.protocol.is_anonymous()
}

impl MountedBackend {
    pub(crate) fn new<B: Backend>(backend: B, dev: u64) -> Anchor<MountedBackend> {
        let mut traits = backend.traits();
        traits.in_memory.take_if(|promiser| *promiser != TypeId::of::<B>());
        let known = (!traits.protocol.is_resident()).then(|| {
            Box::new(NodeMap { tickets: Padded(AtomicU64::new(1)), shards: Default::default() })
        });
        let inheritance =
            if never_blocks(&traits) { Inheritance::Always } else { Inheritance::IfIdle };
        let creator = traits.creator.unwrap_or(Creator::here(inheritance));
        let driver = Private::new(match creator.refusal() {
            None => erase(backend),
            // It was inherited through a fork before being mounted. Even asking it for its root could hang.
            Some(reason) => {
                mem::forget(backend);
                erase(Refusing(Error::with_reason(Errno::EIO, reason)))
            }
        });
        Anchor::new(MountedBackend { traits, creator, dev, driver, gate: Gate::new(), known })
    }

    #[inline]
    pub(crate) fn driver(this: Held<'_, MountedBackend>) -> &dyn DynBackend {
        &**this.get().driver.get(this)
    }

    /// How long a call into the back end may take.
    pub(crate) fn call_length(&self) -> Length {
        if never_blocks(&self.traits) { Length::Short } else { Length::Long }
    }

    #[inline]
    pub(crate) fn now(&self) -> Timestamp {
        match &self.traits.clock {
            Some(clock) => clock.now(),
            None => CoarseClock.now(),
        }
    }

    /// Takes a [ticket](super::leased), which orders the back end's answers and changes. A resident back
    /// end needs none, and gets 0.
    #[inline]
    pub(crate) fn ticket(&self) -> u64 {
        self.known.as_ref().map_or(0, |known| known.tickets.fetch_add(1, AcqRel))
    }

    /// Finds or makes the core's node for `found`, which was asked for with `ticket`, like Linux's `iget`.
    /// If it `is_new`, the file was made just now, so any known node with its id is a deleted file whose
    /// number was reused.
    #[inline(always)]
    pub(crate) fn adopt<N: Send + Sync + 'static>(
        this: Held<'_, MountedBackend>,
        found: Found<N>,
        ticket: u64,
        is_new: bool,
    ) -> Adopted {
        let Found { node: state, attributes, generation, link, name_lease, attribute_lease } =
            found;
        let mut outcome = Refreshed { kept: true, rights_changed: false };
        let Some(known) = &this.known else {
            let node = NodeUse(Some(body::build(this, state, &attributes, None, link)));
            return Adopted { node, name_lease, attributes: outcome };
        };

        let id = NodeId { ino: attributes.ino, generation };
        let mut shard = known.shard(id);
        // A node of another type or target has merely been given the same number.
        let same = shard.nodes.get(&id).filter(|node| {
            !is_new
                && node.file_type() == attributes.file_type
                && node.link().zip(link.as_ref()).is_none_or(|(old, new)| old.is(new))
        });
        if let Some(node) = same.map(|node| Shared::clone(node)) {
            drop(shard);
            if let Some(leased) = node.leased() {
                outcome = leased.refresh(&node, Packed::new(&attributes), attribute_lease, ticket);
            }
            return Adopted { node: NodeUse(Some(node)), name_lease, attributes: outcome };
        }

        outcome.kept = ticket > shard.forgotten;
        let lease = if outcome.kept { attribute_lease } else { Lease::NEVER };
        let node =
            body::build(this, state, &attributes, Some(Leased::new(id, lease, ticket)), link);
        let displaced = shard.nodes.insert(id, node.clone().into());
        drop(shard);
        drop(displaced);
        Adopted { node: NodeUse(Some(node)), name_lease, attributes: outcome }
    }

    /// Frees the id of a node that has lost its last name, for a new file to take.
    pub(crate) fn forget(&self, node: &Shared<Node>) {
        if let (Some(known), Some(leased)) = (&self.known, node.leased()) {
            let mut shard = known.shard(leased.id);
            let mapped = shard.maps(leased.id, node).then(|| shard.remove(leased.id));
            drop(shard);
            drop(mapped);
        }
    }

    /// Ends the lease of a node's attributes.
    pub(crate) fn expire(&self, node: &Node) {
        if let Some(leased) = node.leased() {
            leased.settle(node, None, self.ticket(), |_| ());
        }
    }

    /// Ends the lease of every node's attributes, and of those still on their way.
    pub(crate) fn expire_all(&self) {
        for shard in self.known.iter().flat_map(|known| &known.shards) {
            let mut shard = order::lock(Rank::Map, || shard.lock());
            shard.forgotten = self.ticket();
            shard.nodes.values().for_each(|node| self.expire(node));
        }
    }

    #[inline(always)]
    pub(super) fn release<N: 'static>(this: Held<'_, MountedBackend>, state: N, node: &Node) {
        if this.creator.refusal().is_some() {
            return mem::forget(state);
        }
        // A tmpfs does nothing at shutdown, so it can take a release at any time and needs no gate.
        let pass = this.traits.in_memory.is_none().then(|| this.gate.enter(Length::Long));
        if pass.as_ref().is_none_or(Option::is_some) {
            let last = Metadata { packed: node.attributes(), dev: this.dev };
            MountedBackend::driver(this).release(&mut Some(state), &last);
        }
    }

    /// Shuts the back end down. Nodes that are still in use are later dropped without being released to it.
    pub(crate) fn shut_down(this: Held<'_, MountedBackend>, how: Unmount) -> Result<()> {
        for shard in this.known.iter().flat_map(|known| &known.shards) {
            let nodes = mem::take(&mut shard.lock().nodes);
            drop(nodes);
        }
        this.gate.close();
        this.gate.drain();
        MountedBackend::driver(this).shutdown(how)
    }
}

impl NodeMap {
    fn shard(&self, id: NodeId) -> Ranked<MutexGuard<'_, Shard>> {
        order::lock(Rank::Map, || self.shards[id.ino as usize % SHARDS].lock())
    }
}

impl Shard {
    fn maps(&self, id: NodeId, node: &Shared<Node>) -> bool {
        self.nodes.get(&id).is_some_and(|mapped| mapped.peek() == node.peek())
    }

    fn remove(&mut self, id: NodeId) -> Option<Anchor<Node>> {
        let node = self.nodes.remove(&id)?;
        self.forgotten = self.forgotten.max(node.leased().map_or(0, Leased::as_of));
        Some(node)
    }
}

/// A reference to a node on behalf of a name. With the last of them, the node leaves the map.
pub(crate) struct NodeUse(Option<Shared<Node>>);

impl NodeUse {
    #[inline]
    pub(crate) fn new(node: Shared<Node>) -> NodeUse {
        NodeUse(Some(node))
    }

    /// A new regular file of a resident back end, whose node is `state`.
    #[inline(always)]
    pub(crate) fn resident_file<N: Send + Sync + 'static>(
        state: N,
        attributes: &Attributes,
    ) -> NodeUse {
        NodeUse(Some(body::resident_file(state, attributes)))
    }

    /// Turns this into an entry's edge. When that edge is cut, wrap the reference in a `NodeUse` again, so
    /// that the node can leave the map.
    #[inline]
    pub(crate) fn into_edge(mut self) -> Option<Edge<Node>> {
        self.0.take().map(Edge::new)
    }

    /// Drops the reference while its entry, which was in `dir`, is being finalized. A resident file does
    /// not point to its back end, so it is released to that of `dir`.
    #[inline(always)]
    pub(crate) fn leave(mut self, dir: Option<Held<'_, Node>>, ending: &Last) {
        if let Some(node) = self.0.take_if(|node| node.leased().is_none()) {
            node.drop_with(ending, |node, last| {
                let mounted = dir.and_then(|dir| Some(dir.get().body.mounted()?.held(dir)));
                node.body.release(last, node, mounted);
            });
        }
    }

    #[cold]
    fn leave_map(node: Shared<Node>, id: NodeId) {
        let Some(mounted) = node.body.mounted() else { return };
        let mounted = mounted.held(node.held()).share();
        let Some(known) = &mounted.known else { return };
        let mut shard = known.shard(id);
        if shard.maps(id, &node) {
            // Drop it under the lock, so that of several users that leave at once, the last sees that only
            // the map's reference remains.
            drop(node);
            let unused = shard.nodes[&id].peek().try_kill().then(|| shard.remove(id));
            drop(shard);
            drop(unused);
        } else {
            drop(shard);
            drop(node);
        }
    }
}

impl Deref for NodeUse {
    type Target = Shared<Node>;

    #[inline]
    fn deref(&self) -> &Shared<Node> {
        self.0.as_ref().expect("only dropping empties it")
    }
}

impl Drop for NodeUse {
    #[inline]
    fn drop(&mut self) {
        if let Some(node) = self.0.take()
            && let Some(id) = node.leased().map(|leased| leased.id)
        {
            NodeUse::leave_map(node, id);
        }
    }
}

/// A back end's state as the type that it has.
#[inline]
pub(super) fn downcast<T: 'static>(state: &dyn Any) -> Result<&T> {
    // Calls that take two nodes have checked that they share a mount.
    Ok(state.downcast_ref().ok_or(Errno::EXDEV)?)
}
