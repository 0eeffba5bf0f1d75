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
    /// The lines are folded, and so is each path before it is matched.
    folds_case: bool,
}

impl Patterns {
    pub(super) fn new(texts: &[Vec<u8>]) -> Patterns {
        let lines = texts.iter().flat_map(|text| gix_ignore::parse(text, false));
        Patterns { lines: lines.map(|line| line.0).collect(), ..Patterns::default() }
    }

    /// If the tree folds case, a pattern has to pick every spelling.
    pub(super) fn for_names(mut self, naming: Naming) -> Patterns {
        self.folds_case = naming.folds_case;
        for line in self.lines.iter_mut().filter(|_| naming.folds_case) {
            line.text = fold(&line.text).into_vec().into();
            line.first_wildcard_pos = line.text.iter().position(|byte| br"*?[\".contains(byte));
        }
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
        let folded = self.folds_case.then(|| fold(path));
        let (is_own, path) =
            (self.path.as_deref() == Some(path), folded.as_deref().unwrap_or(path));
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
        is_own || self.lines.iter().rfind(fits).is_some_and(|line| !line.is_negative())
    }

    /// Whether `path` or a directory above it is picked.
    pub(super) fn covers(&self, path: &[u8], is_dir: bool) -> bool {
        !self.is_empty()
            && (self.matches(path, is_dir) || ancestors(path).any(|dir| self.matches(dir, true)))
    }
}
