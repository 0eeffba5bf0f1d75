//! A server's mounts, from setting them up to taking them down, and what it does to the set meanwhile.

use std::ffi::OsString;
use std::fs::DirBuilder;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixListener;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use lightfoot_fuse::Echo;
use rustix::process::{Resource, getrlimit};

use super::layer::{Layer, Opened};
use crate::error::{Error, ErrorKind, ensure_input};
use crate::history::{Cause, record};
use crate::parts::{Area, Part};
use crate::run::control::{Left, SetDir};
use crate::run::mounts;
use crate::run::namespace::Namespace;
use crate::run::options::{Restrictions, RunOptions};
use crate::run::protect::{Layout, Masks, landlock_ruleset};
use crate::run::steps::Step;
use crate::warning::Warning;
use crate::{Sandbox, git, state};

/// How long the processes that a command leaves behind may go on using the overlay.
const GRACE: Duration = Duration::from_secs(2);
/// Keeping more files open than this would only cost memory.
const MAX_DEFAULT_DESCRIPTORS: u64 = 1 << 16;

pub struct Running {
    sandbox: Sandbox,
    pub restrictions: Restrictions,
    echo: Option<Echo>,
    pub namespace: Namespace,
    pub ruleset: Option<OwnedFd>,
    masks: Masks,
    pub has_outer_git: bool,
    /// The tree's comes first.
    layers: Vec<Layer>,
    /// It may be set although the last change has been taken back.
    pub has_changes: bool,
    /// This is the last field, so that the set is closed before another server can start.
    dir: SetDir,
}

fn default_descriptors() -> usize {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (limit / 4).min(MAX_DEFAULT_DESCRIPTORS) as usize
}

/// Stores an event for what has changed since the last. Returns its number, unless nothing has that a user would care about.
fn record_changes(layers: &[&Opened], cause: Cause) -> Result<Option<u64>> {
    let (mut has_changed, mut is_trivial) = (false, true);
    for Opened { part, .. } in layers {
        let tally = part.set.since_checkpoint()?;
        has_changed |= !tally.is_empty();
        is_trivial = is_trivial
            && git::is_only_refreshed(&part.root, &part.set, &tally, cause == Cause::Unrecorded);
    }
    let (parts, cause) = (
        Vec::from_iter(layers.iter().map(|layer| layer.part.clone())),
        if is_trivial { Cause::Refresh } else { cause },
    );
    let event = has_changed.then(|| record::record(&parts, cause, None)).transpose()?;
    Ok(event.filter(|_| !is_trivial).map(|event| event.number()))
}

/// Adds the warnings about what is hidden and what is not guarded.
fn warn(sandbox: &Sandbox, layout: &Layout, layers: &[Opened], warnings: &mut Vec<Warning>) {
    let (tree, set) = (sandbox.tree(), &layers[0].part.set);
    // The set also hides what its earlier sessions did.
    let tracked =
        git::tracked_among(tree, &Vec::from_iter(set.hidden().into_iter().map(OsString::from_vec)));
    warnings.extend((!tracked.is_empty()).then_some(Warning::HiddenButTracked { paths: tracked }));
    let is_real = layers.iter().all(|layer| layer.part.area != Area::Git);
    warnings.extend(
        layout
            .outer_git
            .clone()
            .filter(|_| is_real)
            .map(|path| Warning::GitDirectoryOutside { path }),
    );
    let dropped = sandbox.state_dir().and_then(|dir| dir.replace_hidden(tree, &set.hidden()).ok());
    if let Some(patterns) = dropped.filter(|patterns| !patterns.is_empty()) {
        warnings.push(Warning::NoLongerHidden {
            patterns: patterns.into_iter().map(OsString::from_vec).collect(),
        });
    }
}

