//! Explains a queue.

use serde_json::Value;

use super::Api;
use super::cli::Format;
use crate::error::Result;
use crate::output::{cell, items, period, print, print_table, print_titled};

pub(super) fn show(api: &Api, queue: &str, format: Format) -> Result<()> {
    let why: Value = api.get(&["queues", api.vhost(), queue, "why"])?;
    if format.json {
        return print(why);
    }
    print_summary(&why)?;
    print("")?;
    if items(&why["findings"]).next().is_none() {
        print("Nothing looks wrong.")?;
    }
    for finding in items(&why["findings"]) {
        print(format_args!("! {}", cell(&finding["text"])))?;
    }
    let publishers = items(&why["publishers"]).map(|one| {
        let [kind, name] = ["kind", "name"].map(|field| cell(&one[field]));
        let from = match &*kind {
            "client" if one["name"].is_null() => "another user".to_owned(),
            "client" => name,
            "delayed_exchange" => format!("delayed exchange {name}"),
            _ => format!("{} of {name}", kind.replace('_', " ")),
        };
        let mut row = vec![from];
        row.extend(["user", "client", "messages"].map(|field| cell(&one[field])));
        row.push(format!("{} ago", period(&one["last_published_ms"])));
        row
    });
    section(
        &["PUBLISHER", "USER", "CLIENT", "MESSAGES", "LAST"],
        publishers.collect(),
    )?;
    let holders = items(&why["holders"]).map(|one| {
        let channel = &one["channel_details"];
        let cells = [
            &channel["name"],
            &channel["user"],
            &channel["client"],
            &one["consumer_tag"],
            &one["messages_unacknowledged"],
        ];
        [
            &cells.map(cell)[..],
            &[period(&one["oldest_unacknowledged_ms"])],
        ]
        .concat()
    });
    section(
        &["HOLDER", "USER", "CLIENT", "CONSUMER", "UNACKED", "OLDEST"],
        holders.collect(),
    )?;
    section(&["ACCOUNT", "MESSAGES"], account(&why["account"]))
}

fn print_summary(why: &Value) -> Result<()> {
    let depth = |field| cell(&why["depth"][field]);
    let rate = |field| cell(&why["message_stats"][field]["rate"]);
    let empty = match &why["empty_in_ms"] {
        Value::Null => "never, at this rate".to_owned(),
        ms if ms == 0 => "now".to_owned(),
        ms => format!("in {}, at this rate", period(ms)),
    };
    let rows = [
        (
            "queue",
            format!("{} in {}", cell(&why["name"]), cell(&why["vhost"])),
        ),
        (
            "messages",
            format!(
                "{} ready, {} unacked, {} delayed",
                depth("messages_ready"),
                depth("messages_unacknowledged"),
                depth("messages_delayed")
            ),
        ),
        ("consumers", cell(&why["consumers"])),
        (
            "rates",
            format!(
                "{}/s in, {}/s out",
                rate("publish_details"),
                rate("leave_details")
            ),
        ),
        ("empty", empty),
    ];
    print_table(rows.map(|(label, text)| vec![label.to_owned(), text]))
}

fn account(account: &Value) -> Vec<Vec<String>> {
    fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
        object.as_object().into_iter().flatten()
    }

    let row = |label: &str, count: &Value| vec![label.replace('_', " "), cell(count)];
    let mut rows =
        Vec::from(["restored", "received", "held"].map(|field| row(field, &account[field])));
    for (outcome, reasons) in fields(&account["left"]) {
        rows.extend(
            fields(reasons).map(|(reason, count)| row(&format!("{outcome}: {reason}"), count)),
        );
    }
    let turned_away = ["refused", "duplicates"]
        .into_iter()
        .filter(|&field| account[field] != 0);
    rows.extend(turned_away.map(|field| row(&format!("not taken: {field}"), &account[field])));
    rows
}

fn section(headings: &[&str], rows: Vec<Vec<String>>) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    print("")?;
    print_titled(headings, rows)
}
