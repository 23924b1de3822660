//! Finds the queues that a message goes to.

mod hash;
mod headers;
pub(super) mod keys;
mod topic;

use std::cell::OnceCell;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use mq_proto::amqp::{Properties, RawTable, Table, Value};
use mq_storage::LaneId;

pub(super) use topic::words;

use super::binding::{Binding, Destination};
use super::deduplication::Id;
use super::features::delay;
use super::{ChannelKey, Core, ExchangeKey, Message, QueueKey, Refusal, VhostKey};

/// How many keys the `CC` and `BCC` headers may add.
const MAX_EXTRA_KEYS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Direct,
    Fanout,
    Topic,
    Headers,
    ConsistentHash,
    /// It holds messages back, and then routes as one of the others.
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
    pub(super) fn check_binding(self, key: &[u8], arguments: &Table) -> Result<(), Refusal> {
        match self {
            Self::Headers => headers::Pattern::new(arguments).map(drop),
            Self::ConsistentHash => hash::weight(key).map(drop),
            _ => Ok(()),
        }
    }
}

impl FromStr for Kind {
    type Err = Refusal;

    fn from_str(name: &str) -> Result<Self, Refusal> {
        let known = Self::NAMES.iter().find(|(_, known)| *known == name);
        known
            .map(|(kind, _)| *kind)
            .ok_or_else(|| Refusal::precondition(format_args!("unknown exchange type '{name}'")))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize].1)
    }
}

/// Destinations, each with the number of bindings that lead to it.
#[derive(Default)]
pub(super) struct Destinations {
    counts: IndexMap<Destination, u32, RandomState>,
    /// The last routing that took them. Many keys of one message may match the same binding.
    routed: u64,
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
    fn copy_to(&mut self, routing: u64, out: &mut Vec<Destination>) {
        if std::mem::replace(&mut self.routed, routing) != routing {
            out.extend(self.counts.keys());
        }
    }
}

/// An exchange's bindings, indexed to suit its kind.
pub(super) enum Router {
    Direct(HashMap<Box<[u8]>, Destinations>),
    Fanout(Destinations),
    Topic(topic::Trie),
    Headers(headers::Patterns),
    ConsistentHash(hash::Members),
}

impl Router {
    pub(super) fn new(kind: Kind, arguments: &Table) -> Self {
        match kind {
            Kind::Direct | Kind::Delayed => Self::Direct(HashMap::default()),
            Kind::Fanout => Self::Fanout(Destinations::default()),
            Kind::Topic => Self::Topic(topic::Trie::default()),
            Kind::Headers => Self::Headers(headers::Patterns::default()),
            Kind::ConsistentHash => Self::ConsistentHash(hash::Members::new(arguments)),
        }
    }

    /// Whether a binding can have no effect. A destination keeps the first weight that it was given.
    pub(super) fn passes_over(&self, binding: &Binding) -> bool {
        matches!(self, Self::ConsistentHash(ring) if ring.contains(binding.destination))
    }

    pub(super) fn add(&mut self, binding: &Arc<Binding>, destination_name: &str) {
        match self {
            Self::Direct(keys) => keys
                .entry(binding.key.clone())
                .or_default()
                .add(binding.destination),
            Self::Fanout(all) => all.add(binding.destination),
            Self::Topic(trie) => trie.add(&binding.key, binding.destination),
            Self::Headers(patterns) => patterns.add(binding),
            Self::ConsistentHash(ring) => ring.add(binding, destination_name),
        }
    }

    pub(super) fn remove(&mut self, binding: &Binding) {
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
            Self::ConsistentHash(ring) => ring.remove(binding),
        }
    }

    /// Adds the destinations that match, perhaps more than once.
    #[inline]
    fn route(&mut self, subject: &Subject<'_>, out: &mut Vec<Destination>) {
        match self {
            Self::Direct(keys) => subject.keys().for_each(|key| {
                keys.get_mut(key)
                    .into_iter()
                    .for_each(|found| found.copy_to(subject.routing, out))
            }),
            Self::Fanout(all) => all.copy_to(subject.routing, out),
            Self::Topic(trie) => subject
                .keys()
                .for_each(|key| trie.route(key, subject.routing, out)),
            Self::Headers(patterns) => patterns.route(subject.headers(), subject.routing, out),
            Self::ConsistentHash(ring) => ring.route(subject, out),
        }
    }
}

/// What routing looks at.
struct Subject<'a> {
    /// The number of this routing.
    routing: u64,
    key: &'a [u8],
    /// From the `CC` and `BCC` headers.
    extra_keys: Vec<Vec<u8>>,
    properties: &'a Properties<'a>,
    headers: OnceCell<Table>,
}

