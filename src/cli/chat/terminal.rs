//! A terminal's side of a chat. It talks to the daemon, and if none is running it runs one for itself.
//!
//! What it says is kept until the daemon has it on disk, and is sent again, under the same key, to the next daemon.

use std::collections::VecDeque;
use std::fs::File;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use channels::Purpose;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::chat_name::TERMINAL;
use crate::config::Config;
use crate::control::{Link, MAX_MESSAGE_BYTES, Request, Response, connect};
use crate::daemon::Daemon;
use crate::home::Home;
use crate::stored_files::Packed;

const MAX_TERMINALS: usize = 256;
/// After a daemon has gone, its successor gets this long to start before we run our own.
const SUCCESSOR_TIME: Duration = Duration::from_millis(250);
const RETRY_EVERY: Duration = Duration::from_millis(20);
const MAX_RETRIES: u32 = 1000;

#[derive(Debug, PartialEq)]
pub enum Heard {
    /// More of the answer that is being written. A `Message` with the whole of it follows.
    Draft(String),
    /// The draft so far is void.
    DraftCleared,
    /// What a call that has begun does.
    Calling(String),
    /// What is typed next is a secret.
    SecretWanted,
    /// `ends_turn`: it is the last word, or a question, on what was said last. Others may be from an earlier visit.
    Message { text: String, purpose: Purpose, ends_turn: bool },
}

/// Call [`Terminal::close`] at the end.
pub struct Terminal {
    orders: mpsc::Sender<Order>,
    heard: mpsc::Receiver<Heard>,
    task: JoinHandle<Result<()>>,
    /// The caller has been given a message, and has shown it by the time that it calls again.
    owes_receipt: bool,
    /// The next line is a secret, which should be neither shown nor remembered.
    pub wants_secret: bool,
}

enum Order {
    Say(String, Vec<(String, Packed)>),
    Shown,
}

impl Terminal {
    /// The first open terminal continues the usual conversation, and each further one has its own.
    pub async fn open(home: &Home) -> Result<Self> {
        home.create()?;
        let mut client = Client::new(home)?;
        let link = client.attach().await?;
        let (orders, ordered) = mpsc::channel(64);
        let (tell, heard) = mpsc::channel(64);
        Ok(Self {
            orders,
            heard,
            task: tokio::spawn(client.run(link, ordered, tell)),
            owes_receipt: false,
            wants_secret: false,
        })
    }

    pub async fn say(&mut self, text: &str, files: Vec<(String, Packed)>) -> Result<()> {
        ensure!(
            text.len() <= MAX_MESSAGE_BYTES,
            "a message may have {} MiB; put the rest in a file",
            MAX_MESSAGE_BYTES >> 20
        );
        self.wants_secret = false;
        self.orders.send(Order::Say(text.to_owned(), files)).await.ok().context("the chat has ended")
    }

    /// Safe to cancel. After an error the terminal is of no more use.
    pub async fn hear(&mut self) -> Result<Heard> {
        self.send_receipt().await;
        let Some(heard) = self.heard.recv().await else {
            (&mut self.task).await??;
            bail!("the chat has ended");
        };
        self.owes_receipt = matches!(heard, Heard::Message { .. });
        self.wants_secret |= heard == Heard::SecretWanted;
        Ok(heard)
    }

    /// The last message could not be shown, so it stays in the outbox. All that remains is to close.
    pub fn withhold_receipt(&mut self) {
        self.owes_receipt = false;
    }

    /// What is unanswered stays in the store, and its answer comes the next time.
    pub async fn close(mut self) -> Result<()> {
        self.send_receipt().await;
        drop((self.orders, self.heard));
        self.task.await?
    }

    async fn send_receipt(&mut self) {
        // If the client has ended, the message stays in the outbox.
        self.owes_receipt = self.owes_receipt && self.orders.send(Order::Shown).await.is_err();
    }
}

struct Client {
    home: Home,
    /// The number of this terminal, and the lock that makes it ours.
    seat: (usize, File),
    /// The daemon that we run ourselves, and what stops it.
    guest: Option<(JoinHandle<Result<()>>, CancellationToken)>,
    unaccepted: VecDeque<Request>,
    last_key: Option<String>,
    /// Something has replied to the last key. After `/retry` or `/approve`, the answer itself replies to an older one.
    is_taken_up: bool,
    /// For each message that has been passed on and not yet shown: whether the present daemon sent it.
    unshown: VecDeque<bool>,
}

impl Client {
    fn new(home: &Home) -> Result<Self> {
        let (seat, unaccepted, unshown) = (take_seat(home, 1)?, VecDeque::new(), VecDeque::new());
        Ok(Self { home: home.clone(), seat, guest: None, unaccepted, last_key: None, is_taken_up: false, unshown })
    }

