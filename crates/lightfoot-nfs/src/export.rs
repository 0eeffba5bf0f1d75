//! Finding an export's server and its root.

use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use lightfoot::backend::Attributes;
use lightfoot::{Errno, Error, Result};

use crate::address::Address;
use crate::rpc::{Endpoint, is_refusal};
use crate::wire::mount::{self, MOUNT};
use crate::wire::reply::{self, Handle, Limits};
use crate::wire::request::{self, NFS};

/// How long each step of mounting may take, even on a hard mount.
pub const PATIENCE: Duration = Duration::from_secs(5);
const FAREWELL: Duration = Duration::from_millis(500);

pub struct Export {
    pub root: Handle,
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
            match mountd.dial(None, PATIENCE) {
                Ok(stream) => {
                    let path = address.path.clone();
                    let root =
                        mountd.call_once(&stream, &mount::mount(&path), PATIENCE, mount::root);
                    let root =
                        root.map_err(|error| refusal(address, has_reserved_port(&stream), &error))?;
                    let nfs = endpoint(server, NFS, address.nfs_port);
                    return Ok(Export { root, nfs, mountd, path });
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// The root's attributes and the server's limits, asked on a connection that has no other use yet.
    pub fn survey(&self, stream: &TcpStream) -> Result<(Attributes, Limits)> {
        let (nfs, root) = (&self.nfs, &self.root);
        let limits = nfs.call_once(stream, &request::limits(root), PATIENCE, reply::limits)?;
        let attributes =
            nfs.call_once(stream, &request::get_attributes(root), PATIENCE, reply::get_attributes)?;
        if attributes.file_type.is_dir() {
            Ok((attributes, limits))
        } else {
            Err(Errno::ENOTDIR.into())
        }
    }

    /// Takes this client off the server's list of mounts. That list is advisory, so failure is not
    /// worth reporting.
    pub fn unmount(&self) {
        if let Ok(stream) = self.mountd.dial(None, FAREWELL) {
            let _ =
                self.mountd.call_once(&stream, &mount::unmount(&self.path), FAREWELL, |_| Ok(()));
        }
    }
}

pub fn has_reserved_port(stream: &TcpStream) -> bool {
    stream.local_addr().is_ok_and(|local| local.port() < 1024)
}

/// `error`, with the export's name and its likely cause. No server says that it is the port which
/// it objects to.
pub fn refusal(address: &Address, had_reserved_port: bool, error: &Error) -> Error {
    let mut reason = format!("cannot mount {}:{}", address.host, address.path.escape_ascii());
    reason.extend(error.reason().map(|cause| format!(": {cause}")));
    if !had_reserved_port && is_refusal(error) {
        reason += "; the call came from no reserved port, which the server may demand: run as root \
                   or with CAP_NET_BIND_SERVICE, or export with `insecure`";
    }
    Error::with_reason(error.errno(), reason)
}
