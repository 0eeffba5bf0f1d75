//! A token that is made only once somebody takes a lease on it, so that tasks which /proc never
//! looks at pay nothing for it.

use crate::backend::{Lease, Token};

/// It stands under the lock of what it vouches for.
#[derive(Default)]
pub(crate) struct LazyToken(Option<Token>);

impl LazyToken {
    /// Makes `lease` end with the next [`LazyToken::end`].
    pub(crate) fn cover(&mut self, lease: Lease) -> Lease {
        lease.until(self.0.get_or_insert_default())
    }

    #[inline]
    pub(crate) fn end(&mut self) {
        self.0.take().inspect(Token::revoke);
    }
}
