//! Combining two sides' changes to an ACL, entry by entry.

use std::collections::BTreeMap;

use super::{Acl, Entry, MAX_ENTRIES, NO_ID, Tag};

type Entries = BTreeMap<(Tag, u32), u16>;

fn entries(acl: Option<&Acl>) -> Entries {
    // Of two entries for one user, Linux heeds the first.
    let all = acl.into_iter().flat_map(|acl| acl.0.iter().rev());
    all.map(|entry| ((entry.tag, entry.id), entry.allowed)).collect()
}

impl Acl {
    /// `theirs` with the changes that lead from `base` to `ours`. Where both sides have changed an entry,
    /// theirs stays. `our_mask` is given if the mode's bits for the group are to come from our side. They were
    /// meant as a mask, so the ACL may have to stay although they have removed it.
    pub(crate) fn merge(
        base: Option<&Acl>,
        ours: Option<&Acl>,
        theirs: Option<&Acl>,
        our_mask: Option<u16>,
    ) -> Option<Acl> {
        if theirs == base {
            return ours.cloned();
        }
        let [base, own, other] = [base, ours, theirs].map(entries);
        let mut merged = Entries::new();
        for key in own.keys().chain(other.keys()) {
            let side = if other.get(key) == base.get(key) { &own } else { &other };
            // An ACL cannot do without the entries that name nobody.
            let needed = || own.get(key).or(other.get(key)).filter(|_| key.1 == NO_ID);
            merged.extend(side.get(key).or_else(needed).map(|&allowed| (*key, allowed)));
        }
        if merged.len() > MAX_ENTRIES {
            return theirs.cloned();
        }
        let group = |side: &Entries| side.get(&(Tag::OwningGroup, NO_ID)).copied();
        let is_kept = merged.keys().any(|key| key.0.has_id())
            || match (ours, theirs) {
                (None, None) => false,
                (None, Some(_)) => group(&other) != group(&base),
                (Some(_), None) => {
                    our_mask.zip(group(&own)).is_some_and(|(mask, group)| mask & !group != 0)
                }
                (Some(_), Some(_)) => true,
            };
        let entry = |((tag, id), allowed)| Entry { tag, id, allowed };
        is_kept.then(|| Acl(merged.into_iter().map(entry).collect()))
    }

    /// The ACL without its entries for other users than `uid`, and for other groups than `gid`.
    pub(crate) fn naming_only(&self, (uid, gid): (u32, u32)) -> Acl {
        let stays = |entry: &&Entry| match entry.tag {
            Tag::User => entry.id == uid,
            Tag::Group => entry.id == gid,
            _ => true,
        };
        Acl(self.0.iter().filter(stays).copied().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_side_keeps_its_changes_and_theirs_win() {
        let acl = |named: &str| {
            (named != "none")
                .then(|| format!("u::rw,g::r,m::rw,o::-,{named}").parse::<Acl>().unwrap())
        };
        for [base, ours, theirs, merged] in [
            ["u:1:r", "u:1:r,u:2:r", "u:1:r,g:3:r", "u:1:r,u:2:r,g:3:r"],
            ["u:1:r,u:2:r", "u:1:r,u:2:r,u:3:r", "u:2:r", "u:2:r,u:3:r"],
            ["u:1:r", "u:1:rw", "u:1:-", "u:1:-"],
            ["u:1:r", "u:1:rw", "none", "none"],
            ["u:1:r", "none", "u:1:r,u:2:-", "u:2:-"],
            ["u:1:r", "u:1:r,u:2:r", "none", "u:2:r"],
            ["u:1:r", "none", "u:1:r", "none"],
            ["none", "none", "", ""],
            ["none", "u:1:r", "u:2:r", "u:1:r,u:2:r"],
        ] {
            let found =
                Acl::merge(acl(base).as_ref(), acl(ours).as_ref(), acl(theirs).as_ref(), None);
            assert_eq!(found, acl(merged), "{base} / {ours} / {theirs}");
        }
    }
}
