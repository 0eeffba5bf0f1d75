//! How long what the server has said of a node is trusted.
//!
//! Replies arrive in any order, so each comes with the time at which it was asked for. One that
//! was asked for before the last news, and is older by the server's clock, is not believed.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use lightfoot::backend::{Attributes, Lease, Token};

use crate::wire::reply::{Change, Stamp};

#[derive(Default)]
pub struct Freshness {
    stamp: Option<Stamp>,
    /// When the stamp was learnt, or lost.
    since: Option<Instant>,
    /// What a directory's names are leased under. The lease is kept so that they share its memory.
    names: Option<(Token, Lease)>,
    /// Advances whenever data that was read may be out of date.
    pub version: u64,
    /// It has writes that are not committed, so the server's attributes may lag.
    pub is_dirty: bool,
    /// It has a `.nfs` name, which is not to be counted.
    pub is_kept: bool,
    /// When this client last changed it in a way that a reply on its way may not show.
    touched: Option<Instant>,
}

impl Freshness {
    /// Takes note of attributes, and returns whether they are the latest known.
    pub fn observe(&mut self, attributes: &Attributes, asked: Instant) -> bool {
        let stamp = Stamp::of(attributes);
        if self.stamp == Some(stamp) {
            return true;
        }
        if self.has_news_since(asked)
            && self.stamp.is_none_or(|known| stamp.changed < known.changed)
        {
            return false;
        }
        self.start_afresh(Some(stamp));
        true
    }

    /// Takes note of a change by this client. Names stay cached if nobody else had made one.
    pub fn follow(&mut self, change: &Change, asked: Instant) {
        match &change.after {
            Some(after) if change.before.is_some() && change.before == self.stamp => {
                (self.stamp, self.since) = (Some(Stamp::of(after)), Some(Instant::now()));
            }
            Some(after) => _ = self.observe(after, asked),
            None => self.start_afresh(None),
        }
    }

    fn start_afresh(&mut self, stamp: Option<Stamp>) {
        (self.stamp, self.since) = (stamp, Some(Instant::now()));
        self.version += 1;
        self.names.take().inspect(|(token, _)| token.revoke());
    }

    pub fn has_news_since(&self, asked: Instant) -> bool {
        self.since.is_some_and(|since| since > asked)
    }

    pub fn touch(&mut self) {
        self.touched = Some(Instant::now());
        self.version += 1;
    }

    pub fn was_touched_since(&self, asked: Instant) -> bool {
        self.touched.is_some_and(|touched| touched > asked)
    }

    /// As long as it has been seen unchanged, which like Linux's timeout doubles at each renewal.
    pub fn span(&self, spans: &RangeInclusive<Duration>) -> Duration {
        let unchanged = self.since.map_or(Duration::ZERO, |since| since.elapsed());
        unchanged.clamp(*spans.start(), *spans.end())
    }

    pub fn lease(&self, spans: &RangeInclusive<Duration>, asked: Instant) -> Lease {
        Lease::lasting(self.span(spans).saturating_sub(asked.elapsed()))
    }

    /// For a name in this directory: it also ends when the directory is seen to have changed.
    pub fn name_lease(&mut self, spans: &RangeInclusive<Duration>, asked: Instant) -> Lease {
        let lease = self.lease(spans, asked);
        let (_, until_changed) = self.names.get_or_insert_with(|| {
            let token = Token::new();
            let lease = Lease::FOREVER.until(&token);
            (token, lease)
        });
        lease.and(until_changed)
    }
}
