//! The kinds of line in a patch, and where the lines go.

use std::io;

/// What a line of a patch is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PatchLine {
    /// A line about a whole file, such as `diff --git` or `---`.
    FileHeader,
    /// A line that starts with `@@`.
    HunkHeader,
    /// A line that both versions have.
    Context,
    /// A line that starts with `+`.
    Added,
    /// A line that starts with `-`.
    Removed,
    /// Binary data, or the note about a missing newline.
    Other,
}

/// Takes each line of a patch, without its newline.
pub type Sink<'a> = &'a mut dyn FnMut(PatchLine, &[u8]) -> io::Result<()>;
