//! The faults, and a random run of them. Some overlap, and some hit a majority.

use std::collections::BTreeSet;

use fastrand::Rng;
use futures_util::FutureExt;
use mq_storage::simulation::pick;

use super::ledger::{MessageId, body_of};
use super::node::Node;
use super::world::World;
use super::{NODES, note};

pub(super) const FAULTS: [&str; 18] = [
    "kill",
    "power cut",
    "crash in I/O",
    "stop",
    "blackout",
    "wipe",
    "isolate",
    "deaf",
    "bridge",
    "delays",
    "resets",
    "damage",
    "disk",
    "skew",
    "move",
    "add",
    "remove",
    "transfer",
];

impl World {
    pub(super) async fn run_faults(&mut self, mut plan: Rng, count: usize) {
        let mut damaged = BTreeSet::new();
        for _ in 0..count {
            let any = plan.usize(..self.in_use);
            let node = [any, self.leader().unwrap_or(any)][plan.usize(..2)];
            let fault = pick(&mut plan, &FAULTS);
            if self.inject(fault, node, &mut damaged).await {
                tracing::info!(fault, node, "injected");
                note("fault", fault);
            }
            let millis = pick(&mut plan, &[0, 4, 20, 100, 400, 1400]);
            self.run_for(millis).await;
            match plan.u8(..4) {
                0 => self.heal().await,
                1 => (0..self.in_use).for_each(|node| self.start(node)),
                2 => self.network.lock().drops = Default::default(),
                _ => {}
            }
        }
    }

    /// Returns false if the fault does not apply now.
    async fn inject(
        &mut self,
        fault: &str,
        node: usize,
        damaged: &mut BTreeSet<MessageId>,
    ) -> bool {
        let [first, second] = [1, 2].map(|step| (node + step) % self.in_use);
        if self.nodes[node].process.is_none() {
            return false;
        }
        match fault {
            "kill" | "power cut" => self.nodes[node].kill(fault != "kill"),
            "crash in I/O" => self.nodes[node].rig.die_after(Some(self.random.u32(..30))),
            "stop" => self.stop(node).await,
            "blackout" => self.nodes.iter_mut().for_each(|node| node.kill(true)),
            // Only a minority may lose its data.
            "wipe" if !self.is_whole() || !self.has_all_copies() => return false,
            "wipe" => self.wipe(node),
            "isolate" => self.isolate(node),
            "deaf" => (0..NODES).for_each(|other| self.drop_packets(&[(other, node)])),
            "bridge" => self.drop_packets(&[(first, second), (second, first)]),
            "delays" => self.network.lock().max_delay_ms = pick(&mut self.random, &[10, 60, 300]),
            "resets" => self.network.lock().reset_links(),
            "damage" => {
                let id = self
                    .random
                    .choice(self.ledger.confirmed.iter().copied())
                    .filter(|id| damaged.insert(*id));
                return id.is_some_and(|id| self.nodes[node].rig.damage(&body_of(id)));
            }
            "move" => self.move_to_new_address(node),
            "add" | "remove" | "transfer" => return self.operate(fault, node),
            "disk" if self.random.bool() => self.nodes[node].disk_hangs = true,
            "disk" => self.fill_disk(node),
            _ => self.network.lock().skew_ms[node] = pick(&mut self.random, &[0, 1000, 10_000]),
        }
        true
    }

    pub(super) fn drop_packets(&self, directions: &[(usize, usize)]) {
        directions
            .iter()
            .for_each(|&(from, to)| self.network.lock().drops[from][to] = true);
    }

    pub(super) fn isolate(&self, node: usize) {
        (0..NODES).for_each(|other| self.drop_packets(&[(node, other), (other, node)]));
    }

    pub(super) fn fill_disk(&mut self, node: usize) {
        self.nodes[node].disk_is_full = true;
        self.nodes[node].rig.limit_free_bytes(Some(0));
    }

    pub(super) fn wipe(&mut self, node: usize) {
        self.nodes[node].kill(false);
        self.nodes[node] = Node::empty(&mut self.random, self.in_use);
    }

    pub(super) fn move_to_new_address(&mut self, node: usize) {
        self.nodes[node].kill(false);
        self.network.lock().moves[node] += 1;
        self.start(node);
    }

    /// Hands over, as on SIGTERM.
    pub(super) async fn stop(&mut self, node: usize) {
        let cluster = self.process(node).cluster.clone();
        let mut handing_over = Box::pin(cluster.hand_over());
        while (&mut handing_over).now_or_never().is_none() && self.nodes[node].process.is_some() {
            self.run_for(1).await;
        }
        self.nodes[node].kill(false);
    }
}
