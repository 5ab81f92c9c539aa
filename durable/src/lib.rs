//! The step core: all that makes sure that a message is answered once, whenever the process dies.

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
mod timers;

pub use self::accounts::AccountStatus;
pub use self::calls::{CallContext, CallState, ClaimedCall, NewCall, OpenCall};
pub use self::claims::{
    CRASHED, Capacity, Claim, Claimed, Due, Lane, Listing, MAX_CRASHES, Permit, SUSPECT_AFTER, Wait,
};
pub use self::dispatcher::{MAX_BYTES, Queue, dispatch};
pub use self::feature::{Feature, Incident};
pub use self::ids::{CallId, DeliveryId, Epoch, InputId, SessionId};
pub use self::inbox::events::{FailedEvent, MAX_NOTES, NewEvent, Unread};
pub use self::inbox::setting_aside::reply_to;
pub use self::inbox::{Backlog, Enclosed, Input, InputKind, InputState, MAX_LOADED, ResultOf, Waiting};
pub use self::nodes::{Exit, LEASE, Listening, NodeStatus, SHARDS, TERMINAL_SHARD};
pub use self::outbox::Delivery;
pub use self::outbox::attachments::{Attachment, Packed};
pub use self::outbox::drafts::{PostedDraft, SendCursor};
pub use self::outbox::sending::{Sending, Sent};
pub use self::parking::{Audience, FailedRow};
pub use self::sessions::steps::{Advance, ClaimedStep, Fence, Spent, StepLoader, Unanswered};
pub use self::sessions::transcript::{Entry, EntryKind, Window};
pub use self::sessions::turns::{Activity, Sender, Turn, own_scope, whose_turn};
pub use self::sessions::{NO_SCOPE, OWNER, Session, SessionKey, SessionKind};
pub use self::signal::Signal;
pub use self::store::faults::{Culprit, is_outage, unless_damaged};
pub use self::store::health::PROBE_WITHIN;
pub use self::store::latencies::Latencies;
pub use self::store::postgres::Worker;
pub use self::store::postgres::address::Address;
pub use self::store::postgres::client::Client;
pub use self::store::sqlite::{FileKeeper, Sqlite};
pub use self::store::standby::Standby;
pub use self::store::{Features, Store, Tx};
pub use self::tables::{AUDIT_PERIOD, MONTH, Table};
pub use self::timers::{AT_ONCE, SessionTimer};

pub use self::signal::wait_for;
pub use self::store::postgres::Address as PostgresAddress;
pub use self::store::sql;

pub use self::blobs::names_in;
pub use self::store::sqlite::code_of as sqlite_error_code;
