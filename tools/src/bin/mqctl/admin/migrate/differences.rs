//! Finds what this broker accepts from RabbitMQ, but treats differently.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Source, text};
use crate::output::items;

/// How many names a line gives.
const MAX_NAMES: usize = 10;
/// The beginnings of the keys and arguments that place, mirror or cache queues.
const WITHOUT_EFFECT: [&str; 8] = [
    "ha-",
    "queue-mode",
    "queue-version",
    "queue-leader-",
    "queue-master-",
    "target-group-size",
    "quorum-",
    "max-in-memory-",
];
/// The plugins whose work this broker does too, or which do none for clients.
const COVERED_PLUGINS: [&str; 6] = [
    "management",
    "shovel",
    "consistent_hash",
    "delayed_message",
    "web_dispatch",
    "peer_discovery",
];

/// Why a queue's messages stay where they are.
pub(super) fn why_left(queue: &Value) -> Option<&'static str> {
    if queue["exclusive"] == true {
        Some("Exclusive queues belong to their connections, and are not moved")
    } else if queue["auto_delete"] == true {
        Some("The messages of auto-delete queues are not moved, since that would delete the queues")
    } else if queue["type"] == "stream" {
        Some("The messages of streams are not moved")
    } else {
        None
    }
}

fn keys(table: &Value) -> impl Iterator<Item = &str> {
    table
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.keys())
        .map(|key| key.strip_prefix("x-").unwrap_or(key))
}

fn of_queue(queue: &Value) -> Vec<&'static str> {
    let settings = || keys(&queue["arguments"]).chain(keys(&queue["effective_policy_definition"]));
    let has = |wanted| settings().any(|key| key == wanted);
    let is_moved = why_left(queue).is_none();
    let found = [
        (
            is_moved && queue["consumers"].as_u64() > Some(0),
            "Consumers on the old broker compete with the move for these queues, so messages are not handled in order",
        ),
        (
            is_moved && has("message-ttl"),
            "The time to live of a message starts again when it is moved",
        ),
        (
            is_moved && queue["durable"] == false,
            "These queues are not durable, so a restart of this broker loses what was moved to them",
        ),
        (
            queue["type"] == "quorum" && !has("delivery-limit") && !has("dead-letter-exchange"),
            "After 20 returns, these quorum queues slow a message down and keep it, where RabbitMQ drops it",
        ),
        (
            settings().any(|key| WITHOUT_EFFECT.iter().any(|start| key.starts_with(start))),
            "Settings for placement, mirroring and caching have no effect; a cluster replicates each durable queue to all nodes",
        ),
    ];
    found
        .into_iter()
        .filter_map(|(applies, words)| applies.then_some(words))
        .chain(why_left(queue))
        .collect()
}

/// Each difference, with the things that it concerns.
pub(super) fn find(source: &Source, definitions: &Value, queues: &[Value]) -> Vec<String> {
    let mut found = BTreeMap::<&str, Vec<String>>::new();
    let mut note = |words, name| found.entry(words).or_default().push(name);
    let full_name =
        |entry: &Value| format!("'{}' in '{}'", text(entry, "name"), text(entry, "vhost"));
    let section = |name, field, value: &'static str| {
        items(&definitions[name]).filter(move |entry| entry[field] == value)
    };
    for queue in queues {
        of_queue(queue)
            .into_iter()
            .for_each(|words| note(words, full_name(queue)));
    }
    for exchange in section("exchanges", "type", "x-delayed-message") {
        note(
            "What delayed exchanges still hold is moved only by a run after it is due",
            full_name(exchange),
        );
    }
    for exchange in section("exchanges", "type", "x-consistent-hash") {
        note(
            "Hash exchanges map keys to other queues than in RabbitMQ, so drain their queues where order matters",
            full_name(exchange),
        );
    }
    for shovel in section("parameters", "component", "shovel") {
        note(
            "Shovels start here when the messages have moved, and run on both brokers until you delete them there",
            full_name(shovel),
        );
    }
    for user in section("users", "password_hash", "") {
        note(
            "Users without a password need client certificates or tokens to be set up here",
            text(user, "name").to_owned(),
        );
    }
    for vhost in items(&definitions["vhosts"]) {
        let is_permitted = |permission: &Value| {
            permission["vhost"] == vhost["name"] && permission["user"] == source.api().user()
        };
        if !items(&definitions["permissions"]).any(is_permitted) {
            note(
                "The user of --from has no permissions in these virtual hosts, so their messages cannot be moved",
                text(vhost, "name").to_owned(),
            );
        }
    }
    // Older releases and other brokers may not have this list.
    let nodes: Value = source.api().get(&["nodes"]).unwrap_or_default();
    for plugin in items(&nodes[0]["enabled_plugins"]).filter_map(Value::as_str) {
        let name = plugin.trim_start_matches("rabbitmq_");
        if name != plugin && !COVERED_PLUGINS.iter().any(|start| name.starts_with(start)) {
            note(
                "The settings, protocols and metric names of these plugins do not carry over",
                plugin.to_owned(),
            );
        }
    }
    let describe = |(words, mut names): (_, Vec<_>)| {
        let more = names.len().saturating_sub(MAX_NAMES);
        names.truncate(MAX_NAMES);
        names.extend((more > 0).then(|| format!("and {more} more")));
        format!("{words}: {}.", names.join(", "))
    };
    let always = [
        "A consumer has no time limit on its acknowledgements, unless a consumer-timeout policy sets one; RabbitMQ's is 30 minutes.",
        "Nothing in rabbitmq.conf is copied, such as TLS, limits or other ways to log in.",
    ];
    found
        .into_iter()
        .map(describe)
        .chain(always.map(str::to_owned))
        .collect()
}
