//! Calls that wait for a person's yes or no. While one waits it is a row and nothing else.

use anyhow::Result;
use channels::{Button, Purpose};
use durable::{CallId, CallState, ClaimedCall, Culprit, Delivery, Sender, SessionId, Tx};
use serde::{Deserialize, Serialize};
use tools::{Capability, Decision, Intent, Output, Role};

use super::grants;
use super::grants::Holder;
use crate::chat_name::ChatName;
use crate::clock::{HOUR, Millis};
use crate::quoting::{abridged, verbatim, visible};
use crate::stored_files::Packed;
use crate::{conversations, stored_files};

/// What a waiting call has asked for.
#[derive(Debug, Serialize, Deserialize)]
pub struct Question {
    approver: Role,
    grantable: Vec<Capability>,
    skill: Option<String>,
}

/// A call that is waiting.
#[derive(Debug, Serialize)]
pub struct Approval {
    pub id: CallId,
    pub since: Millis,
    pub chat: ChatName,
    pub person: String,
    pub action: String,
    #[serde(flatten)]
    pub question: Question,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Deny,
    /// Exactly the action that was shown.
    Once,
    /// That, and from now on what it needs: in this conversation, for its skill, or anywhere in the scope.
    /// A member grants that to themselves alone.
    Chat,
    Skill,
    Always,
}

impl Question {
    fn read(call: CallId, json: &str) -> Result<Self> {
        serde_json::from_str(json).map_err(|error| Culprit::Call(call).blame(error.into()))
    }

    /// What a lasting approval would grant, one capability a line.
    pub fn offer(&self) -> Option<String> {
        let skill = self.skill.iter().map(|skill| format!("(it acts for the skill {skill})"));
        let lines: Vec<_> = self.grantable.iter().map(Capability::to_string).chain(skill).collect();
        (!self.grantable.is_empty()).then(|| lines.join("\n"))
    }

    /// The action comes first: the reason quotes paths, and must not be able to change how the action is shown.
    fn to_delivery(&self, id: CallId, action: &str, reason: &str) -> Delivery {
        let mut choices = vec![("Once", format!("/approve {id}"))];
        let mut text = format!("May I do this?\n{action}\n{}\n", visible(reason).replace('\n', " "));
        if let Some(offer) = self.offer() {
            text += &format!("A lasting approval grants:\n{}\n", verbatim(&offer));
            choices.push(("In this chat", format!("/approve {id} chat")));
            choices.extend(self.skill.is_some().then(|| ("For this skill", format!("/approve {id} skill"))));
            choices.push(("Always", format!("/approve {id} always")));
        }
        choices.push(("Deny", format!("/deny {id}")));
        text += &choices.iter().map(|(_, command)| format!("`{command}`")).collect::<Vec<_>>().join(" · ");
        let buttons = choices.into_iter().map(|(label, command)| Button { label: label.into(), command }).collect();
        Delivery { buttons, ..Delivery::new(Purpose::Question, text) }
    }
}

/// Makes a claimed call wait for approval. Its decision must have been recorded in this transaction.
pub fn request_approval(tx: &mut Tx, call: &ClaimedCall, intent: &Intent, decision: &Decision) -> Result<()> {
    let (id, session) = (call.id, call.session.id);
    let question =
        Question { approver: decision.approver, grantable: decision.grantable.clone(), skill: intent.skill.clone() };
    if !tx.hold_call(call, &intent.summary, &question)? {
        return Ok(());
    }
    let (whole, mut shown) = (verbatim(&intent.summary), abridged(&intent.summary));
    // Nobody is asked to approve what they cannot read.
    if shown != whole {
        let content = Packed::new(visible(&intent.summary).as_bytes());
        let file = Some(stored_files::store(tx, &format!("call-{id}.txt"), &content)?);
        tx.deliver(session, &Delivery { file, ..Delivery::new(Purpose::Notice, whole) })?;
        shown += "\nAll of it is in the message before this one.";
    }
    let Sender { person, role } = &call.context.turn.sender;
    if *role < decision.approver {
        let text = format!("A call of {person}'s waits for your approval; `steadyclaw approvals` shows it.");
        conversations::tell_owner(
            tx,
            Delivery::new(Purpose::Notice, text).once(format!("asks:{person}:{}", tx.now / HOUR)),
        )?;
    }
    let delivery = question.to_delivery(id, &shown, &decision.reason);
    tx.deliver(session, &delivery.replying_to(call.context.turn.reply_to.clone()))
}

