//! Virtual hosts, which keep sets of exchanges and queues apart.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use crate::catalog::Change;
use crate::core::api::{
    BrokerError, ChannelKey, ExchangeKey, QueueKey, Resource, Result, VhostKey, check_name,
};
use crate::core::definitions::{
    Action, BUILTIN, Definitions, ExchangeSpec, Permission, Policy, generated_name,
};
use crate::core::step::{Context, Work};
use crate::definitions::VhostDefinition;

/// The start of every direct-reply address.
pub(crate) const REPLY_ADDRESS_PREFIX: &str = "amq.rabbitmq.reply-to.";

#[derive(Default)]
pub(crate) struct Vhost {
    pub name: Arc<str>,
    pub default_queue_type: Option<Arc<str>>,
    /// Without the default exchange, which is no more than a look-up in `queues`.
    pub exchanges: HashMap<Box<[u8]>, ExchangeKey>,
    pub queues: HashMap<Box<[u8]>, QueueKey>,
    /// The queues in which delayed exchanges keep their messages.
    pub(super) delay_queues: HashMap<Arc<str>, QueueKey>,
    /// The queues that have been deleted, and not freed yet.
    pub(super) deleting: HashMap<Arc<str>, QueueKey>,
    /// The channels that wait for direct replies, by address.
    requesters: HashMap<Box<[u8]>, ChannelKey>,
    /// By user.
    pub permissions: BTreeMap<Arc<str>, Arc<Permission>>,
    pub policies: BTreeMap<Arc<str>, Policy>,
    /// A copy of that limit, which each publish needs.
    pub max_stored_bytes: Option<u64>,
    /// Clients no longer find the virtual host. Its name stays taken until all its contents are deleted.
    pub is_deleted: bool,
}

impl Vhost {
    /// The channel whose direct-reply address is this key of the default exchange.
    #[inline]
    pub(crate) fn requester(&self, key: &[u8]) -> Option<ChannelKey> {
        key.starts_with(REPLY_ADDRESS_PREFIX.as_bytes())
            .then(|| self.requesters.get(key).copied())?
    }

    /// With the delay queues.
    pub(crate) fn queue_keys(&self) -> impl Iterator<Item = QueueKey> {
        self.queues
            .values()
            .chain(self.delay_queues.values())
            .copied()
    }

    pub(crate) fn require_queue(&self, name: &str) -> Result<QueueKey> {
        let key = self.queues.get(name.as_bytes()).copied();
        key.ok_or_else(|| BrokerError::not_found(self.queue(name)))
    }

    pub(crate) fn queue<'a>(&'a self, name: &'a str) -> Resource<'a> {
        Resource::new("queue", name, &self.name)
    }

    pub(crate) fn exchange<'a>(&'a self, name: &'a str) -> Resource<'a> {
        Resource::new("exchange", name, &self.name)
    }
}

pub(super) fn check(vhost: &VhostDefinition) -> Result {
    check_name("a virtual host", &vhost.name)?;
    match vhost.default_queue_type.as_deref() {
        // The last two are how RabbitMQ and its tools write none.
        None | Some("classic" | "quorum" | "undefined" | "") => Ok(()),
        Some(other) => Err(BrokerError::precondition(format_args!(
            "vhost '{}': the default queue type '{other}' is not supported",
            vhost.name
        ))),
    }
}

impl Definitions {
    pub(crate) fn vhost(&self, key: VhostKey) -> &Vhost {
        &self.vhosts[key]
    }

    pub(crate) fn get_vhost(&self, key: VhostKey) -> Option<&Vhost> {
        self.vhosts.get(key)
    }

    /// Includes those that are being deleted.
    pub(crate) fn vhost_keys(&self) -> impl Iterator<Item = VhostKey> {
        self.vhosts.keys()
    }

    /// Gives a channel a new direct-reply address.
    pub(crate) fn add_requester(&mut self, vhost: VhostKey, channel: ChannelKey) -> Arc<str> {
        let address = generated_name(REPLY_ADDRESS_PREFIX);
        let requesters = &mut self.vhosts[vhost].requesters;
        requesters.insert(address.as_bytes().into(), channel);
        address
    }

    pub(crate) fn remove_requester(&mut self, vhost: VhostKey, address: &str) {
        if let Some(vhost) = self.vhosts.get_mut(vhost) {
            vhost.requesters.remove(address.as_bytes());
        }
    }

    /// Like [`require_vhost`](Self::require_vhost), with the error for a client that opens a connection.
    pub(super) fn find_vhost(&self, name: &str) -> Result<VhostKey> {
        self.require_vhost(name)
            .map_err(|_| BrokerError::not_allowed(format_args!("vhost {name} not found")))
    }

