//! Which mounts a session has, and in which order.
//!
//! With protection, every real mount is first made read-only. *Covers* are then mounted on top, the outer ones first. A
//! hidden path is left out of the overlay that it lies in, by a pattern, or else gets an empty cover.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use lightfoot::{Task, overlay};

use super::masks::{self, EMPTY_FILE, Masks};
use super::secrets;
use crate::listing::entries;
use crate::parts::Area;
use crate::run::hide::{escaped, resolved};
use crate::run::mounts::{self, c_path};
use crate::run::options::Restrictions;
use crate::run::steps::{NO_DEVICES, READ_ONLY, Step};
use crate::{Sandbox, git};

/// Where a protected command finds the socket that leads out, if there is one.
pub const INNER_SOCKET: &str = "/dev/.lightfoot";

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const LINKS: [[&str; 2]; 5] = [
    ["/proc/self/fd", "/dev/fd"],
    ["/proc/self/fd/0", "/dev/stdin"],
    ["/proc/self/fd/1", "/dev/stdout"],
    ["/proc/self/fd/2", "/dev/stderr"],
    ["pts/ptmx", "/dev/ptmx"],
];

/// A directory that gets an overlay.
pub struct Overlaid {
    pub area: Area,
    /// The overlay's lower tree, and the part of that which is mounted.
    pub root: PathBuf,
    pub point: PathBuf,
    pub patterns: Vec<OsString>,
    /// The paths that protection hides in it, whole.
    pub hidden: Vec<PathBuf>,
    /// The steps to take before it is mounted, and after the overlay before it is.
    pub before: Vec<Step>,
}

#[derive(Clone, Copy, PartialEq)]
enum Cover {
    Overlay(Area),
    /// A new tmpfs with these options.
    Private(&'static CStr),
    Terminals,
    Real {
        is_writable: bool,
    },
    Mask,
}

#[derive(Default)]
pub struct Layout {
    /// In the order of mounting.
    pub overlays: Vec<Overlaid>,
    pub last: Vec<Step>,
    /// The paths at and below which a command may connect to sockets.
    pub sockets: Vec<PathBuf>,
    pub masks: Masks,
    /// The checkout's git directory, if that lies outside the tree. It may have no overlay.
    pub outer_git: Option<PathBuf>,
    covers: BTreeMap<PathBuf, Cover>,
}

/// The path, and also where it leads if it is a symlink.
fn with_target(path: PathBuf) -> impl Iterator<Item = PathBuf> {
    let path = resolved(&path);
    path.canonicalize().ok().filter(|target| *target != path).into_iter().chain([path])
}

/// The `.gitignore` lines that hide `hidden` in the tree `root`, but for those of `shown` that lie inside it.
fn lines_hiding(root: &Path, hidden: &Path, shown: &BTreeSet<PathBuf>) -> Vec<OsString> {
    let line = |start: &str, path: &Path, end: &str| {
        let path = escaped(path.strip_prefix(root).unwrap_or(path).as_os_str().as_bytes());
        let slash = if path.is_empty() { "" } else { "/" };
        OsStr::from_bytes(&[start.as_bytes(), slash.as_bytes(), &path, end.as_bytes()].concat())
            .to_owned()
    };
    let inside =
        Vec::from_iter(shown.iter().filter(|path| path.starts_with(hidden) && *path != hidden));
    let ways = BTreeSet::from_iter(
        inside
            .iter()
            .flat_map(|path| path.ancestors().skip(1))
            .filter(|dir| dir.starts_with(hidden)),
    );
    if ways.is_empty() {
        return vec![line("", hidden, if hidden == root { "/*" } else { "" })];
    }
    let kept = ways
        .iter()
        .copied()
        .chain(inside.iter().map(|path| path.as_path()))
        .filter(|path| *path != root);
    ways.iter().map(|dir| line("", dir, "/*")).chain(kept.map(|path| line("!", path, ""))).collect()
}

/// What the tree's patterns hide at or below `top`, which has no overlay that would leave it out.
fn matches_in(tree: &Path, top: &Path, patterns: &[OsString]) -> io::Result<Vec<PathBuf>> {
    let options = patterns
        .iter()
        .map(|line| line.as_bytes())
        .fold(overlay::Options::new(), overlay::Options::hide);
    let (view, mut found) = (Task::new(options.over_host(tree)?), Vec::new());
    let mut pending = Vec::from_iter((!patterns.is_empty()).then(|| top.to_owned()));
    while let Some(path) = pending.pop() {
        match view.symlink_metadata(path.strip_prefix(tree).unwrap_or(&path)) {
            Ok(file) if file.is_dir() => pending.extend(entries(&path)),
            Ok(_) => {}
            Err(_) => found.push(path),
        }
    }
    Ok(found)
}

impl Layout {
    pub fn new(sandbox: &Sandbox, restrictions: &Restrictions) -> io::Result<Layout> {
        let (tree, mut layout) = (sandbox.tree(), Layout::default());
        layout.overlay(Area::Tree, tree, tree);
        let root = git::root_outside(tree);
        layout.outer_git = root.as_deref().map(git::covered_dir);
        // In a subdirectory, git can change the real files of the rest of the checkout. If its own directory were held
        // back even so, a discard would drop the only copy of what `git stash` has taken from them.
        if let Some(root) = root.filter(|_| restrictions.protect || git::prefix_depth(tree) == 0) {
            let point = git::covered_dir(&root);
            let patterns =
                if point == root { Vec::new() } else { vec!["/*".into(), "!/.git".into()] };
            layout.overlay(Area::Git, &root, &point).patterns = patterns;
        }
        if restrictions.protect {
            layout.protect(sandbox, restrictions)?;
        }
        // The caller's own lines come last, and so decide.
        layout.overlays[0].patterns.extend_from_slice(&restrictions.patterns);
        layout.order(restrictions).map(|()| layout)
    }

