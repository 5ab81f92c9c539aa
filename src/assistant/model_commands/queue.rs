//! The `/model` commands that need the providers' lists, which the transaction that accepts them must not ask for.
//!
//! A chat switches at once, so that its next message goes to the new model. If the name then proves to be a slip, the
//! chat goes back.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Result;
use durable::{Delivery, Feature, SessionId, Signal, Table, Tx, row, wait_for};

use super::offered::{Lookup, Offered};
use super::{in_use, switch};
use crate::assistant::{Engine, Node};
use crate::command::{Arrival, answer, refusal};
use crate::{api, clock};

const COMMAND_QUEUED: Signal = Signal::topic("model command", 0);

pub struct ModelCommandsFeature;

impl Feature for ModelCommandsFeature {
    fn tables(&self) -> &'static [Table] {
        const { &[Table::named("model_commands").of_session()] }
    }
}

row! {
    struct Queued {
        reply_to: Option<String>,
        words: String,
        chosen: Option<String>,
        former: Option<String>,
    }
}

/// With `chosen`, the chat switches to it and `words` is the name as it was typed. Without, the models are listed.
pub fn add(tx: &mut Tx, arrival: &Arrival, words: &str, chosen: Option<&str>) -> Result<()> {
    let former = tx.session(arrival.session)?.model;
    tx.execute(
        "INSERT INTO model_commands (session, reply_to, words, chosen, former) VALUES (?1, ?2, ?3, ?4, ?5)",
        &[&arrival.session, &arrival.event.message_id, &words, &chosen, &former],
    )?;
    tx.signal(COMMAND_QUEUED);
    if chosen.is_some() { tx.choose_model(arrival.session, chosen) } else { Ok(()) }
}

/// Answers the queued commands, for as long as it is awaited.
pub async fn answer_model_commands(node: &Node) -> Infallible {
    let (mut signals, queued) = (node.store.signals(), COMMAND_QUEUED);
    loop {
        // Boxed, because it is rare and would add to the size of the idle daemon.
        match Box::pin(answer_waiting(node)).await {
            Ok(true) => {}
            Ok(false) => wait_for(&mut signals, &queued).await,
            Err(error) => {
                tracing::error!("{error:#}");
                tokio::select! {
                    () = clock::sleep(clock::MINUTE) => {}
                    () = wait_for(&mut signals, &queued) => {}
                }
            }
        }
    }
}

/// Says whether there were any. The providers are asked once for all of them.
async fn answer_waiting(node: &Node) -> Result<bool> {
    let list = |tx: &mut Tx| tx.all("SELECT id, session FROM model_commands ORDER BY id LIMIT 100", &[]);
    let waiting: Vec<(i64, SessionId)> = node.store.persist("take up /model commands", list).await?;
    if waiting.is_empty() {
        return Ok(false);
    }
    let engine = node.engine();
    let (offered, mut outcome) = (Arc::new(Offered::ask(&engine).await), Ok(true));
    for (id, session) in waiting {
        let (engine, offered) = (engine.clone(), offered.clone());
        let answer = move |tx: &mut Tx| answer_one(tx, &engine, &offered, id, session);
        outcome = node.store.persist("answer a /model command", answer).await.and(outcome);
    }
    outcome
}

fn answer_one(tx: &mut Tx, engine: &Engine, offered: &Offered, id: i64, session: SessionId) -> Result<()> {
    let kind = tx.lock_session(session)?;
    let take = "DELETE FROM model_commands WHERE id = ?1 RETURNING reply_to, words, chosen, former";
    // Another node may have answered it.
    let Some(Queued { reply_to, words, chosen, former }) = tx.maybe(take, &[&id])? else { return Ok(()) };
    let reply = match chosen {
        Some(chosen) => settle(tx, engine, session, offered.look_up(&words, &chosen), &chosen, former.as_deref())?,
        None => answer(format!(
            "{}\n\nThe providers offer:\n{}",
            in_use(engine, &tx.session(session)?),
            offered.listing(&words)
        )),
    };
    match reply_to.as_deref().filter(|_| kind.answers_requests()).and_then(|id| id.parse().ok()) {
        Some(request) => api::reply_to_command(tx, request, &reply),
        None => tx.deliver(session, &reply.replying_to(reply_to)),
    }
}

/// Keeps the switch to `chosen`, or goes back to `former`.
fn settle(
    tx: &mut Tx,
    engine: &Engine,
    session: SessionId,
    lookup: Lookup,
    chosen: &str,
    former: Option<&str>,
) -> Result<Delivery> {
    let (model, reply) = match lookup {
        Lookup::Found(model) => (Some(model), answer(format!("This chat now uses `{model}`."))),
        Lookup::Unchecked(why) => {
            (Some(chosen), answer(format!("This chat now uses `{chosen}`. I could not check the name. {why}")))
        }
        Lookup::Missing { nearest } => {
            let hint = nearest.map_or("/model lists what is.".into(), |meant| format!("Did you mean `{meant}`?"));
            let text = format!(
                "`{chosen}` is not offered, so I have not switched. {hint}\nIf you are sure, send `/model {chosen} anyway`."
            );
            (former, refusal(text))
        }
    };
    // A later command may have switched again, and may have to go back in its turn.
    let pass_on = "UPDATE model_commands SET former = ?3 WHERE session = ?1 AND former = ?2";
    tx.execute(pass_on, &[&session, &chosen, &model])?;
    let session = tx.session(session)?;
    if session.model.as_deref() == Some(chosen) {
        switch(tx, engine, &session, model)?;
    }
    Ok(reply)
}
