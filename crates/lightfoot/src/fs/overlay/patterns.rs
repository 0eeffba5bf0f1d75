//! Paths picked as a `.gitignore` file picks them.

use gix_ignore::glob::pattern::Case;
use gix_ignore::glob::{Pattern, wildmatch};

use super::path::ancestors;
use crate::types::{Naming, fold};

#[derive(Clone, Debug, Default)]
pub(crate) struct Patterns {
    lines: Vec<Pattern>,
    /// One more path that is picked, and that no `!` line can bring back. It is the directory of
    /// changes, if that lies in the lower tree.
    path: Option<Vec<u8>>,
    /// If the tree folds case: each line, folded. It is matched against the folded path.
    folded: Option<Vec<Pattern>>,
}

impl Patterns {
    pub(super) fn new(texts: &[Vec<u8>]) -> Patterns {
        let lines = texts.iter().flat_map(|text| gix_ignore::parse(text, false));
        Patterns { lines: lines.map(|line| line.0).collect(), ..Patterns::default() }
    }

    /// If the tree folds case, a pattern has to pick every spelling.
    pub(super) fn for_names(mut self, naming: Naming) -> Patterns {
        let folded = |line: &Pattern| {
            let text = fold(&line.text).into_vec();
            let first_wildcard_pos = text.iter().position(|byte| br"*?[\".contains(byte));
            Pattern { text: text.into(), first_wildcard_pos, ..*line }
        };
        self.folded = naming.folds_case.then(|| self.lines.iter().map(folded).collect());
        self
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
        let fits = |line: &Pattern, path: &[u8]| {
            let name_at = path.iter().rposition(|&byte| byte == b'/').map(|slash| slash + 1);
            let (case, mode) = (
                if self.folded.is_some() { Case::Fold } else { Case::Sensitive },
                wildmatch::Mode::NO_MATCH_SLASH_LITERAL,
            );
            line.matches_repo_relative_path(path.into(), name_at, Some(is_dir), case, mode)
        };
        // Folding can change how many bytes a wildcard has to match, so the line is tried as it is too.
        let folded = self.folded.as_ref().map(|lines| (lines, fold(path)));
        let picks = |&(at, line): &(usize, &Pattern)| {
            fits(line, path) || folded.as_ref().is_some_and(|(lines, path)| fits(&lines[at], path))
        };
        self.path.as_deref() == Some(path)
            || self.lines.iter().enumerate().rfind(picks).is_some_and(|line| !line.1.is_negative())
    }

    /// Whether `path` or a directory above it is picked.
    pub(super) fn covers(&self, path: &[u8], is_dir: bool) -> bool {
        !self.is_empty()
            && (self.matches(path, is_dir) || ancestors(path).any(|dir| self.matches(dir, true)))
    }
}
