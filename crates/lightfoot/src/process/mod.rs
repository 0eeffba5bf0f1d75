//! Processes and their threads: ids, programs, descriptors, and the leases that /proc needs on them.
//!
//! Threads share everything but their id and name. Each has a context of its own, and a change replaces
//! them all at once. A [`Process`] or [`Thread`] lives on, emptied, after it exits, for as long as /proc's
//! nodes hold it. So a node can never come to describe a later task with the same id.
//!
//! A process's lock is taken before those of the process table, its descriptors and a namespace. A
//! reference that is removed under the lock is dropped after unlocking, since that may shut a filesystem
//! down.

mod descriptors;
mod lenders;
mod links;
mod numbers;
mod program;
mod table;
mod thread;

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Weak};
use std::time::Instant;

pub(crate) use descriptors::{DescriptorTable, MAX_DESCRIPTORS};
pub(crate) use links::Linked;
pub(crate) use program::{Image, ThreadName};
pub(crate) use table::ProcessTable;
pub(crate) use thread::Thread;

use links::Links;

use crate::backend::{Confinement, LazyToken, Lease};
use crate::mount::Place;
use crate::sync::{Guard, Mutex, Shared, Swap, pin};
use crate::types::{Result, Timestamp};
use crate::walk::{Context, ContextCell, Settings};

/// A thread group, and the state that its threads share.
pub(crate) struct Process {
    pub(crate) id: u32,
    pub(crate) table: Arc<ProcessTable>,
    pub(crate) confinement: Confinement,
    pub(crate) descriptors: DescriptorTable,
    pub(crate) started: (Instant, Timestamp),
    /// Weak, so that a long line of descendants neither keeps its ancestors alive nor is dropped by
    /// recursion.
    parent: Weak<Process>,
    image: Swap<Image>,
    /// Changed only under the lock. 0 once the process has exited.
    thread_count: AtomicU32,
    /// It is among the [`lenders`].
    has_lent: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The thread group's leader. It represents the process, so it stays until the last thread exits, even
    /// if it has exited itself.
    first: Option<Member>,
    others: BTreeMap<u32, Member>,
    executable: Option<Place>,
    /// Made when /proc first asks for one.
    links: Option<Box<Links>>,
    /// Revoked when the last thread exits.
    life: LazyToken,
    /// Revoked when the credentials change.
    ownership: LazyToken,
    /// Revoked when a thread starts or exits.
    membership: LazyToken,
    extension: Option<Arc<dyn ProcessExtension>>,
}

impl State {
    fn member(&mut self, id: u32) -> Option<&mut Member> {
        self.first
            .as_mut()
            .filter(|first| first.thread.id == id)
            .or_else(|| self.others.get_mut(&id))
    }
}

/// A thread of the process, with the token that is revoked when the thread exits.
struct Member {
    thread: Arc<Thread>,
    alive: LazyToken,
}

/// State that a higher layer, such as /proc, keeps for a process. `clear` is called when the process exits.
pub(crate) trait ProcessExtension: Any + Send + Sync {
    fn clear(&self);
}

/// All that a new process starts with.
pub(crate) struct NewProcess {
    pub(crate) settings: Settings,
    pub(crate) confinement: Confinement,
    pub(crate) descriptors: DescriptorTable,
    pub(crate) name: ThreadName,
    pub(crate) image: Option<Shared<Image>>,
    pub(crate) executable: Option<Place>,
}

impl Process {
    /// Starts a process, with `id` if one is given, and returns its first thread.
    pub(crate) fn start(
        table: &Arc<ProcessTable>,
        parent: Option<&Arc<Process>>,
        id: Option<u32>,
        new: NewProcess,
    ) -> Result<Arc<Thread>> {
        table.add(id, |id| {
            let NewProcess { mut settings, confinement, mut descriptors, name, image, executable } =
                new;
            (settings.caller.process, settings.caller.confinement) = (id, confinement.innermost());
            settings.caller.process_serial = descriptors.process;
            descriptors.prepare_to_move();
            let process = Arc::new(Process {
                id,
                table: Arc::clone(table),
                confinement,
                descriptors,
                started: table::now(),
                parent: parent.map(Arc::downgrade).unwrap_or_default(),
                image: Swap::new(image),
                thread_count: AtomicU32::new(0),
                has_lent: AtomicBool::new(false),
                state: Mutex::new(State { executable, ..State::default() }),
            });
            process.admit(&mut process.state.lock(), id, name, settings)
        })
    }

    fn admit(
        self: &Arc<Self>,
        state: &mut State,
        id: u32,
        name: ThreadName,
        settings: Settings,
    ) -> Arc<Thread> {
        let thread = Arc::new(Thread::new(Arc::clone(self), id, name, settings));
        let member = Member { thread: Arc::clone(&thread), alive: LazyToken::default() };
        if id == self.id {
            state.first = Some(member);
        } else {
            state.others.insert(id, member);
        }
        state.membership.revoke();
        self.thread_count.store(self.thread_count() + 1, Release);
        thread
    }

    /// Starts another thread like `sibling`.
    pub(crate) fn start_thread(sibling: &Thread) -> Result<Arc<Thread>> {
        let process = &sibling.process;
        let mut state = process.state.lock();
        let settings = Context::settings(sibling.context.hold().held());
        process.table.add(None, |id| process.admit(&mut state, id, sibling.name(), settings))
    }

