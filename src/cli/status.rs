//! `status`: what is running, connected, waiting and stuck.

use std::path::PathBuf;

use anyhow::{Error, Result};
use indicatif::HumanCount;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::Exit;
use super::output::{Output, listing, span, table};
use super::service::Service;
use super::service::variables::see_as_the_service;
use crate::config::Config;
use crate::control::Admin;
use crate::home::Home;
use crate::nodes::{AccountStatus, Listening, NodeStatus};
use crate::queue::QueueCounts;
use crate::reload::Trouble;
use crate::{access, clock, control, nodes, queue, usage};

#[derive(Serialize)]
pub struct Status {
    pub running: bool,
    /// Whether one is installed for this home folder.
    service: bool,
    home: PathBuf,
    model: Option<String>,
    /// Why the config cannot be loaded here. A daemon may have variables that this shell lacks.
    config_error: Option<String>,
    gateway: Option<Listening>,
    /// Why the daemon is not running on what the file says.
    pub reload_trouble: Option<Trouble>,
    /// What the daemon cannot do just now, and why.
    pub trouble: Option<String>,
    tokens_today: u64,
    pairing_requests: usize,
    queue: QueueCounts,
    pub channels: Vec<AccountStatus>,
    nodes: Vec<NodeStatus>,
}

pub async fn run(home: &Home, out: Output) -> Result<()> {
    see_as_the_service(home)?;
    let admin = match Admin::visit(home).await {
        // The file says where the store is.
        Err(error) if control::config_trouble(home).await?.is_some() => {
            return Err(error.context("the daemon is running, and keeps its former config"));
        }
        opened => opened?,
    };
    let status = read(&admin, home).await?;
    out.result(&status, status.text())?;
    if status.trouble.is_some() { Err(Error::msg(Exit(1))) } else { Ok(()) }
}

pub async fn read(admin: &Admin, home: &Home) -> Result<Status> {
    let config = Config::load(home);
    let zone = config.as_ref().map_or_else(|_| TimeZone::system(), |config| config.agent.zone());
    let (mut nodes, mut channels, queue, spent, requests) = admin
        .transact(move |tx| {
            let spent = usage::spent_on(tx, &clock::day(tx.now, &zone), None)?;
            Ok((nodes::list(tx)?, nodes::accounts(tx)?, queue::queue_counts(tx)?, spent, access::pairing_requests(tx)?))
        })
        .await?;
    // A node that was killed leaves its row behind.
    let is_served = admin.is_served().await?;
    nodes.retain(|node| if admin.is_shared() { node.leased } else { is_served });
    channels.retain(|account| nodes.iter().any(|node| account.node.as_ref() == Some(&node.name)));
    for name in config.iter().flat_map(|config| config.channels.keys()) {
        if channels.iter().all(|account| account.name != *name) {
            channels.push(AccountStatus { name: name.clone(), node: None, identity: None, trouble: None });
        }
    }
    Ok(Status {
        running: nodes.iter().any(|node| !node.guest),
        service: Service::installed(home).is_some(),
        home: home.root().to_owned(),
        model: config.as_ref().ok().map(|config| config.agent.model.clone()),
        config_error: config.err().map(|error| error.to_string()),
        gateway: admin.gateway().await?,
        reload_trouble: control::config_trouble(home).await?,
        trouble: control::trouble(home).await?,
        tokens_today: spent.tokens,
        pairing_requests: requests.len(),
        queue,
        channels,
        nodes,
    })
}

impl Status {
    pub fn stuck(&self) -> Option<String> {
        let QueueCounts { parked_messages, unknown_calls, parked_deliveries, parked_others, .. } = self.queue;
        counted([
            (parked_messages, ["message", "messages"], "unanswered"),
            (unknown_calls, ["call", "calls"], "with an unknown outcome"),
            (parked_deliveries, ["reply", "replies"], "unsent"),
            (parked_others, ["event, timer or task", "events, timers or tasks"], "that failed"),
        ])
    }

