//! Writes the definitions in a form that both this broker and RabbitMQ import.
//!
//! RabbitMQ refuses a whole file for one value that it does not know, but skips unknown fields. So an
//! entry's field `mq` holds such values, as a JSON merge patch (RFC 7396) that an import applies.

use std::sync::Arc;

use foldhash::HashSet;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::overview::DIALECT;
use super::{Caller, Result, parameters, report, topic_permissions, users, vhosts};
use crate::core::{Core, MAX_STORED_BYTES};
use crate::definitions::{
    BindingDefinition, Definitions, DestinationType, ExchangeDefinition, Password,
    PermissionDefinition, QueueDefinition, table,
};

const NOT_FOR_CLASSIC: &[&str] = &[
    "x-dead-letter-strategy",
    "x-delivery-limit",
    "x-max-in-memory-length",
    "x-max-in-memory-bytes",
    "x-quorum-initial-group-size",
];
const NOT_FOR_QUORUM: &[&str] = &[
    "x-queue-mode",
    "x-queue-version",
    "x-max-priority",
    "x-queue-master-locator",
];
/// What the keys start with.
const NOT_FOR_POLICIES: &[&str] = &["deduplication-window", "delayed-retry-", "ha-"];
const NOT_FOR_OPERATORS: &[&str] = &[
    "ha-",
    "queue-mode",
    "queue-leader-locator",
    "queue-master-locator",
];

#[derive(Default, Serialize)]
struct File {
    rabbitmq_version: &'static str,
    users: Vec<Value>,
    vhosts: Vec<Value>,
    permissions: Vec<PermissionDefinition>,
    topic_permissions: Vec<Value>,
    global_parameters: Vec<Value>,
    parameters: Vec<Value>,
    policies: Vec<Value>,
    queues: Vec<Queue>,
    exchanges: Vec<ExchangeDefinition>,
    bindings: Vec<BindingDefinition>,
}

#[derive(Serialize)]
struct Queue {
    #[serde(flatten)]
    definition: QueueDefinition,
    #[serde(skip_serializing_if = "Option::is_none")]
    mq: Option<Value>,
}

/// `names` is empty, or one virtual host. It blocks.
pub(super) fn write(caller: &Caller, names: &[String]) -> Result<Vec<u8>> {
    let all = gather(caller, names)?;
    let quorum_by_default = all
        .vhosts
        .iter()
        .filter(|vhost| vhost.default_queue_type.as_deref() == Some("quorum"));
    let quorum_by_default: HashSet<_> = quorum_by_default.map(|vhost| &vhost.name).collect();
    let queues = all
        .queues
        .into_iter()
        .map(|one| queue(quorum_by_default.contains(&one.vhost), one));
    let policies = all
        .policies
        .into_iter()
        .map(|policy| hide_policy_keys(json!(policy), &["definition"], NOT_FOR_POLICIES));
    let mut file = File {
        rabbitmq_version: DIALECT,
        policies: policies.collect(),
        queues: queues.collect(),
        exchanges: all.exchanges,
        bindings: all.bindings,
        ..File::default()
    };
    for component in parameters::OF_VHOSTS {
        file.parameters.extend(
            parameters::rows(caller, component, names.first())?
                .into_iter()
                .map(parameter),
        );
    }
    if names.is_empty() {
        let mut describe = users::describer(caller)?;
        for mut user in caller.scan(&[], Core::scan_users)? {
            let own = user
                .password
                .is_own()
                .then(|| std::mem::replace(&mut user.password, Password::none()));
            let mut row = describe(user);
            own.inspect(|password| row["mq"] = json!(password));
            file.users.push(row);
        }
        file.vhosts = all
            .vhosts
            .iter()
            .map(|vhost| vhosts::describe(caller, vhost))
            .collect();
        file.permissions = all.permissions;
        file.topic_permissions = topic_permissions::rows(caller, &[])?;
        file.global_parameters = parameters::global_rows(caller)?;
    }
    report::to_json(&file)
}

