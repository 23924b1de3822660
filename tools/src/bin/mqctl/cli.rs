//! The commands and their options.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use mq_client::Value;
use mq_tools::fields;
use mq_tools::record::Mechanism;

use crate::admin::cli::{Addition, Removal, Task};
use crate::browse::Browse;
use crate::form::Form;
use crate::queue_options::QueueOptions;
use crate::redrive::Redrive;

/// Send and receive messages, and administer an mq broker
#[derive(Parser)]
#[command(name = "mqctl", version)]
pub(crate) struct Cli {
    #[command(flatten)]
    pub(crate) target: Target,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Broker")]
pub(crate) struct Target {
    /// The broker, as mq://user:password@host:port/vhost; for a cluster, several hosts with commas
    /// between them
    #[arg(long, global = true, env = "MQ_URL", hide_env_values = true)]
    #[arg(default_value = "mq://guest:guest@127.0.0.1:5680/")]
    pub(crate) url: String,
    /// The virtual host [default: that of --url; for list, top, export and import, all]
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) vhost: Option<String>,
    /// The broker's HTTP API, for administration, or several with commas between them; the login is
    /// that of --url [default: port 15672 of its hosts, or 15671 with TLS]
    #[arg(long, global = true, env = "MQ_API", hide_env_values = true)]
    #[arg(value_name = "URL")]
    pub(crate) api: Option<String>,
    /// Trust the certificates in this PEM file, and not the system's authorities
    #[arg(long, global = true, value_name = "PATH", env = "MQ_CA_FILE")]
    pub(crate) ca_file: Option<PathBuf>,
    /// How long to wait for each answer of the broker
    #[arg(long, global = true, default_value = "30s", value_parser = humantime::parse_duration)]
    pub(crate) timeout: Duration,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Send each line of standard input as a persistent message
    Publish(Publish),
    /// Print a queue's messages as they arrive, and acknowledge them
    Consume(Receive),
    /// Print and acknowledge a queue's messages until it has no more
    Pull {
        #[command(flatten)]
        arguments: Receive,
        /// How long to wait for more when the queue is empty
        #[arg(long, default_value = "0s", value_parser = humantime::parse_duration)]
        wait: Duration,
    },
    /// Print messages, and leave them as they are
    Browse(Browse),
    /// Move dead letters back to the queues that they died in
    Redrive(Redrive),
    /// Create a queue, an exchange, a virtual host or a user
    #[command(subcommand)]
    Declare(Via<Declare, Addition>),
    /// Delete a queue, an exchange, a virtual host, a user, permissions, a policy, a limit or a shovel
    #[command(subcommand)]
    Delete(Via<Delete, Removal>),
    #[command(flatten)]
    Topology(Change),
    #[command(flatten)]
    Admin(Task),
}

/// The objects of one verb, by the listener that serves them.
#[derive(Subcommand)]
pub(crate) enum Via<N: Subcommand, A: Subcommand> {
    #[command(flatten)]
    Native(N),
    #[command(flatten)]
    Api(A),
}

#[derive(Args)]
pub(crate) struct Publish {
    /// The routing key; without --exchange, the name of a queue
    #[arg(required_unless_present = "json")]
    pub(crate) key: Option<String>,
    /// Send through this exchange
    #[arg(short, long, value_name = "NAME")]
    pub(crate) exchange: Option<String>,
    /// How the messages may leave their queues [default: both]
    #[arg(long)]
    pub(crate) mechanism: Option<Mechanism>,
    /// Keep the messages from being delivered for this long, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub(crate) delay: Option<Duration>,
    /// Send each whole file as one message instead; - is standard input
    #[arg(short, long, value_name = "PATH", num_args = 1..)]
    pub(crate) file: Vec<PathBuf>,
    /// Read JSON Lines, as `consume --json` prints them
    #[arg(long, conflicts_with_all = ["file", "header", "content_type"])]
    pub(crate) json: bool,
    /// Add a header; a VALUE that is JSON keeps its type
    #[arg(short = 'H', long, value_name = "NAME=VALUE", value_parser = fields::parse_pair)]
    pub(crate) header: Vec<(String, Value)>,
    /// The MIME type of the bodies
    #[arg(long, value_name = "TYPE")]
    pub(crate) content_type: Option<String>,
}

#[derive(Args)]
pub(crate) struct Receive {
    /// The queue's name
    pub(crate) queue: String,
    /// Stop after this many, and leave the others untouched
    #[arg(short = 'n', long, value_name = "N")]
    pub(crate) count: Option<u64>,
    #[command(flatten)]
    pub(crate) form: Form,
}

#[derive(Subcommand)]
pub(crate) enum Change {
    /// Route messages from an exchange to a queue
    Bind(Route),
    /// Remove a binding
    Unbind(Route),
    /// Remove a queue's ready and delayed messages
    Purge {
        /// The queue's name
        queue: String,
    },
}

#[derive(Subcommand)]
pub(crate) enum Declare {
    /// Create a queue, and print how many messages and consumers it has
    Queue {
        #[command(flatten)]
        attributes: Attributes,
        #[command(flatten)]
        options: QueueOptions,
    },
    /// Create an exchange
    Exchange {
        #[command(flatten)]
        attributes: Attributes,
        /// Such as direct, fanout or topic
        #[arg(short = 't', long = "type", value_name = "TYPE")]
        #[arg(default_value = "direct")]
        kind: String,
        /// Forbid clients to publish to it
        #[arg(long)]
        internal: bool,
        /// Hold each message for its delay, and route it only then
        #[arg(long, conflicts_with = "passive")]
        delayed: bool,
    },
    /// Create a virtual host
    Vhost {
        /// Its name
        name: String,
    },
}

#[derive(Args)]
pub(crate) struct Attributes {
    /// Its name
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(crate) name: String,
    /// Do not keep it through a restart of the broker
    #[arg(long)]
    pub(crate) transient: bool,
    /// Delete it when its last consumer or binding goes
    #[arg(long)]
    pub(crate) auto_delete: bool,
    /// Create nothing; fail unless it exists
    #[arg(long, conflicts_with_all = ["transient", "auto_delete", "arg"])]
    pub(crate) passive: bool,
    #[command(flatten)]
    pub(crate) arguments: Arguments,
}

#[derive(Args)]
pub(crate) struct Arguments {
    /// Add an argument; a VALUE that is JSON keeps its type
    #[arg(long, value_name = "NAME=VALUE", value_parser = fields::parse_pair)]
    pub(crate) arg: Vec<(String, Value)>,
}

#[derive(Subcommand)]
pub(crate) enum Delete {
    /// Delete a queue and its messages
    Queue {
        /// Its name
        name: String,
        /// Only if it has no consumers
        #[arg(long)]
        if_unused: bool,
        /// Only if it has no ready or delayed messages
        #[arg(long)]
        if_empty: bool,
    },
    /// Delete an exchange and its bindings
    Exchange {
        /// Its name
        name: String,
        /// Only if it has no bindings
        #[arg(long)]
        if_unused: bool,
    },
    /// Delete a virtual host and everything in it
    Vhost {
        /// Its name
        name: String,
    },
}

#[derive(Args)]
pub(crate) struct Route {
    /// Where the messages come from
    pub(crate) exchange: String,
    /// Where they go
    pub(crate) queue: String,
    /// The binding key, which a fanout exchange does not need
    pub(crate) key: Option<String>,
    #[command(flatten)]
    pub(crate) arguments: Arguments,
}
