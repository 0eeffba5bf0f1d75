//! The `read` operation: waits for the file's pending writes, then reads through the open file's
//! read-ahead window.

use lightfoot::Result;

use crate::client::Client;
use crate::node::Node;
use crate::open_file::OpenFile;
use crate::read_ahead::{ReadAhead, ReadContext};
use crate::rpc::Caller;

impl Client {
    pub fn read(
        &self,
        caller: Caller,
        (node, size): (&Node, u64),
        open: &OpenFile,
        buffer: &mut [u8],
        offset: u64,
    ) -> Result<usize> {
        let reading = ReadContext {
            connection: &self.connection,
            options: &self.options,
            limits: &self.limits,
            caller: caller.acting_as(&open.opener),
            node,
            size,
        };
        let room = self.limits.file.saturating_sub(offset).min(buffer.len() as u64);
        // Threads that share an open file do not wait for each other. One uses its read-ahead
        // window, and the others use a temporary one.
        let (mut shared, mut own) = (open.reads.try_lock(), ReadAhead::default());
        let reads = shared.as_deref_mut().unwrap_or(&mut own);
        self.after_writes(caller, node, |version| {
            let result = reads.read(&reading, version, &mut buffer[..room as usize], offset);
            result.inspect_err(|_| reads.clear())
        })
    }
}
