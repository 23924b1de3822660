//! Virtual hosts, which keep sets of exchanges and queues apart.

use std::sync::Arc;

use foldhash::HashMap;
use mq_proto::amqp::ReplyCode;

use super::connection::Outcome;
use super::refusal::Resource;
use super::{Answer, ChannelKey, Core, Dialect, ExchangeKey, QueueKey, Refusal, Token, VhostKey};
use crate::catalog::Change;

pub(super) struct Vhost {
    pub name: Arc<str>,
    /// Without the default exchange, which is no more than a look-up in `queues`.
    pub exchanges: HashMap<Box<[u8]>, ExchangeKey>,
    pub queues: HashMap<Box<[u8]>, QueueKey>,
    /// The channels that wait for direct replies, by address.
    pub requesters: HashMap<Box<[u8]>, ChannelKey>,
}

impl Vhost {
    pub(super) fn queue<'a>(&'a self, name: &'a str) -> Resource<'a> {
        Resource {
            kind: "queue",
            name,
            vhost: &self.name,
        }
    }

    pub(super) fn exchange<'a>(&'a self, name: &'a str) -> Resource<'a> {
        Resource {
            kind: "exchange",
            name,
            vhost: &self.name,
        }
    }
}

impl Core {
    pub(crate) fn check_vhost(&self, name: &str) -> Result<(), Refusal> {
        self.find_vhost(name).map(drop)
    }

    pub(super) fn find_vhost(&self, name: &str) -> Result<VhostKey, Refusal> {
        self.vhost_names
            .get(name)
            .copied()
            .ok_or_else(|| Refusal::not_allowed(format_args!("vhost {name} not found")))
    }

    pub(super) fn declare_vhost(&mut self, name: &str) -> Result<Outcome, Refusal> {
        if name.is_empty() {
            return Err(Refusal::precondition("a virtual host needs a name"));
        }
        if !self.vhost_names.contains_key(name) {
            self.record(Change::AddVhost(name.into()));
            let vhost = self.add_vhost(name.into());
            self.add_builtin_exchanges(vhost);
        }
        Ok(self.once_catalogued(Answer::Done, true))
    }

    pub(super) fn add_vhost(&mut self, name: Arc<str>) -> VhostKey {
        let key = self.vhosts.insert(Vhost {
            name: name.clone(),
            exchanges: HashMap::default(),
            queues: HashMap::default(),
            requesters: HashMap::default(),
        });
        self.vhost_names.insert(name, key);
        key
    }

    pub(super) fn delete_vhost(&mut self, name: &str) -> Outcome {
        if let Some((name, key)) = self.vhost_names.remove_entry(name) {
            let refusal = Refusal::new(
                ReplyCode::ConnectionForced,
                format_args!("vhost '{name}' is deleted"),
            );
            let channels: Vec<_> = self
                .channels
                .iter()
                .filter(|(_, channel)| channel.vhost == key)
                .map(|(key, _)| key)
                .collect();
            for channel in channels {
                match self
                    .channels
                    .get(channel)
                    .map(|channel| (channel.dialect, channel.connection))
                {
                    // An AMQP connection has no other virtual host.
                    Some((Dialect::Amqp, connection)) => {
                        self.abort(connection, Token::default(), refusal.clone())
                    }
                    Some((Dialect::Native, _)) => {
                        self.abort_channel(channel, Token::default(), refusal.clone())
                    }
                    None => {}
                }
            }
            std::mem::take(&mut self.vhosts[key].queues)
                .into_values()
                .for_each(|queue| self.remove_queue(queue));
            for exchange in self
                .vhosts
                .remove(key)
                .into_iter()
                .flat_map(|vhost| vhost.exchanges.into_values())
            {
                self.exchanges.remove(exchange);
            }
            self.record(Change::RemoveVhost(name));
        }
        self.once_catalogued(Answer::Done, true)
    }
}
