//! The figures that lightfoot cannot know, and their defaults.

use std::time::Duration;

/// The embedder's source of figures. It is asked at each read of a file that shows them.
pub trait Figures: Send + Sync + 'static {
    /// For `meminfo`, `stat`, `loadavg` and `uptime`.
    fn system(&self) -> SystemFigures {
        SystemFigures::default()
    }

    /// For `stat`, `statm` and `status` of the task with `id`; for a process, its first thread's.
    fn task(&self, id: u32) -> TaskFigures {
        let _ = id;
        TaskFigures::default()
    }
}

pub(super) struct Defaults;

impl Figures for Defaults {}

/// Figures on the whole machine.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SystemFigures {
    /// The number of processors; 1 by default, and at most 8,192.
    pub cpus: u32,
    /// The memory in bytes; 1 GiB by default.
    pub memory: u64,
    /// How many of those are free; all by default.
    pub free_memory: u64,
    /// The load over 1, 5 and 15 minutes; 0 by default.
    pub load: [f64; 3],
    /// The time that all processors have spent in programs; 0 by default.
    pub user_time: Duration,
    /// The time that they have spent in the system; 0 by default. The rest of the time since
    /// [`Task::new`](crate::Task::new) counts as idle.
    pub system_time: Duration,
}

impl SystemFigures {
    pub(super) fn processors(&self) -> u32 {
        self.cpus.clamp(1, 8192)
    }
}

impl Default for SystemFigures {
    fn default() -> SystemFigures {
        SystemFigures {
            cpus: 1,
            memory: 1 << 30,
            free_memory: 1 << 30,
            load: [0.0; 3],
            user_time: Duration::ZERO,
            system_time: Duration::ZERO,
        }
    }
}

/// Figures on one task. Each number is 0 by default.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TaskFigures {
    /// What it is doing.
    pub state: RunState,
    /// Its process group; by default its process id.
    pub process_group: Option<u32>,
    /// Its session; by default its process id.
    pub session: Option<u32>,
    /// The device number of its controlling terminal.
    pub terminal: u32,
    /// Its niceness, from -20 to 19.
    pub nice: i8,
    /// The time that it has spent in its program.
    pub user_time: Duration,
    /// The time that it has spent in the system.
    pub system_time: Duration,
    /// The size of its address space, in bytes.
    pub virtual_memory: u64,
    /// How many of those are in memory.
    pub resident_memory: u64,
}

/// What a task is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RunState {
    /// `R`.
    Running,
    /// `S`, the default.
    #[default]
    Sleeping,
    /// `D`.
    Waiting,
    /// `T`.
    Stopped,
    /// `Z`.
    Zombie,
}

impl RunState {
    /// As in `status`; `stat` has the first letter.
    pub(super) fn text(self) -> &'static str {
        match self {
            RunState::Running => "R (running)",
            RunState::Sleeping => "S (sleeping)",
            RunState::Waiting => "D (disk sleep)",
            RunState::Stopped => "T (stopped)",
            RunState::Zombie => "Z (zombie)",
        }
    }
}
