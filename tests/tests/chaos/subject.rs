//! The broker under test: its settings, its restarts, and what it says of itself.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use mq_client::Channel;
use mq_tests::{Broker, Cluster, Signal, TIMEOUT};
use tokio::task::spawn_blocking;

use crate::native::Native;
use crate::transport::{Mode, Transport};
use crate::world::World;

/// Small, like the sizes of the files, so that a light load brings checkpoints, spills and rewrites.
pub(crate) const STORE_MEMORY_BYTES: u64 = 1 << 20;
pub(crate) const LOG_FILE_BYTES: u64 = 1 << 20;

pub(crate) struct Addresses {
    amqp: String,
    native: String,
}

impl Addresses {
    pub(crate) fn of(&self, protocol: &str) -> &str {
        match protocol {
            crate::amqp::NAME => &self.amqp,
            _ => &self.native,
        }
    }
}

enum Nodes {
    One(Box<Broker>),
    /// The clients connect to the node of this index.
    Three(Box<Cluster>, usize),
}

pub(crate) struct Subject {
    nodes: Nodes,
    http_address: String,
}

impl Subject {
    pub(crate) async fn start(is_cluster: bool) -> Self {
        let memory = format!("--store-memory={STORE_MEMORY_BYTES}");
        let log = format!("--wal-file-size={LOG_FILE_BYTES}");
        let flags = [&memory, &log, "--queue-file-size=1MiB"];
        if is_cluster {
            return Self::following(Cluster::start(&flags).await.into()).await;
        }
        Self::listening(Broker::start_http_with(&flags).into())
    }

    fn listening(mut broker: Box<Broker>) -> Self {
        Self {
            http_address: broker.http_address(),
            nodes: Nodes::One(broker),
        }
    }

    async fn following(mut cluster: Box<Cluster>) -> Self {
        let [leader, follower, _] = cluster.roles().await;
        Self {
            http_address: cluster[leader].http_address(),
            nodes: Nodes::Three(cluster, follower),
        }
    }

    /// The node that the clients connect to.
    pub(crate) fn broker(&self) -> &Broker {
        match &self.nodes {
            Nodes::One(broker) => broker,
            Nodes::Three(cluster, node) => &cluster[*node],
        }
    }

    pub(crate) fn brokers(&self) -> Vec<&Broker> {
        match &self.nodes {
            Nodes::One(broker) => vec![broker],
            Nodes::Three(cluster, _) => (0..3).map(|node| &cluster[node]).collect(),
        }
    }

    pub(crate) fn addresses(&self) -> Addresses {
        Addresses {
            amqp: self.broker().address().into(),
            native: self.broker().native_address().into(),
        }
    }

    /// A channel that is connected directly, without a proxy.
    pub(crate) async fn channel(&self) -> Channel {
        let transport = Native::open(self.broker().native_address(), Mode::Confirms);
        transport.await.unwrap().channel
    }

    pub(crate) fn stop(&mut self) {
        match &mut self.nodes {
            Nodes::One(broker) => broker.stop(Signal::TERM),
            Nodes::Three(cluster, _) => (0..3).for_each(|node| cluster.stop(node, Signal::TERM)),
        }
        self.brokers().into_iter().for_each(assert_clean_log);
    }

    /// Restarts the node that has the core. In a cluster, the other follower is killed first.
    pub(crate) async fn restart(self, signal: Signal, world: &World) -> Self {
        let mut addresses = world.addresses.write().await;
        world.run.set(world.run.get() + 1);
        // On another thread, so that the clients are at work while it stops.
        let subject = match self.nodes {
            Nodes::One(mut broker) => {
                let restart = spawn_blocking(move || {
                    broker.stop(signal);
                    assert_clean_log(&broker);
                    broker.start_on_new_ports();
                    Self::listening(broker)
                });
                restart.await.expect("the broker restarts")
            }
            Nodes::Three(mut cluster, follower) => {
                let [leader, ..] = cluster.roles().await;
                assert_ne!(leader, follower, "there was a needless election");
                let restart = spawn_blocking(move || {
                    for (node, signal) in [(3 - leader - follower, Signal::KILL), (leader, signal)]
                    {
                        cluster.stop(node, signal);
                        assert_clean_log(&cluster[node]);
                        cluster.start_again(node);
                    }
                    cluster
                });
                Self::following(restart.await.expect("the nodes restart")).await
            }
        };
        *addresses = subject.addresses();
        subject
    }

    pub(crate) fn metrics(&self) -> Metrics {
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .timeout_global(Some(TIMEOUT));
        let login = format!("Basic {}", BASE64_STANDARD.encode("guest:guest"));
        let request = (config.build().new_agent())
            .get(format!("http://{}/metrics", self.http_address))
            .header("authorization", login);
        Metrics(request.call().unwrap().body_mut().read_to_string().unwrap())
    }
}

/// A task can panic and leave the process running.
fn assert_clean_log(broker: &Broker) {
    let log = broker.log();
    let is_clean = !log.contains("ERROR") && !log.contains("panicked");
    assert!(is_clean, "the broker has logged an error");
}

/// The metrics of all queues and connections at one instant.
pub(crate) struct Metrics(String);

impl Metrics {
    /// The lines of the metric `name`, each with its value. There must be some.
    pub(crate) fn series(&self, name: &str) -> Vec<(&str, u64)> {
        let series: Vec<_> = (self.0.lines())
            .filter(|line| line.split(['{', ' ']).next() == Some(name))
            .map(|line| (line, line.rsplit(' ').next().unwrap()))
            .map(|(line, value)| (line, value.parse::<f64>().unwrap() as u64))
            .collect();
        assert!(!series.is_empty(), "there is no metric {name}");
        series
    }

    pub(crate) fn total(&self, name: &str) -> u64 {
        self.series(name).iter().map(|(_, value)| value).sum()
    }
}
