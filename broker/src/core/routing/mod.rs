//! Routers: for each type of exchange, an index that finds the bindings which match a message.
//!
//! `definitions::route` walks the graph of exchanges, and asks the router of each.

mod binding;
pub(crate) mod delay;
mod hash;
pub(crate) mod headers;
mod key_map;
pub(crate) mod keys;
mod positions;
mod topic;

use std::cell::{Cell, OnceCell};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use mq_proto::amqp::{Properties, RawTable, Table, Value};

pub(crate) use binding::{Binding, Destination, canonical};
use key_map::KeyMap;

use crate::core::api::{BrokerError, Message, Result};

/// How many keys the `CC` and `BCC` headers may add.
const MAX_EXTRA_KEYS: usize = 4096;

/// How much [work](crate::core::step::work) routing one message may take.
pub(crate) const MAX_WORK: usize = 500_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Direct,
    Fanout,
    Topic,
    Headers,
    ConsistentHash,
    /// Delays messages, and then routes them like one of the other types.
    Delayed,
}

impl Kind {
    const NAMES: [(Self, &str); 6] = [
        (Self::Direct, "direct"),
        (Self::Fanout, "fanout"),
        (Self::Topic, "topic"),
        (Self::Headers, "headers"),
        (Self::ConsistentHash, "x-consistent-hash"),
        (Self::Delayed, "x-delayed-message"),
    ];

    /// Refuses a binding that makes no sense for this kind of exchange.
    pub(crate) fn check_binding(self, key: &[u8], arguments: &Table) -> Result {
        match self {
            Self::Headers => headers::Pattern::new(arguments).map(drop),
            Self::ConsistentHash => hash::weight(key).map(drop),
            _ => Ok(()),
        }
    }
}

impl FromStr for Kind {
    type Err = BrokerError;

    fn from_str(name: &str) -> Result<Self> {
        let known = Self::NAMES.iter().find(|(_, known)| *known == name);
        known.map(|(kind, _)| *kind).ok_or_else(|| {
            BrokerError::precondition(format_args!("unknown exchange type '{name}'"))
        })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize].1)
    }
}

/// What the routing of one message has found so far, and the work that it has taken.
pub(crate) struct Matches<'a> {
    /// Unique to this routing. Whatever it visits is stamped with the epoch, and so is visited once.
    pub epoch: u64,
    /// The destinations that are yet to be visited, perhaps with duplicates.
    pub found: &'a mut Vec<Destination>,
    pub work: usize,
}

impl<'a> Matches<'a> {
    pub(crate) fn new(epoch: u64, found: &'a mut Vec<Destination>) -> Self {
        Self {
            epoch,
            found,
            work: 0,
        }
    }

    /// Counts work that is about to be done, and returns whether it is within the limit.
    #[inline]
    fn spend(&mut self, work: usize) -> bool {
        self.work += work;
        self.work <= MAX_WORK
    }
}

/// Destinations, each with the number of bindings that lead to it.
#[derive(Default)]
pub(crate) struct Destinations {
    counts: IndexMap<Destination, u32, RandomState>,
    /// The epoch of the last routing that matched them. Many keys of one message may match the same binding.
    visited: Cell<u64>,
}

impl Destinations {
    fn add(&mut self, destination: Destination) {
        *self.counts.entry(destination).or_default() += 1;
    }

    fn remove(&mut self, destination: Destination) {
        match self.counts.get_mut(&destination) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.counts.swap_remove(&destination),
        }
    }

    fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    #[inline]
    fn copy_to(&self, matches: &mut Matches<'_>) {
        if self.visited.replace(matches.epoch) != matches.epoch && matches.spend(self.counts.len())
        {
            matches.found.extend(self.counts.keys());
        }
    }
}

/// An exchange's bindings, indexed to suit its kind.
pub(crate) enum Router {
    Direct(KeyMap<Box<[u8]>, Destinations>),
    Fanout(Destinations),
    Topic(topic::Trie),
    Headers(headers::Patterns),
    ConsistentHash(hash::Members),
}

impl Router {
    pub(crate) fn new(kind: Kind, arguments: &Table) -> Self {
        match kind {
            Kind::Direct | Kind::Delayed => Self::Direct(KeyMap::default()),
            Kind::Fanout => Self::Fanout(Destinations::default()),
            Kind::Topic => Self::Topic(topic::Trie::default()),
            Kind::Headers => Self::Headers(headers::Patterns::default()),
            Kind::ConsistentHash => Self::ConsistentHash(hash::Members::new(arguments)),
        }
    }

    /// Whether a binding would have no effect: in a consistent-hash exchange, a destination keeps
    /// the first weight that it was given.
    pub(crate) fn ignores(&self, binding: &Binding) -> bool {
        matches!(self, Self::ConsistentHash(members) if members.contains(binding.destination))
    }

