//! The daemon's side of the socket. A connected terminal is a channel account like any other.

use std::convert::Infallible;
use std::future::pending;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use channels::{Address, Author, Body, Channel, Chunk, Draft, Error, Event, Outgoing, Sink};
use durable::{OWNER, Store, Tx};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Notify, mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::{Reader, Request, Response, Writer, frames};
use crate::assistant::Node;
use crate::chat_name::TERMINAL;
use crate::clock::SECOND;
use crate::home::Home;
use crate::ingress::Ingress;
use crate::reload::Trouble;
use crate::{clock, stored_files};

/// Long enough for the account's last terminal to be seen off.
const HOLD_WITHIN: Duration = Duration::from_secs(1);
/// Beyond this many frames that the terminal has not read, pieces of a draft are dropped.
const MAX_UNREAD: usize = 1024;

pub struct Server {
    listener: UnixListener,
    /// It serves a terminal only, and gives way to a daemon.
    guest: bool,
    config_trouble: watch::Receiver<Option<Trouble>>,
    closing: CancellationToken,
}

impl Server {
    /// The home folder must be locked, which makes any socket in it a dead one's.
    pub fn bind(
        home: &Home,
        guest: bool,
        config_trouble: watch::Receiver<Option<Trouble>>,
        closing: CancellationToken,
    ) -> Result<Self> {
        let bind = || {
            let (path, _folder) = home.socket_path()?;
            std::fs::remove_file(&path)
                .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
            let listener = UnixListener::bind(&path)?;
            std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).map(|()| listener)
        };
        let listener = bind().with_context(|| format!("could not make a socket in {}", home.root().display()))?;
        Ok(Self { listener, guest, config_trouble, closing })
    }

    /// Runs until the node has drained.
    pub async fn serve(&self, node: &Node) -> Result<()> {
        let mut connections = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept() => match accepted {
                    Ok((stream, _)) => connections.push(self.answer(node, stream)),
                    Err(error) => {
                        tracing::warn!("could not accept a connection from the command line: {error}");
                        clock::sleep(SECOND).await;
                    }
                },
                Some(ended) = connections.next() => ended?,
                () = node.drained.cancelled() => break,
            }
        }
        while connections.next().await.transpose()?.is_some() {}
        Ok(())
    }

    /// An error is the node's; whatever goes wrong with the connection only ends that.
    async fn answer(&self, node: &Node, stream: UnixStream) -> Result<()> {
        let (mut requests, mut responses) = frames(stream);
        let opening = node.drained.run_until_cancelled(self.greet(node, &mut requests, &mut responses)).await;
        match opening.unwrap_or(Ok(None)) {
            Ok(Some(account)) => return chat(node, account, requests, responses).await,
            Ok(None) => {}
            Err(error) => hung_up(error),
        }
        Ok(())
    }

    /// Returns the account that the connection wants to chat as.
    async fn greet(
        &self,
        node: &Node,
        requests: &mut Reader<Request>,
        responses: &mut Writer<Response>,
    ) -> Result<Option<String>> {
        match requests.next().await? {
            Some(Request::Chat { account }) if account.starts_with(TERMINAL) => return Ok(Some(account)),
            Some(Request::Wake(signals)) => signals.into_iter().for_each(|signal| node.store.relay(signal)),
            Some(Request::HandOver) if self.guest || self.closing.is_cancelled() => {
                self.closing.cancel();
                responses.send(&Response::Ready).await?;
            }
            Some(Request::ConfigTrouble) => {
                let trouble = self.config_trouble.borrow().clone();
                responses.send(&Response::ConfigTrouble(trouble)).await?;
            }
            Some(Request::Health) => {
                responses.send(&Response::Health(crate::health::trouble(&node.store).await)).await?
            }
            Some(_) => responses.send(&Response::Refused).await?,
            None => {}
        }
        Ok(None)
    }
}

