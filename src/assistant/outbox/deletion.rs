//! Deleting a person's message that held a secret. It goes with the reply, so it outlasts a crash and an outage.

use channels::Error;

use super::DeliverySender;
use super::drafts::is_final;

impl DeliverySender<'_> {
    /// Deletes the message that the delivery names, if any, and begins the delivery's text with what came of that.
    pub(super) async fn delete_received(&mut self) -> Result<(), Error> {
        let Some(id) = &self.sending.delivery.delete else { return Ok(()) };
        let outcome = match self.outbox.channel.delete_received(&self.sending.session.at, id).await {
            Ok(()) => "I have deleted your message.\n",
            Err(error) if is_final(&error) => "I cannot delete your message here, so please delete it yourself.\n",
            Err(error) => return Err(error),
        };
        self.sending.delivery.text.insert_str(0, outcome);
        Ok(())
    }
}
