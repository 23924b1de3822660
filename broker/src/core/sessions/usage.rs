//! Counts connections and channels against the limits of their users and virtual hosts.
//!
//! A connection counts for a virtual host from its first use of it until the connection ends.

use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;

use super::Sessions;
use crate::core::api::{BrokerError, Client, ConnectionKey, Result, VhostKey};
use crate::core::definitions::Definitions;
use crate::core::definitions::parameter::{MAX_CHANNELS, MAX_CONNECTIONS};

#[derive(Default)]
pub(super) struct Usage {
    connections_of: Counts<Arc<str>>,
    channels_of: Counts<Arc<str>>,
    connections_in: Counts<VhostKey>,
    /// How many have been opened, and how many closed.
    connections: [u64; 2],
    channels: [u64; 2],
}

/// It holds no zeroes.
#[derive(Default)]
struct Counts<K>(HashMap<K, u64>);

impl<K: Eq + Hash> Counts<K> {
    fn add(&mut self, key: K) {
        *self.0.entry(key).or_default() += 1;
    }

    fn remove(&mut self, key: K) {
        if let Entry::Occupied(mut count) = self.0.entry(key) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    /// The limit, if the count has reached it.
    fn reached(&self, key: &K, limit: Option<u64>) -> Option<u64> {
        limit.filter(|&limit| self.0.get(key).copied().unwrap_or(0) >= limit)
    }
}

impl Sessions {
    /// How many connections have been opened and closed, and how many channels.
    pub(crate) fn churn(&self) -> [[u64; 2]; 2] {
        [self.usage.connections, self.usage.channels]
    }
    /// Fails if a client may not connect. Returns the virtual host that it is tied to.
    pub(crate) fn admit(
        &self,
        client: &Client,
        definitions: &Definitions,
    ) -> Result<Option<VhostKey>> {
        let enter = |name| definitions.require_permission(client.principal(), name);
        let vhost = client
            .vhost
            .as_deref()
            .map(enter)
            .transpose()?
            .map(|(key, _)| key);
        if !client.is_limited() {
            return Ok(vhost);
        }
        let user = &client.user;
        let limit = definitions.user_limit(user, MAX_CONNECTIONS);
        if let Some(limit) = self.usage.connections_of.reached(user, limit) {
            return Err(BrokerError::not_allowed(format_args!(
                "connection refused for user '{user}': user connection limit ({limit}) is reached"
            )));
        }
        vhost.map_or(Ok(()), |vhost| self.allow_entry(user, vhost, definitions))?;
        Ok(vhost)
    }

    fn allow_entry(&self, user: &str, key: VhostKey, definitions: &Definitions) -> Result {
        let vhost = &definitions.vhost(key).name;
        let limit = definitions.vhost_limit(vhost, MAX_CONNECTIONS);
        self.usage.connections_in.reached(&key, limit).map_or(Ok(()), |limit| {
            Err(BrokerError::not_allowed(format_args!(
                "access to vhost '{vhost}' refused for user '{user}': connection limit ({limit}) is reached"
            )))
        })
    }

    /// Counts a connection that has been admitted.
    pub(super) fn count_connection(&mut self, key: ConnectionKey, vhost: Option<VhostKey>) {
        let connection = &mut self.connections[key];
        if connection.client.is_limited() {
            connection.counted_in = Some(Vec::from_iter(vhost));
            self.usage.connections[0] += 1;
            self.usage
                .connections_of
                .add(connection.client.user.clone());
            vhost
                .into_iter()
                .for_each(|vhost| self.usage.connections_in.add(vhost));
        }
    }

    /// Counts a new channel, unless it would be one too many.
    pub(super) fn count_channel(
        &mut self,
        key: ConnectionKey,
        vhost: VhostKey,
        definitions: &Definitions,
    ) -> Result {
        let connection = &self.connections[key];
        let Some(entered) = &connection.counted_in else {
            return Ok(());
        };
        let user = connection.client.user.clone();
        let limit = definitions.user_limit(&user, MAX_CHANNELS);
        if let Some(limit) = self.usage.channels_of.reached(&user, limit) {
            return Err(BrokerError::not_allowed(format_args!(
                "number of channels opened for user '{user}' has reached the maximum allowed user limit of ({limit})"
            )));
        }
        if !entered.contains(&vhost) {
            self.allow_entry(&user, vhost, definitions)?;
            self.usage.connections_in.add(vhost);
            self.connections[key]
                .counted_in
                .get_or_insert_default()
                .push(vhost);
        }
        self.usage.channels[0] += 1;
        self.usage.channels_of.add(user);
        Ok(())
    }

    pub(super) fn uncount_channel(&mut self, key: ConnectionKey) {
        let connection = &self.connections[key];
        if connection.counted_in.is_some() {
            self.usage.channels[1] += 1;
            self.usage
                .channels_of
                .remove(connection.client.user.clone());
        }
    }

    /// Its channels must have ended.
    pub(super) fn uncount_connection(&mut self, key: ConnectionKey) {
        let connection = &mut self.connections[key];
        if let Some(entered) = connection.counted_in.take() {
            self.usage.connections[1] += 1;
            self.usage
                .connections_of
                .remove(connection.client.user.clone());
            entered
                .into_iter()
                .for_each(|vhost| self.usage.connections_in.remove(vhost));
        }
    }
}