impl Running {
    /// `None` if the set has another server. `id` names the mounts in `mountinfo`.
    pub fn start(
        sandbox: &Sandbox,
        options: &RunOptions,
        id: &str,
        warnings: &mut Vec<Warning>,
    ) -> Result<Option<(Running, UnixListener)>> {
        let (tree, upper) = (sandbox.tree(), sandbox.changes_dir());
        ensure_input!(
            tree.parent().is_some(),
            "an overlay cannot cover /; change to the directory to guard"
        );
        let mut restrictions = Restrictions::new(tree, options, &mut Vec::new())?;
        // This comes first, so that no set is made on a machine that cannot run a command.
        let (mut namespace, devices) = Namespace::create(&restrictions)?;
        let dir = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(upper)
            .and_then(|()| SetDir::open(upper));
        let dir = dir.with_context(|| format!("{upper:?} cannot be opened"))?;
        if !dir.lock() {
            return Ok(None);
        }
        let (mut layout, binds) = (Layout::new(sandbox, &restrictions)?, mounts::binds(tree)?);
        let mut in_order = Vec::from_iter(&layout.overlays);
        in_order.sort_by_key(|overlaid| overlaid.area);
        let opened = in_order
            .iter()
            .map(|overlaid| Opened::new(sandbox, overlaid, restrictions.max_bytes, &namespace));
        let mut opened = opened.collect::<Result<Vec<_>>>()?;
        let has_changes = prepare_set(sandbox, &mut opened, warnings)?;
        warn(sandbox, &layout, &opened, warnings);
        restrictions.patterns =
            opened[0].part.set.hidden().into_iter().map(OsString::from_vec).collect();
        let listener = dir
            .listen(!restrictions.shows_abstract)
            .with_context(|| format!("cannot make a socket in {upper:?}"))?;

        let descriptors = options.descriptors.unwrap_or_else(default_descriptors) / opened.len();
        let (mut layers, mut steps) = (Vec::new(), Vec::new());
        for (overlaid, device) in layout.overlays.iter_mut().zip(devices) {
            let own = opened
                .remove(opened.iter().take_while(|layer| layer.part.area != overlaid.area).count());
            steps.append(&mut overlaid.before);
            let (layer, left) =
                own.serve(&overlaid.point, &mut namespace, steps, (device, id), descriptors)?;
            (_, steps) = (layers.push(layer), left);
        }
        layers.sort_by_key(|layer| layer.opened.part.area);
        namespace.take_steps(&Vec::from_iter(
            steps.into_iter().chain(binds.into_iter().map(Step::Repeat)).chain(layout.last),
        ))?;
        namespace.close_copies();
        let ruleset = restrictions
            .protect
            .then(|| landlock_ruleset(&namespace, &layout.sockets, &restrictions))
            .transpose()?;
        // Without it, watchers only miss the user's edits.
        let echo = namespace.open(tree).and_then(|root| layers[0].fuse.echo(root)).ok();
        let running = Running {
            sandbox: sandbox.clone(),
            restrictions,
            echo,
            namespace,
            ruleset,
            masks: layout.masks,
            has_outer_git: layout.outer_git.is_some(),
            layers,
            has_changes,
            dir,
        };
        Ok(Some((running, listener)))
    }

    fn parts(&self) -> Vec<Part> {
        self.layers.iter().map(|layer| layer.opened.part.clone()).collect()
    }

    /// Keeps git and the masks in step with what the user does.
    pub fn follow_user(&mut self) -> Result<()> {
        self.layers.iter_mut().for_each(|layer| layer.opened.follow_git());
        self.namespace.take_steps(&self.masks.renew()?)
    }

    /// Takes in the user's edits that inotify has reported by now, so that a command which starts later sees them.
    pub fn catch_up(&mut self) -> Result<()> {
        self.layers.iter().for_each(|layer| {
            _ = layer.opened.overlay.filesystem("/").map(|overlay| overlay.catch_up())
        });
        self.follow_user()
    }

    pub fn record_changes(&mut self, cause: Cause) -> Result<Option<u64>> {
        let number =
            record_changes(&Vec::from_iter(self.layers.iter().map(|layer| &layer.opened)), cause)?;
        self.has_changes |= number.is_some();
        Ok(number)
    }

    pub fn checkpoint(&mut self, message: String) -> Result<u64> {
        let event = record::record(&self.parts(), Cause::Checkpoint(message), None)?;
        self.has_changes |= !event.checkpoint.tally.is_empty() || event.note.outside_changes > 0;
        Ok(event.number())
    }

    /// It only frees space, so its failure is nobody's.
    pub fn trim(&self) {
        let _ = record::trim(&self.parts());
    }

    /// Gives up the set's locks during `work`, and holds the commands back.
    pub fn lend(&mut self, work: &mut dyn FnMut()) -> Result<()> {
        fn lend_all(layers: &[Layer], work: &mut dyn FnMut()) -> Result<()> {
            let Some((layer, rest)) = layers.split_first() else {
                work();
                return Ok(());
            };
            layer
                .fuse
                .pause(|| layer.opened.part.set.lend(|| lend_all(rest, work)))
                .map_err(Error::of_locking)?
        }
        lend_all(&self.layers, work)?;
        // The borrower may have been killed.
        let _ = record::catch_up(&self.parts());
        self.has_changes = false;
        for layer in &mut self.layers {
            self.has_changes |=
                layer.opened.part.is_interrupted() || !layer.opened.update_baseline()?.0.is_empty();
        }
        Ok(())
    }

