//! The web app's chats. We are their platform, so a delivery arrives by being committed: it skips the outbox, and
//! needs no browser to be open.

use anyhow::Result;
use channels::{Attachment, Body, Button, Event, Purpose};
use durable::sql::Json;
use durable::{CallId, CallState, Delivery, Feature, SessionId, SessionKind, Signal, Table, Tx, row};
use serde::{Deserialize, Serialize};

use crate::chat_name::BROWSER;
use crate::clock::Millis;
use crate::secrets;

const TITLE_CHARS: usize = 80;
/// An action can hold a whole file.
const ACTION_CHARS: usize = 2000;
/// A page of posts ends once it has this much text.
const PAGE_BYTES: usize = 512 << 10;
pub const POSTS_CHANGED: Signal = Signal::topic("posts", 0);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Posted {
    /// By the owner. Its key is the sender's own, which thereby knows that it has arrived.
    Said {
        key: String,
        files: Vec<Attachment>,
    },
    Delivered {
        purpose: Purpose,
        buttons: Vec<Button>,
        files: Vec<Attachment>,
    },
    /// A call has ended.
    Call,
}

#[derive(Debug, Serialize)]
pub struct Post {
    pub id: i64,
    pub at: Millis,
    pub text: String,
    #[serde(flatten)]
    pub posted: Posted,
    /// For as long as the audit log has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<CallView>,
}

row! {
    #[derive(Clone, Debug, PartialEq, Serialize)]
    pub struct CallView {
        pub id: i64,
        pub tool: String,
        pub state: CallState,
        pub action: String,
    }
}

/// What is under way in a chat.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct UnderWay {
    pub working: bool,
    pub calls: Vec<CallView>,
    /// The name of the secret that the next message is taken for.
    pub secret: Option<String>,
}

row! {
    #[derive(Debug, Serialize)]
    pub struct BrowserChat {
        pub name: String,
        /// The start of its first message.
        pub title: String,
        pub last_post: i64,
    }
}

/// Shows in the web app's chats what their sessions deliver and do.
pub struct WebChatFeature;

impl Feature for WebChatFeature {
    fn tables(&self) -> &'static [Table] {
        const { &[Table { keeps_session: &["session"], ..Table::named("posts") }] }
    }

    fn take_delivery(&self, tx: &mut Tx, session: SessionId, kind: SessionKind, delivery: &Delivery) -> Result<()> {
        if kind == SessionKind::Hosted { post_delivered(tx, session, delivery) } else { Ok(()) }
    }

    fn call_ended(
        &self,
        tx: &mut Tx,
        session: SessionId,
        call: CallId,
        _state: CallState,
        _: &tools::Output,
    ) -> Result<()> {
        add_post(tx, session, "", &Posted::Call, Some(call))
    }
}

/// Shows an accepted message in its chat. A pressed button has no id, and is not shown.
pub fn post_said(tx: &mut Tx, session: SessionId, event: &Event) -> Result<()> {
    let (Some(key), Body::Text { text, attachments, .. }) = (&event.message_id, &event.body) else { return Ok(()) };
    add_post(tx, session, text, &Posted::Said { key: key.clone(), files: attachments.clone() }, None)
}

fn post_delivered(tx: &mut Tx, session: SessionId, delivery: &Delivery) -> Result<()> {
    let Delivery { purpose, text, buttons, file, .. } = delivery;
    // The last line spells the buttons out, for chats that have none.
    let spells_them = |line: &str| !buttons.is_empty() && buttons.iter().all(|it| line.contains(&it.command));
    let text = text.rsplit_once('\n').filter(|(_, last)| spells_them(last)).map_or(&**text, |(words, _)| words);
    let files = Vec::from_iter(file.iter().map(crate::stored_files::reference));
    let text = if files.is_empty() { text } else { "" };
    tx.mark_active(session)?;
    add_post(tx, session, text, &Posted::Delivered { purpose: *purpose, buttons: buttons.clone(), files }, None)
}

/// Does nothing in a session that is not the web app's.
/// The session must be locked, which keeps a chat's ids in the order of their commits.
fn add_post(tx: &mut Tx, session: SessionId, text: &str, posted: &Posted, call: Option<CallId>) -> Result<()> {
    let added = tx.execute(
        "INSERT INTO posts (chat, session, seq, at, effect, text, body)
         SELECT chat, id, next_seq, ?2, ?3, ?4, ?5 FROM sessions WHERE id = ?1 AND kind = 'hosted'",
        &[&session, &{ tx.now }, &call, &text, &Json(posted)],
    )?;
    if added == 1 {
        tx.signal(POSTS_CHANGED);
    }
    Ok(())
}

