//! Who serves a client: this node's core, if it has one, or else the leader's.

use std::sync::Arc;
use std::time::Duration;

use mq_proto::amqp::ReplyCode;
use tokio::sync::{SetOnce, watch};
use tokio::time::{sleep, timeout};

use crate::Protocol;
use crate::cluster::{Cluster, Relay};
use crate::core::{BrokerError, Peer};
use crate::driver::Driver;

/// How long a client waits for a leader, before it is refused.
const LEADER_WAIT: Duration = Duration::from_secs(5);

/// How much longer it waits while there is a leader, since many clients may be ahead of it.
const RELAY_WAIT: Duration = Duration::from_secs(25);

/// The core that serves clients on this node, with its HTTP API.
pub(crate) struct Service<Api> {
    driver: Arc<Driver>,
    api: Api,
    withdrawn: SetOnce<()>,
}

pub(crate) enum Route<Api> {
    Local(Arc<Service<Api>>),
    Leader(Relay),
}

pub(crate) struct Upstream<Api> {
    cluster: Option<Arc<Cluster>>,
    service: watch::Sender<Option<Arc<Service<Api>>>>,
}

impl<Api> Service<Api> {
    pub(crate) fn driver(&self) -> &Arc<Driver> {
        &self.driver
    }

    pub(crate) fn api(&self) -> &Api {
        &self.api
    }

    /// Its connections must be closed then, without a word.
    pub(crate) async fn withdrawn(&self) {
        self.withdrawn.wait().await;
    }
}

impl<Api> Upstream<Api> {
    pub(crate) fn new(cluster: Option<Arc<Cluster>>) -> Self {
        Self {
            cluster,
            service: watch::Sender::default(),
        }
    }

    pub(crate) fn cluster(&self) -> Option<&Arc<Cluster>> {
        self.cluster.as_ref()
    }

    pub(crate) fn local(&self) -> Option<Arc<Service<Api>>> {
        self.service.borrow().clone()
    }

    pub(crate) fn offer(&self, driver: Arc<Driver>, api: Api) {
        let service = Service {
            driver,
            api,
            withdrawn: SetOnce::new(),
        };
        self.service.send_replace(Some(service.into()));
    }

    pub(crate) fn withdraw(&self) {
        if let Some(service) = self.service.send_replace(None) {
            _ = service.withdrawn.set(());
        }
    }

    /// Waits a while for a leader. A client is relayed only once.
    pub(crate) async fn route(
        &self,
        protocol: Protocol,
        peer: &Peer,
    ) -> Result<Route<Api>, BrokerError> {
        let refusal = |reason: String| BrokerError::new(ReplyCode::ConnectionForced, reason);
        let Some(cluster) = self.cluster.as_ref().filter(|_| !peer.is_relayed) else {
            let service = self
                .local()
                .ok_or_else(|| refusal("the leader has changed".into()))?;
            return Ok(Route::Local(service));
        };
        let mut services = self.service.subscribe();
        let local = async {
            loop {
                if let Some(service) = services.borrow_and_update().clone() {
                    return service;
                }
                _ = services.changed().await;
            }
        };
        // Whoever sees a node take clients may conclude that it is safe to stop or wipe the next one.
        // Operators need HTTP all along.
        let relay = async {
            if !protocol.is_http() {
                cluster.joined().await;
            }
            cluster.relay(protocol, peer).await
        };
        let patience = async {
            sleep(LEADER_WAIT).await;
            if protocol.is_http() || cluster.has_joined() {
                _ = timeout(RELAY_WAIT, cluster.leader_lost()).await;
            }
        };
        tokio::select! {
            biased;
            service = local => Ok(Route::Local(service)),
            relay = relay => Ok(Route::Leader(relay)),
            () = patience => Err(refusal(cluster.outage())),
        }
    }
}
