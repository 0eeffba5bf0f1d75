//! What a walk needs to know of its task. A context never changes: `chdir` and the like replace it
//! whole, so a walk sees one state, and a memo can be keyed by the context's id.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::backend::{Caller, CallerText, Credentials, Groups};
use crate::mount::{Namespace, Place, Spot, StoredPlace};
use crate::sync::{Anchor, Guard, Held, Last, Object, Private, Ref, Shared, Swap, pin};
use crate::types::unique;

/// A context's parts, to be changed and made into a new one.
#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) caller: Caller,
    pub(crate) umask: u32,
    pub(crate) root: Place,
    pub(crate) cwd: Place,
    pub(crate) namespace: Arc<Namespace>,
}

pub(crate) struct Context {
    /// Never given to another context.
    pub(super) id: u64,
    pub(crate) caller: Caller,
    pub(crate) umask: u32,
    root: StoredPlace,
    cwd: StoredPlace,
    namespace: Private<Arc<Namespace>>,
    /// `PID/task/TID`, ready for a link that depends on the caller.
    thread_text: Box<str>,
    _groups: Option<Anchor<Groups>>,
}

impl Object for Context {
    fn last_user_gone(&self, last: &mut Last) {
        self.cwd.release(last);
        self.root.release(last);
        last.take(&self.namespace);
    }
}

impl Context {
    fn new(settings: Settings) -> Anchor<Context> {
        let Settings { caller, umask, root, cwd, namespace } = settings;
        // A copy of its own, as only one anchor can let a count spread.
        let credentials = caller.credentials.clone().with_groups(caller.credentials.groups());
        Anchor::new(Context {
            id: unique(),
            thread_text: format!("{0}/task/{0}", caller.task).into(),
            _groups: credentials.anchor(),
            caller: Caller { credentials, ..caller },
            umask,
            root: StoredPlace::new(root),
            cwd: StoredPlace::new(cwd),
            namespace: Private::new(namespace),
        })
    }

    pub(crate) fn settings(this: Held<'_, Context>) -> Settings {
        Settings {
            caller: this.caller.clone(),
            umask: this.umask,
            root: this.root.share(this),
            cwd: this.cwd.share(this),
            namespace: Arc::clone(this.namespace.get(this)),
        }
    }

    pub(crate) fn namespace(this: Held<'_, Context>) -> &Namespace {
        this.get().namespace.get(this)
    }

    #[inline]
    pub(crate) fn credentials(&self) -> &Credentials {
        &self.caller.credentials
    }

    #[inline]
    pub(crate) fn root(&self) -> Spot<'_> {
        self.root.spot()
    }

    #[inline]
    pub(crate) fn cwd(&self) -> Spot<'_> {
        self.cwd.spot()
    }

    pub(crate) fn text(&self, which: CallerText) -> &[u8] {
        let thread = &*self.thread_text;
        match which {
            CallerText::Process => thread.split('/').next().unwrap_or(thread).as_bytes(),
            CallerText::Thread => thread.as_bytes(),
        }
    }
}

/// A task's present context.
pub(crate) struct ContextCell {
    present: Swap<Context>,
    /// The same context. Its lock makes replacements take turns.
    anchor: Mutex<Anchor<Context>>,
}

impl ContextCell {
    pub(crate) fn new(settings: Settings) -> ContextCell {
        let anchor = Context::new(settings);
        ContextCell { present: Swap::new(Some(anchor.clone())), anchor: Mutex::new(anchor) }
    }

    #[inline]
    pub(crate) fn peek<'g>(&self, guard: &'g Guard) -> Ref<'g, Context> {
        self.present.load(guard).expect("a task always has a context")
    }

    pub(crate) fn hold(&self) -> Shared<Context> {
        let present = self.peek(&pin()).try_share();
        present.unwrap_or_else(|| self.anchor.lock().clone())
    }

    /// Moves the root and the working directory to `new`, each if it is `old`.
    pub(crate) fn move_places(&self, old: &Place, new: &Place) {
        let is_affected = |context: &Context| [context.root(), context.cwd()].contains(&old.spot());
        if is_affected(&self.hold()) {
            self.update(|settings| {
                for place in [&mut settings.root, &mut settings.cwd] {
                    if place.spot() == old.spot() {
                        *place = new.clone();
                    }
                }
            });
        }
    }

    /// Replaces the context with one that `change` has changed.
    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut Settings) -> R) -> R {
        let mut anchor = self.anchor.lock();
        let mut settings = Context::settings(anchor.held());
        let result = change(&mut settings);
        let new = Context::new(settings);
        self.present.replace(Some(new.clone()));
        let old = std::mem::replace(&mut *anchor, new);
        // It may be the last user of a filesystem, whose end can take long.
        drop(anchor);
        drop(old);
        result
    }
}
