//! The transaction that accepts a request to the API. Whoever holds a device's token is the owner.

use anyhow::{Context, Result};
use channels::{Address, Author, Event};
use durable::{Input, InputKind, OWNER, Sender, SessionId, SessionKey, Turn, Tx};
use providers::Message;
use tools::Image;

use super::{Arrival, Ingress, commands};
use crate::api::{DeviceId, Pending, RequestId, Response};
use crate::chat_name::{API, ONE_OFF, kind_of_account};
use crate::{access, api, approvals, stored_pictures};

/// The limit is for all clients together.
const MAX_OPEN_REQUESTS: usize = 1000;

pub struct NewRequest {
    pub device: DeviceId,
    pub key: Option<String>,
    /// A hash of its body, which tells a repeat from another request with the same key.
    pub fingerprint: String,
    pub agent: String,
    /// Names a conversation that continues. With one, there is no history.
    pub user: Option<String>,
    pub instructions: Option<String>,
    /// Each message is followed by its pictures.
    pub history: Vec<(Message, Vec<Image>)>,
    pub text: String,
    pub pictures: Vec<Image>,
}

#[derive(Debug, PartialEq)]
pub enum Refusal {
    KeyReused,
    TooManyOpen(usize),
    /// Holds the most bytes that instructions may have.
    LongInstructions(usize),
}

impl Ingress {
    /// Returns the request's id and how it stands. For a repeat, those are the first one's.
    pub fn admit_request(&self, tx: &mut Tx, request: &NewRequest) -> Result<Result<(RequestId, Response), Refusal>> {
        Ok(match self.take_request(tx, request)? {
            Ok(id) => Ok((id, api::find_response(tx, id)?.context("a request expired as it was repeated")?)),
            Err(refusal) => Err(refusal),
        })
    }

    fn take_request(&self, tx: &mut Tx, request: &NewRequest) -> Result<Result<RequestId, Refusal>> {
        if let Some(repeat) = request.repeats(tx)? {
            return Ok(repeat);
        }
        let (engine, NewRequest { text, pictures, .. }) = (self.node.engine(), request);
        let command = commands::parse(text).filter(|_| pictures.is_empty());
        if command.is_none() && api::count_open_requests(tx)? >= MAX_OPEN_REQUESTS {
            return Ok(Err(Refusal::TooManyOpen(MAX_OPEN_REQUESTS)));
        }
        // A client that keeps its own history answers our question in a new request, which belongs with the old one.
        let call = command
            .as_ref()
            .filter(|command| command.is_verdict())
            .and_then(|_| approvals::call_answered(text, request.history.last().map_or("", |(last, _)| last.text())));
        let session = match call.map(|call| api::api_session_of_call(tx, call)).transpose()?.flatten() {
            Some(session) => session,
            None => request.open_session(tx)?,
        };
        let budget = engine.budget(&tx.session(session)?);
        let instructed = request.instructions.as_ref().map_or(0, String::len);
        if instructed > budget.input() {
            return Ok(Err(Refusal::LongInstructions(budget.input())));
        }
        let Some(id) = api::add_request(tx, session, request.device, request.key.as_deref(), &request.fingerprint)?
        else {
            return request.repeats(tx)?.context("a request's key was taken and freed at once");
        };
        if self.node.store.is_shared() {
            // The answer can be watched while it is written only on the node that writes it.
            tx.move_to_node(session, self.node.epoch)?;
        }
        if let Some(command) = command {
            let author = Author { id: OWNER.into(), ..Author::default() };
            let event = &Event { author, message_id: Some(id.to_string()), ..Event::default() };
            let reply =
                command.apply(tx, self, &Arrival { event, session, sender: Sender::owner(), scope: OWNER.into() })?;
            match reply {
                Some(reply) => api::reply_to_command(tx, id, &reply)?,
                None => api::await_reply(tx, id)?,
            }
            return Ok(Ok(id));
        }

        let untrusted = !pictures.is_empty();
        let text =
            tx.clip(OWNER, &format!("[{}] {text}", super::local_time(tx.now, &engine)), untrusted, budget.input())?;
        if request.user.is_none() {
            let keep = budget.context.saturating_sub(instructed + text.len());
            api::seed_session(tx, session, &request.history, keep, budget.input())?;
        }
        let input =
            Input { turn: Turn::new(Sender::owner(), Some(id.to_string())), text, untrusted, kind: InputKind::Message };
        let instructions = request.instructions.clone().map(|text| engine.mask(text));
        let pending = Pending { input, pictures: stored_pictures::save(tx, session, pictures)?, instructions };
        api::queue_request(tx, id, session, &pending).map(|()| Ok(id))
    }
}

impl NewRequest {
    fn repeats(&self, tx: &mut Tx) -> Result<Option<Result<RequestId, Refusal>>> {
        let first = self.key.as_ref().map(|key| api::request_with(tx, self.device, key)).transpose()?.flatten();
        Ok(first
            .map(|(id, fingerprint)| if fingerprint == self.fingerprint { Ok(id) } else { Err(Refusal::KeyReused) }))
    }

    fn open_session(&self, tx: &mut Tx) -> Result<SessionId> {
        let (account, chat) = match &self.user {
            Some(user) => (API, user.clone()),
            None => (ONE_OFF, format!("{:016x}", getrandom::u64()?)),
        };
        let at = &Address { chat, thread: String::new() };
        access::enter_session(
            tx,
            &SessionKey { kind: kind_of_account(account), agent: &self.agent, account, at },
            Some(OWNER),
            OWNER,
        )
    }
}
