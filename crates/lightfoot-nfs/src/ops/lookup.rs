//! LOOKUP and READLINK: from a name to a node, with leases for the name and for its attributes.

use std::sync::Arc;
use std::time::Instant;

use lightfoot::Result;
use lightfoot::backend::{Attributes, Found, Inode, Lease, Link, Lookup};

use crate::client::Client;
use crate::node::Node;
use crate::rpc::Caller;
use crate::wire::reply::{self, Object};
use crate::wire::request::{self, DirOpArgs};

pub fn found(
    node: Arc<Node>,
    (attributes, lease): (Attributes, Lease),
    name_lease: Lease,
) -> Found<Arc<Node>> {
    let link = node.target.get().filter(|_| attributes.file_type.is_symlink());
    let (link, generation) = (link.map(|target| Link::Text(target.to_vec())), node.generation());
    let found =
        Found::new(node, attributes, name_lease).attribute_lease(lease).generation(generation);
    link.into_iter().fold(found, Found::link)
}

impl Client {
    pub fn lookup(
        &self,
        caller: Caller,
        dir: Inode<Arc<Node>>,
        name: &[u8],
    ) -> Result<Lookup<Arc<Node>>> {
        let sent_at = Instant::now();
        let reply = self.call(caller, request::lookup((&dir.handle, name)))?;
        let (object, dir_attributes) = reply::lookup(&mut reply.results())?;
        self.report(dir, dir_attributes, sent_at);
        let lease = self.name_lease(&dir, dir_attributes.as_ref(), sent_at);
        Ok(match object {
            Some(object) => Lookup::Found(self.complete(caller, object, lease, sent_at)?),
            None => Lookup::Absent(lease),
        })
    }

    /// Looks a name up on the server without updating any cache.
    pub fn probe(&self, caller: Caller, entry: DirOpArgs) -> Result<Option<Object>> {
        Ok(reply::lookup(&mut self.call(caller, request::lookup(entry))?.results())?.0)
    }

    /// The lease for the names in a reply, given the attributes of `dir` in that same reply.
    pub fn name_lease(
        &self,
        dir: &Node,
        attributes: Option<&Attributes>,
        sent_at: Instant,
    ) -> Lease {
        // Check and lease under one lock, so that names from an old reply never get a newer token.
        let mut freshness = dir.freshness.lock();
        let is_latest = match attributes {
            Some(attributes) => freshness.observe(attributes, sent_at),
            None => !freshness.was_updated_since(sent_at),
        };
        if is_latest {
            freshness.name_lease(&self.options.dir_leases, sent_at)
        } else {
            Lease::NEVER
        }
    }

    /// `attributes` with their lease, or `None` if they may not show all of this client's own
    /// writes.
    pub fn trusted_attributes(
        &self,
        node: &Node,
        attributes: Option<Attributes>,
        sent_at: Instant,
    ) -> Option<(Attributes, Lease)> {
        let freshness = node.freshness.lock();
        let attributes =
            attributes.filter(|_| !freshness.is_dirty && !freshness.was_touched_since(sent_at))?;
        drop(freshness);
        Some(self.with_lease(node, attributes, sent_at))
    }

    /// Builds the result of a lookup, fetching the attributes or a symlink's target if they are
    /// missing.
    pub fn complete(
        &self,
        caller: Caller,
        object: Object,
        name_lease: Lease,
        sent_at: Instant,
    ) -> Result<Found<Arc<Node>>> {
        let node = self.nodes.get(object.handle);
        let described = match self.trusted_attributes(&node, object.attributes, sent_at) {
            Some(described) => described,
            None => self.fetch_attributes(caller, &node)?,
        };
        if described.0.file_type.is_symlink() {
            self.read_link(caller, &node)?;
        }
        Ok(found(node, described, name_lease))
    }

    pub fn read_link<'n>(&self, caller: Caller, link: &'n Node) -> Result<&'n [u8]> {
        if let Some(target) = link.target.get() {
            return Ok(target);
        }
        let target =
            reply::read_link(&mut self.call(caller, request::read_link(&link.handle))?.results())?;
        Ok(link.target.get_or_init(|| target.into()))
    }
}