    fn overlay(&mut self, area: Area, root: &Path, point: &Path) -> &mut Overlaid {
        self.covers.insert(point.to_owned(), Cover::Overlay(area));
        let (patterns, hidden, before) = Default::default();
        self.overlays.push_mut(Overlaid {
            area,
            root: root.to_owned(),
            point: point.to_owned(),
            patterns,
            hidden,
            before,
        })
    }

    /// The innermost cover at or above a path.
    fn cover_of(&self, path: &Path) -> Option<Cover> {
        path.ancestors().find_map(|dir| self.covers.get(dir).copied())
    }

    fn protect(&mut self, sandbox: &Sandbox, restrictions: &Restrictions) -> io::Result<()> {
        let paths =
            |all: &[OsString]| Vec::from_iter(all.iter().map(PathBuf::from).flat_map(with_target));
        let (write, show) = (paths(&restrictions.write), paths(&restrictions.show));
        let home = std::env::home_dir()
            .and_then(|home| home.canonicalize().ok())
            .filter(|home| home.is_dir());
        let is_free = |home: &&PathBuf| {
            home.parent().is_some() && self.cover_of(home).is_none() && !write.contains(home)
        };
        home.as_ref().filter(is_free).inspect(|home| _ = self.overlay(Area::Home, home, home));
        self.add_private_dirs();
        self.covers
            .extend(write.iter().map(|path| (path.clone(), Cover::Real { is_writable: true })));

        // git would take the files of the checkout that it cannot see for removed.
        let depth = self.outer_git.as_ref().map_or(0, |_| git::prefix_depth(sandbox.tree()));
        let needed = [
            sandbox.tree().ancestors().nth(depth).map(Path::to_owned),
            Path::new("/etc/resolv.conf").canonicalize().ok(),
            std::env::current_exe().ok(),
        ];
        for path in needed
            .iter()
            .flatten()
            .chain(&show)
            .filter(|path| path.symlink_metadata().is_ok_and(|found| !found.is_symlink()))
        {
            let is_covered = match self.cover_of(path) {
                Some(Cover::Overlay(_)) => secrets::is_socket(path),
                cover => matches!(cover, Some(Cover::Private(_) | Cover::Terminals)),
            };
            self.covers
                .extend(is_covered.then(|| (path.clone(), Cover::Real { is_writable: false })));
        }

        let (lifted, mut hidden): (BTreeSet<_>, BTreeSet<_>) =
            secrets::credentials(home.as_deref())
                .into_iter()
                .chain(
                    secrets::sockets()
                        .into_iter()
                        .filter(|socket| !matches!(self.cover_of(socket), Some(Cover::Overlay(_)))),
                )
                .flat_map(|path| {
                    let is_lifted = |path: &PathBuf| {
                        write.contains(path) || show.iter().any(|shown| path.starts_with(shown))
                    };
                    let is_lifted = with_target(path.clone()).any(|path| is_lifted(&path));
                    with_target(path).map(move |path| (path, is_lifted))
                })
                .fold(Default::default(), |(mut lifted, mut hidden), (path, is_lifted)| {
                    if is_lifted { &mut lifted } else { &mut hidden }.insert(path);
                    (lifted, hidden)
                });
        // Whoever can reach a set can lift its protection, so showing a directory above it is not enough.
        let own = [Some(sandbox.changes_dir()), sandbox.state_dir().map(|state| &*state.0)];
        hidden.extend(
            own.into_iter()
                .flatten()
                .map(Path::to_owned)
                .flat_map(with_target)
                .filter(|path| !show.contains(path)),
        );
        hidden.extend(paths(&restrictions.hide));
        for dir in write.iter().filter(|dir| dir.starts_with(sandbox.tree())) {
            hidden.extend(matches_in(sandbox.tree(), dir, &restrictions.patterns)?);
        }
        hidden.extend(mounts::other_paths_of(&hidden)?);
        self.hide(&hidden, &lifted, &show);

        let has_sockets = |(_, cover): &(&PathBuf, &Cover)| {
            matches!(cover, Cover::Overlay(_) | Cover::Private(_))
        };
        let own = self.covers.iter().filter(has_sockets).map(|cover| cover.0);
        self.sockets = own.chain(&write).chain(&show).cloned().collect();
        Ok(())
    }