    /// Unmounts, and stores what has changed as an event with this cause.
    pub fn stop(self, cause: Cause) -> Result<Left> {
        let Running { sandbox, echo, namespace, ruleset, layers, dir, .. } = self;
        dir.remove_socket();
        // Once we let go of the namespace, the kernel unmounts when the last process in it exits.
        drop((echo, namespace, ruleset));
        let (deadline, has_ended) =
            (Instant::now() + GRACE, || layers.iter().all(|layer| layer.fuse.has_ended()));
        while !has_ended() && Instant::now() < deadline {
            thread::sleep(Duration::from_micros(200));
        }
        let mut left =
            Left { has_server_ended: true, has_left_processes: !has_ended(), ..Left::default() };
        let unmount = |Layer { opened, fuse }| {
            fuse.unmount().map(|()| opened).context("cannot save the changes")
        };
        let opened = layers.into_iter().map(unmount).collect::<Result<Vec<_>>>()?;
        for layer in &opened {
            left.has_changes |= layer.drop_leftovers()?;
        }
        match record_changes(&Vec::from_iter(&opened), cause) {
            Ok(number) => left.checkpoint = number,
            Err(error) => left.warning = Some(format!("{error:#}")),
        }
        let parts = with_unserved(&sandbox, &opened)?;
        opened.into_iter().try_for_each(Opened::unmount)?;
        let _ = left.checkpoint.map(|_| record::trim(&parts));
        if !left.has_changes {
            sandbox.set_idle_if_empty(&parts)?;
            left.has_changes = sandbox.exists();
        }
        drop((parts, dir));
        // A sweep only frees space, so its failure is none of this session's.
        let _ = sandbox.in_state_dir().map(|(state, _)| state.sweep());
        Ok(left)
    }
}

/// All the set's parts. One that this server does not show is locked until the result is dropped.
fn with_unserved(sandbox: &Sandbox, opened: &[Opened]) -> Result<Vec<Part>> {
    let mut parts = Vec::from_iter(opened.iter().map(|layer| layer.part.clone()));
    for area in
        Area::OUTSIDE.into_iter().filter(|&area| opened.iter().all(|layer| layer.part.area != area))
    {
        parts.extend(sandbox.outside_part(area, Sandbox::lock)?);
    }
    Ok(parts)
}

/// Brings the locked set's records up to date for a new server. Returns whether it has changes.
fn prepare_set(
    sandbox: &Sandbox,
    opened: &mut [Opened],
    warnings: &mut Vec<Warning>,
) -> Result<bool> {
    let (upper, parts) = (sandbox.changes_dir(), with_unserved(sandbox, opened)?);
    if parts.iter().any(Part::is_interrupted) {
        bail!(Error::new(
            ErrorKind::UnfinishedApply,
            "an interrupted apply has to be finished or undone first"
        ));
    }
    state::mark_active(upper)?;
    state::outdate_reviews(upper);
    // A full disk must not stop a command, which may be the way to free it.
    warnings.extend(record::catch_up(&parts).err().as_ref().map(Warning::step_failed));
    let unserved_home = parts[opened.len()..].iter().find(|part| part.area == Area::Home);
    let has_home_changes =
        unserved_home.is_some_and(|part| part.set.diff().is_ok_and(|changes| !changes.is_empty()));
    warnings.extend(has_home_changes.then_some(Warning::NoLongerProtected {}));
    let mut has_changes = false;
    for layer in opened {
        let (changes, updated) = layer.update_baseline()?;
        if layer.part.area == Area::Tree
            && sandbox.in_state_dir().is_some()
            && (changes.is_empty() || state::recorded_path(upper).is_none())
        {
            match changes.is_empty() {
                true => state::record_identity(upper, sandbox.tree()),
                false => state::record_path(upper, sandbox.tree()),
            }
        }
        has_changes |= !changes.is_empty();
        warnings.extend(updated.err().map(|error| Warning::Git {
            message: format!("git's refs and index cannot be followed, so your own use of git may conflict: {error:#}"),
        }));
    }
    Ok(has_changes)
}
