//! A process's magic links in /proc: `root`, `cwd`, `ns/mnt` and `exe`. They are made on first use, and
//! from then on are updated under the process's lock whenever their targets change.

use super::Process;
use crate::backend::Jump;
use crate::mount::Place;
use crate::walk::{Context, Settings};

/// Names one of a process's magic links.
#[derive(Clone, Copy)]
pub(crate) enum Linked {
    Root,
    WorkingDirectory,
    Namespace,
    Executable,
}

pub(super) struct Links([Jump; 4]);

impl Links {
    fn of(&self, which: Linked) -> &Jump {
        &self.0[which as usize]
    }

    /// Points the links at the places in `settings`. The caller still holds the old targets, so no
    /// filesystem is shut down under the process's lock.
    pub(super) fn follow(&self, settings: &Settings) {
        self.of(Linked::Root).set_place(Some(&settings.root));
        self.of(Linked::WorkingDirectory).set_place(Some(&settings.cwd));
        self.of(Linked::Namespace).set_place(Some(settings.namespace.place()));
    }

    pub(super) fn set_executable(&self, executable: Option<&Place>) {
        self.of(Linked::Executable).set_place(executable);
    }

    pub(super) fn clear(&self) {
        self.0.iter().for_each(|jump| jump.set_place(None));
    }
}

impl Process {
    /// One of the process's magic links. `None` once the process has exited.
    pub(crate) fn link(&self, which: Linked) -> Option<Jump> {
        let state = &mut *self.state.lock();
        let first = &state.first.as_ref()?.thread;
        let links = state.links.get_or_insert_with(|| {
            let links = Links(std::array::from_fn(|_| Jump::owned_by(&self.confinement)));
            links.follow(&Context::settings(first.context.hold().held()));
            links.set_executable(state.executable.as_ref());
            Box::new(links)
        });
        Some(links.of(which).clone())
    }
}