    fn waiting(&self) -> Option<String> {
        let QueueCounts { waiting_messages, open_calls, awaiting_approval, waiting_deliveries, .. } = self.queue;
        let waiting = counted([
            (waiting_messages, ["message", "messages"], "to answer"),
            (open_calls, ["call", "calls"], "to run"),
            (waiting_deliveries, ["reply", "replies"], "to send"),
            (awaiting_approval, ["call", "calls"], "to approve"),
        ])?;
        Some(if awaiting_approval > 0 { format!("{waiting}; see `steadyclaw approvals`") } else { waiting })
    }

    fn daemon(&self) -> String {
        match (Vec::from_iter(self.nodes.iter().filter(|node| !node.guest)).as_slice(), self.service) {
            ([], true) => "not running; see `steadyclaw service status`".into(),
            ([], false) => "not running; `steadyclaw run` or `steadyclaw service install` starts it".into(),
            ([node], _) => format!("running for {}", span(clock::now() - node.started_at)),
            (nodes, _) => format!("running on {} nodes", nodes.len()),
        }
    }

    fn text(&self) -> String {
        let gateway = self.gateway.as_ref().map(|gateway| match gateway {
            Listening::Address(address) => format!("http://{address}"),
            Listening::Trouble(trouble) => trouble.clone(),
        });
        let config = self.reload_trouble.as_ref().map(Trouble::to_string).or_else(|| self.config_error.clone());
        let stuck = self.stuck().map(|stuck| format!("{stuck}; see `steadyclaw queue list`"));
        let asking = counted([(self.pairing_requests, ["person", "people"], "asking; see `steadyclaw pairing list`")]);
        let facts = [
            ("Daemon", Some(self.daemon())),
            ("Trouble", self.trouble.as_ref().map(|trouble| format!("it {trouble}"))),
            ("Home", Some(self.home.display().to_string())),
            ("Model", self.model.clone()),
            ("Config", config.as_deref().and_then(|error| error.lines().next()).map(str::to_owned)),
            ("Gateway", gateway),
            ("Today", Some(format!("{} tokens", HumanCount(self.tokens_today)))),
            ("Waiting", self.waiting().or(Some("nothing".into()))),
            ("Stuck", stuck.or(Some("nothing".into()))),
            ("Pairing", asking),
        ];
        let facts: Vec<_> = facts.into_iter().filter_map(|(name, fact)| Some([name.to_owned(), fact?])).collect();

        let channels = self.channels.iter().map(|account| {
            [account.name.clone(), account.identity.clone().unwrap_or_default(), self.state(account).to_owned()]
        });
        // A lone node has every shard.
        let nodes = self.nodes.iter().filter(|_| self.nodes.len() > 1).map(|node| {
            let name = format!("{}{}", node.name, if node.guest { " (a terminal's own)" } else { "" });
            [name, span(clock::now() - node.started_at), node.shards.to_string(), node.steps.to_string()]
        });
        let channels = listing(["CHANNEL", "BOT", "STATE"], channels);
        let parts = [Some(table(&facts)), channels, listing(["NODE", "UP", "SHARDS", "SLICES"], nodes)];
        parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
    }

    fn state<'a>(&self, account: &'a AccountStatus) -> &'a str {
        match account {
            AccountStatus { trouble: Some(trouble), .. } => trouble,
            AccountStatus { identity: Some(_), .. } => "connected",
            AccountStatus { node: Some(_), .. } => "connecting",
            _ if self.running => "not served",
            _ => "not connected",
        }
    }
}

/// Each count comes with its noun for one and for more. `None` if all are 0.
fn counted<const N: usize>(counts: [(usize, [&str; 2], &str); N]) -> Option<String> {
    let counts = counts.into_iter().filter(|(count, ..)| *count > 0);
    let parts =
        counts.map(|(count, [one, more], what)| format!("{count} {} {what}", if count == 1 { one } else { more }));
    parts.reduce(|parts, part| format!("{parts}, {part}"))
}
