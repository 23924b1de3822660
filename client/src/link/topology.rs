//! Remembers what was declared through a connection, to declare it again after a reconnect.

use std::collections::BTreeMap;

use mq_proto::native::{Bind, Binding, DeclareExchange, DeclareQueue, Request, Unbind};
use prost::Message as _;

use crate::{Error, Result};

const MAX_DECLARATIONS: usize = 1_000_000;

#[derive(Default)]
pub(super) struct Topology(BTreeMap<String, Vhost>);

#[derive(Default)]
struct Vhost {
    exchanges: BTreeMap<String, DeclareExchange>,
    queues: BTreeMap<String, DeclareQueue>,
    /// Keyed by their encoding, since arguments may hold floats and so have no order.
    bindings: BTreeMap<Vec<u8>, Binding>,
}

impl Topology {
    pub(super) fn check_room(&self, request: &Request) -> Result<()> {
        if !matches!(
            request,
            Request::DeclareExchange(_) | Request::DeclareQueue(_) | Request::Bind(_)
        ) {
            return Ok(());
        }
        let sizes = self
            .0
            .values()
            .map(|v| v.exchanges.len() + v.queues.len() + v.bindings.len());
        let what = "declarations kept for reconnecting";
        Error::check_limit(what, sizes.sum::<usize>() + 1, MAX_DECLARATIONS)
    }

    /// Notes a request that succeeded.
    pub(super) fn record(&mut self, vhost: &str, request: Request) {
        let vhost = self.0.entry(vhost.into()).or_default();
        match request {
            Request::DeclareExchange(exchange) if !exchange.passive => {
                vhost.exchanges.insert(exchange.name.clone(), exchange);
            }
            Request::DeclareQueue(queue) if !queue.passive => {
                vhost.queues.insert(queue.name.clone(), queue);
            }
            Request::Bind(Bind {
                binding: Some(binding),
                ..
            }) => {
                vhost.bindings.insert(binding.encode_to_vec(), binding);
            }
            Request::Unbind(Unbind {
                binding: Some(binding),
                ..
            }) => {
                vhost.bindings.remove(&binding.encode_to_vec());
                vhost.forget_if_auto_deleted(&binding.exchange);
            }
            Request::DeleteExchange(exchange) => {
                vhost.exchanges.remove(&exchange.name);
                vhost
                    .bindings
                    .retain(|_, binding| binding.exchange != exchange.name);
            }
            Request::DeleteQueue(queue) => vhost.forget_queue(&queue.name),
            _ => {}
        }
    }

    pub(super) fn is_auto_delete(&self, vhost: &str, queue: &str) -> bool {
        let queue = self.0.get(vhost).and_then(|vhost| vhost.queues.get(queue));
        queue.is_some_and(|queue| queue.auto_delete)
    }

    pub(super) fn forget_queue(&mut self, vhost: &str, queue: &str) {
        if let Some(vhost) = self.0.get_mut(vhost) {
            vhost.forget_queue(queue);
        }
    }

    pub(super) fn forget_vhost(&mut self, vhost: &str) {
        self.0.remove(vhost);
    }

    /// The requests that rebuild each virtual host, in an order that works.
    pub(super) fn declarations(&self) -> Vec<(String, Vec<Request>)> {
        let all = self
            .0
            .iter()
            .map(|(name, vhost)| (name.clone(), vhost.declarations()));
        all.filter(|(_, requests)| !requests.is_empty()).collect()
    }
}

impl Vhost {
    fn declarations(&self) -> Vec<Request> {
        let bind = |binding| {
            Bind {
                binding: Some(binding),
                ..Bind::default()
            }
            .into()
        };
        (self.exchanges.values().cloned().map(Request::from))
            .chain(self.queues.values().cloned().map(Request::from))
            .chain(self.bindings.values().cloned().map(bind))
            .collect()
    }

    fn forget_queue(&mut self, name: &str) {
        self.queues.remove(name);
        let unbound = self
            .bindings
            .extract_if(.., |_, binding| binding.queue == name);
        for (_, binding) in unbound.collect::<Vec<_>>() {
            self.forget_if_auto_deleted(&binding.exchange);
        }
    }

    fn forget_if_auto_deleted(&mut self, exchange: &str) {
        if self
            .exchanges
            .get(exchange)
            .is_some_and(|exchange| exchange.auto_delete)
            && !self
                .bindings
                .values()
                .any(|binding| binding.exchange == exchange)
        {
            self.exchanges.remove(exchange);
        }
    }
}
