//! What a walk needs to know of its task. A context is immutable: `chdir` and the like replace it whole, so
//! a walk sees one consistent state.

use std::sync::Arc;

use crate::backend::{Caller, CallerText, Credentials, Devices, Groups};
use crate::mount::{MountInfo, Namespace, PathCache, Place, PlaceRef, StoredPlace};
use crate::names::NameBuffer;
use crate::sync::{Anchor, Edge, Held, Last, Object, Private, Ref, Scope};
use crate::types::{Resolve, Result};

/// A context's parts, to be changed and made into a new one.
#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) caller: Caller,
    pub(crate) umask: u32,
    pub(crate) root: Place,
    pub(crate) cwd: Place,
    pub(crate) namespace: Arc<Namespace>,
    pub(crate) devices: Devices,
}

/// A thread's credentials, umask, root, working directory and namespace: Linux's `cred`, `fs_struct` and
/// `mnt_ns` in one.
pub(crate) struct Context {
    /// The namespace's path cache, and this context's [viewer](PathCache::viewer) number in it.
    paths: Edge<PathCache>,
    pub(super) viewer: u64,
    /// The path cache's scopes for paths with no resolve flags: relative ones first, then absolute ones.
    pub(super) scopes: [Scope; 2],
    pub(crate) caller: Caller,
    pub(crate) umask: u32,
    /// A copy of [`Namespace::has_guarded_points`], since `namespace` cannot be reached without a reference
    /// to the context.
    pub(crate) has_guarded_points: bool,
    root: StoredPlace,
    cwd: StoredPlace,
    namespace: Private<Arc<Namespace>>,
    devices: Private<Devices>,
    /// `PID/task/TID`, ready for a link that depends on the caller.
    thread_text: NameBuffer,
    _groups: Option<Anchor<Groups>>,
}

impl Object for Context {
    fn last_user_gone(&self, last: &mut Last) {
        self.cwd.release(last);
        self.root.release(last);
        last.cut(&self.paths);
        last.take(&self.namespace);
        last.take(&self.devices);
    }
}

impl Context {
    pub(super) fn new(settings: Settings) -> Anchor<Context> {
        let Settings { caller, umask, root, cwd, namespace, devices } = settings;
        // Give the context its own copy of the groups: a count can spread only under a single anchor.
        let credentials = caller.credentials.clone().with_groups(caller.credentials.groups());
        let digits = &mut itoa::Buffer::new();
        let mut thread_text = NameBuffer::from_slice(digits.format(caller.process).as_bytes());
        thread_text.extend_from_slice(b"/task/");
        thread_text.extend_from_slice(digits.format(caller.task).as_bytes());
        let viewer = namespace.paths.viewer(&caller.credentials, root.place_ref());
        Anchor::new(Context {
            viewer,
            scopes: [&cwd, &root]
                .map(|start| namespace.paths.scope(viewer, start.place_ref(), Resolve::empty())),
            paths: Edge::new(namespace.paths.clone()),
            has_guarded_points: namespace.has_guarded_points(),
            thread_text,
            _groups: credentials.anchor(),
            caller: Caller { credentials, ..caller },
            umask,
            root: StoredPlace::new(root),
            cwd: StoredPlace::new(cwd),
            namespace: Private::new(namespace),
            devices: Private::new(devices),
        })
    }

    pub(crate) fn settings(this: Held<'_, Context>) -> Settings {
        Settings {
            caller: this.caller.clone(),
            umask: this.umask,
            root: this.root.share(this),
            cwd: this.cwd.share(this),
            namespace: Arc::clone(this.namespace.get(this)),
            devices: this.devices.get(this).clone(),
        }
    }

    pub(crate) fn devices(this: Held<'_, Context>) -> &Devices {
        this.get().devices.get(this)
    }

    /// The mounts at and below the root.
    pub(crate) fn mounts(this: Held<'_, Context>) -> Result<Vec<MountInfo>> {
        Context::namespace(this).list(&this.root.share(this))
    }

    pub(crate) fn namespace(this: Held<'_, Context>) -> &Namespace {
        this.get().namespace.get(this)
    }

    #[inline]
    pub(crate) fn credentials(&self) -> &Credentials {
        &self.caller.credentials
    }

    pub(crate) fn text(&self, which: CallerText) -> &[u8] {
        let thread = &*self.thread_text;
        match which {
            CallerText::Process => thread.split(|&byte| byte == b'/').next().unwrap_or(thread),
            CallerText::Thread => thread,
        }
    }
}

impl<'a> Ref<'a, Context> {
    #[inline(always)]
    pub(crate) fn root(self) -> PlaceRef<'a> {
        self.get().root.peek(self)
    }

    #[inline(always)]
    pub(crate) fn cwd(self) -> PlaceRef<'a> {
        self.get().cwd.peek(self)
    }

    #[inline(always)]
    pub(super) fn paths(self) -> &'a PathCache {
        self.get().paths.peek(self).get()
    }
}
