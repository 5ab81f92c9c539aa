//! A session holds one conversation after another. This keeps where each lies, so that it can be resumed.

use anyhow::Result;
use durable::{Feature, Session, SessionId, Table, Tx, row};

use super::{copies, stopped};
use crate::clock::Millis;

/// How many ended ones of a session can be resumed.
const MAX_KEPT: usize = 20;
/// Holds for the sessions in which people talk.
pub(super) const HAS_PEOPLE: &str = "kind NOT IN ('worker', 'one_off')";

row! {
    /// The entries of `session` from `first` to before `end`.
    #[derive(Clone, Debug, PartialEq)]
    pub struct Conversation {
        pub session: SessionId,
        pub first: i64,
        pub end: i64,
        pub has_ended: bool,
        pub last_at: Millis,
    }
}

row! {
    /// A summary that a model wrote, of a conversation's entries before `end`.
    pub struct Digest {
        pub text: String,
        pub untrusted: bool,
        pub end: i64,
    }
}

/// Notes where each conversation ends.
pub struct ConversationsFeature;

impl Feature for ConversationsFeature {
    fn tables(&self) -> &'static [Table] {
        const {
            &[
                Table::named("ended_conversations").of_session(),
                Table::named("copies").of_session(),
                Table::named("received_files").of_session(),
            ]
        }
    }

    fn conversation_ended(&self, tx: &mut Tx, session: SessionId) -> Result<()> {
        stopped::leave_stopped_behind(tx, session)?;
        let note = format!(
            "INSERT INTO ended_conversations (session, scope, first_seq, end_seq, digest, summarized, digest_outside)
             SELECT id, scope, fresh_from, next_seq, digest, summarized, summary_outside FROM sessions
             WHERE id = ?1 AND fresh_from < next_seq AND {HAS_PEOPLE}"
        );
        if tx.execute(&note, &[&session])? > 0 {
            let rows = "FROM ended_conversations WHERE session = ?1";
            let trim = format!("DELETE {rows} AND id <= (SELECT id {rows} ORDER BY id DESC LIMIT 1 OFFSET ?2)");
            tx.execute(&trim, &[&session, &MAX_KEPT])?;
        }
        Ok(())
    }

    fn transcript_cleared(&self, tx: &mut Tx, session: SessionId) -> Result<()> {
        tx.execute("DELETE FROM ended_conversations WHERE session = ?1", &[&session])?;
        tx.execute("DELETE FROM received_files WHERE session = ?1", &[&session])?;
        copies::forget_copies_in(tx, session)
    }
}

/// The conversations that may go on in `here`, the latest first: those of its scope and its agent, and in a group only
/// those of this very chat. One that has been resumed is left out, since its copy stands for it.
pub fn resumable(tx: &mut Tx, here: &Session, limit: usize) -> Result<Vec<Conversation>> {
    let only = if here.in_group { "s.id = ?3" } else { "s.peer IS NOT NULL" };
    let allowed = format!("s.scope = ?1 AND s.agent = ?2 AND {only} AND {HAS_PEOPLE}");
    let list = format!(
        "SELECT c.session, first_seq, end_seq, has_ended, t.at FROM (
            SELECT id AS session, fresh_from AS first_seq, next_seq AS end_seq, 0 AS has_ended FROM sessions s
                WHERE {allowed} AND id <> ?3 AND fresh_from < next_seq
            UNION ALL SELECT session, first_seq, end_seq, 1 FROM ended_conversations e JOIN sessions s ON s.id = session
                WHERE e.scope = ?1 AND {allowed}
         ) AS c JOIN transcript t ON t.session = c.session AND t.seq = end_seq - 1
         WHERE NOT EXISTS (SELECT 1 FROM copies WHERE source = c.session AND source_end = c.end_seq)
         ORDER BY t.at DESC, c.session DESC, end_seq DESC LIMIT ?4"
    );
    tx.all(&list, &[&here.scope, &here.agent, &here.id, &limit])
}

pub fn digest_of(tx: &mut Tx, conversation: &Conversation) -> Result<Option<Digest>> {
    let find = match conversation.has_ended {
        true => {
            "SELECT digest, digest_outside, summarized FROM ended_conversations WHERE session = ?1 AND end_seq = ?2"
        }
        false => "SELECT digest, summary_outside, summarized FROM sessions WHERE id = ?1 AND next_seq = ?2",
    };
    tx.maybe(&format!("{find} AND digest IS NOT NULL"), &[&conversation.session, &conversation.end])
}

/// A summary may tell in other words of what has been forgotten. One that is resumed is then summarised anew.
pub fn drop_ended_digests(tx: &mut Tx, scope: &str) -> Result<()> {
    tx.execute("UPDATE ended_conversations SET digest = NULL WHERE scope = ?1 AND digest IS NOT NULL", &[&scope])
        .map(drop)
}

/// Where the conversation ends that has the entry `seq`, unless it is the present one. If that is no longer known,
/// this is the end of a later one.
pub fn end_of_conversation(tx: &mut Tx, session: SessionId, seq: i64) -> Result<Option<i64>> {
    tx.maybe(
        "SELECT COALESCE((SELECT MIN(end_seq) FROM ended_conversations WHERE session = ?1 AND end_seq > ?2), fresh_from)
         FROM sessions WHERE id = ?1 AND fresh_from > ?2",
        &[&session, &seq],
    )
}

/// The ended conversation that began at `first` now begins at `rest`, and has no summary.
pub fn cut_ended(tx: &mut Tx, session: SessionId, first: i64, rest: i64) -> Result<()> {
    let cut = "UPDATE ended_conversations SET first_seq = ?3, digest = NULL WHERE session = ?1 AND first_seq = ?2";
    tx.execute(cut, &[&session, &first, &rest])?;
    tx.execute("DELETE FROM ended_conversations WHERE session = ?1 AND first_seq >= end_seq", &[&session]).map(drop)
}
