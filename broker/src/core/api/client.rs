//! Who is at the other end of a connection.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use mq_proto::amqp::{SHORT_STR_MAX, Table};

use super::request::Dialect;

/// The two ends of a socket.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Peer {
    pub remote: SocketAddr,
    pub local: SocketAddr,
    pub tls: bool,
    /// A follower passes its bytes on to this node.
    pub is_relayed: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Client {
    pub dialect: Dialect,
    pub user: Arc<str>,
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
        let address = ([127, 0, 0, 1], 1).into();
        Self {
            dialect,
            user: user.into(),
            peer: Peer {
                remote: address,
                local: address,
                tls: false,
                is_relayed: false,
            },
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
