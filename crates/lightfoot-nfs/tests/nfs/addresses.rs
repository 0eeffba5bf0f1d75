//! IPv6, and hosts with several addresses. `with-server` has an rpcbind, and gives the name `both` to `::1` and to
//! `127.0.0.1`.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::thread;

use lightfoot::{Errno, Task};
use lightfoot_nfs::Nfs;
use test_support::nfs::{Ganesha, Mock, Procedure, Server};

fn port_of(server: &Mock) -> u16 {
    server.url().rsplit('=').next().unwrap().parse().unwrap()
}

/// Makes `server` answer on a port of `::1` too, for as long as the tests run.
fn forward(port: u16, server: &Mock) -> u16 {
    let (listener, target) = (TcpListener::bind(("::1", port)).unwrap(), port_of(server));
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let far = TcpStream::connect(("127.0.0.1", target)).unwrap();
            for (from, to) in [(&near, &far), (&far, &near)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
            }
        }
    });
    port
}

/// Tells rpcbind that version 3 of `program` is at `port` on IPv6.
fn register(program: u32, port: u16) {
    let mut rpcbind = UnixStream::connect("/run/rpcbind.sock").unwrap();
    let (unset, set) = (2, 1);
    for procedure in [unset, set] {
        let words = [1, 0, 2, 100_000, 3, procedure, 0, 0, 0, 0, program, 3];
        let mut call = words.map(u32::to_be_bytes).concat();
        for text in ["tcp6", &format!("::1.{}.{}", port >> 8, port & 255), "superuser"] {
            call.extend((text.len() as u32).to_be_bytes().iter().chain(text.as_bytes()));
            call.resize(call.len().next_multiple_of(4), 0);
        }
        rpcbind
            .write_all(&[&(1 << 31 | call.len() as u32).to_be_bytes(), &*call].concat())
            .unwrap();
        let mut reply = [0; 32];
        rpcbind.read_exact(&mut reply).unwrap();
        assert!(procedure == unset || reply[31] == 1);
    }
}

#[test]
#[ignore = "needs tests/with-server"]
fn ports_on_ipv6_are_not_those_on_ipv4() {
    Ganesha::variable("NFS_SERVER");
    let server = Mock::start();
    server.tree.write("/f", "six").unwrap();
    let port = forward(0, &server);
    [100_003, 100_005].into_iter().for_each(|program| register(program, port));
    assert_eq!(Task::new(Nfs::connect("[::1]:/export").unwrap()).read("/f").unwrap(), b"six");
}

#[test]
#[ignore = "needs tests/with-server"]
fn after_a_refusal_the_next_address_is_tried() {
    Ganesha::variable("NFS_SERVER");
    for (refuser, procedure) in
        [0, 1].into_iter().flat_map(|at| [(at, Procedure::Mount), (at, Procedure::FsInfo)])
    {
        let servers = [Mock::start(), Mock::start()];
        forward(port_of(&servers[0]), &servers[1]);
        let url = servers[0].url().replace("127.0.0.1", "both");
        let refuse =
            |server: &Mock| server.refuse(move |call| (call.procedure == procedure).then_some(13));
        refuse(&servers[refuser]);
        Task::new(Nfs::connect(&url).unwrap()).write("/f", "").unwrap();
        assert!(servers[1 - refuser].tree.exists("/f").unwrap());
        refuse(&servers[1 - refuser]);
        assert_eq!(Nfs::connect(&url).unwrap_err(), Errno::EACCES);
    }
}
