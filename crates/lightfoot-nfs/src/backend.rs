//! The public [`Nfs`]: connecting, unmounting, and the `Backend` methods, most of which pass
//! straight on to the client's operations in `ops`.

use std::fmt;
use std::sync::Arc;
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
use crate::export::{self, Export, MOUNT_TIMEOUT};
use crate::node::Node;
use crate::open_file::OpenFile;
use crate::ops::{Flusher, found};
use crate::rpc::{Caller, Connection};
use crate::silly_names::SillyNames;
use crate::wire::reply;
use crate::wire::request;

/// How long a forced unmount waits for the server to accept the pending writes of open files.
const FORCED_UNMOUNT_TIMEOUT: Duration = Duration::from_millis(500);

/// An export of an NFSv3 server, ready to be mounted. It runs two threads until it is unmounted or
/// dropped.
pub struct Nfs {
    client: Arc<Client>,
    flusher: Flusher,
    export: Export,
    root: Attributes,
    /// The process that has the threads. A child of that shares its socket, and must leave it alone.
    process: u32,
}

impl Nfs {
    /// [`Options::connect`], with the default options.
    pub fn connect(source: impl AsBytes) -> Result<Nfs> {
        Options::new().connect(source)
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
        let export = Export::mount(&address, self.wants_reserved_port)?;
        let stream = export.nfs.dial(None, MOUNT_TIMEOUT).inspect_err(|_| export.unmount())?;
        let (root, limits) = export.query_root(&stream).map_err(|error| {
            export.unmount();
            export::mount_error(&address, export::has_reserved_port(&stream), &error)
        })?;
        let client = Arc::new(Client {
            connection: Connection::start(export.nfs, stream, &self)?,
            options: self,
            limits,
            nodes: Arc::default(),
            silly_names: SillyNames::new(),
            uncommitted: Arc::default(),
        });
        let flusher =
            Flusher::start(Arc::clone(&client)).inspect_err(|_| client.connection.close())?;
        Ok(Nfs { client, flusher, export, root, process: std::process::id() })
    }
}

impl Backend for Nfs {
    type Node = Arc<Node>;
    type File = OpenFile;

    fn traits(&self) -> Traits {
        let traits = Traits::cached()
            .kind("nfs")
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
        self.client.lookup(Caller::of(call), dir, name)
    }

    fn attributes(&self, call: &Call, node: Inode<Arc<Node>>) -> Result<(Attributes, Lease)> {
        self.client.fetch_attributes(Caller::of(call), &node)
    }

    fn access(&self, call: &Call, node: Inode<Arc<Node>>) -> Result<(Access, Lease)> {
        self.client.access(Caller::of(call), node)
    }

    fn read_dir(
        &self,
        call: &Call,
        dir: Inode<Arc<Node>>,
        open: &OpenFile,
        cookie: u64,
        listing: &mut Listing<Arc<Node>>,
    ) -> Result<()> {
        let caller = Caller::of(call).acting_as(&open.opener);
        self.client.list(caller, dir, &mut *caller.lock(&open.cursor)?, cookie, listing)
    }

    fn open(&self, call: &Call, node: Inode<Arc<Node>>, flags: OpenFlags) -> Result<OpenFile> {
        self.client.open(call, node, flags)
    }

    fn read(
        &self,
        call: &Call,
        node: Inode<Arc<Node>>,
        open: &OpenFile,
        buffer: &mut [u8],
        offset: u64,
    ) -> Result<usize> {
        self.client.read(Caller::of(call), (&node, node.metadata().len()), open, buffer, offset)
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
        match self.client.fetch_attributes(Caller::of(call), &node)?.0.size {
            size if offset >= size => Err(Errno::ENXIO.into()),
            size if whence == Whence::Hole => Ok(size),
            _ => Ok(offset),
        }
    }

    fn close(&self, call: &Call, node: Inode<Arc<Node>>, open: OpenFile) -> Result<()> {
        self.client.close(Caller::of(call), &node, &open)
    }

