//! Reports on the broker as a whole: its totals, and its health.

use std::time::Duration;

use serde_json::{Value, json};
use ureq::http::StatusCode;

use super::Api;
use super::cli::Format;
use crate::error::{Error, Result};
use crate::output::{cell, items, print, print_table};

/// Each label, and where the overview has its value.
const TOTALS: [(&str, &str); 11] = [
    ("connections", "/object_totals/connections"),
    ("channels", "/object_totals/channels"),
    ("consumers", "/object_totals/consumers"),
    ("exchanges", "/object_totals/exchanges"),
    ("queues", "/object_totals/queues"),
    ("ready", "/queue_totals/messages_ready"),
    ("unacked", "/queue_totals/messages_unacknowledged"),
    ("published/s", "/message_stats/publish_details/rate"),
    ("delivered/s", "/message_stats/deliver_get_details/rate"),
    ("acked/s", "/message_stats/ack_details/rate"),
    ("unroutable", "/message_stats/drop_unroutable"),
];

pub(super) fn show(api: &Api, format: Format) -> Result<()> {
    let overview: Value = api.get(&["overview"])?;
    if format.json {
        return print(overview);
    }
    let uptime = Duration::from_secs(overview["uptime"].as_u64().unwrap_or_default() / 1000);
    let row = |label: &str, text| vec![label.to_owned(), text];
    let mut rows = vec![
        row("version", cell(&overview["product_version"])),
        row("uptime", humantime::format_duration(uptime).to_string()),
    ];
    let total = |(label, pointer)| row(label, cell(overview.pointer(pointer).unwrap_or_default()));
    rows.extend(TOTALS.map(total));
    let dropped = overview["account"]["left"]["dropped"]
        .as_object()
        .into_iter()
        .flatten();
    let dropped: u64 = dropped.filter_map(|(_, count)| count.as_u64()).sum();
    rows.push(row("dropped", dropped.to_string()));
    rows.extend(items(&overview["alarms"]).map(|alarm| row("ALARM", cell(&alarm["reason"]))));
    print_table(rows)
}

pub(super) fn check_health(api: &Api, format: Format) -> Result<()> {
    let checked = ["is-in-service", "alarms"]
        .into_iter()
        .try_for_each(|check| api.get::<Value>(&["health", "checks", check]).map(drop));
    match checked {
        Ok(()) if format.json => print(json!({ "status": "ok" })),
        Ok(()) => print("ok"),
        Err(Error::Refused { status, reason }) if status == StatusCode::SERVICE_UNAVAILABLE => {
            if format.json {
                print(json!({ "status": "failed", "reason": reason }))?;
            }
            Err(Error::Unhealthy(reason))
        }
        Err(error) => Err(error),
    }
}
