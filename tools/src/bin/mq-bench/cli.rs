//! The flags, and how they are laid over those of a named workload.

use std::ffi::OsString;
use std::io::{self, Write};
use std::num::{NonZeroU16, NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::time::Duration;
use std::{env, process};

use bytesize::ByteSize;
use clap::{Args, Command, CommandFactory, FromArgMatches, Parser, ValueEnum, value_parser};
use mq_broker::command_line::with_completions;
use mq_client::{MAX_MESSAGE_BYTES, Value};
use mq_tools::fields;
use serde::{Deserialize, Serialize, Serializer};

use crate::workloads;

const EXAMPLES: &str = "\
Examples:
  mq-bench small --url mq://127.0.0.1
  mq-bench 1k --queue-type quorum --url amqp://user:password@host
  mq-bench 1k --rate 20000 --duration 5m --json
  mq-bench fill --count 10000000 --keep run.json && mq-bench backlog --resume run.json

Exit status: 0 if all is accounted for, 1 for an error, 2 for bad flags, 3 if verification failed,
and 130 if interrupted.";

/// Load a broker over AMQP 0-9-1 or mq's native protocol, and verify what comes back
#[derive(Parser)]
#[command(name = "mq-bench", version, args_override_self = true, after_help = EXAMPLES)]
pub(crate) struct Cli {
    /// A named set of flags, any of which you can override; see --list
    #[arg(default_value = "1k", value_parser = known_workload)]
    pub(crate) workload: String,
    /// Show the named workloads
    #[arg(long)]
    pub(crate) list: bool,
    /// Print the result as JSON, with the rate of each second
    #[arg(long)]
    pub(crate) json: bool,
    /// The broker, as SCHEME://user:password@host:port/vhost, with amqp, amqps, mq or mqs. Of
    /// several hosts with commas between them, the leader is used
    #[arg(long, env = "MQ_BENCH_URL", hide_env_values = true)]
    #[arg(default_value = "amqp://127.0.0.1:5672")]
    pub(crate) url: String,
    /// With TLS, trust the authorities in this PEM file, and not the system's
    #[arg(long, value_name = "PATH")]
    pub(crate) ca_file: Option<PathBuf>,
    /// Give up when the broker makes no progress for this long
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = time)]
    pub(crate) timeout: Duration,
    /// Leave the queues on the broker, and describe what they hold in this file
    #[arg(long, value_name = "PATH")]
    pub(crate) keep: Option<PathBuf>,
    /// Use the queues and messages that --keep described in this file
    #[arg(long, value_name = "PATH")]
    pub(crate) resume: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) load: Load,
    #[command(flatten)]
    pub(crate) shape: Shape,
    /// The x-queue-type of the queues, such as classic or quorum
    #[arg(long, value_name = "TYPE", conflicts_with = "resume")]
    pub(crate) queue_type: Option<String>,
    /// Another argument of the queues; a value that is not JSON is text. May be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = fields::parse_pair)]
    pub(crate) queue_argument: Vec<(String, Value)>,
}

/// What the clients do, which may differ between runs on the same queues.
#[derive(Args, Clone, Serialize)]
#[command(next_help_heading = "Load")]
pub(crate) struct Load {
    /// What each publisher does, over and over
    #[arg(long, value_enum, default_value_t = Operation::Publish)]
    pub(crate) operation: Operation,
    /// Stop publishing after this long [default: 3s, unless --count is given]
    #[arg(long, value_name = "TIME", value_parser = time)]
    #[serde(rename = "duration_ms", serialize_with = "millis")]
    pub(crate) duration: Option<Duration>,
    /// Stop after this many messages or operations, over all publishers
    #[arg(long, value_name = "N")]
    pub(crate) count: Option<NonZeroU64>,
    /// Send this many a second, over all publishers, and count latency from when each was due
    /// [default: as fast as the broker answers]
    #[arg(long, value_name = "N")]
    pub(crate) rate: Option<NonZeroU32>,
    /// Publishers, each on a connection of its own
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub(crate) publishers: u16,
    /// Unconfirmed messages for each publisher; 0 turns confirms off
    #[arg(long, value_name = "N", default_value_t = 1000)]
    pub(crate) window: u16,
    /// The most messages in one write to the socket [default: about 64 KiB of them]
    #[arg(long, value_name = "N")]
    pub(crate) batch: Option<NonZeroU16>,
    /// Consuming connections, over which the queues are spread
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub(crate) consumers: u16,
    /// Consume at most this many a second, over all consumers [default: as fast as they come]
    #[arg(long, value_name = "N")]
    pub(crate) consume_rate: Option<NonZeroU32>,
    /// Unacknowledged deliveries for each consumer of a queue; 0 turns acks off
    #[arg(long, value_name = "N", default_value_t = 1000)]
    pub(crate) prefetch: u16,
    /// Hold this many deliveries, and then acknowledge them in random order
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(crate) shuffle_acks: u16,
    /// Requeue this share of the messages once before acknowledging them
    #[arg(long, value_name = "PERCENT", default_value_t = 0)]
    #[arg(value_parser = value_parser!(u8).range(..=100))]
    pub(crate) requeue: u8,
    /// Put this many messages in the queues before the clock starts
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(crate) prefill: u64,
}