    async fn run(mut self, mut link: Link, mut orders: mpsc::Receiver<Order>, tell: mpsc::Sender<Heard>) -> Result<()> {
        while let Err(error) = self.converse(&mut link, &mut orders, &tell).await {
            tracing::debug!("lost the daemon: {error:#}");
            drop(link);
            self.unshown.iter_mut().for_each(|is_current| *is_current = false);
            self.end_guest().await?;
            if tell.send(Heard::DraftCleared).await.is_err() {
                return Ok(());
            }
            tokio::time::sleep(SUCCESSOR_TIME).await;
            link = self.attach().await?;
        }
        drop(link);
        self.end_guest().await
    }

    /// Returns when the terminal closes, and fails when the daemon goes.
    async fn converse(
        &mut self,
        (responses, requests): &mut Link,
        orders: &mut mpsc::Receiver<Order>,
        tell: &mpsc::Sender<Heard>,
    ) -> Result<()> {
        for say in &self.unaccepted {
            requests.send(say).await?;
        }
        loop {
            tokio::select! {
                order = orders.recv() => match order {
                    Some(Order::Say(text, files)) => {
                        let key = format!("{:032x}", fastrand::u128(..));
                        (self.last_key, self.is_taken_up) = (Some(key.clone()), false);
                        requests.send(self.unaccepted.push_back_mut(Request::Say { key, text, files })).await?;
                    }
                    Some(Order::Shown) if self.unshown.pop_front() == Some(true) => requests.send(&Request::Shown).await?,
                    Some(Order::Shown) => {}
                    None => return Ok(()),
                },
                response = responses.next() => {
                    if let Some(heard) = self.understand(response?.context("it hung up")?)
                        && tell.send(heard).await.is_err()
                    {
                        tracing::trace!("the terminal is closing");
                    }
                }
            }
        }
    }

    fn understand(&mut self, response: Response) -> Option<Heard> {
        match response {
            Response::Draft(text) => Some(Heard::Draft(text)),
            Response::SecretWanted => Some(Heard::SecretWanted),
            Response::DraftCleared => Some(Heard::DraftCleared),
            Response::Calling(action) => Some(Heard::Calling(action)),
            Response::Message { text, purpose, reply_to } => {
                self.is_taken_up |= reply_to.is_some() && reply_to == self.last_key;
                let ends_turn =
                    self.is_taken_up && matches!(purpose, Purpose::Answer | Purpose::Failure | Purpose::Question);
                self.is_taken_up &= !ends_turn;
                self.unshown.push_back(true);
                Some(Heard::Message { text, purpose, ends_turn })
            }
            Response::Accepted(accepted) => {
                self.unaccepted.pop_front();
                let text = format!("Your message was not accepted: {}", accepted.err()?);
                self.unshown.push_back(false);
                Some(Heard::Message { text, purpose: Purpose::Failure, ends_turn: true })
            }
            Response::Ready | Response::Refused | Response::ConfigTrouble(_) | Response::Health(_) => None,
        }
    }

    /// Connects to whoever holds the home folder, or takes it.
    async fn attach(&mut self) -> Result<Link> {
        for _ in 0..MAX_RETRIES {
            let Some((mut responses, mut requests)) = connect(&self.home).await? else {
                if !self.start_guest().await? {
                    tokio::time::sleep(RETRY_EVERY).await;
                }
                continue;
            };
            let account = if self.seat.0 == 1 { TERMINAL.into() } else { format!("{TERMINAL}-{}", self.seat.0) };
            let answer = async {
                requests.send(&Request::Chat { account }).await?;
                responses.next().await
            };
            match answer.await {
                Ok(Some(Response::Ready)) => return Ok((responses, requests)),
                Ok(Some(Response::Refused)) => self.seat = take_seat(&self.home, self.seat.0 + 1)?,
                // It is on its way out.
                _ => tokio::time::sleep(RETRY_EVERY).await,
            }
        }
        bail!("another process holds {} and does not answer; end it", self.home.root().display())
    }

    /// False if another process holds the home folder.
    async fn start_guest(&mut self) -> Result<bool> {
        self.end_guest().await?;
        let closing = CancellationToken::new();
        let Some(lock) = self.home.try_lock("daemon")? else { return Ok(false) };
        let daemon = Daemon::start_as_guest(&self.home, &Config::load(&self.home)?, lock, closing.clone()).await?;
        self.guest = Some((tokio::spawn(daemon.run(None)), closing));
        Ok(true)
    }

    async fn end_guest(&mut self) -> Result<()> {
        let Some((daemon, closing)) = self.guest.take() else { return Ok(()) };
        closing.cancel();
        daemon.await?
    }
}

fn take_seat(home: &Home, first: usize) -> Result<(usize, File)> {
    for number in first..=MAX_TERMINALS {
        if let Some(lock) = home.try_lock(&format!("{TERMINAL}-{number}"))? {
            return Ok((number, lock));
        }
    }
    bail!("{MAX_TERMINALS} terminals are open already; close one")
}
