//! How the command line reaches the daemon: lines of JSON over a Unix socket in the private home folder.
//!
//! Only chat goes through it. Other commands change the store themselves, so they work with no daemon, and use the
//! socket to wake one that is running.

mod admin;
mod server;

use std::marker::PhantomData;
use std::time::Duration;

use anyhow::Result;
use channels::Purpose;
use durable::Signal;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio_util::codec::{FramedRead, LinesCodec};

pub use self::admin::Admin;
pub use self::server::Server;
use crate::health::PROBE_WITHIN;
use crate::home::Home;
use crate::reload::Trouble;
use crate::stored_files::Packed;

pub const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// Room for the longest reply, with every character escaped, or for a message with its files.
const MAX_FRAME_BYTES: usize = 32 << 20;
const ANSWER_WITHIN: Duration = Duration::from_secs(2);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// These were committed by another process.
    Wake(Vec<Signal>),
    /// A daemon wants the home folder. `Ready` says that it will be free shortly.
    HandOver,
    ConfigTrouble,
    Health,
    /// Makes this connection the account's terminal. `Refused` says that another node has one of that name.
    Chat {
        account: String,
    },
    Say {
        key: String,
        text: String,
        /// Each has its name.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        files: Vec<(String, Packed)>,
    },
    /// The last `Message` has been shown.
    Shown,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Response {
    Ready,
    Refused,
    ConfigTrouble(Option<Trouble>),
    /// What the daemon cannot do, if anything.
    Health(Option<String>),
    /// The oldest open `Say` is on disk, or is not, and why.
    Accepted(Result<(), String>),
    Draft(String),
    DraftCleared,
    Calling(String),
    /// What is typed next is a secret.
    SecretWanted,
    Message {
        text: String,
        purpose: Purpose,
        reply_to: Option<String>,
    },
}

pub struct Reader<T>(FramedRead<OwnedReadHalf, LinesCodec>, PhantomData<T>);

pub struct Writer<T>(OwnedWriteHalf, PhantomData<T>);

fn frames<In, Out>(stream: UnixStream) -> (Reader<In>, Writer<Out>) {
    let (reader, writer) = stream.into_split();
    let lines = FramedRead::new(reader, LinesCodec::new_with_max_length(MAX_FRAME_BYTES));
    (Reader(lines, PhantomData), Writer(writer, PhantomData))
}

impl<T: DeserializeOwned> Reader<T> {
    /// `None` once the other side has gone. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<T>> {
        self.0.next().await.map(|line| Ok(serde_json::from_str(&line?)?)).transpose()
    }
}

impl<T: Serialize> Writer<T> {
    pub async fn send(&mut self, frame: &T) -> Result<()> {
        let mut line = serde_json::to_vec(frame)?;
        line.push(b'\n');
        Ok(self.0.write_all(&line).await?)
    }
}

pub type Link = (Reader<Response>, Writer<Request>);

/// `None` if no daemon is listening.
pub async fn connect(home: &Home) -> Result<Option<Link>> {
    Ok(home.connect_to_daemon().await?.map(frames))
}

/// Asks whoever holds the home folder to let go of it. False if a daemon does, and means to keep it.
pub async fn ask_to_hand_over(home: &Home) -> Result<bool> {
    let Some((mut responses, mut requests)) = connect(home).await? else { return Ok(true) };
    let answer = async {
        requests.send(&Request::HandOver).await?;
        responses.next().await
    };
    // One that hangs up instead is on its way out.
    Ok(!matches!(answer.await, Ok(Some(Response::Refused))))
}

/// Why a daemon that is running is not doing so on what `config.toml` says.
pub async fn config_trouble(home: &Home) -> Result<Option<Trouble>> {
    let Some((mut responses, mut requests)) = connect(home).await? else { return Ok(None) };
    let answer = async {
        requests.send(&Request::ConfigTrouble).await?;
        responses.next().await
    };
    // One that is frozen, or on its way out, has nothing to say.
    Ok(match tokio::time::timeout(ANSWER_WITHIN, answer).await {
        Ok(Ok(Some(Response::ConfigTrouble(trouble)))) => trouble,
        _ => None,
    })
}

/// Why a daemon that is running cannot store input or advance work.
pub async fn trouble(home: &Home) -> Result<Option<String>> {
    let Some((mut responses, mut requests)) = connect(home).await? else { return Ok(None) };
    let answer = async {
        requests.send(&Request::Health).await?;
        responses.next().await
    };
    Ok(match tokio::time::timeout(PROBE_WITHIN + ANSWER_WITHIN, answer).await {
        Ok(Ok(Some(Response::Health(trouble)))) => trouble,
        // One that hangs up is on its way out.
        Ok(_) => None,
        Err(_elapsed) => Some("does not answer; restart it".into()),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Returns whether the frame is a `T`.
    fn goes_on_one_line<T: Serialize + DeserializeOwned>(frame: &Value) -> bool {
        let Ok(read) = serde_json::from_str::<T>(&frame.to_string()) else { return false };
        let line = serde_json::to_string(&read).unwrap();
        assert!(!line.contains(['\n', '\r']) && json!(serde_json::from_str::<T>(&line).unwrap()) == json!(read));
        true
    }

    #[test]
    fn fuzz_a_frame_is_refused_or_comes_through_whole() {
        let frames = [
            json!(Request::Wake(vec![
                Signal::Stop { session: durable::SessionId(1), version: 2 },
                Signal::Deliveries("bot".into())
            ])),
            json!(Request::Say { key: "k".into(), text: "a\nb".into(), files: Vec::new() }),
            json!(Response::Accepted(Err("why".into()))),
            json!(Response::Message { text: "a".into(), purpose: Purpose::Answer, reply_to: Some("k".into()) }),
        ];
        fuzzer::json(&frames, |frame| goes_on_one_line::<Request>(frame) | goes_on_one_line::<Response>(frame));
    }
}
