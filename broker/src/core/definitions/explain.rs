//! Retraces a route, and says what each exchange on it has done with the message.

use std::sync::Arc;

use mq_proto::amqp::Properties;

use crate::core::api::{ExchangeId, Message};
use crate::core::definitions::{Definitions, Route};
use crate::core::routing::{Destination, Matches, RoutingInput};

/// The most exchanges of a route that are explained, and the most destinations that each names.
const MAX_HOPS: usize = 100;
const MAX_DESTINATIONS: usize = 100;

/// How many bindings of an exchange are searched for keys that nearly match, and how many keys are named.
const SEARCHED_BINDINGS: usize = 1000;
const MAX_KEYS: usize = 10;

/// What one exchange does with a message.
pub(crate) struct Hop {
    pub exchange: Arc<str>,
    pub kind: String,
    pub verdict: Verdict,
    /// The queues and the exchanges that it passes the message to.
    pub queues: Vec<Arc<str>>,
    pub exchanges: Vec<Arc<str>>,
}

pub(crate) enum Verdict {
    Matched,
    /// It holds the message for this many milliseconds, and routes it then.
    Delays(u64),
    /// It is the default exchange, and no queue has the key as its name.
    NoQueue,
    NoMatch {
        bindings: usize,
        /// Some of the bindings' keys. Those that differ from the routing key only in case or in white
        /// space come first.
        keys: Vec<String>,
        alternate: Option<String>,
    },
}

impl Definitions {
    /// `route` must be that of this message.
    pub(crate) fn explain(
        &mut self,
        route: &Route,
        message: &Message<'_>,
        properties: &Properties<'_>,
    ) -> Vec<Hop> {
        let mut input = RoutingInput::new(message, properties);
        // The route would not exist if they were invalid.
        _ = input.add_extra_keys();
        let exchanges = route.exchanges.iter().take(MAX_HOPS);
        exchanges
            .map(|&id| self.hop(id, &input, message.routing_key, route.delay_ms))
            .collect()
    }

    fn hop(&mut self, id: ExchangeId, input: &RoutingInput<'_>, key: &[u8], delay_ms: u64) -> Hop {
        self.epoch += 1;
        let mut found = Vec::new();
        let mut matches = Matches::new(self.epoch, &mut found);
        let (exchange, kind, verdict) = match id {
            ExchangeId::Default(vhost) => {
                self.route_by_name(vhost, input, &mut matches);
                let verdict = if found.is_empty() {
                    Verdict::NoQueue
                } else {
                    Verdict::Matched
                };
                ("".into(), "direct".to_owned(), verdict)
            }
            ExchangeId::Named(id) => {
                let has_matched = self.route_through(id, input, &mut matches);
                let exchange = &self.exchanges[id];
                let verdict = if exchange.delay_queue.is_some() && delay_ms > 0 {
                    Verdict::Delays(delay_ms)
                } else if has_matched {
                    Verdict::Matched
                } else {
                    let keys = exchange.bindings.iter().map(|binding| &*binding.key);
                    let alternate = exchange.alternate.as_deref();
                    Verdict::NoMatch {
                        bindings: exchange.bindings.len(),
                        keys: nearest(keys, key),
                        alternate: alternate.map(|name| String::from_utf8_lossy(name).into()),
                    }
                };
                (exchange.name.clone(), exchange.routing.to_string(), verdict)
            }
        };
        found.retain(|&destination| self.exists(destination));
        found.sort_unstable();
        found.dedup();
        let names = |wants_queues: bool| {
            let is_wanted =
                |one: &&Destination| matches!(one, Destination::Queue(_)) == wants_queues;
            let wanted = found.iter().filter(is_wanted).take(MAX_DESTINATIONS);
            wanted.map(|&one| self.name_of(one).clone()).collect()
        };
        Hop {
            exchange,
            kind,
            verdict,
            queues: names(true),
            exchanges: names(false),
        }
    }
}

fn nearest<'a>(keys: impl Iterator<Item = &'a [u8]>, wanted: &[u8]) -> Vec<String> {
    let differs = |key: &[u8]| !key.trim_ascii().eq_ignore_ascii_case(wanted.trim_ascii());
    let mut keys: Vec<_> = keys.take(SEARCHED_BINDINGS).collect();
    keys.sort_by_key(|&key| (differs(key), key));
    keys.dedup();
    keys.truncate(MAX_KEYS);
    keys.iter()
        .map(|key| String::from_utf8_lossy(key).into())
        .collect()
}
