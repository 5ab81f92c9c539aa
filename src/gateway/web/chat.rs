//! A chat in the app: sending to it, reading it back, and following it.

use std::time::Duration;

use anyhow::Result;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use channels::{Address, Attachment, Author, Body, Event, Sink};
use durable::{OWNER, Signal, Store};
use futures_util::stream;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::broadcast::Receiver;
use tokio::time::sleep;

use super::channel::Drafts;
use super::markdown::Markup;
use super::{HEARTBEAT, PAGE, Reply, live, markdown};
use crate::assistant::{Node, safe_name};
use crate::chat_name::BROWSER;
use crate::gateway::{Answer, Failure};
use crate::ingress::Ingress;
use crate::quoting::visible;
use crate::web_chat;
use crate::web_chat::{POSTS_CHANGED, Post, Posted, UnderWay};

const MAX_NAME_CHARS: usize = 64;
const MAX_FILES: usize = 10;
/// The least time between two looks at the store or the draft, however busy the node is.
const GAP: Duration = Duration::from_millis(60);

#[derive(Deserialize)]
pub struct Message {
    /// The same in each attempt to send it.
    key: String,
    #[serde(default)]
    text: String,
    /// As `POST /api/files` returned them.
    #[serde(default)]
    files: Vec<Attachment>,
    /// It is a button's command, and is not shown as a message.
    #[serde(default)]
    pressed: bool,
}

#[derive(Deserialize)]
pub struct Earlier {
    before: Option<i64>,
}

#[derive(Default, Serialize)]
pub struct Posts {
    posts: Vec<Shown>,
    /// Whether some were left out before the first.
    more: bool,
}

#[derive(Serialize)]
struct Shown {
    #[serde(flatten)]
    post: Post,
    markup: Vec<Markup>,
}

/// Answers once the message is on disk.
pub async fn send(State(node): State<Node>, Path(chat): Path<String>, Json(message): Json<Message>) -> Reply {
    let Message { key, text, files, pressed } = message;
    check_name("a chat's name", &chat)?;
    check_name("a message's key", &key)?;
    if files.len() > MAX_FILES || (files.is_empty() && text.trim().is_empty()) {
        return Err(Failure::new(StatusCode::BAD_REQUEST, format!("send some text, or up to {MAX_FILES} files")));
    }
    let attachments = files.into_iter().map(|file| Attachment { name: safe_name(&file.name), is_voice: false, ..file });
    let event = Event {
        key: format!("{BROWSER}:{chat}:{key}"),
        at: Address { chat, thread: String::new() },
        sent_at: None,
        edit: None,
        album: None,
        in_group: false,
        addressed: true,
        author: Author { id: OWNER.into(), ..Author::default() },
        message_id: (!pressed).then_some(key),
        body: Body::Text {
            text,
            forwarded: false,
            quoted: None,
            attachments: attachments.collect(),
            unreadable: Vec::new(),
        },
    };
    Ingress::for_owner(node, BROWSER).accept(vec![event], None).await.map_err(anyhow::Error::from)?;
    Ok(Json(json!({ "accepted": true })))
}

pub async fn read(
    State(node): State<Node>,
    Path(chat): Path<String>,
    Query(page): Query<Earlier>,
) -> Answer<Json<Posts>> {
    let between = (0, page.before.unwrap_or(i64::MAX));
    Ok(Json(Posts::of(node.store.transact(move |tx| web_chat::list_posts(tx, &chat, between, PAGE)).await?)))
}

/// The first event has the latest posts and the draft so far, so a page picks up wherever it was cut off.
pub async fn follow(
    State(node): State<Node>,
    Extension(drafts): Extension<Drafts>,
    Path(chat): Path<String>,
) -> Answer {
    check_name("a chat's name", &chat)?;
    let (store, signals) = (node.store.clone(), node.store.signals());
    let follower = Follower { store, signals, drafts, chat, last_post: 0, under_way: None, draft: None };
    let next = async |mut follower: Follower| Ok(Some((follower.next().await?, follower)));
    Ok(live(&node, stream::try_unfold(follower, next)))
}

