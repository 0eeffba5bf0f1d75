//! Connecting to one RPC program on a server, through the portmapper if need be, and making the
//! single calls that mounting needs.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::ops::Range;
use std::time::{Duration, Instant};

use lightfoot::{Credentials, Errno, Error, Result};
use socket2::{Domain, Socket, Type};

use crate::wire::record::{self, RecordError};
use crate::wire::rpc::{self, Program, Request};
use crate::wire::xdr::Decoder;
use crate::wire::{malformed, mount};

/// The source ports that Linux's client uses.
const RESERVED_PORTS: Range<u16> = 665..1024;

#[derive(Clone, Copy)]
pub struct Endpoint {
    /// With port 0, the portmapper is asked each time: a server may move when it restarts.
    pub address: SocketAddr,
    pub program: Program,
    pub wants_reserved_port: bool,
}

impl Endpoint {
    /// Connects, from the port `former` if possible: a server's reply cache recognizes a
    /// retransmitted call by its source port.
    pub fn dial(&self, former: Option<u16>, timeout: Duration) -> Result<TcpStream> {
        let mut address = self.address;
        if address.port() == 0 {
            address.set_port(self.ask_portmapper(timeout)?);
        }
        let others = std::iter::repeat_with(|| fastrand::u16(RESERVED_PORTS)).take(64);
        let mut sources = former.into_iter().chain(others.filter(|_| self.wants_reserved_port));
        let stream = loop {
            let Some(source) = sources.next() else { break connect(address, 0, timeout) };
            match connect(address, source, timeout).map_err(|error| (error.kind(), error)) {
                Err((ErrorKind::AddrInUse | ErrorKind::AddrNotAvailable, _)) => {}
                Err((ErrorKind::PermissionDenied, _)) => break connect(address, 0, timeout),
                result => break result.map_err(|(_, error)| error),
            }
        };
        stream.map_err(|error| self.unreachable(address, &error))
    }

    fn ask_portmapper(&self, timeout: Duration) -> Result<u16> {
        let mut address = self.address;
        address.set_port(mount::PORTMAP_PORT);
        let portmapper = Endpoint { address, program: mount::PORTMAP, wants_reserved_port: false };
        let stream = portmapper.dial(None, timeout)?;
        let port = if address.ip().to_canonical().is_ipv4() {
            portmapper.call_once(&stream, &mount::get_port(self.program), timeout, mount::port)?
        } else {
            let request = mount::get_ipv6_address(self.program);
            portmapper.call_once(&stream, &request, timeout, mount::port_in_address)?
        };
        port.ok_or_else(|| {
            let Program { name, version, .. } = self.program;
            let reason = format!("{} serves no {name} version {version} on TCP", address.ip());
            Error::with_reason(Errno::EIO, reason)
        })
    }

    /// Makes one call as root and waits for its reply. Nothing else may be using `stream`.
    pub fn call_once<T>(
        &self,
        mut stream: &TcpStream,
        request: &Request,
        timeout: Duration,
        decode: impl FnOnce(&mut Decoder) -> Result<T>,
    ) -> Result<T> {
        let address = stream.peer_addr().unwrap_or(self.address);
        let id = fastrand::u32(..);
        let message = [request.header(id, &Credentials::new(0, 0)), request.body().concat()];
        let sent = stream.write_all(&message.concat()).map_err(RecordError::Io);
        match sent
            .and_then(|()| record::read(&mut DeadlineReader(stream, Instant::now() + timeout)))
        {
            Ok(reply) if record::id(&reply) == Some(id) => {
                decode(&mut rpc::results(&reply, request.program)?)
            }
            Ok(_) | Err(RecordError::Oversized(_)) => {
                Err(malformed(&format!("{address} does not speak RPC")))
            }
            Err(RecordError::Io(error)) => Err(self.unreachable(address, &error)),
        }
    }

    fn unreachable(&self, address: SocketAddr, error: &io::Error) -> Error {
        let (errno, cause) = match error.kind() {
            ErrorKind::TimedOut | ErrorKind::WouldBlock => (Errno::ETIMEDOUT, "no answer".into()),
            ErrorKind::UnexpectedEof => (Errno::EIO, "it closed the connection".into()),
            _ => (Errno::EIO, error.to_string()),
        };
        let name = self.program.name;
        Error::with_reason(errno, format!("cannot reach the {name} service at {address}: {cause}"))
    }
}

/// `source` is 0 for any port.
fn connect(to: SocketAddr, source: u16, timeout: Duration) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(to), Type::STREAM, None)?;
    if source != 0 {
        // Reserved ports are few, and a closed one would otherwise stay in TIME_WAIT for a minute.
        socket.set_reuse_address(true)?;
        let any: IpAddr =
            if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        socket.bind(&SocketAddr::new(any, source).into())?;
    }
    socket.connect_timeout(&to.into(), timeout)?;
    let stream = TcpStream::from(socket);
    // Calling a local port that nobody listens on can, by chance, connect the socket to itself.
    if stream.local_addr()? == stream.peer_addr()? {
        return Err(ErrorKind::ConnectionRefused.into());
    }
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Reads with one deadline for the whole reply, which a server cannot extend by sending slowly.
struct DeadlineReader<'a>(&'a TcpStream, Instant);

impl Read for DeadlineReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.1.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return Err(ErrorKind::TimedOut.into());
        }
        self.0.set_read_timeout(Some(left))?;
        self.0.read(buffer)
    }
}
