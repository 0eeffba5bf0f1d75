//! The public [`Nfs`]: connecting, unmounting, and the `Backend` methods, most of which pass
//! straight on to the client's operations in `ops`.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use lightfoot::backend::{
    Attributes, Call, Changes, Found, Inode, Lease, Listing, Lookup, NewNode, Rename, Traits,
};
use lightfoot::{
    Access, AsBytes, Backend, Credentials, Errno, Error, OpenFlags, Result, Statistics, Unmount,
    Whence,
};

use crate::Options;
use crate::address::Address;
use crate::client::Client;
use crate::export::{Export, Greeting, MOUNT_TIMEOUT};
use crate::lock::Mutex;
use crate::node::Node;
use crate::open_file::OpenFile;
use crate::ops::{Flusher, found};
use crate::rpc::{Caller, Connection};
use crate::silly_names::SillyNames;
use crate::unfinished::Unfinished;
use crate::wire::reply;
use crate::wire::request;

/// How long a forced unmount waits for the server to accept the pending writes of open files.
const FORCED_UNMOUNT_TIMEOUT: Duration = Duration::from_millis(500);
/// Linux's `NFS_SUPER_MAGIC`.
const MAGIC: u64 = 0x6969;

/// An export of an NFSv3 server, ready to be mounted. It runs two threads until it is unmounted or
/// dropped.
pub struct Nfs {
    client: Arc<Client>,
    flusher: Flusher,
    export: Export,
    root: Attributes,
    /// The process that has the threads. A child of that shares its socket, and must leave it alone.
    process: u32,
    /// A thread goes on after the unmount, and will close the connection.
    is_handed_over: AtomicBool,
}

impl Nfs {
    /// [`Options::connect`], with the default options.
    pub fn connect(source: impl AsBytes) -> Result<Nfs> {
        Options::new().connect(source)
    }

    /// Runs an operation on `nodes`, after any interrupted change to them. Only an operation that fails with
    /// EINTR takes the interrupt.
    fn run<T>(
        &self,
        call: &Call,
        nodes: &[&Node],
        operation: impl FnOnce(Caller) -> Result<T>,
    ) -> Result<T> {
        let caller = Caller::of(call);
        let settled = nodes.iter().try_for_each(|node| self.client.settle(caller, node));
        settled.and_then(|()| operation(caller)).inspect_err(|error| {
            if *error == Errno::EINTR {
                let _ = call.check_interrupt();
                self.flusher.wake();
            }
        })
    }

    /// As [`Nfs::run`], for an operation that changes `nodes` on the server.
    fn change<T>(
        &self,
        call: &Call,
        nodes: &[&Node],
        operation: impl FnOnce(Caller) -> Result<T>,
    ) -> Result<T> {
        let result =
            self.run(call, nodes, |caller| caller.check().and_then(|()| operation(caller)));
        if result.as_ref().is_err_and(|error| *error == Errno::EINTR) {
            nodes.iter().for_each(|node| node.freshness.lock().forget());
        }
        self.hand_over();
        result
    }

    /// For an unmount that must not wait any longer. The connection stays open until the server has the data of
    /// interrupted closes.
    fn finish_in_background(&self) -> Result<()> {
        let client = Arc::clone(&self.client);
        thread::Builder::new().name("nfs-unmount".into()).spawn(move || {
            let root = Credentials::new(0, 0);
            let _ = client.finish_interrupted(Caller::patient(&root));
            client.remove_all_silly_names(Caller::within(&root, MOUNT_TIMEOUT));
            client.connection.close();
        })?;
        self.is_handed_over.store(true, Relaxed);
        let reason = "the NFS server does not answer; interrupted calls are finished if it does before this process ends";
        Err(Error::with_reason(Errno::EIO, reason))
    }

    /// A step that was interrupted may have left work behind, even though its operation has succeeded.
    fn hand_over(&self) {
        if !self.client.unfinished.is_empty() {
            self.flusher.wake();
        }
    }
}

impl Options {
    /// Connects to `nfs://HOST/EXPORT[?nfsport=N&mountport=N]` or `HOST:/EXPORT`.
    ///
    /// # Errors
    /// EINVAL if `source` is neither. Each step fails if the server refuses it or takes over five
    /// seconds, even for a hard mount, and the error's reason names the address or the export.
    pub fn connect(&self, source: impl AsBytes) -> Result<Nfs> {
        self.clone().connect_to(Address::parse(source.as_path_bytes())?)
    }