    fn write(
        &self,
        call: &Call,
        node: Inode<Arc<Node>>,
        open: &OpenFile,
        data: &[u8],
        offset: u64,
    ) -> Result<usize> {
        Ok(self.client.write(Caller::of(call), (&node, open), data, Some(offset), &self.flusher)?.1)
    }

    fn append(
        &self,
        call: &Call,
        node: Inode<Arc<Node>>,
        open: &OpenFile,
        data: &[u8],
    ) -> Result<(u64, usize)> {
        self.client.write(Caller::of(call), (&node, open), data, None, &self.flusher)
    }

    fn sync(&self, call: &Call, node: Inode<Arc<Node>>, open: &OpenFile, _: bool) -> Result<()> {
        self.client.sync(Caller::of(call), &node, open)
    }

    fn set_attributes(&self, call: &Call, node: Inode<Arc<Node>>, changes: &Changes) -> Result<()> {
        self.client.set_attributes(Caller::of(call), node, changes)
    }

    fn create(
        &self,
        call: &Call,
        dir: Inode<Arc<Node>>,
        name: Option<&[u8]>,
        new: &NewNode,
        flags: OpenFlags,
    ) -> Result<(Found<Arc<Node>>, OpenFile)> {
        self.client.create(Caller::of(call), dir, name.ok_or(Errno::EOPNOTSUPP)?, new, flags)
    }

    fn make(
        &self,
        call: &Call,
        dir: Inode<Arc<Node>>,
        name: &[u8],
        new: &NewNode,
    ) -> Result<Found<Arc<Node>>> {
        self.client.make(Caller::of(call), dir, name, new)
    }

    fn link(
        &self,
        call: &Call,
        dir: Inode<Arc<Node>>,
        name: &[u8],
        node: Inode<Arc<Node>>,
    ) -> Result<()> {
        let sent_at = Instant::now();
        let change = self.client.link(Caller::of(call), &node, (&dir.handle, name))?;
        self.client.report_change(dir, &change, sent_at);
        Ok(())
    }

    fn remove(
        &self,
        call: &Call,
        dir: Inode<Arc<Node>>,
        name: &[u8],
        node: Inode<Arc<Node>>,
    ) -> Result<()> {
        self.client.remove(Caller::of(call), dir, name, node)
    }

    fn rename(&self, call: &Call, rename: &Rename<Arc<Node>>) -> Result<()> {
        self.client.rename(Caller::of(call), rename)
    }

    fn statistics(&self, call: &Call, node: Inode<Arc<Node>>) -> Result<Statistics> {
        let ask = |request| self.client.call(Caller::of(call), request);
        let mut all = reply::statistics(&mut ask(request::statistics(&node.handle))?.results())?;
        all.name_max = reply::name_max(&mut ask(request::path_limits(&node.handle))?.results())?;
        Ok(all)
    }

    fn wake(&self) {
        self.client.connection.wake();
    }

    fn shutdown(&self, how: Unmount) -> Result<()> {
        let (client, root) = (&self.client, Credentials::new(0, 0));
        let caller = Caller::within(
            &root,
            if how == Unmount::Forced { FORCED_UNMOUNT_TIMEOUT } else { MOUNT_TIMEOUT },
        );
        // Closing a file commits its writes, so only a forced unmount finds any pending.
        let is_saved = |node: &Arc<Node>| {
            let before = node.write_errors.count();
            client.commit(caller, node).is_ok() && node.write_errors.count() == before
        };
        let unsaved = client.nodes.all().iter().filter(|node| !is_saved(node)).count();
        client.remove_all_silly_names(caller);
        client.connection.close();
        if how != Unmount::Forced {
            self.export.unmount();
        }
        match unsaved {
            0 => Ok(()),
            _ => Err(Error::with_reason(
                Errno::EIO,
                format!("writes to {unsaved} open files are lost"),
            )),
        }
    }
}

impl Drop for Nfs {
    fn drop(&mut self) {
        if self.process == std::process::id() {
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
