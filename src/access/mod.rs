//! Who may speak to the assistant, with what rights, and in whose scope.

mod admission;
mod owners;
mod people;
mod scopes;

use durable::{Feature, Table};

pub use self::admission::{group_scope, review_access, role_of_speaker, whoami_command};
pub use self::owners::{
    Owners, load_owners, make_first_owner, owner_writes, pair_owner, record_new_owners, review_owners, role_of_person,
};
pub use self::people::{
    Person, drop_pairing_codes, expire_pairing_codes, list_people, may_request_pairing, pair_member, pairing_requests,
    people_after, request_pairing, revoke_pairing,
};
#[cfg(test)]
pub use self::people::{paired_role, withdraw_former_owners};
pub use self::scopes::enter_session;

pub struct AccessFeature;

impl Feature for AccessFeature {
    fn tables(&self) -> &'static [Table] {
        const { &[Table { stamp: Some("at"), ..Table::named("pairings").of_session() }] }
    }
}

pub use self::scopes::member;
