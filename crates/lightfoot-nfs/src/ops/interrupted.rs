//! Finishing what an interrupted caller left behind. The flusher does that at once, unless another call needs
//! the result first.
//!
//! A change that has been sent cannot be taken back, and the server may run calls in any order. A truncation or
//! a removal that ran late would destroy newer data. So later calls on the same file or directory wait until the
//! server is done with the change. It is never sent again.

use std::sync::Arc;

use lightfoot::{Errno, Result};

use crate::client::Client;
use crate::lock::FairMutex;
use crate::node::Node;
use crate::rpc::{Caller, Reply};
use crate::unfinished::{Abandoned, Close};
use crate::wire::reply::{self, FileHandle};
use crate::wire::request::{self, SetAttr};
use crate::wire::rpc::Request;

impl Client {
    /// Makes a call that changes the files or directories `changed`.
    pub fn change(
        &self,
        caller: Caller,
        changed: &[&FileHandle],
        request: Request,
    ) -> Result<Reply> {
        self.change_then_set(caller, changed, request, None)
    }

    /// As [`Client::change`]. If the caller is interrupted, the file that the call makes still gets `then_set`.
    pub fn change_then_set(
        &self,
        caller: Caller,
        changed: &[&FileHandle],
        request: Request,
        then_set: Option<SetAttr>,
    ) -> Result<Reply> {
        let mut call = self.connection.begin(caller, request);
        let result = call.wait(caller);
        if result.as_ref().is_err_and(|error| *error == Errno::EINTR) {
            self.unfinished.changes.lock().push(Arc::new(Abandoned {
                nodes: changed.iter().map(|&handle| self.nodes.get(handle.clone())).collect(),
                call: FairMutex::new(Some(call)),
                then_set: then_set.map(|attributes| (attributes, caller.who.clone())),
            }));
        }
        result
    }

    /// Waits until the server is done with the abandoned changes to `node`.
    pub fn settle(&self, caller: Caller, node: &Node) -> Result<()> {
        self.settle_if(caller, |change| change.nodes.iter().any(|own| std::ptr::eq(&**own, node)))
    }

    fn settle_if(&self, caller: Caller, matters: impl Fn(&Abandoned) -> bool) -> Result<()> {
        let changes = &self.unfinished.changes;
        let next = || changes.lock().iter().find(|change| matters(change)).cloned();
        while let Some(change) = next() {
            let mut pending = caller.lock(&change.call)?;
            let Some(call) = &mut *pending else { continue };
            let reply = call.wait_without_resending(caller)?;
            change.nodes.iter().for_each(|node| node.freshness.lock().forget());
            if let Some(((attributes, who), reply)) = change.then_set.as_ref().zip(reply)
                && let Ok((Some(made), _)) = reply::made(&mut reply.results())
            {
                // If this is interrupted too, it becomes an abandoned change to the same directory.
                let changed = [&made.handle, &change.nodes[0].handle];
                let request = request::set_attributes(&made.handle, attributes);
                let _ = self.change(caller.acting_as(who), &changed, request);
            }
            *pending = None;
            changes.lock().retain(|other| !Arc::ptr_eq(other, &change));
        }
        Ok(())
    }

    /// Finishes everything that interrupted callers have left. It fails only if `caller` gives up.
    pub fn finish_interrupted(&self, caller: Caller) -> Result<()> {
        self.settle_if(caller, |_| true)?;
        let _closing = caller.lock(&self.unfinished.closing)?;
        let next = || self.unfinished.closes.lock().pop();
        while let Some(close) = next() {
            match close {
                Close::SillyName(number) => self.discard_now_or_later(caller, number),
                Close::Whole(node, open) => {
                    let opener = open.opener.clone();
                    match self.close(caller.acting_as(&opener), &node, *open) {
                        Err(error) if !caller.gave_up(&error) => {
                            *self.unfinished.lost_write.lock() = Some(error);
                        }
                        _ => {}
                    }
                }
            }
            caller.check()?;
        }
        Ok(())
    }
}
