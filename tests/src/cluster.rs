//! Three brokers on loopback that form a cluster.

use std::net::TcpListener;
use std::ops::{Index, IndexMut};

use crate::{Broker, Signal, eventually};

pub(crate) const SECRET: &str = "the secret of a test's cluster";

/// The nodes `a`, `b` and `c`, which are indexed by 0, 1 and 2. Each has all three plain listeners.
pub struct Cluster {
    nodes: [Broker; 3],
    addresses: [String; 3],
    is_running: [bool; 3],
}

impl Cluster {
    /// Starts the nodes with these further flags, and waits until all follow one leader.
    pub async fn start(flags: &[&str]) -> Self {
        let addresses = Self::free_addresses();
        let peers = Self::peers_flag(&addresses);
        let start = |name| Broker::start_http_with(&[&["--node", name, &peers], flags].concat());
        let cluster = Self {
            nodes: ["a", "b", "c"].map(start),
            addresses,
            is_running: [true; 3],
        };
        for node in cluster.roles().await.into_iter().skip(1) {
            cluster.await_log(node, "installed a snapshot").await;
        }
        cluster
    }

    /// The ports are below the range that the kernel hands out, so that a node finds its own still
    /// free when it restarts.
    pub fn free_addresses() -> [String; 3] {
        let candidates =
            std::iter::repeat_with(|| format!("127.0.0.1:{}", fastrand::u16(10_000..32_000)));
        let mut listeners =
            candidates.filter_map(|address| Some((TcpListener::bind(&address).ok()?, address)));
        [(); 3]
            .map(|()| listeners.next().expect("a free port"))
            .map(|(_, address)| address)
    }

    /// The flag that lists the nodes at these addresses.
    pub fn peers_flag([a, b, c]: &[String; 3]) -> String {
        format!("--peers=a={a},b={b},c={c}")
    }

    /// Where a node listens for the others.
    pub fn peer_address(&self, node: usize) -> &str {
        &self.addresses[node]
    }

    /// The term that a running node has last led or followed in, and whether it led.
    pub fn term_of(&self, node: usize) -> Option<(u64, bool)> {
        let log = self[node].log();
        let lines = log
            .lines()
            .filter(|line| line.contains(" leading ") || line.contains(" following "));
        let term_in = |line: &str| {
            line.split("term=")
                .nth(1)?
                .split(' ')
                .next()?
                .parse::<u64>()
                .ok()
        };
        // The end of one term may be logged just after the start of the next.
        let line = lines.max_by_key(|line| term_in(line))?;
        let term = term_in(line)?;
        (self.is_running[node] && !line.contains("no longer"))
            .then_some((term, line.contains(" leading ")))
    }

    /// Waits until the running nodes agree on a leader. Returns that node, and then the others.
    pub async fn roles(&self) -> [usize; 3] {
        let mut leader = None;
        eventually("the nodes agree on a leader", async || {
            let terms = [0, 1, 2].map(|node| self.term_of(node));
            leader = terms
                .iter()
                .position(|term| matches!(term, Some((_, true))));
            let term = |node: usize| terms[node].map(|(term, _)| term);
            leader.is_some_and(|leader| {
                (0..3).all(|node| !self.is_running[node] || term(node) == term(leader))
            })
        })
        .await;
        [0, 1, 2].map(|step| (leader.expect("there is one") + step) % 3)
    }

    /// Waits until a node's current run has logged this text.
    pub async fn await_log(&self, node: usize, text: &str) {
        eventually(&format!("node {node} logs {text:?}"), async || {
            self[node].log().contains(text)
        })
        .await;
    }

    /// Ends a node, and waits for that.
    pub fn stop(&mut self, node: usize, signal: Signal) {
        self[node].stop(signal);
        self.is_running[node] = false;
    }

    /// Starts a node again, on new ports for its clients.
    pub fn start_again(&mut self, node: usize) {
        self[node].start_on_new_ports();
        self.is_running[node] = true;
    }
}

impl Index<usize> for Cluster {
    type Output = Broker;

    fn index(&self, node: usize) -> &Broker {
        &self.nodes[node]
    }
}

impl IndexMut<usize> for Cluster {
    fn index_mut(&mut self, node: usize) -> &mut Broker {
        &mut self.nodes[node]
    }
}
