//! Paths picked as a `.gitignore` file picks them.

use gix_ignore::glob::pattern::Case;
use gix_ignore::glob::{Pattern, wildmatch};

use super::path::ancestors;

#[derive(Clone, Debug, Default)]
pub(crate) struct Patterns {
    lines: Vec<Pattern>,
    /// One more path that is picked, and that no `!` line can bring back. It is the directory of
    /// changes, if that lies in the lower tree.
    path: Option<Vec<u8>>,
}

impl Patterns {
    pub(super) fn new(texts: &[Vec<u8>]) -> Patterns {
        let lines = texts.iter().flat_map(|text| gix_ignore::parse(text, false));
        Patterns { lines: lines.map(|line| line.0).collect(), path: None }
    }

    #[cfg(target_os = "linux")]
    pub(super) fn add_path(&mut self, path: Option<Vec<u8>>) {
        self.path = path;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lines.is_empty() && self.path.is_none()
    }

    /// Whether `path`, which is relative, is itself picked.
    pub(super) fn matches(&self, path: &[u8], is_dir: bool) -> bool {
        let name_at = path.iter().rposition(|&byte| byte == b'/').map(|slash| slash + 1);
        let mode = wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
        let fits = |line: &&Pattern| {
            line.matches_repo_relative_path(
                path.into(),
                name_at,
                Some(is_dir),
                Case::Sensitive,
                mode,
            )
        };
        self.path.as_deref() == Some(path)
            || self.lines.iter().rfind(fits).is_some_and(|line| !line.is_negative())
    }

    /// Whether `path` or a directory above it is picked.
    pub(super) fn covers(&self, path: &[u8], is_dir: bool) -> bool {
        !self.is_empty()
            && (self.matches(path, is_dir) || ancestors(path).any(|dir| self.matches(dir, true)))
    }
}
