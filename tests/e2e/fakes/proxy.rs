//! A SOCKS5 proxy that reaches loopback only, and keeps what it carries to its clients.

use std::io;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use futures_util::future::try_join;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::io::InspectReader;

pub struct Proxy {
    pub url: String,
    carried: Arc<Mutex<Vec<u8>>>,
}

impl Proxy {
    pub async fn start() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let proxy = Self { url: format!("socks5://{}", listener.local_addr().unwrap()), carried: Arc::default() };
        let carried = proxy.carried.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, carried.clone()));
            }
        });
        proxy
    }

    pub fn has_carried(&self, words: &str) -> bool {
        String::from_utf8_lossy(&self.carried.lock().unwrap()).contains(words)
    }
}

async fn relay(mut client: TcpStream, carried: Arc<Mutex<Vec<u8>>>) -> io::Result<()> {
    let [_version, methods] = client.read_u16().await?.to_be_bytes();
    client.read_exact(&mut vec![0; methods.into()]).await?;
    client.write_all(&[5, 0]).await?;
    let mut request = [0; 8];
    client.read_exact(&mut request).await?;
    assert_eq!(request, [5, 1, 0, 1, 127, 0, 0, 1], "not a connection to loopback");
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, client.read_u16().await?)).await?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    let ((mut from_client, mut to_client), (from_server, mut to_server)) = (client.split(), server.split());
    let mut from_server = InspectReader::new(from_server, |bytes| carried.lock().unwrap().extend(bytes));
    let (up, down) =
        (tokio::io::copy(&mut from_client, &mut to_server), tokio::io::copy(&mut from_server, &mut to_client));
    try_join(up, down).await.map(drop)
}
