//! A simulated network of byte streams, with delays, partitions and resets, and each node's platform.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf, duplex, split};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::NODES;
use crate::cluster::link::{Link, Stream};
use crate::cluster::platform::Platform;
use crate::cluster::wire::{VERSIONS, Versions};

const BUFFER_BYTES: usize = 16 << 10;
/// How soon bytes that were dropped are sent again.
const RETRANSMIT: Duration = Duration::from_millis(40);

impl Stream for DuplexStream {}

pub(super) struct Network {
    pub random: Rng,
    /// Whether the first node's packets to the second are dropped.
    pub drops: [[bool; NODES]; NODES],
    pub is_powered: [bool; NODES],
    pub max_delay_ms: u64,
    pub listeners: [Option<mpsc::UnboundedSender<Link>>; NODES],
    pub skew_ms: [u64; NODES],
    /// How often each node has moved. Its host name is its index, and its address is `INDEX.MOVES`.
    pub moves: [usize; NODES],
    /// What the release on each machine speaks.
    pub versions: [Versions; NODES],
    started: Instant,
    links: Vec<JoinHandle<()>>,
}

impl Network {
    pub(super) fn new(random: Rng) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self {
            random,
            drops: Default::default(),
            is_powered: [true; NODES],
            max_delay_ms: 1,
            listeners: Default::default(),
            skew_ms: Default::default(),
            moves: Default::default(),
            versions: [VERSIONS; NODES],
            started: Instant::now(),
            links: Vec::new(),
        }))
    }

    pub(super) fn clock_ms(&self, node: usize) -> u64 {
        1_800_000_000_000 + self.started.elapsed().as_millis() as u64 + self.skew_ms[node]
    }

    /// Ends about half of the links.
    pub(super) fn reset_links(&mut self) {
        self.links.retain(|link| !link.is_finished());
        self.links
            .iter()
            .filter(|_| self.random.bool())
            .for_each(JoinHandle::abort);
    }
}

/// Waits for as long as a packet takes.
async fn travel(network: &Mutex<Network>, from: usize, to: usize) {
    let delay_ms = {
        let network = &mut *network.lock();
        network.random.u64(..=network.max_delay_ms)
    };
    if delay_ms > 0 {
        sleep(Duration::from_millis(delay_ms)).await;
    }
    let is_dropped = |network: &Network| {
        network.drops[from][to] || !network.is_powered[from] || !network.is_powered[to]
    };
    while is_dropped(&network.lock()) {
        sleep(RETRANSMIT).await;
    }
}

async fn carry(
    network: &Mutex<Network>,
    (from, to): (usize, usize),
    mut input: ReadHalf<DuplexStream>,
    mut output: WriteHalf<DuplexStream>,
) {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    loop {
        buffer.clear();
        _ = input.read_buf(&mut buffer).await;
        travel(network, from, to).await;
        if buffer.is_empty() || output.write_all(&buffer).await.is_err() {
            return;
        }
    }
}

type Work = Box<dyn FnOnce() + Send>;

/// One run of one node.
pub(super) struct Machine {
    pub network: Arc<Mutex<Network>>,
    pub node: usize,
    /// The work that waits for the disk; `None` once the process has ended.
    pub blocked: Mutex<Option<VecDeque<Work>>>,
}

impl Platform for Machine {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Link>> {
        Box::pin(async move {
            let (to, moves) = address.split_once('.').unwrap_or((address, ""));
            let (from, to): (_, usize) = (self.node, to.parse().unwrap());
            travel(&self.network, from, to).await;
            travel(&self.network, to, from).await;
            if moves
                .parse()
                .is_ok_and(|moves: usize| moves != self.network.lock().moves[to])
            {
                return std::future::pending().await;
            }
            let mut network = self.network.lock();
            let listener = network.listeners[to]
                .as_ref()
                .filter(|_| self.blocked.lock().is_some());
            let [(near, near_wire), (far, far_wire)] = [(); 2].map(|()| duplex(BUFFER_BYTES));
            let accepted = listener.and_then(|listener| listener.send(Box::new(far)).ok());
            accepted.ok_or(ErrorKind::ConnectionRefused)?;
            let shared = self.network.clone();
            network.links.push(tokio::spawn(async move {
                let [(near_input, near_output), (far_input, far_output)] =
                    [near_wire, far_wire].map(split);
                tokio::select! {
                    biased;
                    () = carry(&shared, (from, to), near_input, far_output) => {}
                    () = carry(&shared, (to, from), far_input, near_output) => {}
                }
            }));
            Ok(Box::new(near) as Link)
        })
    }

    fn resolve<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Vec<String>>> {
        let moves = self.network.lock().moves[address.parse::<usize>().unwrap()];
        Box::pin(async move { Ok(vec![format!("{address}.{moves}")]) })
    }

    fn versions(&self) -> Versions {
        self.network.lock().versions[self.node]
    }

    fn spawn_blocking(&self, work: Work) {
        if let Some(blocked) = &mut *self.blocked.lock() {
            blocked.push_back(work);
        }
    }

    fn clock_ms(&self) -> u64 {
        self.network.lock().clock_ms(self.node)
    }

    fn random_id(&self) -> u64 {
        self.network.lock().random.u64(1..)
    }
}