    fn add_private_dirs(&mut self) {
        let temporary = ["/tmp", "/var/tmp", "/dev/shm"]
            .map(PathBuf::from)
            .into_iter()
            .chain(std::env::var_os("TMPDIR").map(PathBuf::from));
        let fixed = ["/dev", "/run", "/var/run"].map(|dir| (PathBuf::from(dir), c"mode=755"));
        for (dir, options) in fixed.into_iter().chain(temporary.map(|dir| (dir, c"mode=1777"))) {
            let dir = dir.canonicalize().ok().filter(|dir| dir.is_dir() && dir.parent().is_some());
            if let Some(dir) =
                dir.filter(|dir| !matches!(self.cover_of(dir), Some(Cover::Overlay(_))))
            {
                self.covers.entry(dir).or_insert(Cover::Private(options));
            }
        }
        let runtime =
            std::env::var_os("XDG_RUNTIME_DIR").and_then(|dir| Path::new(&dir).canonicalize().ok());
        if let Some(dir) = runtime.filter(|dir| {
            dir.parent().is_some() && !matches!(self.cover_of(dir), Some(Cover::Overlay(_)))
        }) {
            self.covers.entry(dir).or_insert(Cover::Private(c"mode=700"));
        }
        self.covers.insert("/dev/pts".into(), Cover::Terminals);
        let devices = DEVICES
            .iter()
            .map(|name| Path::new("/dev").join(name))
            .filter(|device| device.exists());
        self.covers.extend(devices.map(|device| (device, Cover::Real { is_writable: false })));
    }

    fn hide(&mut self, hidden: &BTreeSet<PathBuf>, lifted: &BTreeSet<PathBuf>, show: &[PathBuf]) {
        let shown = BTreeSet::from_iter(self.covers.keys().chain(show).cloned());
        let mut lines = BTreeMap::<Area, Vec<OsString>>::new();
        let roots = BTreeMap::from_iter(
            self.overlays.iter().map(|overlay| (overlay.area, overlay.root.clone())),
        );
        // A set remembers its patterns, so what it has hidden before has to be taken back by name.
        for path in lifted {
            if let Some(Cover::Overlay(area)) =
                self.cover_of(path).filter(|_| !self.covers.contains_key(path))
            {
                let line = [
                    b"!/",
                    &*escaped(
                        path.strip_prefix(&roots[&area]).unwrap_or(path).as_os_str().as_bytes(),
                    ),
                ]
                .concat();
                let both = [line.clone(), [&line[..], b"/**"].concat()];
                lines
                    .entry(area)
                    .or_default()
                    .extend(both.map(|line| OsStr::from_bytes(&line).to_owned()));
            }
        }
        for path in hidden {
            match self.cover_of(path) {
                Some(Cover::Overlay(area)) => {
                    lines.entry(area).or_default().extend(lines_hiding(
                        &roots[&area],
                        path,
                        &shown,
                    ));
                    let is_whole = !shown.iter().any(|shown| shown.starts_with(path));
                    let overlay =
                        self.overlays.iter_mut().filter(|overlay| overlay.area == area && is_whole);
                    overlay.for_each(|overlay| overlay.hidden.push(path.clone()));
                }
                None | Some(Cover::Real { .. }) => self.mask(path, show),
                _ => {}
            }
        }
        // If the user renames a directory above the tree, its mount is detached, and the home directory's overlay shows there.
        if let Some(home) = roots.get(&Area::Home) {
            let inner = self.overlays.iter().filter(|overlay| overlay.area != Area::Home);
            let contents = inner.filter_map(|overlay| overlay.point.strip_prefix(home).ok());
            let contents =
                contents.map(|dir| [b"/", &*escaped(dir.as_os_str().as_bytes()), b"/*"].concat());
            lines
                .entry(Area::Home)
                .or_default()
                .extend(contents.map(|line| OsStr::from_bytes(&line).to_owned()));
        }
        for overlay in &mut self.overlays {
            overlay.patterns.extend(lines.remove(&overlay.area).unwrap_or_default());
        }
    }

