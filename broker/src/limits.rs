//! The limits that an operator can set. Each is defined here once: its name, default and help.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::RangedU64ValueParser;
use clap::{Parser, value_parser};
use mq_proto::native::{MAX_CHANNELS, MAX_MESSAGE_BYTES};
use sysinfo::{ProcessesToUpdate, System};

/// For a system that does not say how much it has.
const ASSUMED_MEMORY_BYTES: u64 = 1 << 30;

/// What clients may use. A refusal names the setting that caused it.
#[derive(Clone, Copy, Debug, Parser)]
#[command(about = None, next_help_heading = "Limits")]
#[non_exhaustive]
pub struct Limits {
    /// Open sockets on all listeners, logged in or not
    #[arg(long, value_name = "N", default_value = "50000", value_parser = count())]
    pub max_connections: usize,

    /// Channels on one connection, up to 2047
    #[arg(long, value_name = "N", default_value = "2047", value_parser = value_parser!(u16).range(1..=MAX_CHANNELS as i64))]
    pub max_channels: u16,

    /// Queues in all virtual hosts
    #[arg(long, value_name = "N", default_value = "200000", value_parser = count())]
    pub max_queues: usize,

    /// Exchanges in all virtual hosts, with the built-in ones
    #[arg(long, value_name = "N", default_value = "200000", value_parser = count())]
    pub max_exchanges: usize,

    /// Bindings in all virtual hosts
    #[arg(long, value_name = "N", default_value = "2000000", value_parser = count())]
    pub max_bindings: usize,

    /// Consumers on all queues
    #[arg(long, value_name = "N", default_value = "500000", value_parser = count())]
    pub max_consumers: usize,

    /// Message ids in the deduplication windows of all queues, at about 3 bytes of memory each
    #[arg(long, value_name = "N", default_value = "100000000", value_parser = count())]
    pub max_deduplication_ids: usize,

    /// The largest message body, up to 128MiB
    #[arg(long, value_name = "SIZE", default_value = "128MiB", value_parser = size_within(1..=MAX_MESSAGE_BYTES as u64))]
    pub max_message_size: u64,

    /// How long a client has for TLS and its login
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = handshake_time)]
    pub handshake_time: Duration,

    /// Memory for messages on their way in or out, and for open transactions [default: a quarter of
    /// the machine's or the cgroup's memory]
    #[arg(long, value_name = "SIZE", value_parser = size_within(0..=u64::MAX))]
    pub receive_memory: Option<u64>,
}

impl Default for Limits {
    fn default() -> Self {
        Self::parse_from([""])
    }
}

impl Limits {
    pub(crate) fn receive_bytes(&self) -> usize {
        let quarter = || usable_memory().unwrap_or(ASSUMED_MEMORY_BYTES) / 4;
        let bytes = self.receive_memory.unwrap_or_else(quarter);
        tracing::debug!(bytes, "receive-memory");
        bytes.try_into().unwrap_or(usize::MAX)
    }
}

/// A parser of sizes such as `64MiB`, `2 GB` or `4096`, in bytes.
pub fn size_within(range: RangeInclusive<u64>) -> impl Fn(&str) -> Result<u64, String> + Clone {
    move |text| match text.parse() {
        Ok(ByteSize(bytes)) if range.contains(&bytes) => Ok(bytes),
        Ok(ByteSize(bytes)) if bytes < *range.start() => {
            Err(format!("the least is {}", ByteSize(*range.start())))
        }
        Ok(_) => Err(format!("the most is {}", ByteSize(*range.end()))),
        Err(_) => Err("expected a size such as 64MiB".to_owned()),
    }
}

fn count() -> RangedU64ValueParser<usize> {
    (1..=u64::from(u32::MAX)).into()
}

fn handshake_time(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text)
        .ok()
        .filter(|time| (Duration::from_millis(1)..=Duration::from_secs(3600)).contains(time))
        .ok_or("expected a time from 1ms to 1h, such as 10s")
}

pub(crate) fn usable_memory() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    let cgroup = sysinfo::get_current_pid().ok().and_then(|pid| {
        system.refresh_processes(ProcessesToUpdate::Some(&[pid]), false);
        system.process(pid)?.cgroup_limits()
    });
    Some(cgroup.map_or(system.total_memory(), |limits| limits.total_memory))
}
