//! Says where an exchange would send a message, and why not elsewhere. It sends nothing.

use axum::routing::post;
use mq_proto::native::check_name;
use serde::Deserialize;
use serde_json::{Value, json};

use super::message_json::Properties;
use super::words::{period, quoted};
use super::{ApiError, Body, Caller, Names, Result, Routes, report};
use crate::core::{Hop, Message, Verdict};

pub(super) fn routes() -> Routes {
    Routes::new().route("/exchanges/{vhost}/{exchange}/route", post(explain))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Question {
    routing_key: String,
    properties: Properties,
}

async fn explain(caller: Caller, Names(names): Names, body: Body) -> Result {
    let question: Question = body.parse(&[], &[])?;
    let key = question.routing_key;
    check_name("the routing key", &key).map_err(ApiError::bad_request)?;
    let properties = question.properties.encode()?;
    let make = move || {
        let message = Message {
            exchange: names[1].as_bytes(),
            routing_key: key.as_bytes(),
            properties: &properties,
            ..Message::default()
        };
        let mut found = caller.inspect(&names, |core, scope| core.explain(scope, &message))?;
        found.queues.sort_unstable();
        let queues = found
            .queues
            .iter()
            .map(|(name, is_full)| json!({ "name": name, "full": is_full }));
        let hops = found.hops.iter().map(|hop| {
            json!({
                "exchange": hop.exchange,
                "type": hop.kind,
                "queues": hop.queues,
                "exchanges": hop.exchanges,
                "text": describe(hop, &key),
            })
        });
        report::to_json(&json!({
            "routed": found.is_delayed || !found.queues.is_empty(),
            "queues": queues.collect::<Value>(),
            "hops": hops.collect::<Value>(),
        }))
    };
    report::answer(&report::LOOKUPS, report::JSON, make).await
}

fn describe(hop: &Hop, key: &str) -> String {
    let named = |kind: &str, names: &[std::sync::Arc<str>]| {
        let plural = if names.len() == 1 { "" } else { "s" };
        (!names.is_empty()).then(|| format!("the {kind}{plural} {}", quoted(names)))
    };
    let destinations = [
        named("queue", &hop.queues),
        named("exchange", &hop.exchanges),
    ];
    let destinations = Vec::from_iter(destinations.into_iter().flatten()).join(" and ");
    let subject = match &*hop.exchange {
        "" => "The default exchange".to_owned(),
        name => format!("The {} exchange '{name}'", hop.kind),
    };
    match &hop.verdict {
        Verdict::Matched => format!("{subject} passes it to {destinations}."),
        Verdict::NoQueue => format!("{subject} finds no queue named '{key}'."),
        Verdict::Delays(ms) if destinations.is_empty() => {
            format!(
                "{subject} holds it for {}. No binding matches it now.",
                period(*ms)
            )
        }
        Verdict::Delays(ms) => {
            format!(
                "{subject} holds it for {}, and would now pass it to {destinations}.",
                period(*ms)
            )
        }
        Verdict::NoMatch {
            bindings,
            keys,
            alternate,
        } => {
            let cause = match bindings {
                0 => "has no bindings.".to_owned(),
                _ if hop.kind == "headers" => {
                    format!("has no binding that matches the headers, among {bindings}.")
                }
                _ => format!(
                    "has no binding that matches '{key}', among {bindings}. Their keys include {}.",
                    quoted(keys)
                ),
            };
            let next = match alternate {
                None => String::new(),
                Some(name) if destinations.is_empty() => {
                    format!(" Its alternate exchange '{name}' is missing, or finds no queue.")
                }
                Some(_) => format!(" Its alternate exchange setting sends it to {destinations}."),
            };
            format!("{subject} {cause}{next}")
        }
    }
}
