//! What a test needs of a server, and the real one that `with-server` runs.

use std::fs::{self, Permissions};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{env, thread};

pub trait Server: Sync {
    fn url(&self) -> String;
    /// Crashes, loses what was written to `name` beyond its first `safe` bytes, and comes back.
    fn restart(&self, name: &str, safe: u64);
}

/// A new directory in the export of `with-server`.
pub struct Ganesha {
    url: String,
    dir: PathBuf,
}

impl Ganesha {
    pub fn variable(name: &str) -> String {
        env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run this under with-server"))
    }

    pub fn start() -> Ganesha {
        let name = format!("test-{:016x}", fastrand::u64(..));
        let dir = PathBuf::from(Ganesha::variable("NFS_DIR")).join(&name);
        fs::create_dir(&dir).unwrap();
        fs::set_permissions(&dir, Permissions::from_mode(0o755)).unwrap();
        Ganesha { url: Ganesha::variable("NFS_URL").replace('?', &format!("/{name}?")), dir }
    }
}

impl Server for Ganesha {
    fn url(&self) -> String {
        self.url.clone()
    }

    fn restart(&self, name: &str, safe: u64) {
        let control = |verb| {
            let status = Command::new(Ganesha::variable("NFS_SERVER")).arg(verb).status();
            assert!(status.unwrap().success());
        };
        control("kill");
        // The kernel's cache outlives the process, so the loss that a reboot brings is made by hand.
        fs::File::options().write(true).open(self.dir.join(name)).unwrap().set_len(safe).unwrap();
        control("start");
    }
}

impl Drop for Ganesha {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.dir);
    }
}

/// A port on loopback with a thread for each connection. Dropping it ends them all.
pub(super) struct Listener {
    pub port: u16,
    /// `None` once it is dropped.
    streams: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Listener {
    pub fn start(serve: impl Fn(&TcpStream) + Clone + Send + 'static) -> Listener {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let streams = Arc::new(Mutex::new(Some(Vec::<TcpStream>::new())));
        let known = Arc::clone(&streams);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let Some(known) = &mut *known.lock().unwrap() else { return };
                known.retain(|stream| stream.peer_addr().is_ok());
                known.push(stream.try_clone().unwrap());
                stream.set_nodelay(true).unwrap();
                let serve = serve.clone();
                thread::spawn(move || {
                    serve(&stream);
                    let _ = stream.shutdown(Shutdown::Both);
                });
            }
        });
        Listener { port, streams }
    }

    pub fn cut_all(&self) {
        for stream in self.streams.lock().unwrap().iter().flatten() {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.cut_all();
        *self.streams.lock().unwrap() = None;
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}
