//! The three kinds of reply to a chat command.

use channels::Purpose;
use durable::Delivery;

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