impl Subject<'_> {
    #[inline]
    fn keys(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::once(self.key).chain(self.extra_keys.iter().map(Vec::as_slice))
    }

    /// All but `BCC`, which a binding must not give away.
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
fn extra_keys(headers: RawTable<'_>) -> Result<(Vec<Vec<u8>>, bool), Refusal> {
    let (mut keys, copies, blind_copies) = (Vec::new(), headers.get(b"CC")?, headers.get(b"BCC")?);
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
                return Err(Refusal::precondition(format_args!(
                    "invalid message: the {name} header must be an array, not a {kind}"
                )));
            }
        }
    }
    match keys.len() {
        ..=MAX_EXTRA_KEYS => Ok((keys, has_bcc)),
        _ => Err(Refusal::precondition(format_args!(
            "invalid message: CC and BCC name over {MAX_EXTRA_KEYS} keys"
        ))),
    }
}

/// The result of the last routing, and its working space.
#[derive(Default)]
pub(super) struct Routes {
    /// Each queue once.
    pub queues: Vec<QueueKey>,
    /// The channels that get it as a direct reply, each once.
    pub requesters: Vec<ChannelKey>,
    pub terms: Terms,
    /// Why a delayed exchange has let the message straight through. Its publisher is refused.
    pub bad_delay: Option<Refusal>,
    /// The queues that have taken the message before.
    pub repeats: Vec<QueueKey>,
    /// Those in which it has to wait.
    pub delayed: Vec<QueueKey>,
    /// Its entry in their schedules.
    pub entry: Vec<u8>,
    pub lanes: Vec<LaneId>,
    unvisited: Vec<Destination>,
    /// Counts routings. What one has visited carries its number, which also ends cycles.
    count: u64,
}

/// What else decides how a routed message is stored.
#[derive(Clone, Copy, Default)]
pub(super) struct Terms {
    /// Set if any of its queues deduplicates.
    pub id: Option<Id>,
    pub delay_ms: u64,
    /// The delay is the publish's own. Otherwise it is only for delayed exchanges.
    pub delays_queues: bool,
}

impl Routes {
    /// For a message that goes straight to one queue.
    pub(super) fn only(&mut self, queue: QueueKey) {
        self.queues.clear();
        self.queues.push(queue);
        self.requesters.clear();
        self.terms = Terms::default();
    }
}

impl Core {
    /// Leaves the message's queues in `routes`. An `exchange` of `None` is the default exchange.
    /// With `copies`, the `CC` and `BCC` headers count, and it returns whether there is a `BCC`.
    #[inline]
    pub(super) fn route(
        &mut self,
        vhost: VhostKey,
        exchange: Option<ExchangeKey>,
        message: &Message<'_>,
        properties: &Properties<'_>,
        copies: bool,
    ) -> Result<bool, Refusal> {
        let key = message.routing_key;
        self.routes.bad_delay = None;
        self.routes.terms = Terms {
            id: None,
            delay_ms: message.delay_ms,
            delays_queues: message.delay_ms > 0,
        };
        let (extra_keys, has_bcc) = properties
            .headers
            .filter(|_| copies)
            .map(extra_keys)
            .transpose()?
            .unwrap_or_default();
        self.routes.count += 1;
        let subject = Subject {
            routing: self.routes.count,
            key,
            extra_keys,
            properties,
            headers: OnceCell::new(),
        };
        let (
            vhost,
            Routes {
                queues,
                requesters,
                terms,
                bad_delay,
                unvisited,
                count,
                ..
            },
        ) = (&self.vhosts[vhost], &mut self.routes);
        let by_name = || {
            subject
                .keys()
                .filter_map(|key| vhost.queues.get(key))
                .map(|&queue| Destination::Queue(queue))
        };
        queues.clear();
        requesters.clear();
        match exchange {
            Some(exchange) => unvisited.push(Destination::Exchange(exchange)),
            None => {
                unvisited.extend(by_name());
                requesters.extend(subject.keys().filter_map(|key| vhost.requester(key)));
                if requesters.len() > 1 {
                    requesters.sort_unstable();
                    requesters.dedup();
                }
            }
        }
        while let Some(destination) = unvisited.pop() {
            match destination {
                Destination::Queue(key)
                    if std::mem::replace(&mut self.queues[key].routed, *count) != *count =>
                {
                    queues.push(key)
                }
                Destination::Exchange(key)
                    if std::mem::replace(&mut self.exchanges[key].routed, *count) != *count =>
                {
                    let (exchange, before) = (&mut self.exchanges[key], unvisited.len());
                    if let Some(holder) = exchange.holder {
                        match delay::header_delay_ms(properties.headers) {
                            _ if terms.delays_queues => {}
                            Ok(ms) => terms.delay_ms = ms,
                            Err(refusal) => *bad_delay = Some(refusal),
                        }
                        if terms.delay_ms > 0 {
                            queues.push(holder);
                            continue;
                        }
                    }
                    exchange.router.route(&subject, unvisited);
                    match exchange
                        .alternate
                        .as_deref()
                        .filter(|_| unvisited.len() == before)
                    {
                        Some(b"") => unvisited.extend(by_name()),
                        Some(name) => unvisited.extend(
                            vhost
                                .exchanges
                                .get(name)
                                .map(|&key| Destination::Exchange(key)),
                        ),
                        None => {}
                    }
                }
                _ => {}
            }
        }
        Ok(has_bcc)
    }
}
