//! Mounting: resolves the host, asks its MOUNT service for the export's root handle, and asks the
//! NFS service for its limits.

use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use lightfoot::backend::Attributes;
use lightfoot::{Errno, Error, Result};

use crate::address::Address;
use crate::rpc::{Endpoint, is_access_denied};
use crate::wire::mount::{self, MOUNT};
use crate::wire::reply::{self, FileHandle, Limits};
use crate::wire::request::{self, NFS};

/// How long each step of mounting may take, even on a hard mount.
pub const MOUNT_TIMEOUT: Duration = Duration::from_secs(5);
const UNMOUNT_TIMEOUT: Duration = Duration::from_millis(500);

pub struct Export {
    pub root: FileHandle,
    pub nfs: Endpoint,
    mountd: Endpoint,
    path: Vec<u8>,
}

/// What the NFS service has said on the first connection.
pub struct Greeting {
    pub stream: TcpStream,
    pub root: Attributes,
    /// The mask of the root's filesystem. See [`Client::ino`](crate::client::Client::ino).
    pub root_mask: u64,
    pub limits: Limits,
}

impl Export {
    /// Tries the host's addresses in turn, as `mount.nfs` does: an export may be open to one family only.
    pub fn mount(address: &Address, wants_reserved_port: bool) -> Result<(Export, Greeting)> {
        let host = &address.host;
        let unknown =
            |cause| Error::with_reason(Errno::EIO, format!("cannot find {host}: {cause}"));
        let mut failure = unknown("it has no address".into());
        for server in (&**host, 0).to_socket_addrs().map_err(|error| unknown(error.to_string()))? {
            match Export::mount_at(server, address, wants_reserved_port) {
                Err(error) if is_access_denied(&error) => failure = error,
                // A refusal says more than that another address cannot be reached.
                Err(error) if matches!(error.errno(), Errno::EIO | Errno::ETIMEDOUT) => {
                    failure = if is_access_denied(&failure) { failure } else { error };
                }
                result => return result,
            }
        }
        Err(failure)
    }

    fn mount_at(
        server: SocketAddr,
        address: &Address,
        wants_reserved_port: bool,
    ) -> Result<(Export, Greeting)> {
        let endpoint = |program, port: Option<u16>| {
            let mut address = server;
            address.set_port(port.unwrap_or(0));
            Endpoint { address, program, wants_reserved_port }
        };
        let (mountd, path) = (endpoint(MOUNT, address.mount_port), address.path.clone());
        let stream = mountd.dial(None, MOUNT_TIMEOUT)?;
        let root = mountd.call_once(&stream, &mount::mount(&path), MOUNT_TIMEOUT, mount::root);
        let root = root.map_err(|error| mount_error(address, &stream, &error))?;
        let export = Export { root, nfs: endpoint(NFS, address.nfs_port), mountd, path };
        let greeting = export.greet(address).inspect_err(|_| export.unmount())?;
        Ok((export, greeting))
    }

    fn greet(&self, address: &Address) -> Result<Greeting> {
        let (nfs, stream) = (&self.nfs, self.nfs.dial(None, MOUNT_TIMEOUT)?);
        let explain = |error| mount_error(address, &stream, &error);
        let request = request::limits(&self.root);
        let limits =
            nfs.call_once(&stream, &request, MOUNT_TIMEOUT, reply::limits).map_err(explain)?;
        let request = request::get_attributes(&self.root);
        let (root, root_mask) = nfs
            .call_once(&stream, &request, MOUNT_TIMEOUT, reply::attributes_with_mask)
            .map_err(explain)?;
        if !root.file_type.is_dir() {
            return Err(explain(Errno::ENOTDIR.into()));
        }
        Ok(Greeting { stream, root, root_mask, limits })
    }

    /// Takes this client off the server's list of mounts. That list is advisory, so failure is not
    /// worth reporting.
    pub fn unmount(&self) {
        if let Ok(stream) = self.mountd.dial(None, UNMOUNT_TIMEOUT) {
            let _ = self.mountd.call_once(
                &stream,
                &mount::unmount(&self.path),
                UNMOUNT_TIMEOUT,
                |_| Ok(()),
            );
        }
    }
}

/// Adds the export's name to `error`. A server that demands a reserved port only answers "access
/// denied", so that cause is suggested if it is possible.
fn mount_error(address: &Address, stream: &TcpStream, error: &Error) -> Error {
    let had_reserved_port = stream.local_addr().is_ok_and(|local| local.port() < 1024);
    let mut reason = format!("cannot mount {}:{}", address.host, address.path.escape_ascii());
    reason.extend(error.reason().map(|cause| format!(": {cause}")));
    if !had_reserved_port && is_access_denied(error) {
        reason += "; the call came from no reserved port, which the server may demand: run as root \
                   or with CAP_NET_BIND_SERVICE, or export with `insecure`";
    }
    Error::with_reason(error.errno(), reason)
}
