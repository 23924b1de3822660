//! Shows a cluster's nodes, and changes its members and its leader.

use std::thread::sleep;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use mq_tools::terminal::escape;
use serde_json::{Value, json};
use ureq::http::Method;

use super::Api;
use super::cli::{ClusterTask, Format};
use crate::error::{Error, Result};
use crate::output::{cell, print, print_table};

const POLL: Duration = Duration::from_millis(100);
/// How long a node that is being added may be unreachable, before the wait for it ends.
const LOST_TIME: Duration = Duration::from_secs(30);

const HEADINGS: [&str; 9] = [
    "NODE",
    "ADDRESS",
    "ROLE",
    "VERSION",
    "LAG",
    "DISK-FREE",
    "CLOCK",
    "REBUILD",
    "PROBLEM",
];

pub(super) fn run(api: &Api, task: ClusterTask) -> Result<()> {
    match task {
        ClusterTask::Status(format) => show(api, format),
        ClusterTask::Add {
            node: (name, address),
            no_wait,
        } => {
            api.change(
                Method::PUT,
                &["cluster", "nodes", &name],
                json!({ "address": address }),
            )?;
            if no_wait {
                Ok(())
            } else {
                await_vote(api.clone(), &name)
            }
        }
        ClusterTask::Remove { name } => {
            api.change(Method::DELETE, &["cluster", "nodes", &name], "")
        }
        ClusterTask::Transfer { name } => api.change(
            Method::POST,
            &["cluster", "leader"],
            json!({ "name": name.unwrap_or_default() }),
        ),
    }
}

fn nodes(cluster: &Value) -> impl Iterator<Item = &Value> {
    cluster["nodes"].as_array().into_iter().flatten()
}

/// The bytes of a snapshot that a node has received, and all of them.
fn progress(node: &Value) -> Option<(u64, u64)> {
    let rebuild = &node["rebuild"];
    rebuild["received_bytes"]
        .as_u64()
        .zip(rebuild["total_bytes"].as_u64())
}

fn show(api: &Api, format: Format) -> Result<()> {
    let cluster: Value = api.get(&["cluster"])?;
    if format.json {
        print(&cluster)?;
    } else {
        let headings = HEADINGS.map(str::to_owned).to_vec();
        print_table([headings].into_iter().chain(nodes(&cluster).map(row)))?;
    }
    match cluster["problem"].as_str() {
        Some(problem) => Err(Error::Unhealthy(escape(problem))),
        None if format.json => Ok(()),
        None => print(match cluster["tolerated_failures"].as_i64() {
            Some(1) => "1 further node may fail".to_owned(),
            Some(count @ 2..) => format!("{count} further nodes may fail"),
            _ => "no further node may fail".to_owned(),
        }),
    }
}

fn row(node: &Value) -> Vec<String> {
    let disk = node["disk_free"]
        .as_u64()
        .map(|bytes| ByteSize(bytes).to_string());
    let clock = node["clock_skew_ms"]
        .as_i64()
        .map(|millis| format!("{millis:+} ms"));
    let rebuild = progress(node)
        .map(|(received, total)| format!("{} of {}", ByteSize(received), ByteSize(total)));
    let plain =
        ["name", "address", "role", "version", "lag_entries"].map(|field| node[field].clone());
    let worded = [disk, clock, rebuild].map(Value::from);
    plain
        .iter()
        .chain(&worded)
        .chain([&node["problem"]])
        .map(cell)
        .collect()
}

fn await_vote(mut api: Api, name: &str) -> Result<()> {
    let style =
        ProgressStyle::with_template("copying {wide_bar} {bytes}/{total_bytes}, {eta} left");
    let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let mut heard = Instant::now();
    loop {
        let cluster = api.get::<Value>(&["cluster"]).or_else(|_| {
            api = api.at_best_node();
            api.get(&["cluster"])
        })?;
        match nodes(&cluster).find(|node| node["name"] == name && node["role"] != "unreachable") {
            Some(node) if node["ready"] == true => return Ok(()),
            Some(node) => {
                heard = Instant::now();
                if let Some((received, total)) = progress(node) {
                    bar.set_length(total);
                    bar.set_position(received);
                }
            }
            None if heard.elapsed() > LOST_TIME => return Err(Error::NodeLost(name.to_owned())),
            None => {}
        }
        sleep(POLL);
    }
}
