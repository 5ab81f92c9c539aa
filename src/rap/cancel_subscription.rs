//! `cancel_subscription`: ends the events of a RAP call. The protocol fixes its name and its argument's.

use std::sync::Arc;

use durable::CallId;
use serde::Deserialize;
use serde_json::{Value, json};
use tools::{Caller, Intent, Output, Rap, Role, Spec};

use super::invocations;
use crate::config::CANCEL_SUBSCRIPTION;
use crate::store_tool::{Prepared, StoreTool, Work};

pub struct CancelSubscription {
    spec: Spec,
    rap: Arc<Rap>,
}

#[derive(Deserialize)]
struct Arguments {
    tool_call_id: Value,
}

impl CancelSubscription {
    pub fn new(rap: Arc<Rap>) -> Self {
        let properties = json!({"tool_call_id": {"type": "string"}});
        let spec = Spec {
            name: CANCEL_SUBSCRIPTION.into(),
            description: "Stop the events of a call, by its number.".into(),
            parameters: json!({"type": "object", "properties": properties, "required": ["tool_call_id"]}),
        };
        Self { spec, rap }
    }
}

impl StoreTool for CancelSubscription {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn is_offered_to(&self, caller: &Caller) -> bool {
        self.rap.are_offered_to(caller)
    }

    fn prepare(&self, arguments: &str, _: &Caller) -> Result<Prepared, String> {
        let Arguments { tool_call_id: id } = tools::parse_arguments(arguments)?;
        // No call has the number 0, so any other word gets the list of those that there are.
        let id = CallId(id.as_i64().or_else(|| id.as_str()?.trim().parse().ok()).unwrap_or(0));
        let summary = format!("Cancel subscription {id}");
        // What read-only autonomy has let begin, it must let end.
        let intent =
            Intent { tool: self.spec.name.clone(), summary, read_only: true, repeatable: true, ..Intent::default() };
        let work = Work::InStore(Box::new(move |tx, call| {
            let (session, sender) = (call.session.id, &call.context.turn.sender);
            let whose = (sender.role != Role::Owner).then_some(sender.person.as_str());
            if !invocations::unsubscribe(tx, session, Some(id), whose)?.is_empty() {
                return Ok(Output::done(format!("Subscription {id} is cancelled.")));
            }
            let all = Vec::from_iter(
                invocations::list_subscriptions(tx, session)?.iter().map(|it| format!("{} ({})", it.call, it.tool)),
            );
            let all = if all.is_empty() { "none".into() } else { all.join(", ") };
            Ok(Output::failed(format!("That is no subscription of this sender's. This chat has: {all}.")))
        }));
        Ok(Prepared { intent, work })
    }
}