fn check_name(what: &str, name: &str) -> Answer<()> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_');
    if is_plain && (1..=MAX_NAME_CHARS).contains(&name.len()) {
        return Ok(());
    }
    Err(Failure::new(StatusCode::BAD_REQUEST, format!("{what} has up to {MAX_NAME_CHARS} letters, digits, - and _")))
}

impl Posts {
    fn of((posts, more): (Vec<Post>, bool)) -> Self {
        let show = |mut post: Post| {
            post.call.iter_mut().for_each(|call| call.action = visible(&call.action));
            let is_markdown = matches!(post.posted, Posted::Delivered { .. });
            Shown { markup: if is_markdown { markdown::parse(&post.text) } else { Vec::new() }, post }
        };
        Self { posts: posts.into_iter().map(show).collect(), more }
    }
}

#[derive(Serialize)]
struct Update {
    /// Its posts do not follow on those that were sent: the stream has just begun, or the chat was deleted.
    anew: bool,
    #[serde(flatten)]
    posts: Posts,
    #[serde(flatten)]
    under_way: UnderWay,
    draft: Option<Revision>,
}

/// The draft is the first `keep` blocks that it had, and then these.
#[derive(Serialize)]
struct Revision {
    keep: usize,
    blocks: Vec<Markup>,
}

/// One page's place in a chat, and what it has been told.
struct Follower {
    store: Store,
    signals: Receiver<Signal>,
    drafts: Drafts,
    chat: String,
    last_post: i64,
    under_way: Option<UnderWay>,
    draft: Option<Vec<Markup>>,
}

impl Follower {
    async fn next(&mut self) -> Result<Update> {
        loop {
            let (posts, under_way) = match self.under_way.clone() {
                Some(known) if !self.wait().await => (Posts::default(), known),
                _ => self.look().await?,
            };
            let anew = self.under_way.is_none();
            // After the store, since a draft ends before its answer is committed: the two are never sent together.
            let text = self.drafts.borrow_and_update().get(&self.chat).cloned();
            let draft = text.map(|text| markdown::parse(&text));
            if posts.posts.is_empty() && self.under_way.as_ref() == Some(&under_way) && draft == self.draft {
                continue;
            }
            let revision = draft.as_ref().map(|blocks| {
                let keep = blocks.iter().zip(self.draft.iter().flatten()).take_while(|(now, was)| now == was).count();
                Revision { keep, blocks: blocks[keep..].to_vec() }
            });
            (self.under_way, self.draft) = (Some(under_way.clone()), draft);
            return Ok(Update { anew, posts, under_way, draft: revision });
        }
    }

    /// Returns whether the store may have changed, and not only a draft.
    async fn wait(&mut self) -> bool {
        sleep(GAP).await;
        let is_busy = self.under_way.as_ref().is_some_and(|it| it.working || !it.calls.is_empty());
        // Work in a chat at rest begins with a post.
        let matters = |signal: Signal| is_busy || [POSTS_CHANGED, Signal::Rescan].contains(&signal);
        tokio::select! {
            biased;
            () = async { while self.signals.recv().await.is_ok_and(|signal| !matters(signal)) {} } => true,
            Ok(()) = self.drafts.changed() => !is_busy,
            // A turn that ends with nothing to say sends no signal.
            () = sleep(HEARTBEAT), if is_busy => true,
        }
    }

    async fn look(&mut self) -> Result<(Posts, UnderWay)> {
        self.signals = self.store.signals();
        let (chat, last) = (self.chat.clone(), self.last_post);
        let read = self.store.transact(move |tx| {
            let was_deleted = last > 0 && !web_chat::has_post(tx, last)?;
            let after = if was_deleted { 0 } else { last };
            Ok((
                was_deleted,
                web_chat::list_posts(tx, &chat, (after, i64::MAX), PAGE)?,
                web_chat::under_way(tx, &chat)?,
            ))
        });
        let (was_deleted, (posts, more), mut under_way) = read.await?;
        if was_deleted {
            (self.last_post, self.under_way) = (0, None);
        }
        self.last_post = posts.last().map_or(self.last_post, |post| post.id);
        under_way.calls.iter_mut().for_each(|call| call.action = visible(&call.action));
        Ok((Posts::of((posts, more)), under_way))
    }
}