    /// Ends a thread, and with the last of them the process.
    fn exit(&self, thread: &Thread) {
        let mut state = self.state.lock();
        let remaining = self.thread_count() - 1;
        self.thread_count.store(remaining, Release);
        let is_last = remaining == 0;
        if is_last {
            state.life.revoke();
        }
        state.membership.revoke();
        state.member(thread.id).into_iter().for_each(|member| member.alive.revoke());
        let mut gone = [state.others.remove(&thread.id), None];
        let rest = is_last.then(|| std::mem::take(&mut *state));
        drop(state);

        if let Some(State { first, links, extension, mut ownership, .. }) = rest {
            ownership.revoke();
            gone[1] = first;
            self.stop_lending();
            self.descriptors.close_all();
            links.inspect(|links| links.clear());
            extension.inspect(|extension| extension.clear());
            if !self.image.is_empty() {
                self.image.replace(None);
            }
        }
        for Member { thread, .. } in gone.into_iter().flatten() {
            self.table.remove(thread.id);
            thread.context.clear();
        }
    }

    /// Applies `change` to the process's settings, and gives every thread a new context from them. `None`
    /// once the process has exited.
    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut Settings) -> R) -> Option<R> {
        let mut state = self.state.lock();
        let present = state.first.as_ref()?.thread.context.hold();
        let mut settings = Context::settings(present.held());
        let result = change(&mut settings);
        if settings.caller.credentials != present.caller.credentials {
            // Revoke first: a reader that then asks again waits for the lock, and gets the new owner.
            state.ownership.revoke();
        }
        if let Some(links) = &state.links {
            links.follow(&settings);
        }
        let threads = state
            .first
            .iter()
            .chain(state.others.values())
            .map(|member| (&member.thread.context, member.thread.id));
        let old = ContextCell::replace_all(threads, &settings);
        drop(state);
        drop(old);
        Some(result)
    }

    /// As `execve` does. The process's name is its first thread's.
    pub(crate) fn exec(&self, name: ThreadName, image: Image, executable: Option<Place>) {
        self.descriptors.close_for_exec();
        let mut state = self.state.lock();
        state.first.iter().for_each(|first| first.thread.set_name(name));
        self.image.replace(Some(Shared::new(image)));
        let old = std::mem::replace(&mut state.executable, executable);
        if let Some(links) = &state.links {
            links.set_executable(state.executable.as_ref());
        }
        drop(state);
        drop(old);
    }

    /// The program, for a child to inherit.
    pub(crate) fn program(&self) -> (Option<Shared<Image>>, Option<Place>) {
        // An executable only ever comes with an image.
        if self.image.is_empty() {
            return (None, None);
        }
        let state = self.state.lock();
        (self.image.load(&pin()).and_then(|image| image.try_share()), state.executable.clone())
    }

    pub(crate) fn image<'g>(&self, guard: &'g Guard) -> Option<&'g Image> {
        Some(self.image.load(guard)?.get())
    }

    /// As on Linux, process 1 adopts orphans, and itself has the parent 0.
    pub(crate) fn parent_id(&self) -> u32 {
        let parent = self.parent.upgrade().filter(|parent| !parent.has_ended());
        parent.map_or((self.id != 1).into(), |parent| parent.id)
    }

    pub(crate) fn thread_count(&self) -> u32 {
        self.thread_count.load(Acquire)
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.thread_count() == 0
    }

    /// A lease that is revoked when the process exits. `None` if it has exited already.
    pub(crate) fn life(&self) -> Option<Lease> {
        let mut state = self.state.lock();
        (!self.has_ended()).then(|| state.life.cover(Lease::FOREVER))
    }

    /// At most `count` ids of threads that have not exited, from `from` up.
    pub(crate) fn thread_ids(&self, from: u32, count: usize) -> Vec<u32> {
        let state = self.state.lock();
        let first =
            state.first.iter().filter(|first| self.id >= from && !first.thread.has_exited());
        let others = state.others.range(from..).take(count).map(|(&id, _)| id);
        let mut ids: Vec<_> = first.map(|_| self.id).chain(others).collect();
        ids.sort_unstable();
        ids.truncate(count);
        ids
    }

    /// The thread with `id`, and a lease that lasts until it exits. If there is none, the lease lasts until
    /// any thread of the process starts or exits.
    pub(crate) fn find_thread(&self, id: u32) -> (Option<Arc<Thread>>, Lease) {
        let mut state = self.state.lock();
        match state.member(id).filter(|member| !member.thread.has_exited()) {
            Some(member) => (Some(Arc::clone(&member.thread)), member.alive.cover(Lease::FOREVER)),
            None => (None, state.membership.cover(Lease::FOREVER)),
        }
    }

    /// Limits `lease` to the next change of credentials. Read the credentials after this call, not before.
    pub(crate) fn while_owned(&self, lease: Lease) -> Lease {
        self.state.lock().ownership.cover(lease)
    }

    /// Limits `lease` to the next start or exit of a thread. Count the threads after this call, not before.
    pub(crate) fn while_unchanged(&self, lease: Lease) -> Lease {
        self.state.lock().membership.cover(lease)
    }

    /// The process's extension, made on first use. `None` once the process has exited.
    pub(crate) fn extension<T: ProcessExtension + Default>(&self) -> Option<Arc<T>> {
        let mut state = self.state.lock();
        state.first.as_ref()?;
        let extension: Arc<dyn Any + Send + Sync> =
            state.extension.get_or_insert_with(|| Arc::new(T::default())).clone();
        extension.downcast().ok()
    }
}
