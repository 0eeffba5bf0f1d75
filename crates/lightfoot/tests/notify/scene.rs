//! A watcher, and a way to know that it has reported everything.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use lightfoot::notify::TaskWatcher;
use lightfoot::{Task, Tmpfs};
use notify::{Config, Event, RecursiveMode, Watcher};

pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Scene<W> {
    pub task: Task,
    pub watcher: W,
    pub events: Receiver<notify::Result<Event>>,
    /// Where the watcher finds the task's root.
    pub root: PathBuf,
    fences: u32,
}

impl Scene<TaskWatcher> {
    pub fn on_tmpfs(config: Config) -> Self {
        let task = Task::new(Tmpfs::new());
        lightfoot::notify::with_task(&task, || Scene::new(task.clone(), "/".as_ref(), config))
    }
}

impl<W: Watcher> Scene<W> {
    pub fn new(task: Task, root: &Path, config: Config) -> Self {
        let (sender, events) = channel();
        let watcher = W::new(sender, config).unwrap();
        let mut scene = Scene { task, watcher, events, root: root.into(), fences: 0 };
        scene.task.create_dir("fence").unwrap();
        scene.watch("fence", RecursiveMode::NonRecursive);
        scene
    }

    pub fn watch(&mut self, path: &str, mode: RecursiveMode) {
        self.watcher.watch(&self.root.join(path), mode).unwrap();
    }

    /// The events so far, each as a line of text.
    pub fn take(&mut self) -> Vec<String> {
        self.fences += 1;
        let fence = format!("fence/{}", self.fences);
        self.task.create_dir(&fence).unwrap();
        let (mut lines, mut cookies) = (Vec::new(), Vec::new());
        loop {
            let event = self.events.recv_timeout(PATIENCE).unwrap().unwrap();
            let paths =
                event.paths.iter().map(|path| path.strip_prefix(&self.root).unwrap_or(path));
            let paths = paths.map(|path| path.to_str().unwrap()).collect::<Vec<_>>().join(" ");
            if paths == fence {
                return lines;
            }
            cookies.extend(event.tracker().filter(|cookie| !cookies.contains(cookie)));
            let pair = event.tracker().map(|_| format!(" #{}", cookies.len()));
            let info = event.info().map(|info| format!(" {info}"));
            let data = event.user_data().map(|data| format!(" for {data}"));
            let extras: String = [pair, info, data].into_iter().flatten().collect();
            lines.push(format!("{:?} {paths}{extras}", event.kind));
        }
    }
}
