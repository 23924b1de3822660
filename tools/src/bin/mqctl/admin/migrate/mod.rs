//! Moves in from a running RabbitMQ: a report, then the definitions, then the messages.

mod differences;
mod messages;
mod source;

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use mq_tools::terminal::escape;
use serde_json::{Value, json};

use super::Api;
use crate::error::{Error, Result};
use crate::output::{items, print};
use source::Source;

#[derive(Args)]
pub(crate) struct Migrate {
    /// RabbitMQ's management API, as http://user:password@host:15672; or its AMQP address, if the API is on the usual port
    #[arg(long, value_name = "URL", env = "MQ_FROM", hide_env_values = true)]
    from: String,
    /// Where this broker reaches RabbitMQ over AMQP [default: the host of --from, at the port that RabbitMQ reports]
    #[arg(long, value_name = "URI", env = "MQ_FROM_AMQP", hide_env_values = true)]
    from_amqp: Option<String>,
    /// Trust the certificates in this PEM file for --from
    #[arg(long, value_name = "PATH")]
    from_ca_file: Option<PathBuf>,
    /// Only print the report
    #[arg(long)]
    dry_run: bool,
    /// Go on without the definitions that this broker refuses
    #[arg(long)]
    skip_refused: bool,
    /// Move no messages, and copy no shovels
    #[arg(long, conflicts_with = "messages_only")]
    definitions_only: bool,
    /// Change no definitions
    #[arg(long)]
    messages_only: bool,
    /// Move only the messages of this queue; it may be given several times
    #[arg(long, value_name = "NAME")]
    queue: Vec<String>,
    /// How long to wait for a broker that has gone away, or for a queue that does not move
    #[arg(long, value_name = "TIME", default_value = "2min", value_parser = humantime::parse_duration)]
    patience: Duration,
}

fn text<'a>(entry: &'a Value, field: &str) -> &'a str {
    entry[field].as_str().unwrap_or_default()
}

/// Takes the entries that `is_meant` out of a section.
fn take(
    definitions: &mut Value,
    section: &str,
    mut is_meant: impl FnMut(&Value) -> bool,
) -> Vec<Value> {
    let entries = definitions.get_mut(section).and_then(Value::as_array_mut);
    entries.map_or(Vec::new(), |entries| {
        entries.extract_if(.., |entry| is_meant(entry)).collect()
    })
}

/// Leaves what belongs to one virtual host, with the users who may enter it.
fn restrict(definitions: &mut Value, vhost: &str) -> Result<()> {
    for section in [
        "permissions",
        "topic_permissions",
        "parameters",
        "global_parameters",
        "policies",
        "queues",
        "exchanges",
        "bindings",
    ] {
        take(definitions, section, |entry| entry["vhost"] != vhost);
    }
    take(definitions, "vhosts", |entry| entry["name"] != vhost);
    let permitted = ["permissions", "topic_permissions"]
        .into_iter()
        .flat_map(|section| items(&definitions[section]));
    let users: Vec<_> = permitted
        .map(|permission| permission["user"].clone())
        .collect();
    take(definitions, "users", |user| !users.contains(&user["name"]));
    if definitions["vhosts"].get(0).is_none() {
        return Err(Error::Migration(format!(
            "the old broker has no virtual host {vhost:?}"
        )));
    }
    Ok(())
}

/// Returns what the broker refuses.
fn import(api: &Api, mode: &str, definitions: &Value) -> Result<Vec<String>> {
    let answer: Value = api.submit(&["definitions"], &format!("?mode={mode}"), definitions)?;
    Ok(items(&answer["refused"])
        .filter_map(Value::as_str)
        .map(str::to_owned)
        .collect())
}

fn print_list(heading: &str, lines: &[String]) -> Result<()> {
    if !lines.is_empty() {
        print(format_args!("{heading}:"))?;
    }
    lines
        .iter()
        .try_for_each(|line| print(format_args!("  - {}", escape(line))))
}

pub(super) fn run(api: &Api, options: &Migrate) -> Result<()> {
    let source = Source::new(options)?;
    let mut definitions: Value = source.api().get(&["definitions"])?;
    let mut queues = source.queues()?;
    if let Some(vhost) = api.chosen_vhost() {
        restrict(&mut definitions, vhost)?;
        queues.retain(|queue| queue["vhost"] == vhost);
    }
    if let Some(name) = options
        .queue
        .iter()
        .find(|name| queues.iter().all(|queue| queue["name"] != **name))
    {
        return Err(Error::Migration(format!(
            "the old broker has no queue {name:?}"
        )));
    }
    let mut differences = differences::find(&source, &definitions, &queues);
    // A new password would shut this command out.
    if !take(&mut definitions, "users", |user| user["name"] == api.user()).is_empty() {
        differences.push(format!("User '{}' runs this command, and keeps the password, tags and limits that it has here.", api.user()));
    }
    let refused = if options.messages_only {
        Vec::new()
    } else {
        import(api, "check", &definitions)?
    };
    print_list("Refused", &refused)?;
    print_list("Different", &differences)?;
    let ready: u64 = queues
        .iter()
        .filter_map(|queue| queue["messages"].as_u64())
        .sum();
    print(format_args!(
        "The old broker has {} queues, with about {ready} messages.",
        queues.len()
    ))?;
    if options.dry_run {
        return Ok(());
    }
    if !refused.is_empty() && !options.skip_refused {
        return Err(Error::Migration("nothing was changed, since definitions are refused; --skip-refused goes on without them".into()));
    }

    let import_all = |definitions: &Value| {
        if options.messages_only {
            return Ok(());
        }
        let mut skipped = import(api, "partial", definitions)?;
        skipped.retain(|problem| !refused.contains(problem));
        print_list("Skipped too", &skipped)?;
        if skipped.is_empty() || options.skip_refused {
            Ok(())
        } else {
            Err(Error::Migration(
                "only a part of the definitions was copied".into(),
            ))
        }
    };
    // They would put new messages in front of those that are yet to be moved.
    let shovels = take(&mut definitions, "parameters", |parameter| {
        parameter["component"] == "shovel"
    });
    import_all(&definitions)?;
    if options.definitions_only {
        return print("The definitions are copied.");
    }
    queues.retain(|queue| {
        differences::why_left(queue).is_none()
            && (options.queue.is_empty() || options.queue.iter().any(|name| queue["name"] == *name))
    });
    messages::move_all(api, &source, queues, options.patience)?;
    import_all(&json!({ "parameters": shovels }))
}
