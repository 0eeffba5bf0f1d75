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

impl Export {
    pub fn mount(address: &Address, wants_reserved_port: bool) -> Result<Export> {
        let host = &address.host;
        let unknown =
            |cause| Error::with_reason(Errno::EIO, format!("cannot find {host}: {cause}"));
        let endpoint = |mut address: SocketAddr, program, port: Option<u16>| {
            address.set_port(port.unwrap_or(0));
            Endpoint { address, program, wants_reserved_port }
        };
        let mut failure = unknown("it has no address".into());
        for server in (&**host, 0).to_socket_addrs().map_err(|error| unknown(error.to_string()))? {
            let mountd = endpoint(server, MOUNT, address.mount_port);
            match mountd.dial(None, MOUNT_TIMEOUT) {
                Ok(stream) => {
                    let path = address.path.clone();
                    let root =
                        mountd.call_once(&stream, &mount::mount(&path), MOUNT_TIMEOUT, mount::root);
                    let root = root.map_err(|error| {
                        mount_error(address, has_reserved_port(&stream), &error)
                    })?;
                    let nfs = endpoint(server, NFS, address.nfs_port);
                    return Ok(Export { root, nfs, mountd, path });
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Asks for the root's attributes and the server's limits. Nothing else may be using `stream`.
    pub fn query_root(&self, stream: &TcpStream) -> Result<(Attributes, Limits)> {
        let (nfs, root) = (&self.nfs, &self.root);
        let limits = nfs.call_once(stream, &request::limits(root), MOUNT_TIMEOUT, reply::limits)?;
        let attributes = nfs.call_once(
            stream,
            &request::get_attributes(root),
            MOUNT_TIMEOUT,
            reply::get_attributes,
        )?;
        if attributes.file_type.is_dir() {
            Ok((attributes, limits))
        } else {
            Err(Errno::ENOTDIR.into())
        }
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

pub fn has_reserved_port(stream: &TcpStream) -> bool {
    stream.local_addr().is_ok_and(|local| local.port() < 1024)
}

/// Adds the export's name to `error`. A server that demands a reserved port only answers "access
/// denied", so that cause is suggested if it is possible.
pub fn mount_error(address: &Address, had_reserved_port: bool, error: &Error) -> Error {
    let mut reason = format!("cannot mount {}:{}", address.host, address.path.escape_ascii());
    reason.extend(error.reason().map(|cause| format!(": {cause}")));
    if !had_reserved_port && is_access_denied(error) {
        reason += "; the call came from no reserved port, which the server may demand: run as root \
                   or with CAP_NET_BIND_SERVICE, or export with `insecure`";
    }
    Error::with_reason(error.errno(), reason)
}
