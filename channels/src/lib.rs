//! The chat platforms. An adapter translates and transports; retry, de-duplication, access and pacing are its caller's.

mod contract;

pub use contract::*;
