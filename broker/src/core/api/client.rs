//! Who is at the other end of a connection.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use mq_proto::amqp::{SHORT_STR_MAX, Table};

use super::request::Dialect;
use crate::definitions::{Grant, Principal};

/// The two ends of a socket.
#[derive(Clone, Debug)]
pub(crate) struct Peer {
    pub remote: SocketAddr,
    pub local: SocketAddr,
    pub tls: bool,
    /// The user whom the client's verified certificate names.
    pub certified: Option<Arc<str>>,
    /// A follower passes its bytes on to this node.
    pub is_relayed: bool,
}

impl Peer {
    /// For what the broker does by itself.
    pub(crate) fn internal() -> Self {
        let address = ([127, 0, 0, 1], 0).into();
        Self {
            remote: address,
            local: address,
            tls: false,
            certified: None,
            is_relayed: false,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Client {
    pub dialect: Dialect,
    pub user: Arc<str>,
    /// Set if its rights are not those of a stored user.
    pub grant: Option<Arc<Grant>>,
    pub peer: Peer,
    /// The virtual host, if the connection has only one.
    pub vhost: Option<Arc<str>>,
    pub max_channels: u16,
    pub heartbeat: Option<Duration>,
    /// What it says about itself.
    pub properties: Table,
}

/// Who has done something. It is small, so that it can be kept after its connection has ended.
#[derive(Debug)]
pub(crate) struct Identity {
    /// The connection's name.
    pub connection: Arc<str>,
    pub user: Arc<str>,
    pub host: IpAddr,
    pub dialect: Dialect,
    /// See [`Client::name`].
    pub client: Box<str>,
}

impl Client {
    pub(crate) fn principal(&self) -> Principal<'_> {
        Principal {
            name: &self.user,
            grant: self.grant.as_ref(),
        }
    }

    /// When its token expires, in milliseconds since the epoch.
    pub(crate) fn expires(&self) -> Option<u64> {
        self.grant.as_ref()?.expires()
    }

    /// Whether it counts against the limits of its user and its virtual hosts.
    pub(crate) fn is_limited(&self) -> bool {
        self.is_listed() && (self.grant.is_none() || self.expires().is_some())
    }
    /// What the client calls this connection, or else itself. It may be empty.
    pub(crate) fn name(&self) -> &str {
        let text = |field| {
            self.properties
                .get(field)?
                .as_str()
                .filter(|text| !text.is_empty())
        };
        let name = text("connection_name")
            .or(text("product"))
            .unwrap_or_default();
        &name[..name.floor_char_boundary(SHORT_STR_MAX)]
    }

    pub(crate) fn identity(&self) -> Identity {
        Identity {
            connection: format!("{} -> {}", self.peer.remote, self.peer.local).into(),
            user: self.user.clone(),
            host: self.peer.remote.ip(),
            dialect: self.dialect,
            client: self.name().into(),
        }
    }

    #[cfg(test)]
    pub(crate) fn for_test(dialect: Dialect, user: &str) -> Self {
        Self {
            dialect,
            user: user.into(),
            grant: None,
            peer: Peer::internal(),
            vhost: None,
            max_channels: 1,
            heartbeat: None,
            properties: Table::new(),
        }
    }

    /// Whether operators see it as a connection.
    pub(crate) fn is_listed(&self) -> bool {
        self.dialect != Dialect::Http
    }
}
