//! A tree of files as a value.

mod diff;

use std::collections::BTreeMap;
use std::fmt;

use lightfoot::{
    AsBytes, Errno, Error, FileType, Location, Permissions, Resolve, Result, Task, ToLocation,
};

use crate::quoted;

/// Names, contents, link targets and modes, held in memory. [`tree!`](crate::tree!) writes one down.
///
/// A path is relative to the top, and the directories above it are added with it. The methods that build a tree
/// panic if a path has a `..`, or lies below something that is no directory.
#[derive(Clone, Default)]
pub struct Tree(BTreeMap<Names, Node>);

/// A path. As a key, it sorts a directory just before its contents.
type Names = Vec<Vec<u8>>;

#[derive(Clone)]
struct Node {
    kind: Kind,
    /// `None` leaves it to the umask, and matches any mode.
    mode: Option<u32>,
}

#[derive(Clone, PartialEq)]
enum Kind {
    Directory,
    File(Vec<u8>),
    Symlink(Vec<u8>),
    /// With its device number.
    Special(FileType, u64),
}

/// A [`Tree`] as a literal.
///
/// ```
/// let version = 3;
/// let project = lightfoot_test::tree! {
///     "src": { "main.rs": "fn main() {}\n", "empty": {} },
///     "docs/version": (format!("{version}\n")),
///     "logo.png": b"\x89PNG",
///     "build.sh": "#!/bin/sh\n" mode 0o755,
///     "latest" -> "docs/version",
/// };
/// ```
///
/// A name or contents that is no literal goes in parentheses.
#[macro_export]
macro_rules! tree {
    (@add $tree:ident, $name:tt : { $($inside:tt)* }) => { $tree.subtree($name, $crate::tree! { $($inside)* }) };
    (@add $tree:ident, $name:tt : $contents:tt) => { $tree.file($name, $contents) };
    (@add $tree:ident, $name:tt -> $target:tt) => { $tree.symlink($name, $target) };
    ($($name:tt $sign:tt $value:tt $(mode $mode:literal)?),* $(,)?) => {{
        let tree = $crate::Tree::new();
        $(
            #[allow(unused_parens)]
            let tree = $crate::tree!(@add tree, $name $sign $value) $(.mode($name, $mode))?;
        )*
        tree
    }};
}

#[track_caller]
fn names(path: impl AsBytes) -> Names {
    let path = path.as_path_bytes();
    let names = path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."));
    let names: Names = names.map(Vec::from).collect();
    assert!(names.iter().all(|name| name != b".."), "{} has a `..`", quoted(path));
    names
}

fn at_path(what: &str, path: &[u8], error: Error) -> Error {
    let cause = error.reason().map(|reason| format!(": {reason}")).unwrap_or_default();
    Error::with_reason(error.errno(), format!("cannot {what} {}{cause}", quoted(path)))
}

impl Tree {
    /// With nothing in it.
    pub fn new() -> Tree {
        Tree::default()
    }

    #[track_caller]
    fn add(mut self, path: Names, node: Node) -> Tree {
        let text = || quoted(&path.join(&b'/'));
        assert!(!path.is_empty() || node.kind == Kind::Directory, "a file needs a name");
        for len in 1..=path.len() {
            let is_dir = len < path.len() || node.kind == Kind::Directory;
            let dir = Node { kind: Kind::Directory, mode: None };
            let known = self.0.entry(path[..len].to_vec()).or_insert(if is_dir {
                dir
            } else {
                node.clone()
            });
            assert!(
                (known.kind == Kind::Directory) == is_dir,
                "{} takes a file for a directory, or the reverse",
                text()
            );
            if len == path.len() {
                *known = Node { kind: node.kind.clone(), mode: node.mode.or(known.mode) };
            }
        }
        self
    }

    /// Adds a regular file, or replaces one.
    #[track_caller]
    pub fn file(self, path: impl AsBytes, contents: impl AsRef<[u8]>) -> Tree {
        self.add(names(path), Node { kind: Kind::File(contents.as_ref().to_vec()), mode: None })
    }

    /// Adds a symlink, or replaces one.
    #[track_caller]
    pub fn symlink(self, path: impl AsBytes, target: impl AsBytes) -> Tree {
        self.add(
            names(path),
            Node { kind: Kind::Symlink(target.as_path_bytes().to_vec()), mode: None },
        )
    }

    /// Adds a directory with `contents` in it.
    #[track_caller]
    pub fn subtree(self, path: impl AsBytes, contents: Tree) -> Tree {
        let top = names(path);
        let mut tree = self.add(top.clone(), Node { kind: Kind::Directory, mode: None });
        for (below, node) in contents.0 {
            tree = tree.add([&top[..], &below].concat(), node);
        }
        tree
    }

