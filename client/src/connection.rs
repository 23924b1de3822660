//! The handle of a connection.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use mq_proto::native::{DeclareVhost, DeleteVhost, Request, UpdateSecret, check_name};
use tokio::sync::watch;

use crate::shared::{self, Shared};
use crate::{Channel, Options, Result};

/// A connection to a broker, which reconnects automatically when it is lost.
///
/// Clones share it. It closes when the last clone, channel, consumer and delivery are dropped, but
/// a program that is about to exit should await [`close`](Self::close).
#[derive(Clone)]
pub struct Connection(Arc<Handle>);

struct Handle {
    shared: Arc<Shared>,
    ended: watch::Receiver<Option<Result<()>>>,
}

/// What a connection is doing.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// The connection is ready for requests.
    Connected,
    /// The broker takes no publishes for now, for this reason.
    Blocked(String),
    /// The connection was lost for this reason, and the client is reconnecting.
    Reconnecting(String),
    /// The connection is closed permanently.
    Closed,
}

impl Connection {
    /// Connects with the default settings. See [`Options::new`] for the URL.
    pub async fn open(url: &str) -> Result<Self> {
        Options::new(url)?.connect().await
    }

    pub(crate) async fn start(options: Options) -> Result<Self> {
        let (shared, ended) = shared::start(options).await?;
        Ok(Self(Arc::new(Handle { shared, ended })))
    }

    /// Opens a channel in the URL's virtual host.
    pub async fn channel(&self) -> Result<Channel> {
        self.channel_in(&self.shared().options.vhost).await
    }

    /// Opens a channel in any virtual host.
    pub async fn channel_in(&self, vhost: &str) -> Result<Channel> {
        Channel::open(self.clone(), vhost).await
    }

    /// Creates a virtual host, unless it exists. For administrators.
    pub async fn declare_vhost(&self, name: &str) -> Result<()> {
        let request = DeclareVhost {
            name: name.into(),
            ..Default::default()
        };
        self.administer(name, request.into()).await
    }

    /// Deletes a virtual host and everything in it. For administrators.
    pub async fn delete_vhost(&self, name: &str) -> Result<()> {
        let request = DeleteVhost {
            name: name.into(),
            ..Default::default()
        };
        self.administer(name, request.into()).await
    }

    async fn administer(&self, vhost: &str, request: Request) -> Result<()> {
        check_name("virtual host name", vhost)?;
        self.shared().call(0, request, Duration::ZERO).await?;
        Ok(())
    }

    /// Replaces the token that the connection has logged in with, for reconnects too. Call it before the
    /// old one expires. A token that is not valid closes the connection.
    pub async fn update_secret(&self, token: &str) -> Result<()> {
        self.shared().set_secret(token);
        let request = UpdateSecret {
            secret: token.into(),
            ..Default::default()
        };
        self.shared()
            .call(0, request.into(), Duration::ZERO)
            .await?;
        Ok(())
    }

    /// What the connection is doing now, for health checks.
    pub fn status(&self) -> Status {
        self.shared().update(|state| state.status())
    }

    /// Whether the node that it was last connected to is a follower, which relays it to the leader.
    pub fn is_relayed(&self) -> bool {
        self.shared().update(|state| state.is_relayed())
    }

    /// Sends what is buffered, waits until the broker has the acks on disk, and closes the
    /// connection for all its handles. Fails if the broker could not confirm that.
    pub async fn close(&self) -> Result<()> {
        self.shared().close();
        let mut ended = self.0.ended.clone();
        let outcome = ended.wait_for(Option::is_some).await;
        let outcome = outcome.ok().and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| Err(shared::runtime_stopped()))
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.0.shared
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.shared.close();
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let addresses = self.shared().options.addresses();
        f.debug_tuple("Connection").field(&addresses).finish()
    }
}