    fn connect_to(mut self, address: Address) -> Result<Nfs> {
        if address.uid.or(address.gid).is_some() {
            let (uid, gid) = self.root_as.map_or((0, 0), |user| (user.uid(), user.gid()));
            self.root_as =
                Some(Credentials::new(address.uid.unwrap_or(uid), address.gid.unwrap_or(gid)));
        }
        let (export, Greeting { stream, mut root, root_mask, limits }) =
            Export::mount(&address, self.wants_reserved_port)?;
        root.ino ^= root_mask;
        root.block_size = limits.write as u32;
        let client = Arc::new(Client {
            connection: Connection::start(export.nfs, stream, &self)?,
            options: self,
            limits,
            root_mask,
            nodes: Arc::default(),
            silly_names: SillyNames::new(),
            uncommitted: Arc::default(),
            failed_write: Mutex::default(),
            unfinished: Unfinished::default(),
        });
        let flusher =
            Flusher::start(Arc::clone(&client)).inspect_err(|_| client.connection.close())?;
        Ok(Nfs {
            client,
            flusher,
            export,
            root,
            process: std::process::id(),
            is_handed_over: AtomicBool::new(false),
        })
    }
}

impl Backend for Nfs {
    type Node = Arc<Node>;
    type File = OpenFile;

    fn traits(&self) -> Traits {
        let traits = Traits::cached()
            .kind("nfs")
            .remote()
            .checks_access()
            .rechecks_last_name()
            .writes_behind()
            .only_in_process(self.process);
        self.client.options.cache_budget.into_iter().fold(traits, Traits::cache_budget)
    }

    fn root(&self) -> Found<Arc<Node>> {
        // The attributes date from when the connection was made, which may be long ago, so they get
        // no lease.
        found(
            self.client.nodes.get(self.export.root.clone()),
            (self.root, Lease::NEVER),
            Lease::FOREVER,
        )
    }

    fn lookup(&self, call: &Call, dir: Inode<Arc<Node>>, name: &[u8]) -> Result<Lookup<Arc<Node>>> {
        self.run(call, &[&dir], |caller| self.client.lookup(caller, dir, name))
    }

    fn attributes(&self, call: &Call, node: Inode<Arc<Node>>) -> Result<(Attributes, Lease)> {
        self.run(call, &[&node], |caller| self.client.fetch_attributes(caller, &node))
    }

    fn access(&self, call: &Call, node: Inode<Arc<Node>>) -> Result<(Access, Lease)> {
        self.run(call, &[&node], |caller| self.client.access(caller, node))
    }

    fn read_dir(
        &self,
        call: &Call,
        dir: Inode<Arc<Node>>,
        open: &OpenFile,
        cookie: u64,
        listing: &mut Listing<Arc<Node>>,
    ) -> Result<()> {
        self.run(call, &[&dir], |caller| {
            let caller = caller.acting_as(&open.opener);
            self.client.list(caller, dir, &mut *caller.lock(&open.cursor)?, cookie, listing)
        })
    }

    fn open(&self, call: &Call, node: Inode<Arc<Node>>, flags: OpenFlags) -> Result<OpenFile> {
        self.run(call, &[&node], |_| self.client.open(call, node, flags))
    }

    fn read(
        &self,
        call: &Call,
        node: Inode<Arc<Node>>,
        open: &OpenFile,
        buffer: &mut [u8],
        offset: u64,
    ) -> Result<usize> {
        self.run(call, &[&node], |caller| {
            self.client.read(caller, (&node, node.metadata().len()), open, buffer, offset)
        })
    }

    fn seek(
        &self,
        call: &Call,
        node: Inode<Arc<Node>>,
        _: &OpenFile,
        offset: u64,
        whence: Whence,
    ) -> Result<u64> {
        // NFSv3 cannot report holes, so the whole file is data. Its length has to come from the
        // server.
        match self.attributes(call, node)?.0.size {
            size if offset >= size => Err(Errno::ENXIO.into()),
            size if whence == Whence::Hole => Ok(size),
            _ => Ok(offset),
        }
    }

    fn close(&self, call: &Call, node: Inode<Arc<Node>>, open: OpenFile) -> Result<()> {
        let result = self.run(call, &[], |caller| self.client.close(caller, &node, open));
        self.hand_over();
        result
    }

    fn write(
        &self,
        call: &Call,
        node: Inode<Arc<Node>>,
        open: &OpenFile,
        data: &[u8],
        offset: u64,
    ) -> Result<usize> {
        self.run(call, &[&node], |caller| {
            Ok(self.client.write(caller, (&node, open), data, Some(offset), &self.flusher)?.1)
        })
    }

    fn append(
        &self,
        call: &Call,
        node: Inode<Arc<Node>>,
        open: &OpenFile,
        data: &[u8],
    ) -> Result<(u64, usize)> {
        self.run(call, &[&node], |caller| {
            self.client.write(caller, (&node, open), data, None, &self.flusher)
        })
    }

    fn stop_appending(&self, _: &Call, _: Inode<Arc<Node>>, _: &OpenFile) -> Result<()> {
        Ok(())
    }

