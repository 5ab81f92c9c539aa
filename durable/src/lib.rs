//! The step core: what makes sure that no message is lost and no action is taken twice, whenever the process dies.
//!
//! Waiting work is rows in a database, never memory. This crate owns those rows and each change to them. It calls no
//! model, runs no tool and sends nothing: the program does that between two of its transactions.
//!
//! # Tables
//!
//! `tables.sql`, beside `src/`, explains every column.
//!
//! | Table | A row is | Module |
//! |---|---|---|
//! | `sessions` | a conversation. Its row is the lock on all below, and its place in the queue of steps | `sessions` |
//! | `transcript` | something that was said in a session | `sessions::transcript` |
//! | `inbox` | a message, a result or an event that no step has read yet | `inbox` |
//! | `effects` | a tool call, from the moment that the model asks for it | `calls` |
//! | `deliveries` | a message that has not been sent yet | `outbox` |
//! | `timers`, `seen`, `blobs` | a time to act; a key of what happens once; a long text or a file | the same names |
//! | `nodes`, `shards`, `accounts` | a running process; its share of the sessions; the bots that it serves | `nodes`, `accounts` |
//!
//! # The life of a message
//!
//! ```text
//! accept ──► inbox ──► claim ──► model call ──► ONE commit ──► deliveries ──► send
//!              ▲                                     │
//!              └──── result ◄── run ◄── started ◄── effects
//! ```
//!
//! 1. **Accept.** One transaction records the event's key ([`Tx::first_time`]) and its input ([`Tx::enqueue`]). The
//!    platform is told only afterwards, so a crash before the commit makes it send again, and a repeat changes nothing.
//! 2. **Claim.** The commit's [`Signal`] wakes a dispatcher ([`dispatch`]). [`Tx::claim_steps`] stamps the session with
//!    the node's [`Epoch`], raises its version, and counts the claim.
//! 3. **Step.** The program calls the model with no transaction open. [`Tx::commit_step`] then stores the entries, the
//!    calls and the deliveries, and consumes the input: all or nothing, and only if epoch and version (the [`Fence`])
//!    are unchanged. So a step that was stopped, or whose node was taken for dead, changes nothing.
//! 4. **Call.** [`Tx::start_call`] is on disk before the tool runs. [`Tx::settle_call`] puts the result in the inbox,
//!    which causes the next step.
//! 5. **Deliver.** A chat's deliveries leave in order, and [`Tx::chunk_sent`] records each part that has arrived.
//!
//! # After a crash
//!
//! [`Tx::deregister_node`] takes back all that the dead epoch had claimed.
//!
//! - A step runs again on the same input. After [`MAX_CRASHES`] its input is parked, and its chat is told.
//! - A call that had not started, or is safe to repeat, runs again, and fails after as many crashes. Any other becomes
//!   [`CallState::Unknown`], and is reported. If the model asks for it again, its claim says so
//!   ([`ClaimedCall::repeats_unknown`]), and the program asks a person first.
//! - A delivery goes on from its last recorded part. The part in flight is marked `maybe_sent`, and the channel finds
//!   out whether it arrived, or marks it as a possible repeat.
//!
//! A node that was only taken for dead can claim and commit nothing. [`Tx::renew`] tells it so, and it registers anew.
//! What it had already begun outside the store, such as a send, may still arrive.
//!
//! An error is either an outage ([`is_outage`]), which is waited out, or is blamed on one row ([`Culprit`]). That row is
//! parked, and the transaction runs again without it.
//!
//! # Features
//!
//! A feature writes its own tables within the core's transaction, and the core's tables only through [`Tx`]. The core
//! reaches it only through [`Feature`]. A transaction may run more than once, so it touches nothing but the store.

mod accounts;
mod blobs;
mod calls;
mod claims;
pub mod clock;
pub mod crash_points;
pub mod dispatcher;
mod feature;
pub mod hash;
mod ids;
mod inbox;
mod nodes;
mod outbox;
mod parking;
mod seen;
mod sessions;
mod signal;
mod store;
pub mod sync;
mod tables;
#[cfg(test)]
mod tests;
mod timers;

pub use self::blobs::names_in;
pub use self::calls::{CallContext, CallState, ClaimedCall, NewCall, OpenCall};
pub use self::claims::{
    CRASHED, Capacity, Claim, Claimed, Due, Lane, Listing, MAX_CRASHES, Permit, SUSPECT_AFTER, Wait,
};
pub use self::dispatcher::{MAX_BYTES, Queue, dispatch};
pub use self::feature::{Feature, Incident};
pub use self::ids::{CallId, DeliveryId, Epoch, InputId, SessionId};
pub use self::inbox::events::{FailedEvent, MAX_NOTES, NewEvent};
pub use self::inbox::setting_aside::reply_to;
pub use self::inbox::{Enclosed, Input, InputKind, InputState, MAX_LOADED, ResultOf, Waiting};
pub use self::nodes::{Exit, LEASE, SHARDS, TERMINAL_SHARD};
pub use self::outbox::drafts::{PostedDraft, SendCursor};
pub use self::outbox::sending::{Sending, Sent};
pub use self::outbox::{Attachment, Delivery, FILES};
pub use self::parking::{Audience, FailedRow};
pub use self::sessions::steps::{Advance, ClaimedStep, Fence, StepLoader, Unanswered};
pub use self::sessions::transcript::{Entry, EntryKind, PICTURE_BYTES, Window};
pub use self::sessions::turns::{Sender, Turn, whose_turn};
pub use self::sessions::{NO_SCOPE, OWNER, Session, SessionKey, SessionKind};
pub use self::signal::{Signal, wait_for};
pub use self::store::closing::Closer;
pub use self::store::faults::{Culprit, is_outage};
pub use self::store::postgres::Address as PostgresAddress;
pub use self::store::postgres::client::Client as PostgresClient;
pub use self::store::sqlite::{FileKeeper, Sqlite, code_of as sqlite_error_code};
pub use self::store::standby::Standby;
pub use self::store::{Features, Store, Tx, sql};
pub use self::tables::{AUDIT_PERIOD, MONTH, Table};
pub use self::timers::{AT_ONCE, SessionTimer};