async fn chat(node: &Node, account: String, requests: Reader<Request>, mut writer: Writer<Response>) -> Result<()> {
    if !node.hold(&account, Some(HOLD_WITHIN)).await {
        writer.send(&Response::Refused).await.unwrap_or_else(hung_up);
        return Ok(());
    }
    let (responses, unwritten) = mpsc::channel(MAX_UNREAD);
    let terminal = Arc::new(Connected { responses, shown: Notify::new(), gone: CancellationToken::new() });
    let ingress = Ingress::for_owner(node.clone(), &account);
    let closing = node.drained.child_token();
    let read = async {
        terminal.read(requests, &ingress, &node.store).await.unwrap_or_else(hung_up);
        terminal.gone.cancel();
        closing.cancel();
        pending().await
    };
    let write = async {
        write(writer, unwritten).await.unwrap_or_else(hung_up);
        pending().await
    };
    node.engine().attach(&account, Some(terminal.clone()));
    tokio::select! {
        sent = node.send(&account, terminal.clone(), &closing) => sent?,
        () = read => {}
        () = write => {}
    }
    node.engine().attach(&account, None);
    let epoch = node.epoch;
    node.store.persist_or_log("release a terminal", move |tx| tx.release_account(&account, epoch)).await;
    Ok(())
}

async fn write(mut writer: Writer<Response>, mut unwritten: mpsc::Receiver<Response>) -> Result<()> {
    writer.send(&Response::Ready).await?;
    while let Some(response) = unwritten.recv().await {
        writer.send(&response).await?;
    }
    Ok(())
}

fn hung_up(error: anyhow::Error) {
    tracing::debug!("a connection from the command line ended: {error:#}");
}

/// A terminal, as a channel. It has one conversation, so one message at a time is on its way to it.
struct Connected {
    responses: mpsc::Sender<Response>,
    shown: Notify,
    gone: CancellationToken,
}

impl Connected {
    /// For what is only a view, and may be missed.
    fn show(&self, response: Response) {
        if self.responses.try_send(response).is_err() {
            tracing::trace!("the terminal is behind, and misses a piece of a draft");
        }
    }

    async fn read(&self, mut requests: Reader<Request>, ingress: &Ingress, store: &Store) -> Result<()> {
        while let Some(request) = requests.next().await? {
            match request {
                Request::Shown => self.shown.notify_one(),
                Request::Say { key, text, files } => {
                    let mut body = Body::text(text);
                    if let Body::Text { attachments, .. } = &mut body {
                        for (name, packed) in files {
                            let keep = move |tx: &mut Tx| stored_files::store(tx, &name, &packed);
                            attachments
                                .push(stored_files::reference(&store.persist("store a terminal's file", keep).await?));
                        }
                    }
                    let event = Event {
                        at: Address { chat: OWNER.into(), thread: String::new() },
                        addressed: true,
                        author: Author { id: OWNER.into(), ..Author::default() },
                        sent_at: None,
                        edit: None,
                        album: None,
                        body,
                        key: format!("{TERMINAL}:{key}"),
                        message_id: Some(key),
                        in_group: false,
                    };
                    let accepted = ingress.accept(vec![event], None).await.map_err(|error| error.to_string());
                    self.responses.send(Response::Accepted(accepted)).await?;
                }
                _ => bail!("a terminal sent a request that only opens a connection"),
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Channel for Connected {
    /// [`Connected::read`] listens, for as long as the connection lasts.
    async fn listen(&self, _cursor: Option<String>, _sink: &dyn Sink) -> Result<Infallible, Error> {
        pending().await
    }

    async fn identify(&self) -> Result<String, Error> {
        Ok(TERMINAL.into())
    }

    fn render(&self, markdown: &str) -> Vec<Chunk> {
        vec![Chunk { markup: markdown.to_owned(), plain: String::new() }]
    }

    async fn send(&self, message: &Outgoing<'_>) -> Result<Option<String>, Error> {
        let (text, reply_to) = (message.chunk.markup.clone(), message.reply_to.map(str::to_owned));
        let closed = || Error::Unavailable("the terminal is closed".into());
        if message.buttons.iter().any(|button| button.command == crate::secrets::CANCEL) {
            self.responses.send(Response::SecretWanted).await.map_err(|_| closed())?;
        }
        self.responses
            .send(Response::Message { text, purpose: message.purpose, reply_to })
            .await
            .map_err(|_| closed())?;
        tokio::select! {
            biased;
            () = self.shown.notified() => Ok(None),
            () = self.gone.cancelled() => Err(closed()),
        }
    }

    fn draft(&self, _to: &Address, change: Draft<'_>) {
        self.show(match change {
            Draft::Append(text) => Response::Draft(text.to_owned()),
            Draft::Clear => Response::DraftCleared,
        });
    }

    fn calling(&self, _to: &Address, action: &str) {
        self.show(Response::Calling(action.to_owned()));
    }
}
