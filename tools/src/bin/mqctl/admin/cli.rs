//! The administrative commands and their options.

use std::path::PathBuf;

use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use serde_json::Value;

use super::route::Route;
use super::tail::Tail;
use super::top::Top;

#[derive(Subcommand)]
pub(crate) enum Task {
    /// Print the broker's version, totals and rates
    Status(Format),
    /// Exit with 0 if the broker takes messages, 3 if it reports a problem, and 1 if it cannot be asked
    Health(Format),
    /// Print a table of queues, connections, users and so on
    List {
        /// What to list
        kind: Kind,
        #[command(flatten)]
        format: Format,
    },
    /// Say what looks wrong with a queue, who fills it, who holds its messages, and what it has dropped
    Why {
        /// The queue's name
        queue: String,
        #[command(flatten)]
        format: Format,
    },
    /// Say where an exchange would send a message, and why not elsewhere; exit with 3 if nowhere
    Route(Route),
    /// Print copies of the messages that pass an exchange, and take none
    Tail(Tail),
    /// Show the busiest queues, and keep that up to date
    Top(Top),
    /// Change a user, or set permissions or a policy
    #[command(subcommand)]
    Set(Setting),
    /// End a client's connection
    #[command(subcommand)]
    Close(Close),
    /// Write the definitions, which are all but the messages, as JSON
    ///
    /// With --vhost, only that virtual host's queues, exchanges, bindings and policies.
    Export {
        /// Where to write them; - is standard output
        #[arg(default_value = "-")]
        file: PathBuf,
    },
    /// Add the definitions that mq or RabbitMQ has exported: all of them, or none
    ///
    /// With --vhost, the queues, exchanges, bindings and policies go into that virtual host, and the rest
    /// is skipped.
    Import {
        /// Where to read them; - is standard input
        file: PathBuf,
    },
    /// Copy the running broker's data into a directory that a broker can start on
    Backup {
        /// A new or empty directory on this machine
        dir: PathBuf,
    },
    /// Show the nodes of a cluster, add or remove one, or move the leadership
    #[command(subcommand)]
    Cluster(ClusterTask),
}

#[derive(Subcommand)]
pub(crate) enum ClusterTask {
    /// Print each node's role, version, lag, disk and clock; exit with 3 if there is no leader
    Status(Format),
    /// Add a running node, or replace a dead one of that name, and wait until it votes
    Add {
        /// Its name, and where it listens for the other nodes
        #[arg(value_name = "NAME=HOST:PORT", value_parser = name_and_address)]
        node: (String, String),
        /// Return while it still copies the data
        #[arg(long)]
        no_wait: bool,
    },
    /// Take a node out of the cluster, whether it runs or not
    Remove {
        /// Its name
        name: String,
    },
    /// Have another node lead; this closes every client's connection
    Transfer {
        /// The new leader [default: the follower with the longest log]
        name: Option<String>,
    },
}

fn name_and_address(text: &str) -> Result<(String, String), String> {
    let (name, address) = text.split_once('=').ok_or("expected NAME=HOST:PORT")?;
    mq_broker::ClusterConfig::check_peer(name, address)?;
    Ok((name.to_owned(), address.to_owned()))
}

#[derive(Args, Clone, Copy)]
pub(crate) struct Format {
    /// Print JSON, with every field that the API has
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Kind {
    Queues,
    Exchanges,
    Bindings,
    Connections,
    Channels,
    Consumers,
    Vhosts,
    Users,
    Permissions,
    Policies,
}

#[derive(Subcommand)]
pub(crate) enum Addition {
    /// Create a user, with a password from a prompt or from standard input
    User {
        /// The user's name
        name: String,
        /// Any of administrator, monitoring, policymaker and management
        #[arg(long, value_name = "TAG,...", default_value = "")]
        tags: String,
    },
}

#[derive(Subcommand)]
pub(crate) enum Setting {
    /// Change a user's password or tags
    #[command(group = ArgGroup::new("change").required(true).multiple(true))]
    User {
        /// The user's name
        name: String,
        /// Read a new password from a prompt or from standard input
        #[arg(long, group = "change")]
        password: bool,
        /// Replace the tags; '' leaves none
        #[arg(long, value_name = "TAG,...", group = "change")]
        tags: Option<String>,
    },
    /// Let a user into a virtual host, to use the names that three regular expressions match
    Permissions {
        /// The user's name
        user: String,
        /// What the user may declare and delete
        configure: String,
        /// What the user may publish to
        write: String,
        /// What the user may consume from
        read: String,
    },
    /// Create or replace a policy
    Policy {
        /// Its name
        name: String,
        /// A regular expression for the names that it applies to
        pattern: String,
        /// What it sets, such as max-length=1000; a VALUE that is JSON keeps its type
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = mq_tools::fields::parse_json_pair)]
        definition: Vec<(String, Value)>,
        /// Such as queues or exchanges
        #[arg(long, value_name = "KIND", default_value = "all")]
        apply_to: String,
        /// Of the policies that match a name, the highest applies
        #[arg(long, value_name = "N", default_value_t = 0)]
        #[arg(allow_negative_numbers = true)]
        priority: i64,
    },
}

#[derive(Subcommand)]
pub(crate) enum Removal {
    /// Delete a user, and end the user's connections
    User {
        /// The user's name
        name: String,
    },
    /// Shut a user out of a virtual host
    Permissions {
        /// The user's name
        user: String,
    },
    /// Delete a policy
    Policy {
        /// Its name
        name: String,
    },
}

#[derive(Subcommand)]
pub(crate) enum Close {
    /// End a connection; its unacknowledged messages return to their queues
    Connection {
        /// Its name, as `list connections` prints it
        name: String,
    },
}
