//! The table of this mount's `.nfs` names: the names under which files that were unlinked while
//! open stay on the server. Linux's client calls giving such a name a "silly rename".

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use lightfoot::Credentials;

use crate::lock::{FairMutex, Mutex};
use crate::node::{Node, OpenState};

pub struct SillyNames {
    prefix: String,
    last_number: AtomicU64,
    pub by_number: Mutex<HashMap<u64, Arc<SillyName>>>,
}

pub struct SillyName {
    pub name: Vec<u8>,
    pub node: Arc<Node>,
    /// Held while the name is moved or removed. Taken after the node's `open_state`.
    pub busy: FairMutex<()>,
    /// The directory that holds the name, and a user who had the right to change that directory.
    pub dir: Mutex<(Arc<Node>, Credentials)>,
    /// The directory in which an interrupted call may have put the name, and who made that call. If that is
    /// `dir` itself, the name may not exist at all.
    pub maybe_in: Mutex<Option<(Arc<Node>, Credentials)>>,
}

impl SillyNames {
    pub fn new() -> SillyNames {
        let (last_number, by_number) = Default::default();
        SillyNames { prefix: format!(".nfs{:016x}", fastrand::u64(..)), last_number, by_number }
    }

    pub fn hides(&self, name: &[u8]) -> bool {
        name.starts_with(self.prefix.as_bytes())
    }

    pub fn new_name(&self) -> (u64, Vec<u8>) {
        let number = self.last_number.fetch_add(1, Relaxed);
        (number, format!("{}{number:08x}", self.prefix).into())
    }

    /// `is_certain` is false if the call that makes the name was interrupted.
    pub fn add(
        &self,
        (number, name): (u64, Vec<u8>),
        node: &Arc<Node>,
        dir: (&Arc<Node>, &Credentials),
        open_state: &mut OpenState,
        is_certain: bool,
    ) {
        let dir = (Arc::clone(dir.0), dir.1.clone());
        let (maybe_in, dir) = (Mutex::new((!is_certain).then(|| dir.clone())), Mutex::new(dir));
        let silly =
            SillyName { name, node: Arc::clone(node), busy: FairMutex::default(), dir, maybe_in };
        self.by_number.lock().insert(number, Arc::new(silly));
        open_state.silly_name = Some(number);
        set_has_silly_name(node, is_certain);
    }
}

pub fn set_has_silly_name(node: &Node, has_silly_name: bool) {
    let mut freshness = node.freshness.lock();
    freshness.has_silly_name = has_silly_name;
    freshness.touch();
}
