//! The state as a run of frames, each one change: its length, its digest and its steps.

use std::borrow::Borrow;
use std::collections::HashSet;

use super::wire::Wire;
use crate::fs::overlay::stamp::digest;
use crate::fs::overlay::state::{Op, State};
use crate::names::is_valid_name;

const HEADER: usize = 16;

pub(super) fn frame<T: Wire>(steps: impl IntoIterator<Item = impl Borrow<T>>) -> Vec<u8> {
    let mut bytes = vec![0; HEADER];
    steps.into_iter().for_each(|step| step.borrow().put(&mut bytes));
    let (header, steps) = bytes.split_at_mut(HEADER);
    header.copy_from_slice(
        [steps.len() as u64, digest(0, steps)].map(u64::to_le_bytes).as_flattened(),
    );
    bytes
}

/// A frame with no steps. It says that all before it had reached storage, so that a bad frame there
/// is damage, and not what a crash has left.
pub(super) fn seal() -> Vec<u8> {
    frame::<Op>([] as [Op; 0])
}

/// The steps of the next frame; `Err` if it is all there but does not match its digest.
pub(super) fn next<'a>(input: &mut &'a [u8]) -> Option<Result<&'a [u8], ()>> {
    let [len, sum] = [input.split_off(..8)?, input.split_off(..8)?]
        .map(|bytes| bytes.try_into().map(u64::from_le_bytes));
    let steps = input.split_off(..usize::try_from(len.ok()?).ok()?)?;
    Some(if sum.ok()? == digest(0, steps) { Ok(steps) } else { Err(()) })
}

/// The state after every whole frame, since a crash may leave a part of the last. `None` if the
/// journal is damaged.
pub(super) fn replay(mut input: &[u8]) -> Option<State> {
    let mut first = next(&mut input)?.ok()?;
    let Op::Settings(settings) = Op::take(&mut first)? else { return None };
    let (mut state, mut steps) = (State::empty(settings), first);
    let seal = seal();
    loop {
        while !steps.is_empty() {
            state.apply(Op::take(&mut steps)?);
        }
        let rest = input;
        steps = match next(&mut input) {
            Some(Ok(steps)) => steps,
            Some(Err(())) if next(&mut input).is_some_and(|after| after.is_ok()) => return None,
            _ if rest.windows(HEADER).any(|bytes| bytes == seal) => return None,
            _ => break,
        };
    }
    for ino in state.unreachable() {
        state.removal(ino).collect::<Vec<_>>().into_iter().for_each(|op| state.apply(op));
    }
    is_sound(&state).then_some(state)
}

/// Whether every reference leads somewhere, and none in a circle.
fn is_sound(state: &State) -> bool {
    let (root, record) = (state.settings.root, |ino| state.records.get(&ino));
    let is_dir = |ino| record(ino).is_some_and(|record| record.attributes.file_type.is_dir());
    let (mut named, mut rooted) = (HashSet::from([root]), HashSet::from([root]));
    let has_root = record(root).is_some_and(|record| record.generation == 0 && !record.is_whole());
    has_root
        && is_dir(root)
        && state.last_ino < 1 << 63
        && state.records.iter().all(|(&ino, own)| {
            let (mut way, mut at) = (Vec::new(), ino);
            while own.origin.is_some() && !rooted.contains(&at) {
                match record(at).and_then(|record| record.origin.as_ref()) {
                    Some((parent, name))
                        if is_dir(*parent)
                            && is_valid_name(name)
                            && way.len() < state.records.len() =>
                    {
                        way.push(std::mem::replace(&mut at, *parent));
                    }
                    _ => return false,
                }
            }
            rooted.extend(way);
            own.attributes.ino == ino
                && (!own.has_data || own.attributes.file_type.is_file())
                && state.slots(ino).all(|(name, slot)| {
                    let fits = |(ino, file_type)| {
                        record(ino).is_some_and(|record| record.attributes.file_type == file_type)
                            && (!is_dir(ino) || named.insert(ino))
                    };
                    is_dir(ino)
                        && is_valid_name(name)
                        && slot.origin.is_none_or(|ino| record(ino).is_some())
                        && slot.node.is_none_or(fits)
                })
        })
}
