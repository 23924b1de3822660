//! Finds the queues that a message goes to, by walking the bindings from its exchange.

use mq_proto::amqp::Properties;
use smallvec::SmallVec;

use crate::core::api::{
    BrokerError, ChannelKey, ExchangeId, ExchangeKey, Message, QueueKey, Result, VhostKey,
};
use crate::core::definitions::Definitions;
use crate::core::routing::delay::header_delay_ms;
use crate::core::routing::{Destination, MAX_WORK, Matches, RoutingInput};
use crate::core::step::Work;

/// Where a message goes, and when.
#[derive(Clone, Default)]
pub(crate) struct Route {
    /// Each queue once. A delayed exchange that holds the message back is represented by its delay queue.
    pub queues: SmallVec<[QueueKey; 4]>,
    /// The channels that get the message as a direct reply, each once.
    pub requesters: Vec<ChannelKey>,
    /// The exchanges that the message has passed. The first is the one that it was sent to.
    pub exchanges: SmallVec<[ExchangeId; 2]>,
    pub delay_ms: u64,
    /// The delay is the publish's own, and applies in every queue. Otherwise it comes from the `x-delay`
    /// header, and applies only in delay queues.
    pub delays_queues: bool,
    pub has_bcc: bool,
}

/// Who sends a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// A publish, which an invalid `x-delay` header fails.
    Client,
    /// A dead letter or a delayed message that is due. There is no publisher to refuse, so an invalid
    /// `x-delay` header is ignored. If the message is `rekeyed`, so are its `CC` and `BCC` headers.
    Broker { rekeyed: bool },
}

impl Definitions {
    /// An `exchange` of `None` is the default exchange.
    ///
    /// Fails if the work exceeds [`MAX_WORK`]. That depends on the bindings, so it can also happen to a
    /// message that was routed before.
    pub(crate) fn route(
        &mut self,
        vhost: VhostKey,
        exchange: Option<ExchangeKey>,
        message: &Message<'_>,
        properties: &Properties<'_>,
        origin: Origin,
        work: &Work,
    ) -> Result<Route> {
        let mut route = Route::default();
        let source = (vhost, exchange);
        self.route_into(&mut route, source, message, properties, origin, work)?;
        Ok(route)
    }

    /// Fills an empty route in place. Copying it would cost the publish of a small message 5% of its time.
    #[inline(always)]
    pub(crate) fn route_into(
        &mut self,
        route: &mut Route,
        (vhost, exchange): (VhostKey, Option<ExchangeKey>),
        message: &Message<'_>,
        properties: &Properties<'_>,
        origin: Origin,
        work: &Work,
    ) -> Result {
        let mut input = RoutingInput::new(message, properties);
        if origin != (Origin::Broker { rekeyed: true }) {
            input.add_extra_keys()?;
        }
        route.delay_ms = message.delay_ms;
        route.delays_queues = message.delay_ms > 0;
        route.has_bcc = input.has_bcc;
        self.epoch += 1;
        let mut unvisited = std::mem::take(&mut self.unvisited);
        let mut matches = Matches::new(self.epoch, &mut unvisited);
        match exchange {
            Some(exchange) => matches.found.push(Destination::Exchange(exchange)),
            None => {
                route.exchanges.push(ExchangeId::Default(vhost));
                self.route_by_name(vhost, &input, &mut matches);
                let vhost = &self.vhosts[vhost];
                route
                    .requesters
                    .extend(input.keys().filter_map(|key| vhost.requester(key)));
                if route.requesters.len() > 1 {
                    route.requesters.sort_unstable();
                    route.requesters.dedup();
                }
            }
        }
        let mut delay_error = None;
        while matches.work <= MAX_WORK
            && let Some(destination) = matches.found.pop()
        {
            match destination {
                Destination::Queue(key) => {
                    if let Some(queue) = self.queues.get_mut(key)
                        && std::mem::replace(&mut queue.visited, matches.epoch) != matches.epoch
                        && !queue.deleting
                    {
                        route.queues.push(key);
                    }
                }
                Destination::Exchange(key) => {
                    let Some(exchange) = self.exchanges.get_mut(key) else {
                        continue;
                    };
                    // This also ends cycles of exchanges.
                    if std::mem::replace(&mut exchange.visited, matches.epoch) == matches.epoch {
                        continue;
                    }
                    matches.work += 4;
                    route.exchanges.push(ExchangeId::Named(key));
                    if let Some(delay_queue) = exchange.delay_queue {
                        matches.work += input.property_bytes / 8;
                        match header_delay_ms(properties.headers) {
                            _ if route.delays_queues => {}
                            Ok(ms) => route.delay_ms = ms,
                            Err(error) => delay_error = Some(error),
                        }
                        if route.delay_ms > 0 {
                            route.queues.push(delay_queue);
                            continue;
                        }
                    }
                    self.route_through(key, &input, &mut matches);
                    // A wide fan-out then allocates once.
                    route.queues.reserve(matches.found.len());
                }
            }
        }
        let spent = matches.work;
        work.add(spent as u64);
        unvisited.clear();
        self.unvisited = unvisited;
        if spent > MAX_WORK {
            return Err(BrokerError::precondition(format_args!(
                "routing the message takes over {MAX_WORK} steps: too many bindings have to be tried for its keys or headers"
            )));
        }
        match delay_error {
            Some(error) if origin == Origin::Client => Err(error),
            _ => Ok(()),
        }
    }

    /// Routes like the default exchange: each key names a queue.
    #[inline]
    pub(super) fn route_by_name(
        &self,
        vhost: VhostKey,
        input: &RoutingInput<'_>,
        matches: &mut Matches<'_>,
    ) {
        let queues = &self.vhosts[vhost].queues;
        for key in input.keys() {
            matches.work += 1 + key.len() / 128;
            let queue = queues.get(key).copied();
            matches.found.extend(queue.map(Destination::Queue));
        }
    }

    /// Adds the destinations of an exchange's matching bindings, or else its alternate exchange. Returns
    /// whether any binding has matched.
    #[inline]
    pub(super) fn route_through(
        &mut self,
        key: ExchangeKey,
        input: &RoutingInput<'_>,
        matches: &mut Matches<'_>,
    ) -> bool {
        let before = matches.found.len();
        self.exchanges[key].router.route(input, matches);
        // A stale binding must neither win a hash nor keep a message from the alternate exchange.
        while self.has_stale_bindings()
            && let Some(&last) = matches.found[before..].last()
            && !self.exists(last)
        {
            matches.found.pop();
            let router = &mut self.exchanges[key].router;
            if router.exclude(last) {
                router.route(input, matches);
            }
        }
        let exchange = &self.exchanges[key];
        let has_matched = matches.found.len() > before;
        match exchange.alternate.as_deref() {
            Some(_) if has_matched => {}
            Some(b"") => self.route_by_name(exchange.vhost, input, matches),
            Some(name) => {
                let alternate = self.vhosts[exchange.vhost].exchanges.get(name).copied();
                matches.found.extend(alternate.map(Destination::Exchange));
            }
            None => {}
        }
        has_matched
    }
}
