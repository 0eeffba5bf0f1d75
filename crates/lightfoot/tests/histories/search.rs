//! Finding an order of all calls' steps that explains a history.

use std::collections::HashSet;

use crate::model::{Call, Outcome, Tree, Walk};

/// `start` and `end` are ticks of a counter that all threads share.
#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub call: Call,
    pub outcome: Outcome,
    pub start: u64,
    pub end: u64,
}

/// Whether the threads' calls can have led from `before` to `after`. A call that started after another
/// had ended comes after it.
pub fn is_legal(before: &Tree, threads: &[Vec<Record>], after: &Tree) -> bool {
    let mut pending = vec![(before.clone(), vec![(0, Walk::START); threads.len()])];
    let mut seen = HashSet::new();
    while let Some((tree, places)) = pending.pop() {
        let unfinished = || {
            threads
                .iter()
                .zip(&places)
                .enumerate()
                .filter_map(|(thread, (all, place))| Some((thread, all.get(place.0)?)))
        };
        let Some(first_end) = unfinished().map(|(_, record)| record.end).min() else {
            if tree == *after {
                return true;
            }
            continue;
        };
        for (thread, record) in unfinished().filter(|(_, record)| record.start < first_end) {
            let (mut tree, mut places) = (tree.clone(), places.clone());
            match tree.step(record.call, &mut places[thread].1) {
                None => {}
                Some(outcome) if outcome == record.outcome => {
                    places[thread] = (places[thread].0 + 1, Walk::START)
                }
                Some(_) => continue,
            }
            let next = (tree, places);
            pending.extend(seen.insert(next.clone()).then_some(next));
        }
    }
    false
}

mod tests {
    use lightfoot::Errno;

    use super::*;
    use crate::model::ROOT;

    fn tree(name: u8) -> Tree {
        Tree([((ROOT, name), 2)].into())
    }

    /// While `a` is renamed to `b`, from tick 1 to `end`, another thread looks at these at ticks 3 and 5.
    fn may_see(sights: [(&'static str, bool); 2], end: u64) -> bool {
        let rename = Record { call: Call::Rename("a", "b"), outcome: Ok(None), start: 1, end };
        let looks = sights.into_iter().zip([3, 5]).map(|((path, is_there), start)| {
            let outcome = if is_there { Ok(Some(2)) } else { Err(Errno::ENOENT) };
            Record { call: Call::Stat(path), outcome, start, end: start + 1 }
        });
        is_legal(&tree(b'a'), &[vec![rename], looks.collect()], &tree(b'b'))
    }

    #[test]
    fn a_rename_is_one_step_within_its_call() {
        assert!(may_see([("a", true), ("b", true)], 9));
        assert!(!may_see([("a", true), ("b", true)], 2));
        assert!(!may_see([("b", true), ("a", true)], 9));
        assert!(!may_see([("a", false), ("b", false)], 9));
        assert!(!is_legal(&tree(b'a'), &[], &tree(b'b')));
    }
}
