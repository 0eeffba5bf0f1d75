//! The part of a node whose type varies: the back end's state, a lease, a link's target.
//!
//! It is stored inline, so that a node is one allocation and a plain file pays for no extras. A resident
//! file does not even point to its [`MountedBackend`]: to release the file, its last entry finds the back
//! end through the parent directory.

use std::any::Any;
use std::sync::atomic::AtomicU8;

use once_cell::race::OnceBox;

use super::{LEASED, Leased, MountedBackend, Node, Small, Stripes};
use crate::backend::{CallerText, JumpTarget, Link};
use crate::sync::{Counted, Edge, Held, Last, LongMutex, MAX_ALIGN, Private, SeqCell, Shared};
use crate::types::{Attributes, Packed};

/// Access to a node's optional parts, with their types erased.
pub(crate) trait Body: Send + Sync + 'static {
    fn state<'a>(&'a self, node: Held<'a, Node>) -> &'a dyn Any;
    fn mounted(&self) -> Option<&Edge<MountedBackend>>;
    fn stripes(&self) -> Option<&OnceBox<Stripes>>;
    fn leased(&self) -> Option<&Leased>;
    fn link(&self) -> Option<LinkRef<'_>>;
    /// Releases the state to the node's own back end, or to `mounted` if the node does not point to one.
    fn release(&self, last: &mut Last, node: &Node, mounted: Option<Held<MountedBackend>>);
}

/// A link's target, borrowed from its node.
#[derive(Clone, Copy)]
pub(crate) enum LinkRef<'a> {
    Text(&'a [u8]),
    Caller(CallerText),
    Jump(&'a Edge<dyn JumpTarget>),
}

impl LinkRef<'_> {
    pub(super) fn is(&self, link: &Link) -> bool {
        match (*self, link) {
            (LinkRef::Text(known), Link::Text(text)) => known == text,
            (LinkRef::Caller(known), Link::Caller(text)) => known == *text,
            (LinkRef::Jump(known), Link::Jump(jump)) => known.address() == jump.0.peek().address(),
            _ => false,
        }
    }
}

enum StoredLink {
    Text(Box<[u8]>),
    Caller(CallerText),
    Jump(Edge<dyn JumpTarget>),
}

/// A part that a kind of node has or lacks, at no cost in space if it lacks it.
trait Part<T>: Send + Sync + 'static {
    fn get(&self) -> Option<&T>;
}

impl<T> Part<T> for () {
    fn get(&self) -> Option<&T> {
        None
    }
}

impl<T: Send + Sync + 'static> Part<T> for (T,) {
    fn get(&self) -> Option<&T> {
        Some(&self.0)
    }
}

/// A back end's state: inline, unless it needs more alignment than a node may have.
trait State: Send + Sync + 'static {
    type Inner: 'static;
    fn as_any(&self) -> &dyn Any;
    fn into_inner(self) -> Self::Inner;
}

impl<N: Send + Sync + 'static> State for (N,) {
    type Inner = N;

    fn as_any(&self) -> &dyn Any {
        &self.0
    }

    fn into_inner(self) -> N {
        self.0
    }
}

impl<N: Send + Sync + 'static> State for Box<N> {
    type Inner = N;

    fn as_any(&self) -> &dyn Any {
        &**self
    }

    fn into_inner(self) -> N {
        *self
    }
}

/// The one implementation of [`Body`]. The fields are in this order so that the lease is next to the
/// attributes that it covers.
#[repr(C)]
struct Parts<N, A, L, S, D> {
    leased: A,
    link: L,
    mounted: S,
    stripes: D,
    state: Private<N>,
}

