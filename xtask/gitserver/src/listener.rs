//! A port on loopback, with a thread for each connection.

use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

pub(crate) struct Listener {
    pub(crate) address: SocketAddr,
    port: TcpListener,
    stopping: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Listener {
    pub(crate) fn start(answer: impl Fn(TcpStream) + Send + Sync + 'static) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let address = port.local_addr().expect("the port's address");
        let stopping = Arc::new(AtomicBool::new(false));
        let (stopped, accepting) = (stopping.clone(), port.try_clone().expect("a second descriptor"));
        let thread = thread::spawn(move || {
            let connections = accepting.incoming().take_while(|_| !stopped.load(Ordering::SeqCst)).flatten();
            answer_all(connections, &answer);
        });
        Self { address, port, stopping, thread: Some(thread) }
    }
}

/// Answers until the connections run out, and then cuts those that are open.
fn answer_all(connections: impl Iterator<Item = TcpStream>, answer: &(impl Fn(TcpStream) + Sync)) {
    thread::scope(|scope| {
        let mut open = Vec::new();
        for connection in connections {
            let copy = || connection.try_clone().expect("a second descriptor");
            let (given, ending) = (copy(), copy());
            let thread = scope.spawn(move || {
                answer(given);
                let _ = ending.shutdown(Shutdown::Write);
            });
            open.push((connection, thread));
            open.retain(|(_, thread)| !thread.is_finished());
        }
        for (connection, _) in open {
            let _ = connection.shutdown(Shutdown::Both);
        }
    });
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::SeqCst);
        // This wakes the thread that waits for a connection, also if the port is in another network namespace.
        if rustix::net::shutdown(&self.port, rustix::net::Shutdown::Both).is_ok() {
            let _ = self.thread.take().map(JoinHandle::join);
        }
    }
}