    pub(super) fn vhost_named(&self, name: &str) -> Option<&Vhost> {
        Some(&self.vhosts[self.require_vhost(name).ok()?])
    }

    pub(crate) fn has_vhost(&self, name: &str) -> bool {
        self.require_vhost(name).is_ok()
    }

    pub(crate) fn is_deleting_vhost(&self, name: &str) -> bool {
        let key = self.vhost_names.get(name);
        key.is_some_and(|&key| self.vhosts[key].is_deleted)
    }

    pub(crate) fn require_vhost(&self, name: &str) -> Result<VhostKey> {
        self.vhost_names
            .get(name)
            .copied()
            .filter(|&key| !self.vhosts[key].is_deleted)
            .ok_or_else(|| BrokerError::not_found(format_args!("vhost '{name}'")))
    }

    /// Adds or changes a virtual host. A stored user who creates one gets all permissions in it.
    pub(crate) fn put_vhost(
        &mut self,
        vhost: &VhostDefinition,
        user: Option<Arc<str>>,
        cx: &mut Context,
    ) -> Result {
        check(vhost)?;
        if !self.has_vhost(&vhost.name) {
            self.allow_exchanges(BUILTIN.len(), cx)?;
        }
        if self.store_vhost(vhost.clone(), cx)
            && let Some(user) = user
        {
            self.permit_everything(user, vhost.name.clone(), cx)?;
        }
        Ok(())
    }

    /// Adds or changes a virtual host that has been checked, and returns whether it is new.
    pub(super) fn store_vhost(&mut self, vhost: VhostDefinition, cx: &mut Context) -> bool {
        let existing = self.vhost_names.get(&vhost.name).copied();
        match existing {
            Some(_) if vhost.default_queue_type.is_none() => {}
            Some(key) => {
                self.vhosts[key].default_queue_type = vhost.default_queue_type.clone();
                cx.record(Change::PutVhost(vhost));
            }
            None => {
                cx.record(Change::PutVhost(vhost.clone()));
                let key = self.add_vhost(vhost);
                for (name, kind) in BUILTIN {
                    self.create_exchange(key, name.into(), ExchangeSpec::builtin(kind), cx);
                }
            }
        }
        existing.is_none()
    }

    pub(super) fn add_vhost(&mut self, vhost: VhostDefinition) -> VhostKey {
        let key = self.vhosts.insert(Vhost {
            name: vhost.name.clone(),
            default_queue_type: vhost.default_queue_type,
            ..Vhost::default()
        });
        self.vhost_names.insert(vhost.name, key);
        key
    }

    /// Hides a virtual host from clients, and returns it if it existed.
    pub(crate) fn start_vhost_deletion(&mut self, name: &str) -> Option<VhostKey> {
        let key = self.require_vhost(name).ok()?;
        self.vhosts[key].is_deleted = true;
        Some(key)
    }

    /// All exchanges of a virtual host but the built-in ones.
    pub(crate) fn declared_exchanges(&self, vhost: VhostKey) -> Vec<ExchangeKey> {
        let is_builtin = |name: &[u8]| BUILTIN.iter().any(|(one, _)| one.as_bytes() == name);
        let all = self.vhosts[vhost].exchanges.iter();
        all.filter_map(|(name, &key)| (!is_builtin(name)).then_some(key))
            .collect()
    }

    /// All queues of a virtual host, with its delay queues and those that are deleted but not freed.
    pub(crate) fn all_queues(&self, vhost: VhostKey, work: &Work) -> Vec<QueueKey> {
        work.add(self.queues.len() as u64 / 4);
        let queues = self.queues.iter().filter(|(_, queue)| queue.vhost == vhost);
        queues.map(|(key, _)| key).collect()
    }

    /// Removes a virtual host that holds only its built-in exchanges. A crash during the deletion leaves
    /// a usable virtual host, since those exchanges go in the same transaction as it does.
    pub(crate) fn finish_vhost_deletion(&mut self, key: VhostKey, cx: &mut Context) {
        let Some(vhost) = self.vhosts.remove(key) else {
            return;
        };
        let builtin = vhost.exchanges.values();
        let builtin: Vec<_> = builtin.map(|&one| self.exchanges.remove(one)).collect();
        self.vhost_names.remove(&vhost.name);
        self.parameters.retain(|key, _| key.vhost != vhost.name);
        self.shovels_changed = true;
        cx.record(Change::RemoveVhost(vhost.name.clone()));
        self.actions
            .push(Action::Discard(Box::new((vhost, builtin))));
    }
}
