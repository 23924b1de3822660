//! The core's stored formats, for the offline tools that read a data directory while no broker
//! runs.

use bytes::Bytes;
use mq_storage::Position;
use mq_storage::offline::LaneReport;

use crate::catalog::{Change, Contents};
use crate::core::api::{BrokerError, EnvelopeRef, Message};
use crate::core::definitions::{BUILTIN, DELAY_QUEUE_PREFIX, Parameter, Permission, Policy};
use crate::core::queues::backlog::{is_dead_letter, is_waiting};
use crate::core::queues::lanes::{self, ID_PAGES, LaneUse, ScheduleKind};
use crate::core::queues::schedule::Entry;
use crate::core::routing::Kind;

pub(crate) use crate::core::definitions::store_label as label;

/// What the records of a lane contain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holds {
    /// Messages in their queue.
    Messages,
    /// Delayed messages, which have not been appended to their queue yet.
    DelayedMessages,
    /// Message ids for deduplication, one in each record.
    Ids,
    /// Message ids for deduplication, several hundred in each record.
    PagesOfIds,
    /// The times at which messages are retried.
    Retries,
    /// The times at which messages expire.
    Expirations,
}

impl Holds {
    pub(crate) fn of(lane: u16) -> Self {
        match LaneUse::of(lane) {
            LaneUse::Messages | LaneUse::RetryBytes(_) => Self::Messages,
            LaneUse::Ids if lane == ID_PAGES => Self::PagesOfIds,
            LaneUse::Ids => Self::Ids,
            LaneUse::Schedule(ScheduleKind::Delays) => Self::DelayedMessages,
            LaneUse::Schedule(ScheduleKind::Retries) => Self::Retries,
            LaneUse::Schedule(ScheduleKind::Expirations) => Self::Expirations,
        }
    }

    /// Whether each record is a message.
    pub fn are_messages(self) -> bool {
        matches!(self, Self::Messages | Self::DelayedMessages)
    }
}

/// How many of a lane's messages are delayed, wait for a retry, or are pending dead letters.
pub(crate) fn delayed(lane: &LaneReport) -> u64 {
    if Holds::of(lane.number) == Holds::DelayedMessages {
        return lane.live.len();
    }
    let waiting = lane
        .attempts
        .iter()
        .filter(|(state, _)| is_waiting(*state) || is_dead_letter(*state));
    let ranges = waiting.flat_map(|(_, set)| set.ranges(Position::MIN..Position::MAX));
    ranges.map(|range| lane.live.count(range)).sum()
}

/// The lanes whose counters include a record, and how many body bytes the record adds to each.
pub(crate) fn counter_increments(lane: u16, record: &[u8], state: u32) -> Vec<(u16, u64)> {
    let size = |envelope: &[u8]| Message::from_envelope(envelope).body.len() as u64;
    match Holds::of(lane) {
        Holds::Messages if is_waiting(state) => [lane, lanes::retry_bytes_of(lane)]
            .map(|lane| (lane, size(record)))
            .into(),
        Holds::Messages => vec![(lane, size(record))],
        Holds::DelayedMessages => {
            let entry = Entry(Bytes::copy_from_slice(record));
            vec![(ScheduleKind::Delays.first_lane(), size(entry.contents()))]
        }
        _ => Vec::new(),
    }
}

/// Whether a lane of delayed messages is a sorted run, and so in order of due time.
pub(crate) fn is_sorted(lane: u16) -> bool {
    lane != ScheduleKind::Delays.first_lane()
}

/// Splits a delayed message's record into its sort key and its envelope. The key is the due time in
/// ms since 1970, and a sequence that breaks ties.
pub(crate) fn delayed_message(record: Bytes) -> ((u64, u64), Bytes) {
    let entry = Entry(record);
    let key = entry.key();
    ((key.due.0, key.sequence), entry.into_contents())
}

/// The name of the delayed exchange, if `queue` is the name of an exchange's delay queue.
pub(crate) fn exchange_of(queue: &str) -> Option<&str> {
    queue.strip_prefix(DELAY_QUEUE_PREFIX)
}

/// Splits a [`label`] into the virtual host and the queue's name.
pub(crate) fn parse_label(label: &str) -> Option<(&str, &str)> {
    let (length, rest) = label.split_once(':')?;
    let (vhost, rest) = rest.split_at_checked(length.parse().ok()?)?;
    Some((vhost, rest.strip_prefix(':')?))
}

/// The names and kinds of the exchanges that every virtual host has.
pub(crate) fn builtin_exchanges() -> impl Iterator<Item = (&'static str, String)> {
    BUILTIN
        .into_iter()
        .map(|(name, kind)| (name, kind.to_string()))
}

/// The catalog rows that would keep the broker from starting: the error of each, and the change
/// that removes it.
pub(crate) fn refused_rows(contents: &Contents) -> impl Iterator<Item = (BrokerError, Change)> {
    let exchanges = contents.exchanges.iter().filter_map(|row| {
        let (vhost, name) = (row.vhost.clone(), row.name.clone());
        Some((
            row.kind.parse::<Kind>().err()?,
            Change::RemoveExchange { vhost, name },
        ))
    });
    let permissions = contents.permissions.iter().filter_map(|row| {
        let (vhost, user) = (row.vhost.clone(), row.user.clone());
        Some((
            Permission::new(row.clone()).err()?,
            Change::RemovePermission { vhost, user },
        ))
    });
    let policies = contents.policies.iter().filter_map(|row| {
        let (vhost, name) = (row.vhost.clone(), row.name.clone());
        Some((
            Policy::new(row.clone()).err()?,
            Change::RemovePolicy { vhost, name },
        ))
    });
    let parameters = contents.parameters.iter().filter_map(|row| {
        Some((
            Parameter::new(row.clone()).err()?,
            Change::RemoveParameter(row.key.clone()),
        ))
    });
    exchanges
        .chain(permissions)
        .chain(policies)
        .chain(parameters)
}

/// An envelope as a consumer would receive it.
pub(crate) fn as_delivered(envelope: Bytes) -> Bytes {
    EnvelopeRef::for_delivery(envelope, 0)
}
