//! Prints copies of the messages that pass an exchange.

use std::io::{Write, stderr};
use std::thread::sleep;
use std::time::Duration;

use clap::Args;
use serde_json::Value;

use super::Api;
use super::api::exchange_name;
use crate::error::Result;
use crate::output::{cell, items, print};

/// The pause after a poll that has found nothing.
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Args)]
pub(crate) struct Tail {
    /// The exchange; '' is the default one
    exchange: String,
    /// Stop after this many
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<usize>,
    /// Print each message, with its properties, as a line of the API's JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(api: &Api, tail: &Tail) -> Result<()> {
    let path = [
        "exchanges",
        api.vhost(),
        exchange_name(&tail.exchange),
        "tail",
    ];
    let opened: Value = api.get(&path)?;
    let query = format!("?cursor={}", opened["cursor"].as_str().unwrap_or_default());
    _ = writeln!(stderr(), "mqctl: waiting for messages");
    let mut left = tail.count.unwrap_or(usize::MAX);
    while left > 0 {
        let passed: Value = api.query(&path, &query)?;
        let before = left;
        for message in items(&passed["messages"]).take(left) {
            print(if tail.json {
                message.to_string()
            } else {
                line(message)
            })?;
            left -= 1;
        }
        if passed["missed"] != 0 && left > 0 {
            _ = writeln!(
                stderr(),
                "mqctl: {} more passed too fast to be copied",
                passed["missed"]
            );
        }
        if left == before {
            sleep(PAUSE);
        }
    }
    Ok(())
}

/// The routing key and the body, with a tab between them.
fn line(message: &Value) -> String {
    let prefix = if message["payload_encoding"] == "base64" {
        "base64:"
    } else {
        ""
    };
    format!(
        "{}\t{prefix}{}",
        cell(&message["routing_key"]),
        cell(&message["payload"])
    )
}
