//! What a chat command is given, and the three kinds of reply to it.

use channels::{Event, Purpose};
use durable::{Delivery, Sender, SessionId};

/// An event from someone who may speak, with its session locked.
pub struct Arrival<'a> {
    pub event: &'a Event,
    pub session: SessionId,
    pub sender: Sender,
    pub scope: String,
}

pub fn answer(text: impl Into<String>) -> Delivery {
    Delivery::new(Purpose::Answer, text)
}

/// The command has set a turn going, whose answer follows.
pub fn going_on(text: impl Into<String>) -> Delivery {
    Delivery::new(Purpose::Notice, text)
}

pub fn refusal(text: impl Into<String>) -> Delivery {
    Delivery::new(Purpose::Failure, text)
}
