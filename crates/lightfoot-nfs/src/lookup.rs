//! From a name to a node.

use std::sync::Arc;
use std::time::Instant;

use lightfoot::Result;
use lightfoot::backend::{Attributes, Found, Inode, Lease, Link, Lookup};

use crate::client::Client;
use crate::node::Node;
use crate::rpc::Caller;
use crate::wire::reply::{self, Object};
use crate::wire::request::{self, Place};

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
        let asked = Instant::now();
        let reply = self.call(caller, request::lookup((&dir.handle, name)))?;
        let (object, dir_attributes) = reply::lookup(&mut reply.results())?;
        self.report(dir, dir_attributes, asked);
        let lease = self.name_lease(&dir, dir_attributes.as_ref(), asked);
        Ok(match object {
            Some(object) => Lookup::Found(self.complete(caller, object, lease, asked)?),
            None => Lookup::Absent(lease),
        })
    }

    /// What the server has under a name, with no word to the cache.
    pub fn probe(&self, caller: Caller, place: Place) -> Result<Option<Object>> {
        Ok(reply::lookup(&mut self.call(caller, request::lookup(place))?.results())?.0)
    }

    /// For the names in a reply that showed `dir` with `attributes`.
    pub fn name_lease(&self, dir: &Node, attributes: Option<&Attributes>, asked: Instant) -> Lease {
        // Under one lock, so that old names never get the token of a newer state.
        let mut freshness = dir.freshness.lock();
        let is_latest = match attributes {
            Some(attributes) => freshness.observe(attributes, asked),
            None => !freshness.has_news_since(asked),
        };
        if is_latest { freshness.name_lease(&self.options.dir_leases, asked) } else { Lease::NEVER }
    }

    /// `attributes`, unless they may lack some of this client's own writes.
    pub fn usable(
        &self,
        node: &Node,
        attributes: Option<Attributes>,
        asked: Instant,
    ) -> Option<(Attributes, Lease)> {
        let freshness = node.freshness.lock();
        let attributes =
            attributes.filter(|_| !freshness.is_dirty && !freshness.was_touched_since(asked))?;
        drop(freshness);
        Some(self.describe(node, attributes, asked))
    }

    /// Asks for whatever the core needs that a reply has left out.
    pub fn complete(
        &self,
        caller: Caller,
        object: Object,
        name_lease: Lease,
        asked: Instant,
    ) -> Result<Found<Arc<Node>>> {
        let node = self.nodes.get(object.handle);
        let described = match self.usable(&node, object.attributes, asked) {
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