fn gather(caller: &Caller, names: &[String]) -> Result<Definitions> {
    let policies = caller.scan(names, Core::scan_policies)?;
    let exchanges = caller.scan(names, Core::scan_exchanges)?;
    let mut all = Definitions {
        vhosts: caller.view(names, Core::view_vhosts)?,
        permissions: caller.scan(names, Core::scan_permissions)?.collect(),
        policies: policies.map(Arc::unwrap_or_clone).collect(),
        exchanges: exchanges.map(|exchange| exchange.definition).collect(),
        bindings: caller.scan(names, Core::scan_bindings_from)?.collect(),
        ..Definitions::default()
    };
    let queues = caller.scan(names, Core::scan_queues)?;
    // Scans are no snapshot, and a binding is exported only with both of its ends.
    let path = |vhost: &Arc<str>, name: &Arc<str>| (vhost.clone(), name.clone());
    let exchanges = all.exchanges.iter().map(|one| path(&one.vhost, &one.name));
    let exchanges: HashSet<_> = exchanges.collect();
    all.exchanges
        .retain(|one| !one.name.is_empty() && !one.name.starts_with("amq."));
    let shared = queues.filter(|queue| !queue.exclusive);
    all.queues.extend(shared.map(|queue| queue.definition));
    let queues = all.queues.iter().map(|one| path(&one.vhost, &one.name));
    let queues: HashSet<_> = queues.collect();
    all.bindings.retain(|binding| {
        let destinations = match binding.destination_type {
            DestinationType::Exchange => &exchanges,
            DestinationType::Queue => &queues,
        };
        exchanges.contains(&path(&binding.vhost, &binding.source))
            && destinations.contains(&path(&binding.vhost, &binding.destination))
    });
    // In a fixed order, so that two exports can be compared.
    all.queues.sort_by_key(|one| path(&one.vhost, &one.name));
    all.exchanges.sort_by_key(|one| path(&one.vhost, &one.name));
    all.bindings.sort_by_cached_key(|one| {
        let source = path(&one.vhost, &one.source);
        (source, one.destination.clone(), one.routing_key.clone())
    });
    Ok(all)
}

fn queue(is_quorum_by_default: bool, mut definition: QueueDefinition) -> Queue {
    let arguments = &mut definition.arguments;
    if is_quorum_by_default && arguments.get("x-queue-type").is_none() {
        arguments.insert("x-queue-type", "classic");
    }
    let is_quorum = arguments.get("x-queue-type").and_then(|kind| kind.as_str()) == Some("quorum");
    let refused = if is_quorum {
        NOT_FOR_QUORUM
    } else {
        NOT_FOR_CLASSIC
    };
    let hidden: mq_proto::amqp::Table = refused
        .iter()
        .filter_map(|name| Some((*name, arguments.remove(name)?)))
        .collect();
    let mq = (!hidden.is_empty()).then(|| json!({ "arguments": table::to_json(&hidden) }));
    Queue { definition, mq }
}

fn parameter(row: Value) -> Value {
    match row["component"].as_str() {
        Some("operator_policy") => {
            hide_policy_keys(row, &["value", "definition"], NOT_FOR_OPERATORS)
        }
        _ => hide(row, &["value"], &[MAX_STORED_BYTES, "dest-keep-route"]),
    }
}

fn at<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Value {
    path.iter().fold(value, |outer, key| &mut outer[key])
}

/// Moves the keys that start with one of `prefixes` from the object at `path` into the entry's patch.
fn hide(mut entry: Value, path: &[&str], prefixes: &[&str]) -> Value {
    let fields = at(&mut entry, path)
        .as_object_mut()
        .map(std::mem::take)
        .unwrap_or_default();
    let (hidden, kept): (Map<_, _>, Map<_, _>) = fields
        .into_iter()
        .partition(|(key, _)| prefixes.iter().any(|prefix| key.starts_with(prefix)));
    *at(&mut entry, path) = kept.into();
    if !hidden.is_empty() {
        *at(&mut entry["mq"], path) = hidden.into();
    }
    entry
}

/// RabbitMQ takes no empty policy, so that gets a key with no effect.
fn hide_policy_keys(entry: Value, path: &[&str], prefixes: &[&str]) -> Value {
    let mut entry = hide(entry, path, prefixes);
    if *at(&mut entry, path) == json!({}) {
        at(&mut entry, path)["queue-version"] = 2.into();
        at(&mut entry["mq"], path)["queue-version"] = Value::Null;
    }
    entry
}

/// Applies an entry's patch.
pub(super) fn restore(entry: &mut Map<String, Value>) {
    if let Some(Value::Object(patch)) = entry.remove("mq") {
        merge(entry, patch);
    }
}

fn merge(fields: &mut Map<String, Value>, patch: Map<String, Value>) {
    for (key, value) in patch {
        match (fields.get_mut(&key), value) {
            (_, Value::Null) => _ = fields.remove(&key),
            (Some(Value::Object(inner)), Value::Object(patch)) => merge(inner, patch),
            (_, value) => _ = fields.insert(key, value),
        }
    }
}
