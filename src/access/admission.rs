//! Who may speak on an account, and what becomes of the work of those who no longer may.

use anyhow::Result;
use channels::{ChannelConfig, Purpose};
use durable::{Delivery, OWNER, SessionId, Tx};
use tools::Role;

use super::{owners, people};
use crate::command::{Arrival, answer};
use crate::{conversations, groups, tasks};

/// The scope of a group. `origin` is the first id that the group had.
pub fn group_scope(account: &str, origin: &str) -> String {
    format!("group:{account}:{origin}")
}

/// The rights that an id has on an account. `None` is a stranger. Everyone may speak in a group that the config lists.
pub fn role_of_speaker(
    tx: &mut Tx,
    account: &str,
    config: &ChannelConfig,
    id: &str,
    in_listed_group: bool,
) -> Result<Option<Role>> {
    if config.owners.iter().any(|owner| owner == id) {
        return Ok(Some(Role::Owner));
    }
    let is_allowed = in_listed_group || config.list_admitting(id).is_some();
    Ok(people::paired_role(tx, account, id)?.or(is_allowed.then_some(Role::Member)))
}

pub fn whoami_command(account: &str, Arrival { event, sender, .. }: &Arrival) -> Delivery {
    let role = match sender.role {
        Role::Owner if sender.person == OWNER => "my owner",
        Role::Owner => "my owner, with a memory and files apart from the first owner's",
        Role::Member => "a member",
    };
    let group = if event.in_group { format!(" This group's id is `{}`.", event.at.chat) } else { String::new() };
    answer(format!("You are {role}. Your id on {account} is `{}`.{group}", event.author.id))
}

/// Brings the account in line with its config, which may no longer name someone who has chats, tasks or work under way.
pub fn review_access(tx: &mut Tx, account: &str, config: &ChannelConfig) -> Result<()> {
    owners::review_owners(tx, account, config)?;
    let scope_of = |group: &String| Ok(group_scope(account, &conversations::origin_of(tx, account, group)?));
    let listed_groups: Vec<String> = config.groups.iter().map(scope_of).collect::<Result<_>>()?;
    groups::drop_overheard_outside(tx, account, &listed_groups)?;
    let prefix = format!("{account}:");
    let has_lost_access = |tx: &mut Tx, person: &str, scope: &String| {
        let Some(id) = person.strip_prefix(&prefix) else { return anyhow::Ok(false) };
        Ok(role_of_speaker(tx, account, config, id, listed_groups.contains(scope))?.is_none()
            && owners::role_of_person(tx, person)? == Role::Member)
    };
    for (person, scope) in tasks::members_with_tasks(tx)? {
        if person.starts_with(&prefix) {
            let is_shut_out = has_lost_access(tx, &person, &scope)?;
            tasks::set_shut_out(tx, &person, &scope, is_shut_out)?;
        }
    }
    for (session, person, scope) in members_at_work(tx, account)? {
        if has_lost_access(tx, &person, &scope)? {
            revoke_in_session(tx, session, &person)?;
        }
    }
    Ok(())
}

/// The members who have a message, a call or a subscription under way on the account: (session, person, scope).
fn members_at_work(tx: &mut Tx, account: &str) -> Result<Vec<(SessionId, String, String)>> {
    tx.all(
        "SELECT session, work.person, scope FROM (
            SELECT session, person FROM inbox WHERE state IN ('ready', 'awaited', 'deferred')
            UNION SELECT session, person FROM effects WHERE open = 1 AND report <> 'quiet'
            UNION SELECT session, person FROM invocations
                WHERE state IN ('overdue', 'subscribed') AND person <> 'owner'
         ) AS work JOIN sessions ON sessions.id = session WHERE account = ?1 AND work.person <> 'owner'",
        &[&account],
    )
}

/// Ends what someone who has lost their rights has under way in a session, and says so there.
pub fn revoke_in_session(tx: &mut Tx, session: SessionId, person: &str) -> Result<()> {
    if tx.stop_own(session, person)? {
        let notice = "I have stopped a request here, because someone's access was taken away.";
        tx.deliver(session, &Delivery::new(Purpose::Failure, notice))?;
    }
    tx.delete_set_aside(session, Some(person))
}
