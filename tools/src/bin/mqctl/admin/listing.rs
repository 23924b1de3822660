//! Lists queues, connections, users and the rest.

use clap::ValueEnum;
use serde_json::Value;

use super::Api;
use super::cli::{Format, Kind};
use crate::error::Result;
use crate::output::{cell, print, print_titled};

/// A heading, and where a row has the value, as a JSON pointer.
type Column = (&'static str, &'static str);

const VHOST: Column = ("VHOST", "/vhost");
const NAME: Column = ("NAME", "/name");
const USER: Column = ("USER", "/user");
const DURABLE: Column = ("DURABLE", "/durable");
const POLICY: Column = ("POLICY", "/policy");
const ARGUMENTS: Column = ("ARGUMENTS", "/arguments");
const READY: Column = ("READY", "/messages_ready");
const UNACKED: Column = ("UNACKED", "/messages_unacknowledged");
const DELAYED: Column = ("DELAYED", "/messages_delayed");
const PREFETCH: Column = ("PREFETCH", "/prefetch_count");

fn columns(kind: Kind) -> &'static [Column] {
    match kind {
        Kind::Queues => &[
            VHOST,
            NAME,
            READY,
            UNACKED,
            DELAYED,
            ("CONSUMERS", "/consumers"),
            DURABLE,
            POLICY,
            ARGUMENTS,
        ],
        Kind::Exchanges => &[
            VHOST,
            NAME,
            ("TYPE", "/type"),
            DELAYED,
            DURABLE,
            POLICY,
            ARGUMENTS,
        ],
        Kind::Bindings => &[
            VHOST,
            ("SOURCE", "/source"),
            ("TO", "/destination_type"),
            ("DESTINATION", "/destination"),
            ("KEY", "/routing_key"),
            ARGUMENTS,
        ],
        Kind::Connections => &[
            NAME,
            USER,
            VHOST,
            ("PROTOCOL", "/protocol"),
            ("STATE", "/state"),
            ("CHANNELS", "/channels"),
            ("CLIENT", "/user_provided_name"),
        ],
        Kind::Channels => &[
            NAME,
            USER,
            VHOST,
            ("CONSUMERS", "/consumer_count"),
            UNACKED,
            PREFETCH,
        ],
        Kind::Consumers => &[
            ("VHOST", "/queue/vhost"),
            ("QUEUE", "/queue/name"),
            ("TAG", "/consumer_tag"),
            ("ACTIVE", "/active"),
            PREFETCH,
            UNACKED,
            ("OLDEST-MS", "/oldest_unacknowledged_ms"),
            ("CHANNEL", "/channel_details/name"),
        ],
        Kind::Vhosts => &[NAME, READY, UNACKED],
        Kind::Users => &[NAME, ("TAGS", "/tags")],
        Kind::Permissions => &[
            VHOST,
            USER,
            ("CONFIGURE", "/configure"),
            ("WRITE", "/write"),
            ("READ", "/read"),
        ],
        Kind::TopicPermissions => &[
            VHOST,
            USER,
            ("EXCHANGE", "/exchange"),
            ("WRITE", "/write"),
            ("READ", "/read"),
        ],
        Kind::VhostLimits => &[VHOST, ("LIMITS", "/value")],
        Kind::UserLimits => &[USER, ("LIMITS", "/value")],
        Kind::Shovels => &[
            VHOST,
            NAME,
            ("STATE", "/state"),
            ("FORWARDED", "/forwarded"),
            ("FROM", "/src_uri"),
            ("TO", "/dest_uri"),
            ("REASON", "/reason"),
        ],
        Kind::Policies | Kind::OperatorPolicies => &[
            VHOST,
            NAME,
            ("PATTERN", "/pattern"),
            ("APPLY-TO", "/apply-to"),
            ("PRIORITY", "/priority"),
            ("DEFINITION", "/definition"),
        ],
    }
}

pub(super) fn show(api: &Api, kind: Kind, format: Format) -> Result<()> {
    // The command line spells each kind as the API does.
    let name = kind.to_possible_value().unwrap_or_default();
    let name = name.get_name();
    let columns = columns(kind);
    let path: &[&str] = match (api.chosen_vhost(), kind) {
        (None, _) | (_, Kind::Vhosts | Kind::Users | Kind::UserLimits) => &[name],
        (
            Some(vhost),
            Kind::Connections | Kind::Channels | Kind::Permissions | Kind::TopicPermissions,
        ) => &["vhosts", vhost, name],
        (Some(vhost), _) => &[name, vhost],
    };
    let mut rows: Vec<Value> = api.get(path)?;
    if let (Some(vhost), Kind::Vhosts | Kind::Users) = (api.chosen_vhost(), kind) {
        let (field, related) = match kind {
            Kind::Users => ("user", api.get(&["vhosts", vhost, "permissions"])?),
            _ => ("name", vec![api.get::<Value>(&["vhosts", vhost])?]),
        };
        rows.retain(|row| related.iter().any(|one| one[field] == row["name"]));
    }
    if format.json {
        return print(Value::from(rows));
    }
    let cells = |row: &Value| {
        let value = |column: &Column| match row.pointer(column.1) {
            // The API omits this field for objects that cannot delay a message.
            None if *column == DELAYED => cell(&0.into()),
            value => cell(value.unwrap_or_default()),
        };
        columns.iter().map(value).collect()
    };
    let mut rows: Vec<Vec<_>> = rows.iter().map(cells).collect();
    rows.sort();
    let headings: Vec<_> = columns.iter().map(|&(heading, _)| heading).collect();
    print_titled(&headings, rows)
}