impl<N, A, L, S, D> Body for Parts<N, A, L, S, D>
where
    N: State,
    A: Part<Leased>,
    L: Part<StoredLink>,
    S: Part<Edge<MountedBackend>>,
    D: Part<OnceBox<Stripes>>,
{
    fn state<'a>(&'a self, node: Held<'a, Node>) -> &'a dyn Any {
        self.state.get(node).as_any()
    }

    fn mounted(&self) -> Option<&Edge<MountedBackend>> {
        self.mounted.get()
    }

    fn stripes(&self) -> Option<&OnceBox<Stripes>> {
        self.stripes.get()
    }

    fn leased(&self) -> Option<&Leased> {
        self.leased.get()
    }

    fn link(&self) -> Option<LinkRef<'_>> {
        Some(match self.link.get()? {
            StoredLink::Text(text) => LinkRef::Text(text),
            StoredLink::Caller(text) => LinkRef::Caller(*text),
            StoredLink::Jump(target) => LinkRef::Jump(target),
        })
    }

    fn release(&self, last: &mut Last, node: &Node, mounted: Option<Held<MountedBackend>>) {
        if let Some(StoredLink::Jump(target)) = self.link.get() {
            last.cut(target);
        }
        let own = self.mounted.get().map(|own| last.cut(own));
        let state = last.take(&self.state).into_inner();
        node.drop_acls();
        if node.has_extensions() {
            node.drop_extensions();
        }
        if let Some(mounted) = own.as_ref().map(Shared::held).or(mounted) {
            MountedBackend::release(mounted, state, node);
        }
    }
}

#[inline(always)]
pub(super) fn build<N: Send + Sync + 'static>(
    mounted: Held<'_, MountedBackend>,
    state: N,
    attributes: &Attributes,
    leased: Option<Leased>,
    link: Option<Link>,
) -> Shared<Node> {
    if align_of::<N>() <= MAX_ALIGN {
        assemble(mounted, (state,), attributes, leased, link)
    } else {
        assemble(mounted, Box::new(state), attributes, leased, link)
    }
}

#[inline(always)]
fn assemble(
    mounted: Held<'_, MountedBackend>,
    state: impl State,
    attributes: &Attributes,
    leased: Option<Leased>,
    link: Option<Link>,
) -> Shared<Node> {
    let link = link.filter(|_| !attributes.file_type.is_dir()).map(|link| match link {
        Link::Text(text) => StoredLink::Text(text.into()),
        Link::Caller(text) => StoredLink::Caller(text),
        Link::Jump(jump) => StoredLink::Jump(Edge::new(jump.0)),
    });
    let mounted = || (Edge::new(mounted.share()),);
    match (leased, link) {
        (None, _) if attributes.file_type.is_dir() => {
            with(state, attributes, (), (), mounted(), (OnceBox::new(),))
        }
        (None, None) => with(state, attributes, (), (), (), ()),
        (None, Some(link)) => with(state, attributes, (), (link,), (), ()),
        (Some(leased), None) => with(state, attributes, (leased,), (), mounted(), ()),
        (Some(leased), Some(link)) => with(state, attributes, (leased,), (link,), mounted(), ()),
    }
}

#[inline(always)]
fn with(
    state: impl State,
    attributes: &Attributes,
    leased: impl Part<Leased>,
    link: impl Part<StoredLink>,
    mounted: impl Part<Edge<MountedBackend>>,
    stripes: impl Part<OnceBox<Stripes>>,
) -> Shared<Node> {
    let flags = AtomicU8::new(if leased.get().is_some() { LEASED } else { 0 });
    let small = Small { lock: LongMutex::new(()), file_type: attributes.file_type, flags };
    let boxed: Box<Counted<Node>> = Counted::boxed(Node {
        attributes: SeqCell::with(Packed::new(attributes).0, small),
        body: Parts { leased, link, mounted, stripes, state: Private::new(state) },
    });
    boxed.into()
}

#[inline(always)]
pub(super) fn resident_file<N: Send + Sync + 'static>(
    state: N,
    attributes: &Attributes,
) -> Shared<Node> {
    with((state,), attributes, (), (), (), ())
}