    /// Gives a file or a directory a mode. It panics if the tree has none at `path`.
    #[track_caller]
    pub fn mode(mut self, path: impl AsBytes, mode: u32) -> Tree {
        let node =
            self.0.get_mut(&names(&path)).filter(|node| !matches!(node.kind, Kind::Symlink(_)));
        let Some(node) = node else {
            panic!("{} is no file or directory", quoted(path.as_path_bytes()))
        };
        node.mode = Some(mode & 0o7777);
        self
    }

    /// Leaves `path` out, with all that is below it.
    #[track_caller]
    pub fn without(mut self, path: impl AsBytes) -> Tree {
        let top = names(path);
        self.0.retain(|path, _| !path.starts_with(&top));
        self
    }

    /// What is in `dir` now. No symlink below it is followed.
    ///
    /// # Errors
    /// The first that happens, with its path in the reason. ENAMETOOLONG for a path of over 4,095 bytes.
    pub fn read(task: &Task, dir: impl ToLocation) -> Result<Tree> {
        let (top, mut tree, mut pending) = (task.handle(dir)?, Tree::new(), vec![Names::new()]);
        while let Some(path) = pending.pop() {
            let text = if path.is_empty() { b".".to_vec() } else { path.join(&b'/') };
            let at = top.at(&text).resolve(Resolve::NO_SYMLINKS).follow(false);
            let mut read = || {
                let found = task.metadata(at)?;
                let kind = match found.file_type() {
                    FileType::File => Kind::File(task.read(at)?),
                    FileType::Symlink => {
                        Kind::Symlink(task.read_link(at)?.as_path_bytes().to_vec())
                    }
                    FileType::Directory => {
                        for entry in task.read_dir(at)? {
                            pending.push([&path[..], &[entry?.name().to_vec()]].concat());
                        }
                        Kind::Directory
                    }
                    other => Kind::Special(other, found.rdev()),
                };
                Ok(Node { kind, mode: (!found.is_symlink()).then_some(found.permissions().mode()) })
            };
            let node = read().map_err(|error| at_path("read", &text, error))?;
            tree.0.extend((!path.is_empty()).then_some((path, node)));
        }
        Ok(tree)
    }

    /// Puts the tree in `dir`, which is made if need be. Directories that exist are added to, and regular files are
    /// overwritten. No symlink below `dir` is followed.
    ///
    /// # Errors
    /// The first that happens, with its path in the reason.
    pub fn write_to(&self, task: &Task, dir: impl ToLocation) -> Result<()> {
        task.create_dir_all(&dir)?;
        let top = task.handle(dir)?;
        let each = |(path, node): (&Names, &Node),
                    act: fn(&Task, Location, &Node) -> Result<()>| {
            let text = path.join(&b'/');
            let at = top.at(&text).resolve(Resolve::NO_SYMLINKS).follow(false);
            act(task, at, node).map_err(|error| at_path("write", &text, error))
        };
        self.0.iter().try_for_each(|entry| each(entry, make))?;
        // A directory's mode comes after its contents, as it may forbid adding them.
        self.0.iter().rev().try_for_each(|entry| each(entry, set_mode))
    }

    /// A new task, on a tmpfs that has this tree at its root.
    ///
    /// # Panics
    /// If a name is not valid, or there is not enough memory.
    #[track_caller]
    pub fn to_task(&self) -> Task {
        let task = Task::new(lightfoot::Tmpfs::new());
        self.write_to(&task, "/").expect("the tree does not fit a tmpfs");
        task
    }

    /// How this tree differs from `expected`, as a unified diff from that to this. `None` if it does not. Modes count
    /// only where both have one.
    pub fn diff(&self, expected: &Tree) -> Option<String> {
        diff::between(expected, self)
    }

    /// Panics with the [diff](Tree::diff), unless what is in `dir` is this tree.
    #[track_caller]
    pub fn assert_is_at(&self, task: &Task, dir: impl ToLocation) {
        let found = Tree::read(task, dir).expect("the tree cannot be read");
        if let Some(diff) = found.diff(self) {
            panic!("the tree is not as expected (-), but (+):\n{diff}");
        }
    }
}

fn make(task: &Task, at: Location, node: &Node) -> Result<()> {
    match &node.kind {
        Kind::Directory => match task.create_dir(at) {
            Err(error) if error == Errno::EEXIST && task.metadata(at)?.is_dir() => Ok(()),
            made => made,
        },
        Kind::File(contents) => task.write(at, contents),
        Kind::Symlink(target) => task.symlink(target, at),
        &Kind::Special(file_type, device) => task.make_node(at, file_type, 0o666, device),
    }
}

fn set_mode(task: &Task, at: Location, node: &Node) -> Result<()> {
    node.mode.map_or(Ok(()), |mode| task.set_permissions(at, Permissions::from_mode(mode)))
}

impl fmt::Debug for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut list = f.debug_list();
        for (path, node) in &self.0 {
            list.entry(&format_args!("{}", diff::summary(path, node)));
        }
        list.finish()
    }
}
