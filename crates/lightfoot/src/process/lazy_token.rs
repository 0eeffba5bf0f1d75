//! A token that is made only once somebody takes a lease on it, so that tasks which /proc never
//! looks at pay nothing for it.

use crate::backend::{Lease, Token};

/// Keep it under the same lock as the data that it guards, so that no lease is given out during a change.
#[derive(Default)]
pub(crate) struct LazyToken(Option<Token>);

impl LazyToken {
    /// Returns `lease`, limited so that the next [`LazyToken::end`] revokes it.
    pub(crate) fn cover(&mut self, lease: Lease) -> Lease {
        lease.until(self.0.get_or_insert_default())
    }

    /// Revokes every lease that was given out so far.
    #[inline]
    pub(crate) fn end(&mut self) {
        self.0.take().inspect(Token::revoke);
    }
}