    fn mask(&mut self, path: &Path, show: &[PathBuf]) {
        self.masks.add(path);
        if !path.symlink_metadata().is_ok_and(|found| !found.is_symlink()) {
            return;
        }
        // A mount point cannot be renamed, so the path stays where a later session will look for it.
        if let Some(writable @ Cover::Real { is_writable: true }) = self.cover_of(path) {
            let above =
                Vec::from_iter(path.ancestors().take_while(|dir| !self.covers.contains_key(*dir)));
            self.covers.extend(above.into_iter().map(|dir| (dir.to_owned(), writable)));
        }
        self.covers.insert(path.to_owned(), Cover::Mask);
        for shown in
            show.iter().filter(|shown| shown.starts_with(path) && *shown != path && shown.exists())
        {
            self.covers.entry(shown.clone()).or_insert(Cover::Real { is_writable: false });
        }
    }

    /// Turns the covers into steps.
    fn order(&mut self, restrictions: &Restrictions) -> io::Result<()> {
        let (mut steps, mut sealed, mut copies) = (Vec::new(), Vec::new(), 0..);
        // Masks need a file in `/dev`.
        let mut covers =
            Vec::from_iter(self.covers.iter().map(|(path, cover)| (path.clone(), *cover)));
        covers.sort_by_key(|(path, _)| !path.starts_with("/dev"));
        for (path, cover) in &covers {
            if let Cover::Real { is_writable } = cover {
                let attributes =
                    [(!is_writable, READ_ONLY), (!path.starts_with("/dev"), NO_DEVICES)];
                steps.push(Step::Copy(
                    c_path(path)?,
                    attributes.iter().filter(|one| one.0).map(|one| one.1).sum(),
                ));
            }
        }
        steps.extend(
            restrictions.protect.then(|| Step::Restrict(c"/".into(), READ_ONLY | NO_DEVICES, true)),
        );
        steps.extend(restrictions.no_network.then_some(Step::StartLoopback));
        for (path, cover) in &covers {
            let at = c_path(path)?;
            self.make_mount_point(path, *cover, &mut steps)?;
            match *cover {
                Cover::Overlay(area) => {
                    let index =
                        self.overlays.iter().take_while(|overlay| overlay.area != area).count();
                    // Moving each to the end leaves them in the order of mounting.
                    let overlay = self.overlays.remove(index);
                    self.overlays.push(Overlaid { before: std::mem::take(&mut steps), ..overlay });
                }
                Cover::Private(options) => {
                    steps.push(Step::Mount(at, c"tmpfs", options));
                    fill_private(path, &mut steps)?;
                }
                Cover::Terminals => {
                    steps.push(Step::Mount(at, c"devpts", c"newinstance,ptmxmode=666,mode=620"))
                }
                Cover::Real { .. } => {
                    steps.push(Step::Attach(copies.next().unwrap_or_default(), at))
                }
                Cover::Mask
                    if covers.iter().any(|(other, _)| other != path && other.starts_with(path)) =>
                {
                    steps.push(Step::Mount(at.clone(), c"tmpfs", c"mode=755"));
                    sealed.push(Step::Restrict(at, READ_ONLY, false));
                }
                Cover::Mask => steps.push(masks::step(path)?),
            }
        }
        self.last = steps.into_iter().chain(sealed).collect();
        Ok(())
    }

    /// A cover inside an empty one needs the directories that lead to it.
    fn make_mount_point(&self, path: &Path, cover: Cover, steps: &mut Vec<Step>) -> io::Result<()> {
        if matches!(
            path.parent().and_then(|dir| self.cover_of(dir)),
            Some(Cover::Private(_) | Cover::Mask)
        ) {
            let dirs = Vec::from_iter(
                path.ancestors().skip(1).take_while(|dir| !self.covers.contains_key(*dir)),
            );
            dirs.iter()
                .rev()
                .try_for_each(|dir| c_path(dir).map(|dir| steps.push(Step::Dir(dir, 0o755))))?;
            let is_dir = path.is_dir() || cover == Cover::Terminals;
            steps.push(if is_dir {
                Step::Dir(c_path(path)?, 0o755)
            } else {
                Step::File(c_path(path)?)
            });
        }
        Ok(())
    }
}

/// Adds what programs expect in `/dev`, and the symlinks in `/run`, through which some systems find their programs.
fn fill_private(dir: &Path, steps: &mut Vec<Step>) -> io::Result<()> {
    let mut links = Vec::new();
    if dir == "/dev" {
        links.extend(LINKS.map(|pair| pair.map(PathBuf::from)));
        steps.push(Step::File(EMPTY_FILE.into()));
    } else if dir == "/run" {
        links.extend(entries(dir).filter_map(|link| Some([link.read_link().ok()?, link])));
    }
    for [target, link] in &links {
        steps.push(Step::Symlink(c_path(target)?, c_path(link)?));
    }
    Ok(())
}
