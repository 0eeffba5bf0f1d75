//! The tasks that descend from one [`Task::new`](super::Task::new).

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::task::TaskState;

#[derive(Default)]
pub(super) struct Family(Mutex<(u32, BTreeMap<u32, Weak<TaskState>>)>);

impl Family {
    pub(super) fn add(&self, make: impl FnOnce(u32) -> TaskState) -> Arc<TaskState> {
        let (last_id, tasks) = &mut *self.0.lock();
        *last_id = last_id.wrapping_add(1);
        let task = Arc::new(make(*last_id));
        tasks.insert(*last_id, Arc::downgrade(&task));
        task
    }

    pub(super) fn remove(&self, id: u32) {
        self.0.lock().1.remove(&id);
    }

    pub(super) fn tasks(&self) -> Vec<Arc<TaskState>> {
        self.0.lock().1.values().filter_map(Weak::upgrade).collect()
    }
}
