//! The administrative commands and their options.

use std::path::PathBuf;

use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use serde_json::Value;

use super::migrate::Migrate;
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
    /// Change a user or a virtual host, or set permissions, a policy, a limit or a shovel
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
    /// Move in from a running RabbitMQ: report what differs, copy the definitions, and move the messages
    ///
    /// It can be interrupted, and run again. With --vhost, it covers only that virtual host.
    Migrate(Migrate),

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
    TopicPermissions,
    Policies,
    OperatorPolicies,
    VhostLimits,
    UserLimits,
    Shovels,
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
        /// Make it an operator policy, which limits the others and the queues' own arguments
        #[arg(long)]
        operator: bool,
    },
    /// Limit the routing keys that a user may use on a topic exchange, by two regular expressions
    TopicPermissions {
        /// The user's name
        user: String,
        /// The exchange's name
        exchange: String,
        /// The keys that the user may publish with
        write: String,
        /// The keys that the user may bind with
        read: String,
    },
    /// Limit a virtual host or a user
    Limit {
        #[command(flatten)]
        limit: Limit,
        /// A number, or a size such as 10GiB
        #[arg(value_parser = mq_broker::size_within(0..=i64::MAX as u64))]
        value: u64,
    },
    /// Change a virtual host
    #[command(group = ArgGroup::new("change").required(true).multiple(true))]
    Vhost {
        /// Its name
        name: String,
        /// What it is for
        #[arg(long, value_name = "TEXT", group = "change")]
        description: Option<String>,
        /// Replace the tags; '' leaves none
        #[arg(long, value_name = "TAG,...", group = "change")]
        tags: Option<String>,
        /// The type of a queue that is declared without one: classic or quorum
        #[arg(long, value_name = "TYPE", group = "change")]
        default_queue_type: Option<String>,
    },
    /// Create or replace a shovel
    Shovel {
        /// Its name
        name: String,
        /// Such as src-uri=amqp://old src-queue=jobs dest-uri=amqp:// dest-queue=jobs
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = mq_tools::fields::parse_json_pair)]
        definition: Vec<(String, Value)>,
    },
}

#[derive(Args)]
#[group(skip)]
pub(crate) struct Limit {
    /// Of a virtual host: max-connections, max-queues or max-stored-bytes. Of a user: max-connections or max-channels
    pub(crate) name: String,
    /// It is this user's, and not the virtual host's
    #[arg(long, value_name = "NAME")]
    pub(crate) user: Option<String>,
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
        /// It is an operator policy
        #[arg(long)]
        operator: bool,
    },
    /// Let a user use all routing keys again
    TopicPermissions {
        /// The user's name
        user: String,
        /// Only on this exchange
        exchange: Option<String>,
    },
    /// Lift a limit
    Limit(Limit),
    /// Stop and delete a shovel
    Shovel {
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
