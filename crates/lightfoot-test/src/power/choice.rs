//! Choosing which changes have reached the disk.
//!
//! The steps are visited from the last to the first, so that each one that is kept can insist on the earlier ones
//! that it cannot overtake.

use std::collections::HashSet;
use std::ops::Range;

use super::log::{Change, Ino, Step};

/// The unit that a disk writes whole.
const SECTOR: u64 = 512;

#[derive(PartialEq)]
pub(super) enum Fate {
    Kept,
    Lost,
    /// Only some of a write was kept: these ranges of the file, and perhaps its new length.
    Torn {
        parts: Vec<Range<u64>>,
        has_length: bool,
    },
}

/// How likely each kind of change is to be kept.
#[derive(Clone, Copy)]
struct Odds {
    names: f32,
    data: f32,
    lengths: f32,
    attributes: f32,
}

impl Odds {
    fn of(seed: u64, random: &mut fastrand::Rng) -> Odds {
        let all = |names, rest| Odds { names, data: rest, lengths: rest, attributes: rest };
        // Even odds alone would hardly ever lose just one of many changes, or keep just one.
        let mut any = || [0.0, 0.1, 0.5, 0.5, 0.9, 1.0][random.u32(..6) as usize];
        match seed {
            0 => all(0.0, 0.0),
            1 => all(1.0, 1.0),
            2 => all(1.0, 0.0),
            3 => all(0.0, 1.0),
            _ => Odds { names: any(), data: any(), lengths: any(), attributes: any() },
        }
    }
}

/// What the later steps that are kept insist on.
#[derive(Default)]
struct Needed {
    steps: HashSet<usize>,
    /// A sector is written with all that it has in the cache.
    sectors: HashSet<(Ino, u64)>,
    /// The files all of whose earlier changes of length are kept.
    lengths: HashSet<Ino>,
    /// The files whose earlier truncations and punches are kept, as their data is written after them.
    cuts: HashSet<Ino>,
    attributes: HashSet<Ino>,
}

/// The fate of each of `steps`, if the power is cut after the last.
pub(super) fn choose(steps: &[Step], seed: u64) -> Vec<Fate> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (odds, mut needed) = (Odds::of(seed, &mut random), Needed::default());
    let mut fate_of = |(index, step): (usize, &Step)| {
        let is_durable = step.is_durable(steps.len());
        let mut keeps = |is_needed: bool, odds: f32| is_durable || is_needed || random.f32() < odds;
        let is_kept = match &step.change {
            Change::Names(_) => keeps(needed.steps.contains(&index), odds.names),
            // Whatever it follows was synced with it.
            Change::Write { .. } if is_durable => true,
            &Change::Write { ino, offset, ref data, grows } => {
                return needed.tear(ino, offset..offset + data.len() as u64, grows, odds, keeps);
            }
            Change::Resize(ino, _) | Change::Punch(ino, _) => {
                let is_kept =
                    keeps(needed.lengths.contains(ino) || needed.cuts.contains(ino), odds.lengths);
                needed.lengths.extend(is_kept.then_some(ino));
                is_kept
            }
            Change::Attributes(ino, _) | Change::Xattr(ino, ..) => {
                let is_kept = keeps(needed.attributes.contains(ino), odds.attributes);
                needed.attributes.extend(is_kept.then_some(ino));
                is_kept
            }
            Change::Sync(..) | Change::SyncAll => true,
        };
        needed.steps.extend(step.follows.iter().filter(|_| is_kept));
        if is_kept { Fate::Kept } else { Fate::Lost }
    };
    let mut fates: Vec<_> = steps.iter().enumerate().rev().map(&mut fate_of).collect();
    fates.reverse();
    fates
}

impl Needed {
    fn tear(
        &mut self,
        ino: Ino,
        bytes: Range<u64>,
        grows: bool,
        odds: Odds,
        mut keeps: impl FnMut(bool, f32) -> bool,
    ) -> Fate {
        let has_length = grows && keeps(self.lengths.contains(&ino), odds.lengths);
        let mut parts = Vec::<Range<u64>>::new();
        for sector in bytes.start / SECTOR..bytes.end.div_ceil(SECTOR) {
            if keeps(self.sectors.contains(&(ino, sector)), odds.data) {
                self.sectors.insert((ino, sector));
                let part = bytes.start.max(sector * SECTOR)..bytes.end.min((sector + 1) * SECTOR);
                match parts.last_mut() {
                    Some(last) if last.end == part.start => last.end = part.end,
                    _ => parts.push(part),
                }
            }
        }
        self.lengths.extend(has_length.then_some(ino));
        self.cuts.extend((!parts.is_empty()).then_some(ino));
        match &parts[..] {
            [whole] if *whole == bytes && has_length == grows => Fate::Kept,
            [] if !has_length => Fate::Lost,
            _ => Fate::Torn { parts, has_length },
        }
    }
}