/// Up to `limit` of the latest posts whose ids lie between the two, the oldest first, and whether any are left out.
pub fn list_posts(tx: &mut Tx, chat: &str, (after, before): (i64, i64), limit: usize) -> Result<(Vec<Post>, bool)> {
    let latest = "FROM posts WHERE chat = ?1 AND id > ?2 AND id < ?3 ORDER BY id DESC LIMIT ?4";
    let sizes: Vec<(i64, usize)> = tx.all(
        &format!("SELECT id, CAST(OCTET_LENGTH(text) AS BIGINT) {latest}"),
        &[&chat, &after, &before, &(limit + 1)],
    )?;
    let bytes_before = sizes.iter().scan(0, |sum, (_, size)| Some(std::mem::replace(sum, *sum + size)));
    let fitting = bytes_before.take(limit).take_while(|bytes| *bytes < PAGE_BYTES).count();
    // A post that has been committed since must not push another off the page.
    let before = sizes.first().map_or(before, |(newest, _)| newest + 1);
    let rows: Vec<(_, _, _, _, Option<i64>)> =
        tx.all(&format!("SELECT id, at, text, body, effect {latest}"), &[&chat, &after, &before, &fitting])?;
    let find_call = format!("SELECT id, tool, state, SUBSTR(summary, 1, {ACTION_CHARS}) FROM effects WHERE id = ?1");
    let post = |(id, at, text, Json(posted), call): (_, _, _, _, Option<i64>)| {
        let call = call.map(|call| tx.maybe(&find_call, &[&call])).transpose()?.flatten();
        Ok(Post { id, at, text, posted, call })
    };
    Ok((rows.into_iter().rev().map(post).collect::<Result<_>>()?, sizes.len() > fitting))
}

pub fn has_post(tx: &mut Tx, id: i64) -> Result<bool> {
    tx.one("SELECT EXISTS (SELECT 1 FROM posts WHERE id = ?1)", &[&id])
}

pub fn under_way(tx: &mut Tx, chat: &str) -> Result<UnderWay> {
    let working = "SELECT EXISTS (SELECT 1 FROM sessions WHERE account = ?1 AND chat = ?2
                      AND (turn IS NOT NULL OR epoch IS NOT NULL OR due_at IS NOT NULL))";
    let calls = format!(
        "SELECT id, tool, state, SUBSTR(summary, 1, {ACTION_CHARS}) FROM effects
         WHERE open = 1 AND session IN (SELECT id FROM sessions WHERE account = ?1 AND chat = ?2) ORDER BY id"
    );
    let secret = secrets::request_in(tx, BROWSER, chat)?.filter(|it| !it.expired).map(|request| request.name);
    Ok(UnderWay { secret, working: tx.one(working, &[&BROWSER, &chat])?, calls: tx.all(&calls, &[&BROWSER, &chat])? })
}

/// Lists the web app's chats, the latest first.
pub fn browser_chats(tx: &mut Tx, limit: usize) -> Result<Vec<BrowserChat>> {
    let latest = format!(
        "SELECT chat, (SELECT SUBSTR(text, 1, {TITLE_CHARS}) FROM posts WHERE chat = s.chat ORDER BY id LIMIT 1),
            (SELECT MAX(id) FROM posts WHERE chat = s.chat)
         FROM sessions s WHERE account = '@browser' AND EXISTS (SELECT 1 FROM posts WHERE session = s.id)
         ORDER BY active_at DESC LIMIT ?1"
    );
    tx.all(&latest, &[&limit])
}

/// Rewrites what was posted while the transcript had a number of entries within `seqs`.
pub fn rewrite_posts(
    tx: &mut Tx,
    session: SessionId,
    seqs: (i64, i64),
    rewrite: &dyn Fn(&str) -> String,
) -> Result<()> {
    const PAGE: usize = 200;
    let page = "SELECT id, text FROM posts WHERE session = ?1 AND id > ?2 AND seq BETWEEN ?3 AND ?4
                ORDER BY id LIMIT ?5";
    let mut after = 0_i64;
    loop {
        let posts: Vec<(i64, String)> = tx.all(page, &[&session, &after, &seqs.0, &seqs.1, &PAGE])?;
        for (id, text) in &posts {
            let rewritten = rewrite(text);
            if rewritten != *text {
                tx.execute("UPDATE posts SET text = ?2 WHERE id = ?1", &[id, &rewritten])?;
            }
        }
        let Some((last, _)) = posts.get(PAGE - 1) else { return Ok(()) };
        after = *last;
    }
}

/// Deletes a session's posts and their files.
pub fn erase_posts(tx: &mut Tx, session: SessionId) -> Result<()> {
    for Json(posted) in tx.all("DELETE FROM posts WHERE session = ?1 RETURNING body", &[&session])? {
        if let Posted::Said { files, .. } | Posted::Delivered { files, .. } = posted {
            files.iter().try_for_each(|file| tx.delete_blob(durable::FILES, &file.reference))?;
        }
        tx.signal(POSTS_CHANGED);
    }
    Ok(())
}