/// What a run must know to verify the messages of an earlier one.
#[derive(Args, Clone, Serialize, Deserialize)]
#[command(next_help_heading = "Messages and queues (--resume takes these from its file)")]
pub(crate) struct Shape {
    /// The size of a body, such as 0, 300 or 16MiB
    #[arg(long, value_name = "BYTES", default_value = "1KiB", value_parser = size)]
    pub(crate) size: u32,
    /// Whether messages are persistent
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    pub(crate) persistent: bool,
    /// Headers on each message
    #[arg(long, value_name = "N", default_value_t = 0)]
    #[arg(value_parser = value_parser!(u16).range(..=2000))]
    pub(crate) headers: u16,
    /// Whether each message has a unique id; one with a body under 16 bytes always has
    #[arg(long, value_name = "BOOL", default_value_t = false, action = clap::ArgAction::Set)]
    pub(crate) message_ids: bool,
    /// Delay each message by a random time up to this, through an x-delayed-message exchange
    #[arg(long = "delay", value_name = "TIME", value_parser = delay)]
    pub(crate) delay_ms: Option<u32>,
    /// The shortest such delay
    #[arg(long = "min-delay", value_name = "TIME", default_value = "0s", value_parser = delay)]
    pub(crate) min_delay_ms: u32,
    /// The type of the exchange
    #[arg(long, value_name = "TYPE", value_enum, default_value_t = Routing::Direct)]
    pub(crate) exchange: Routing,
    /// Durable queues
    #[arg(long, value_name = "N", default_value = "1")]
    pub(crate) queues: NonZeroU32,
    /// Bindings, rounded up so that each queue has as many. Publishers use their keys in turn
    #[arg(long, value_name = "N", default_value = "1")]
    pub(crate) bindings: NonZeroU32,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Operation {
    /// Publish a message
    Publish,
    /// Send a request, and wait for a consumer's answer by direct reply-to
    Request,
    /// Open a connection and a channel, and close them
    Connect,
    /// Declare a queue, and delete it
    Declare,
    /// Add a binding, and remove it
    Bind,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Routing {
    Direct,
    Fanout,
    Topic,
}

impl Cli {
    /// Reads the process's arguments, or exits with the help or a complaint.
    pub(crate) fn read() -> Self {
        let mut words: Vec<OsString> = env::args_os().collect();
        // Only what the user typed conflicts with the file; a workload's flags just give way.
        let fixed = ["Shape", "prefill", "queue_argument"];
        let strict = with_completions(Self::command())
            .mut_arg("resume", |flag| flag.conflicts_with_all(fixed));
        let typed = Self::parse_words(strict, &words);
        let preset = workloads::flags(&typed.workload).into_iter().flatten();
        words.splice(1..1, preset.map(OsString::from));
        let mut cli = Self::parse_words(Self::command(), &words);
        // A workload's own limit must not cut short the run that the user asked for.
        if typed.load.count.is_some() || typed.load.duration.is_some() {
            (cli.load.count, cli.load.duration) = (typed.load.count, typed.load.duration);
        }
        cli
    }

    fn parse_words(command: Command, words: &[OsString]) -> Self {
        let matches = command.try_get_matches_from(words);
        let parsed = matches.and_then(|matches| Self::from_arg_matches(&matches));
        parsed.unwrap_or_else(|error| {
            if !error.use_stderr() {
                error.exit();
            }
            // A complaint quotes the misplaced word, which may be a URL with a password.
            let words = words.iter().map(|word| word.to_string_lossy());
            let text = words.fold(error.to_string(), |text, word| {
                let url = word.split_once("://");
                match url.and_then(|(_, url)| url.rsplit_once('@')) {
                    Some((login, _)) => text.replace(&format!("{login}@"), "***@"),
                    None => text,
                }
            });
            let _ = io::stderr().write_all(text.as_bytes());
            process::exit(error.exit_code())
        })
    }
}

fn known_workload(name: &str) -> Result<String, &'static str> {
    let known = workloads::flags(name).map(|_| name.to_owned());
    known.ok_or("--list shows the workloads, and a broker is named with --url")
}

fn size(text: &str) -> Result<u32, String> {
    match text.parse::<ByteSize>()?.as_u64() {
        bytes if bytes <= MAX_MESSAGE_BYTES as u64 => Ok(bytes as u32),
        _ => Err(format!("the most is {} MiB", MAX_MESSAGE_BYTES >> 20)),
    }
}

/// The limit keeps milliseconds within the signed 32 bits of an `x-delay` header.
fn delay(text: &str) -> Result<u32, String> {
    let time = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if time <= Duration::from_hours(24 * 24) {
        Ok(time.as_millis() as u32)
    } else {
        Err("the most is 24 days".into())
    }
}

fn time(text: &str) -> Result<Duration, String> {
    match delay(text)? {
        0 => Err("the least is 1ms".into()),
        millis => Ok(Duration::from_millis(millis.into())),
    }
}

fn millis<S: Serializer>(time: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.as_millis() as u64).serialize(to)
}
