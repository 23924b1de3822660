//! Shows the busiest queues, again and again.

use std::io::{IsTerminal, stdout};
use std::thread::sleep;
use std::time::Duration;

use clap::{Args, ValueEnum};
use serde_json::Value;

use super::Api;
use super::cli::Format;
use crate::error::Result;
use crate::output::{cell, items, print, print_titled};

/// Moves the cursor to the top left, and clears the screen.
const CLEAR: &str = "\x1b[H\x1b[2J";

/// Each heading, and where a queue has the value.
const COLUMNS: [(&str, &str); 8] = [
    ("VHOST", "/vhost"),
    ("QUEUE", "/name"),
    ("READY", "/messages_ready"),
    ("UNACKED", "/messages_unacknowledged"),
    ("DELAYED", "/messages_delayed"),
    ("CONSUMERS", "/consumers"),
    ("IN/S", "/message_stats/publish_details/rate"),
    ("OUT/S", "/message_stats/leave_details/rate"),
];

#[derive(Args)]
pub(crate) struct Top {
    /// What to rank the queues by
    #[arg(long, default_value = "messages")]
    sort: Rank,
    /// How many queues to show
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..=500))]
    limit: u16,
    /// The time between two screens
    #[arg(long, default_value = "2s", value_parser = humantime::parse_duration)]
    interval: Duration,
    /// Stop after this many screens [default: 1, unless the output is a terminal]
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Rank {
    Messages,
    Unacked,
    In,
    Out,
}

pub(super) fn run(api: &Api, top: &Top) -> Result<()> {
    let field = match top.sort {
        Rank::Messages => "messages",
        Rank::Unacked => "messages_unacknowledged",
        Rank::In => "message_stats.publish_details.rate",
        Rank::Out => "message_stats.leave_details.rate",
    };
    let path: Vec<_> = ["queues"].into_iter().chain(api.chosen_vhost()).collect();
    let query = format!(
        "?page=1&page_size={}&sort={field}&sort_reverse=true",
        top.limit
    );
    let is_live = stdout().is_terminal() && !top.format.json;
    for screen in 0..top.count.unwrap_or(if is_live { u64::MAX } else { 1 }) {
        if screen > 0 {
            sleep(top.interval);
        }
        let page: Value = api.query(&path, &query)?;
        if top.format.json {
            print(&page["items"])?;
            continue;
        }
        let alarms: Value = api.get(&["alarms"])?;
        let clear = if is_live { CLEAR } else { "" };
        print(format_args!(
            "{clear}{} of {} queues",
            page["item_count"], page["total_count"]
        ))?;
        for alarm in items(&alarms) {
            print(format_args!("ALARM: {}", cell(&alarm["reason"])))?;
        }
        let row = |queue: &Value| {
            COLUMNS
                .map(|(_, pointer)| cell(queue.pointer(pointer).unwrap_or_default()))
                .into()
        };
        print_titled(
            &COLUMNS.map(|(heading, _)| heading),
            items(&page["items"]).map(row),
        )?;
    }
    Ok(())
}
