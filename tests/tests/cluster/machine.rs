//! A node whose ports stay, and whose settings may change from one start to the next.

use std::process::ExitStatus;

use mq_client::{Channel, Connection, Message, Queue};
use mq_tests::operator::Operator;
use mq_tests::{Cluster, Process, Signal, eventually};
use tempfile::TempDir;

use crate::fixture::is_ok;

pub(crate) struct Machine {
    process: Option<Process>,
    pub directory: TempDir,
    pub name: &'static str,
    /// As in `--peers`.
    pub entry: String,
    pub native: String,
    pub http: String,
}

impl Machine {
    pub(crate) fn new(name: &'static str) -> Self {
        let [peer, native, http] = Cluster::free_addresses();
        Self {
            process: None,
            directory: TempDir::new().unwrap(),
            name,
            entry: format!("{name}={peer}"),
            native,
            http,
        }
    }

    /// With no `peers`, it is a single broker.
    pub(crate) fn spawn(&mut self, peers: &str) {
        let cluster = ["--node", self.name, "--peers", peers];
        self.process = Some(Process::spawn_as(|command| {
            command
                .args([
                    "--amqp=off",
                    "--native",
                    &self.native,
                    "--http",
                    &self.http,
                    "--data-dir",
                ])
                .arg(self.directory.path())
                .args(cluster.iter().filter(|_| !peers.is_empty()))
                .env("MQ_CLUSTER_SECRET", "long enough to be a secret")
        }));
    }

    /// Also waits until it listens.
    pub(crate) fn start(&mut self, peers: &str) {
        self.spawn(peers);
        self.process().address_of("http");
    }

    pub(crate) fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("it has been started")
    }

    pub(crate) fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.process().stop(signal)
    }

    pub(crate) async fn await_ready(&self) {
        let what = format!("node {} is ready", self.name);
        eventually(&what, async || is_ok(&self.http, "/readyz")).await;
    }

    pub(crate) fn operator(&self) -> Operator {
        Operator::at(&self.http)
    }

    pub(crate) async fn channel(&self) -> Channel {
        let connection = Connection::open(&format!("mq://{}", self.native)).await;
        connection.unwrap().channel().await.unwrap()
    }

    /// Puts a message into the queue `jobs`, and returns how many it held before.
    pub(crate) async fn add_job(&self, body: &[u8]) -> u64 {
        let channel = self.channel().await;
        let jobs = channel.declare_queue(Queue::durable("jobs")).await.unwrap();
        channel.send(Message::new("jobs", body)).await.unwrap();
        jobs.messages
    }
}

pub(crate) fn join<'a>(
    machines: impl IntoIterator<Item = &'a Machine>,
    field: fn(&Machine) -> &str,
) -> String {
    Vec::from_iter(machines.into_iter().map(field)).join(",")
}

pub(crate) fn peers<'a>(machines: impl IntoIterator<Item = &'a Machine>) -> String {
    join(machines, |machine| &machine.entry)
}

/// A running cluster of `a`, `b` and `c`, with its `peers`.
pub(crate) async fn three() -> ([Machine; 3], String) {
    let mut machines = ["a", "b", "c"].map(Machine::new);
    let peers = peers(&machines);
    machines
        .iter_mut()
        .for_each(|machine| machine.start(&peers));
    for machine in &machines {
        machine.await_ready().await;
    }
    (machines, peers)
}