/// Makes a claimed call wait for an answer that is more than a yes. It is listed, denied and stopped like any other.
pub fn hold_for_answer(tx: &mut Tx, call: &ClaimedCall, summary: &str) -> Result<()> {
    tx.hold_call(call, summary, &Question { approver: Role::Owner, grantable: Vec::new(), skill: None }).map(drop)
}

/// Lists the calls that wait for approval, the oldest first.
pub fn list_approvals(tx: &mut Tx, limit: u32) -> Result<Vec<Approval>> {
    let rows = tx.all(
        "SELECT e.id, since, account, chat, thread, e.person, e.summary, question
         FROM effects e JOIN sessions s ON s.id = e.session
         WHERE open = 1 AND state = 'awaiting' ORDER BY since, e.id LIMIT ?1",
        &[&limit],
    )?;
    let approval = |((id, since), chat, person, action, question): (_, _, _, _, String)| {
        Ok(Approval { id, since, chat, person, action, question: Question::read(id, &question)? })
    };
    rows.into_iter().map(approval).collect()
}

/// Settles a waiting call. `from` is the session that the answer came in, if it came in a chat.
/// The inner result is the words that confirm it, or say why nothing was done.
pub fn resolve_approval(
    tx: &mut Tx,
    id: CallId,
    verdict: Verdict,
    by: &Sender,
    from: Option<SessionId>,
) -> Result<Result<&'static str, String>> {
    let not_waiting = Ok(Err(not_waiting(id)));
    let Some(session) = tx.maybe("SELECT session FROM effects WHERE id = ?1", &[&id])? else {
        return not_waiting;
    };
    if by.role != Role::Owner && from != Some(session) {
        return not_waiting;
    }
    tx.lock_session(session)?;
    let waiting = "SELECT person, question FROM effects WHERE id = ?1 AND state = 'awaiting'";
    let Some((person, question)): Option<(String, String)> = tx.maybe(waiting, &[&id])? else {
        return not_waiting;
    };
    let question = Question::read(id, &question)?;
    if by.role != Role::Owner && (person != by.person || by.role < question.approver) {
        return Ok(Err(format!("Call {id} is not yours to decide.")));
    }
    let holder = match (verdict, question.skill) {
        (Verdict::Deny, _) => {
            let denied = Output::failed("The person denied this call. Do not try another way to do the same.");
            return tx.end_call(id, CallState::Denied, &denied).map(|()| Ok("Denied."));
        }
        (Verdict::Once, _) => None,
        _ if question.grantable.is_empty() => {
            let once = "Approved once. This action has no lasting approval, so I will ask again next time.";
            return tx.approve_call(id, &by.person).map(|()| Ok(once));
        }
        (Verdict::Skill, None) => return Ok(Err(format!("Call {id} does not belong to a skill."))),
        (Verdict::Skill, Some(skill)) => Some(Holder::Skill(skill)),
        (Verdict::Chat, _) => Some(Holder::Session(session)),
        (Verdict::Always, _) => Some(Holder::Scope),
    };
    if let Some(holder) = holder {
        let scope = tx.session(session)?.scope;
        question.grantable.iter().try_for_each(|capability| grants::grant_by(tx, by, &scope, &holder, capability))?;
    }
    tx.approve_call(id, &by.person).map(|()| Ok("Approved."))
}

pub(super) fn not_waiting(id: CallId) -> String {
    format!("Call {id} is not waiting for approval.")
}
