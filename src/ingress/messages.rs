//! Turns a person's message into input for the model.

use anyhow::Result;
use channels::{Attachment, Body, Purpose, Quote};
use durable::{Delivery, Input, InputKind, InputState, OWNER, Turn, Tx, hash};

use super::edits::{self, Revision};
use super::{Ingress, local_time, one_line};
use crate::command::Arrival;
use crate::conversations;

impl Ingress {
    /// `text` stands for the message's own. The time and the sender are stored with it, so that a prompt's earlier part
    /// never changes.
    pub(super) fn enqueue(&self, tx: &mut Tx, arrival: &Arrival, text: &str, revision: &Revision) -> Result<()> {
        let (Arrival { event, session, sender, scope }, engine) = (arrival, &self.node.engine());
        let Body::Text { forwarded, quoted, attachments, unreadable, .. } = &event.body else { return Ok(()) };
        let mut words = format!("[{}] ", local_time(tx.now, engine));
        if event.in_group {
            words += &format!("{}: ", one_line(&event.author.name));
        }
        if let Some(sent) = revision.corrects {
            words += &format!(
                "(a correction: they have edited their message of {}, which now reads)\n",
                local_time(sent, engine)
            );
        }
        if let Some(quote) = quoted {
            // The message that it replies to may be the one in which the owner gave a secret.
            let text =
                if scope == OWNER { engine.config.saved_secrets.hide_in(&quote.text) } else { quote.text.clone() };
            words += &format!("(in reply to)\n> {}\n", text.replace('\n', "\n> "));
        }
        words += if *forwarded { "(forwarded)\n" } else { "" };
        words += text;
        if !unreadable.is_empty() {
            let parts = engine.mask(unreadable.join(" and "));
            words += if text.is_empty() { "" } else { "\n" };
            words += &format!("[You cannot read this part of the message, and its sender has been told: {parts}.]");
            let notice = Delivery::new(Purpose::Notice, format!("I cannot read {parts}, so that is left out."));
            // An edit has the same parts again.
            let key = format!("unreadable:{}:{}", edits::message_key(event), hash::stable(&parts) as u32);
            tx.deliver(*session, &notice.once(key).replying_to(event.message_id.clone()))?;
        }
        let skill = if *forwarded { None } else { self.load_called_skill(tx, arrival, text)? };
        let quotes_untrusted = match quoted {
            Some(quote) if quote.is_ours => {
                !conversations::is_from_trusted_answer(tx, &self.account, &event.at, &quote.text)?
            }
            Some(quote) => quote.foreign,
            None => false,
        };
        let untrusted = *forwarded || quotes_untrusted;
        let budget = engine.budget(&tx.session(*session)?);
        let text = tx.clip(scope, &engine.mask(words), untrusted, budget.input())?;
        let mut turn = Turn { skill, ..Turn::new(sender.clone(), event.message_id.clone()) };
        if event.in_group {
            turn.may_go_unanswered = !event.addressed;
            self.pass_on_overheard(tx, arrival, budget.input() / 2)?;
        }
        let mut input = Input { turn, text, untrusted, kind: InputKind::Message };

        let own_files = if revision.has_files { &[][..] } else { attachments };
        let files = [own_files, quoted_files(tx, arrival, quoted.as_ref(), revision)?].concat();
        if !files.is_empty() {
            edits::note_words(tx, event, &input.text)?;
        }
        if let Some((id, words)) = revision.replaces.zip(revision.former_words) {
            let former = tx.input(id)?;
            if let Some(of_files) = words.rest_of(&former.input.text) {
                input.text = format!("{}{of_files}", input.text.trim_end());
                input.untrusted |= former.input.untrusted;
                return tx.replace_input(*session, id, &input, Some(&former.enclosed));
            }
        }
        let mut enclosed = self.enclosed(tx, arrival, &files)?;
        match revision.replaces {
            Some(id) => tx.replace_input(*session, id, &input, enclosed.as_ref()),
            None => {
                // A reply to a file of their own says itself what it is about, and brings that file.
                if quoted.as_ref().is_none_or(|quote| quote.foreign || quote.attachments.is_empty()) {
                    conversations::prepend_stopped(tx, *session, &mut input, &mut enclosed, budget.input())?;
                }
                tx.enqueue_with(*session, InputState::Ready, &input, enclosed.as_ref())
            }
        }
    }
}

/// The files of the message that is replied to. Those of a thread's first message come only with the conversation's first.
fn quoted_files<'a>(
    tx: &mut Tx,
    Arrival { session, sender, .. }: &Arrival,
    quoted: Option<&'a Quote>,
    revision: &Revision,
) -> Result<&'a [Attachment]> {
    let Some(quote) = quoted.filter(|it| !it.attachments.is_empty() && revision.corrects.is_none()) else {
        return Ok(&[]);
    };
    if !quote.began_thread {
        return Ok(&quote.attachments);
    }
    let (window, waiting) = (tx.window(*session)?, conversations::backlog(tx, *session, &sender.person)?.messages);
    let is_first = window.next_seq == window.fresh_from && (waiting == 0 || revision.replaces.is_some());
    Ok(if is_first { &quote.attachments } else { &[] })
}
