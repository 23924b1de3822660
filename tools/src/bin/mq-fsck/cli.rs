//! The command line.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

/// Verifies, repairs, compacts and exports a data directory while no broker has it open.
///
/// Exit status: 0 if the directory is healthy afterwards, 1 if it is damaged, 2 if the command could not run.
#[derive(Parser)]
#[command(name = "mq-fsck", version)]
#[command(subcommand_negates_reqs = true, arg_required_else_help = true)]
#[command(override_usage = "mq-fsck [--json] [COMMAND] <DIR>")]
pub(crate) struct Cli {
    /// Short for `check DIR`
    #[arg(required = true)]
    pub dir: Option<PathBuf>,

    /// Print the report as one JSON object
    #[arg(long, global = true)]
    pub json: bool,

    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Verify everything, and change nothing
    Check {
        /// The data directory
        dir: PathBuf,
    },
    /// Keep every intact message, and move damaged bytes to DIR/quarantine
    Repair {
        /// The data directory
        dir: PathBuf,
        /// Only say what would be lost
        #[arg(long)]
        dry_run: bool,
    },
    /// Give back the space of acknowledged messages
    Compact {
        /// The data directory
        dir: PathBuf,
    },
    /// Make a surviving node the start of a new cluster, when a majority is gone for good
    Recover {
        /// The survivor's data directory
        dir: PathBuf,
        /// Only say what the survivor has, and what may be lost
        #[arg(long)]
        dry_run: bool,
    },
    /// Make a user an administrator, with a new password from a prompt or from standard input
    SetAdmin {
        /// The data directory
        dir: PathBuf,
        /// The user, who is added if need be
        user: String,
    },
    /// Print a queue's messages as JSON Lines, for `mqctl publish --json`
    Dump {
        /// The data directory
        dir: PathBuf,
        /// The queue
        #[arg(long, value_name = "NAME", required_unless_present = "exchange")]
        queue: Option<String>,
        /// A delayed exchange, for the messages that it holds
        #[arg(long, value_name = "NAME", conflicts_with = "queue")]
        exchange: Option<String>,
        /// Its virtual host, if several have one of that name
        #[arg(long, value_name = "NAME")]
        vhost: Option<String>,
    },
}
