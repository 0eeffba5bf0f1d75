//! Which task, if any, a thread's calls go to.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use lightfoot::Task;

thread_local! {
    /// The last one counts. Each is in an `Rc`, so that a call can hold it without touching shared memory.
    static ENTERED: RefCell<Vec<Rc<Task>>> = const { RefCell::new(Vec::new()) };
    /// Having no destructor, this is faster to read. It is all that a call outside a test looks at.
    static HAS_ENTERED: Cell<bool> = const { Cell::new(false) };

}

/// Keeps a thread in a task until it is dropped.
#[derive(Debug)]
#[must_use = "the thread leaves the task when this is dropped, and then writes to the real filesystem"]
pub struct Entered(Rc<Task>);

/// Sends this thread's calls to `task`, until the result is dropped. If several tasks are entered, the latest
/// counts. Other threads are not affected: see [`hand_over`].
pub fn enter(task: &Task) -> Entered {
    let task = Rc::new(task.clone());
    HAS_ENTERED.set(true);
    ENTERED.with_borrow_mut(|all| all.push(Rc::clone(&task)));
    Entered(task)
}

impl Drop for Entered {
    fn drop(&mut self) {
        let _ = ENTERED.try_with(|all| all.borrow_mut().retain(|task| !Rc::ptr_eq(task, &self.0)));
    }
}

#[inline]
pub(crate) fn task() -> Option<Rc<Task>> {
    #[inline(never)]
    fn latest() -> Option<Rc<Task>> {
        ENTERED.try_with(|all| all.borrow().last().cloned()).ok().flatten()
    }
    if HAS_ENTERED.get() { latest() } else { None }
}

/// The task that this thread has entered.
pub fn current() -> Option<Task> {
    task().map(|task| Task::clone(&task))
}

/// Makes `work` run in this thread's present task, on whichever thread calls it. With no task entered, it
/// changes nothing.
pub fn hand_over<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let task = current();
    move || {
        let _entered = task.as_ref().map(enter);
        work()
    }
}
