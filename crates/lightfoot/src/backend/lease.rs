//! How long an answer holds. A lease is data: the walk checks it without calling the back end.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::sync::{Object, Shared, VersionSet, Versioned};
use crate::types::Deadline;

/// How long the core may reuse an answer: until a deadline, and while no [`Token`] is revoked.
#[derive(Clone)]
pub struct Lease {
    pub(crate) deadline: Deadline,
    pub(crate) tokens: Option<Shared<Tokens>>,
}

impl Lease {
    /// The answer serves only the call that asked.
    pub const NEVER: Lease = Lease { deadline: Deadline::PAST, tokens: None };
    /// The answer holds until a change through lightfoot, or an invalidation, says otherwise.
    pub const FOREVER: Lease = Lease { deadline: Deadline::NONE, tokens: None };
    /// The lease of an answer that was invalidated. Unlike [`Lease::NEVER`], it does not suggest that the
    /// next answer will be uncacheable too.
    pub(crate) const VOID: Lease = Lease { deadline: Deadline::VOID, tokens: None };

    /// Holds for at most `span` from now, so take it *before* asking the source. The clock is
    /// coarse: it may end up to 10 ms early.
    pub fn lasting(span: Duration) -> Lease {
        Lease { deadline: Deadline::after(span), tokens: None }
    }

    /// Also ends when `token` is revoked.
    pub fn until(self, token: &Token) -> Lease {
        let tokens = Tokens(self.each_token().chain([token]).cloned().collect());
        Lease { deadline: self.deadline, tokens: Some(Shared::new(tokens)) }
    }

    /// Also ends when `other` does.
    pub fn and(self, other: &Lease) -> Lease {
        let is_new = |token: &&Token| !self.each_token().any(|own| Arc::ptr_eq(&own.0, &token.0));
        let tokens = match self.tokens.is_some() && other.each_token().any(|token| is_new(&token)) {
            true => Some(Shared::new(Tokens(
                self.each_token().chain(other.each_token().filter(is_new)).cloned().collect(),
            ))),
            false => self.tokens.or_else(|| other.tokens.clone()),
        };
        Lease { deadline: self.deadline.min(other.deadline), tokens }
    }

    /// Rebuilds a lease from the deadline and tokens that the core has stored, or gives [`Lease::NEVER`] if
    /// it has ended.
    pub(crate) fn stored(deadline: Deadline, tokens: Option<&Tokens>) -> Lease {
        let tokens = tokens.map(|tokens| Shared::new(Tokens(tokens.0.clone())));
        Some(Lease { deadline, tokens }).filter(Lease::is_valid).unwrap_or(Lease::NEVER)
    }

    fn each_token(&self) -> impl Iterator<Item = &Token> {
        self.tokens.iter().flat_map(|tokens| tokens.0.iter())
    }

    /// For how long it is sure to hold: [`Duration::MAX`] for ever, and not at all if a token could
    /// end it.
    pub fn remaining(&self) -> Duration {
        if self.tokens.is_some() { Duration::ZERO } else { self.deadline.remaining() }
    }

    /// Whether it still holds.
    pub fn is_valid(&self) -> bool {
        !self.deadline.has_passed() && self.tokens.as_ref().is_none_or(|tokens| tokens.hold())
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease").field("is_valid", &self.is_valid()).finish()
    }
}

/// Ends any number of leases at once. Clones are the same token.
#[derive(Clone)]
pub struct Token(Arc<Versioned>);

impl Token {
    /// A token that is not revoked.
    pub fn new() -> Token {
        Token(Arc::new(Versioned::new()))
    }

    /// No call that starts after this returns uses an answer that was leased under this token.
    pub fn revoke(&self) {
        self.0.close();
    }

    /// Whether [`Token::revoke`] was called.
    pub fn is_revoked(&self) -> bool {
        self.0.is_closed()
    }
}

impl Default for Token {
    fn default() -> Token {
        Token::new()
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").field("is_revoked", &self.is_revoked()).finish()
    }
}

/// The tokens of one lease. Revoking any of them ends it.
pub(crate) struct Tokens(Box<[Token]>);

impl Object for Tokens {}

impl Tokens {
    pub(crate) fn hold(&self) -> bool {
        !self.0.iter().any(Token::is_revoked)
    }

    /// Adds these tokens to `versions`, so that revoking one invalidates the set. False if one is revoked
    /// already, or the set is full.
    pub(crate) fn include_in(&self, versions: &mut VersionSet) -> bool {
        self.0.iter().all(|token| versions.include(&token.0))
    }
}

/// A token that is made only when a lease first needs it, so that whatever nobody leases costs nothing.
///
/// Keep it under the same lock as the data that it guards, so that no lease is given out during a change.
#[derive(Default)]
pub(crate) struct LazyToken(Option<Box<(Token, Lease)>>);

impl LazyToken {
    /// A lease that holds until the next [`LazyToken::revoke`].
    pub(crate) fn lease(&mut self) -> &Lease {
        let fresh = || {
            let token = Token::new();
            Box::new((token.clone(), Lease::FOREVER.until(&token)))
        };
        &self.0.get_or_insert_with(fresh).1
    }

    /// Returns `lease`, limited so that the next [`LazyToken::revoke`] ends it too.
    pub(crate) fn cover(&mut self, lease: Lease) -> Lease {
        lease.and(self.lease())
    }

    /// Ends every lease that was given out so far.
    #[inline]
    pub(crate) fn revoke(&mut self) {
        self.0.take().inspect(|made| made.0.revoke());
    }
}
