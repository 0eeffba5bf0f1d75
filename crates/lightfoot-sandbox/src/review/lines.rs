//! Comparing two texts line by line, and writing the differences as hunks.
//!
//! The texts are compared through a window of lines, so this takes little more memory than the
//! texts themselves.

use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

use super::patch_line::{PatchLine, Sink};

/// How many lines of each text are compared at once.
const WINDOW: usize = 1 << 15;
/// After this time, the rest of a file is compared only roughly. The result is still a correct
/// patch.
const SEARCH_TIME: Duration = Duration::from_secs(2);
const CONTEXT: usize = 3;
/// This bounds a hunk's memory. Further replacements are joined to the last, together with the
/// unchanged lines between them.
const MAX_REPLACEMENTS: usize = 1 << 15;

/// Whole lines of the old text, and those of the new one that replace them. Both are ranges of bytes.
pub type Replacement = [Range<usize>; 2];

/// Only a line feed ends a line, as for git.
pub fn lines(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}

fn len<'a>(lines: impl IntoIterator<Item = &'a [u8]>) -> usize {
    lines.into_iter().map(<[u8]>::len).sum()
}

/// Calls `take` with each difference between the old and the new text, in order.
pub fn each_replacement(
    texts: [&[u8]; 2],
    mut take: impl FnMut(Replacement) -> io::Result<()>,
) -> io::Result<()> {
    let (deadline, mut at) = (Instant::now() + SEARCH_TIME, [0; 2]);
    let [old, new] = texts;
    let same_end = len(lines(old)
        .rev()
        .zip(lines(new).rev())
        .take_while(|(old, new)| old == new)
        .map(|both| both.0));
    let texts = texts.map(|text| &text[..text.len() - same_end]);
    loop {
        let [old, new] = [0, 1].map(|side| &texts[side][at[side]..]);
        let same_start =
            len(lines(old).zip(lines(new)).take_while(|(old, new)| old == new).map(|both| both.0));
        at = at.map(|at| at + same_start);
        let window =
            [old, new].map(|rest| lines(&rest[same_start..]).take(WINDOW).collect::<Vec<_>>());
        if window.iter().all(Vec::is_empty) {
            return Ok(());
        }
        let mut steps =
            capture_diff_slices_deadline(Algorithm::Myers, &window[0], &window[1], Some(deadline));
        // The lines after the window's last match may match lines beyond the window, so they are
        // compared again in the next round.
        let last_match = steps.iter().rposition(|step| step.tag() == DiffTag::Equal);
        let is_cut = window.iter().any(|lines| lines.len() == WINDOW);
        steps.truncate(
            last_match
                .filter(|&last| {
                    is_cut
                        && steps[last].old_range().end.max(steps[last].new_range().end) > WINDOW / 8
                })
                .map_or(steps.len(), |last| last + 1),
        );
        for (tag, old, new) in steps.iter().map(|step| step.as_tag_tuple()) {
            let end = [
                at[0] + len(window[0][old].iter().copied()),
                at[1] + len(window[1][new].iter().copied()),
            ];
            (tag != DiffTag::Equal).then(|| take([at[0]..end[0], at[1]..end[1]])).transpose()?;
            at = end;
        }
    }
}

/// Groups replacements that are near each other into hunks.
struct Hunks<'a> {
    texts: [&'a [u8]; 2],
    replacements: Vec<Replacement>,
    /// For each text, a byte offset and the number of lines before it, so that no line is counted
    /// twice.
    counted: [(usize, usize); 2],
    output: Sink<'a>,
}

/// Writes the differences in the unified format.
pub fn write_hunks(texts: [&[u8]; 2], output: Sink) -> io::Result<()> {
    let mut hunks = Hunks { texts, replacements: Vec::new(), counted: [(0, 0); 2], output };
    each_replacement(texts, |next| hunks.add(next))?;
    hunks.flush()
}

impl Hunks<'_> {
    fn add(&mut self, next: Replacement) -> io::Result<()> {
        let is_full = self.replacements.len() >= MAX_REPLACEMENTS;
        match self.replacements.last_mut() {
            Some(last)
                if lines(&self.texts[0][last[0].end..next[0].start]).nth(2 * CONTEXT).is_some() =>
            {
                self.flush()?
            }
            Some(last) if is_full || last[0].end == next[0].start => {
                (last[0].end, last[1].end) = (next[0].end, next[1].end);
                return Ok(());
            }
            _ => {}
        }
        self.replacements.push(next);
        Ok(())
    }

    /// A hunk header's `START,COUNT` for a range of bytes in one of the texts.
    fn position(&mut self, side: usize, range: Range<usize>) -> String {
        let (text, (offset, before)) = (self.texts[side], &mut self.counted[side]);
        (*offset, *before) = (range.start, *before + lines(&text[*offset..range.start]).count());
        match lines(&text[range]).count() {
            0 => format!("{before},0"),
            1 => format!("{}", *before + 1),
            count => format!("{},{count}", *before + 1),
        }
    }

    fn write(&mut self, mark: u8, kind: PatchLine, text: &[u8]) -> io::Result<()> {
        let mut marked = vec![mark];
        for line in lines(text) {
            marked.truncate(1);
            marked.extend(line.strip_suffix(b"\n").unwrap_or(line));
            (self.output)(kind, &marked)?;
            if !line.ends_with(b"\n") {
                (self.output)(PatchLine::Other, b"\\ No newline at end of file")?;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let (replacements, [old, new]) = (std::mem::take(&mut self.replacements), self.texts);
        let Some((first, last)) = replacements.first().zip(replacements.last()) else {
            return Ok(());
        };
        let before = len(lines(&old[..first[0].start]).rev().take(CONTEXT));
        let after = len(lines(&old[last[0].end..]).take(CONTEXT));
        let [from, to] = [0, 1]
            .map(|side| self.position(side, first[side].start - before..last[side].end + after));
        (self.output)(PatchLine::HunkHeader, format!("@@ -{from} +{to} @@").as_bytes())?;
        let mut at = first[0].start - before;
        for [removed, added] in &replacements {
            self.write(b' ', PatchLine::Context, &old[at..removed.start])?;
            self.write(b'-', PatchLine::Removed, &old[removed.clone()])?;
            self.write(b'+', PatchLine::Added, &new[added.clone()])?;
            at = removed.end;
        }
        self.write(b' ', PatchLine::Context, &old[at..at + after])
    }
}