    fn sync(&self, call: &Call, node: Inode<Arc<Node>>, open: &OpenFile, _: bool) -> Result<()> {
        self.run(call, &[&node], |caller| self.client.sync(caller, &node, open))
    }

    fn sync_filesystem(&self, call: &Call, _: Inode<Arc<Node>>) -> Result<()> {
        self.run(call, &[], |caller| self.client.sync_filesystem(caller))
    }

    fn set_attributes(&self, call: &Call, node: Inode<Arc<Node>>, changes: &Changes) -> Result<()> {
        self.change(call, &[&node], |caller| self.client.set_attributes(caller, node, changes))
    }

    fn create(
        &self,
        call: &Call,
        dir: Inode<Arc<Node>>,
        name: Option<&[u8]>,
        new: &NewNode,
        flags: OpenFlags,
    ) -> Result<(Found<Arc<Node>>, OpenFile)> {
        let name = name.ok_or(Errno::EOPNOTSUPP)?;
        self.change(call, &[&dir], |caller| self.client.create(caller, dir, name, new, flags))
    }

    fn make(
        &self,
        call: &Call,
        dir: Inode<Arc<Node>>,
        name: &[u8],
        new: &NewNode,
    ) -> Result<Found<Arc<Node>>> {
        self.change(call, &[&dir], |caller| self.client.make(caller, dir, name, new))
    }

    fn link(
        &self,
        call: &Call,
        dir: Inode<Arc<Node>>,
        name: &[u8],
        node: Inode<Arc<Node>>,
    ) -> Result<()> {
        self.change(call, &[&dir, &node], |caller| {
            let sent_at = Instant::now();
            let change = self.client.link(caller, &node, (&dir.handle, name))?;
            self.client.report_change(dir, &change, sent_at);
            Ok(())
        })
    }

    fn remove(
        &self,
        call: &Call,
        dir: Inode<Arc<Node>>,
        name: &[u8],
        node: Inode<Arc<Node>>,
    ) -> Result<()> {
        self.change(call, &[&dir, &node], |caller| self.client.remove(caller, dir, name, node))
    }

    fn rename(&self, call: &Call, rename: &Rename<Arc<Node>>) -> Result<()> {
        let replaced = rename.replaced.unwrap_or(rename.node);
        self.change(call, &[&rename.from_dir, &rename.to_dir, &rename.node, &replaced], |caller| {
            self.client.rename(caller, rename)
        })
    }

    fn statistics(&self, call: &Call, node: Inode<Arc<Node>>) -> Result<Statistics> {
        let ask = |request| self.run(call, &[], |caller| self.client.call(caller, request));
        let mut all = reply::statistics(&mut ask(request::statistics(&node.handle))?.results())?;
        all.name_max = reply::name_max(&mut ask(request::path_limits(&node.handle))?.results())?;
        all.magic = MAGIC;
        Ok(all)
    }

    fn wake(&self) {
        self.client.connection.wake();
    }

    fn drain(&self, call: &Call) -> Result<()> {
        // An interrupted close has left data that the server may take any time to accept.
        self.run(call, &[], |caller| self.client.finish_interrupted(caller))
    }

    fn shutdown(&self, how: Unmount) -> Result<()> {
        let (client, root) = (&self.client, Credentials::new(0, 0));
        let caller = Caller::within(
            &root,
            if how == Unmount::Forced { FORCED_UNMOUNT_TIMEOUT } else { MOUNT_TIMEOUT },
        );
        if client.finish_interrupted(caller).is_err() && how != Unmount::Forced {
            return self.finish_in_background();
        }
        // Closing a file commits its writes, so any that are pending now belong to files that are still open, or
        // whose close the server has not answered.
        let is_saved = |node: &Arc<Node>| {
            let before = node.write_errors.count();
            client.commit(caller, node).is_ok() && node.write_errors.count() == before
        };
        let unsaved = client.nodes.all().iter().filter(|node| !is_saved(node)).count();
        client.remove_all_silly_names(caller);
        let lost_write = client.unfinished.lost_write.lock().take();
        client.connection.close();
        if how != Unmount::Forced {
            self.export.unmount();
        }
        match unsaved {
            0 => lost_write.map_or(Ok(()), |error| {
                let reason =
                    format!("a write failed after its file's close was interrupted: {error}");
                Err(Error::with_reason(error.errno(), reason))
            }),
            _ => Err(Error::with_reason(
                Errno::EIO,
                format!("writes to {unsaved} open files are lost"),
            )),
        }
    }
}

impl Drop for Nfs {
    fn drop(&mut self) {
        if self.process == std::process::id() && !*self.is_handed_over.get_mut() {
            self.client.connection.close();
        }
    }
}

impl fmt::Debug for Nfs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (server, options) = (self.export.nfs.address.ip(), &self.client.options);
        f.debug_struct("Nfs").field("server", &server).field("options", options).finish()
    }
}