    pub(crate) fn add(
        &mut self,
        binding: &Arc<Binding>,
        destination_name: &str,
        max_hashed: usize,
    ) {
        match self {
            Self::Direct(keys) => keys
                .get_or_default(binding.key.clone(), max_hashed)
                .add(binding.destination),
            Self::Fanout(all) => all.add(binding.destination),
            Self::Topic(trie) => trie.add(&binding.key, binding.destination, max_hashed),
            Self::Headers(patterns) => patterns.add(binding, max_hashed),
            Self::ConsistentHash(members) => members.add(binding, destination_name),
        }
    }

    pub(crate) fn remove(&mut self, binding: &Binding) {
        match self {
            Self::Direct(keys) => {
                if let Some(destinations) = keys.get_mut(&binding.key) {
                    destinations.remove(binding.destination);
                    destinations.is_empty().then(|| keys.remove(&binding.key));
                }
            }
            Self::Fanout(all) => all.remove(binding.destination),
            Self::Topic(trie) => trie.remove(&binding.key, binding.destination),
            Self::Headers(patterns) => patterns.remove(binding),
            Self::ConsistentHash(members) => members.remove(binding.destination),
        }
    }

    /// Stops a consistent-hash exchange from choosing a destination, and returns whether it is one.
    pub(crate) fn exclude(&mut self, destination: Destination) -> bool {
        let Self::ConsistentHash(members) = self else {
            return false;
        };
        members.remove(destination);
        true
    }

    /// Adds the destinations that match, perhaps more than once.
    #[inline]
    pub(crate) fn route(&mut self, input: &RoutingInput<'_>, matches: &mut Matches<'_>) {
        match self {
            Self::Direct(keys) => {
                for key in input.keys() {
                    if matches.spend(1 + key.len() / 128)
                        && let Some(destinations) = keys.get(key)
                    {
                        destinations.copy_to(matches);
                    }
                }
            }
            Self::Fanout(all) => all.copy_to(matches),
            Self::Topic(trie) => {
                for key in input.keys() {
                    if matches.spend(1 + key.len() / 32) {
                        trie.route(key, matches);
                    }
                }
            }
            Self::Headers(patterns) => patterns.route(input.headers(), matches),
            Self::ConsistentHash(members) => members.route(input, matches),
        }
    }
}

/// The parts of a message that routers look at.
pub(crate) struct RoutingInput<'a> {
    key: &'a [u8],
    /// From the `CC` and `BCC` headers.
    extra_keys: Vec<Vec<u8>>,
    pub has_bcc: bool,
    pub properties: &'a Properties<'a>,
    headers: OnceCell<Table>,
    /// The size of the encoded properties, with the headers.
    pub property_bytes: usize,
}

impl<'a> RoutingInput<'a> {
    #[inline]
    pub(crate) fn new(message: &Message<'a>, properties: &'a Properties<'a>) -> Self {
        Self {
            key: message.routing_key,
            extra_keys: Vec::new(),
            has_bcc: false,
            properties,
            headers: OnceCell::new(),
            property_bytes: message.properties.len(),
        }
    }

    /// Adds the routing keys of the `CC` and `BCC` headers.
    #[inline]
    pub(crate) fn add_extra_keys(&mut self) -> Result {
        if let Some(headers) = self.properties.headers {
            (self.extra_keys, self.has_bcc) = extra_keys(headers)?;
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn keys(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::once(self.key).chain(self.extra_keys.iter().map(Vec::as_slice))
    }

    /// All headers but `BCC`, whose contents a binding must not reveal.
    fn headers(&self) -> &Table {
        self.headers.get_or_init(|| {
            let decoded = self.properties.headers.and_then(|raw| raw.decode().ok());
            let mut headers = decoded.unwrap_or_default();
            headers.remove("BCC");
            headers
        })
    }
}

/// The keys in the `CC` and `BCC` headers, and whether there is a `BCC` header.
fn extra_keys(headers: RawTable<'_>) -> Result<(Vec<Vec<u8>>, bool)> {
    let (copies, blind_copies) = (headers.get(b"CC")?, headers.get(b"BCC")?);
    let mut keys = Vec::new();
    let has_bcc = blind_copies.is_some();
    for (name, header) in [("CC", copies), ("BCC", blind_copies)] {
        match header {
            None => {}
            Some(Value::Array(items)) => {
                keys.extend(items.into_iter().filter_map(|item| match item {
                    Value::LongStr(key) if key.len() <= usize::from(u8::MAX) => Some(key),
                    _ => None,
                }))
            }
            Some(other) => {
                let kind = other.type_name();
                return Err(BrokerError::precondition(format_args!(
                    "invalid message: the {name} header must be an array, not a {kind}"
                )));
            }
        }
    }
    match keys.len() {
        ..=MAX_EXTRA_KEYS => Ok((keys, has_bcc)),
        _ => Err(BrokerError::precondition(format_args!(
            "invalid message: CC and BCC name over {MAX_EXTRA_KEYS} keys"
        ))),
    }
}
