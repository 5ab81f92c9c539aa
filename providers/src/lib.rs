//! Model providers: one neutral transcript, the wire formats that carry it, and the router that chooses among them.

mod call;
mod message;

pub use call::*;
pub use message::*;
