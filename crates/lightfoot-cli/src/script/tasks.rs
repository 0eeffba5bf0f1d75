//! A script's tasks, of which one makes the calls at a time.

use std::collections::HashMap;

use lightfoot::{Result, Task};

pub struct Tasks {
    running: String,
    waiting: HashMap<String, Task>,
}

impl Default for Tasks {
    fn default() -> Self {
        Self { running: "main".into(), waiting: HashMap::new() }
    }
}

impl Tasks {
    /// Replaces `task` by the one called `name`, which it spawns if there is none.
    pub fn switch(&mut self, task: &mut Task, name: &str) -> Result<()> {
        if name != self.running {
            let next = self.waiting.remove(name).map_or_else(|| task.spawn().start(), Ok)?;
            let previous = std::mem::replace(&mut self.running, name.into());
            self.waiting.insert(previous, std::mem::replace(task, next));
        }
        Ok(())
    }
}
