//! Stand-ins for the services that steadyclaw talks to. Each refuses what the real one would.
//!
//! A fake also records each *breach*: a request that a correct client would not have made. A breach fails the test.

pub mod discord;
pub mod embeddings;
pub mod feishu;
pub mod model;
pub mod platform;
pub mod proxy;
pub mod rap;
pub mod service;
pub mod slack;
pub mod socket;
pub mod telegram;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Mutex;
use std::thread::{self, JoinHandle};

use axum::Router;
use axum::middleware::map_response;
use axum::response::Response;
use axum::serve::ListenerExt;
use tokio::net::TcpSocket;
use tokio::sync::{oneshot, watch};

/// An HTTP server on loopback. It has its own runtime, because shutting that down cuts every connection.
pub struct Server {
    router: Router,
    answered: watch::Sender<()>,
    /// Bound but never listening: it keeps the port ours while the server is down.
    reservation: TcpSocket,
    running: Mutex<Option<(oneshot::Sender<()>, JoinHandle<()>)>>,
}

impl Server {
    pub fn start(router: Router) -> Self {
        let answered = watch::Sender::default();
        let tell = answered.clone();
        let router = router.layer(map_response(move |response: Response| {
            tell.send_replace(());
            std::future::ready(response)
        }));
        let reservation = bind((Ipv4Addr::LOCALHOST, 0).into());
        let server = Self { router, answered, reservation, running: Mutex::default() };
        server.come_up();
        server
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.reservation.local_addr().unwrap())
    }

    /// A receiver that is notified each time the server has answered a request.
    #[allow(dead_code, reason = "the benchmark uses it")]
    pub fn calls(&self) -> watch::Receiver<()> {
        self.answered.subscribe()
    }

    /// Cuts every connection and refuses new ones.
    pub fn go_down(&self) {
        if let Some((stop, thread)) = self.running.lock().unwrap().take() {
            drop(stop);
            thread.join().unwrap();
        }
    }

    pub fn come_up(&self) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = {
            let _inside = runtime.enter();
            bind(self.reservation.local_addr().unwrap()).listen(1024).unwrap()
        };
        let serve = axum::serve(listener.tap_io(|stream| stream.set_nodelay(true).unwrap()), self.router.clone());
        let (stop, stopped) = oneshot::channel();
        let thread = thread::spawn(move || {
            runtime.spawn(serve.into_future());
            runtime.block_on(stopped).expect_err("the sender is only ever dropped");
        });
        *self.running.lock().unwrap() = Some((stop, thread));
    }
}

fn bind(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseport(address.port() != 0).unwrap();
    socket.bind(address).unwrap();
    // The first socket gets this option only after binding, or the kernel might give it another fake's port.
    socket.set_reuseport(true).unwrap();
    socket
}
