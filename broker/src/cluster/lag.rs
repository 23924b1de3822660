//! Whether a node keeps up with the leader's log.

use std::time::Duration;

use tokio::time::Instant;

use super::wire::EntryId;

/// A node is behind once it has lacked an entry of the leader's, or a leader, for this long.
const BEHIND_TIME: Duration = Duration::from_secs(2);

pub(super) struct Lag {
    /// An entry that the leader has had since that time, and that this node lacks.
    awaited: Option<(EntryId, Instant)>,
    leader_heard: Instant,
    is_caught_up: bool,
}

impl Lag {
    /// A node that has just started counts as behind, until it has what a leader has.
    pub(super) fn new() -> Self {
        Self {
            awaited: None,
            leader_heard: Instant::now(),
            is_caught_up: false,
        }
    }

    /// Takes this node's last applied entry, and the last entry of any leader. Returns whether the node is caught up.
    pub(super) fn update(&mut self, own: EntryId, leader: Option<EntryId>) -> bool {
        if let Some((entry, since)) = self.awaited {
            let is_late = since.elapsed() >= BEHIND_TIME;
            if own >= entry {
                self.awaited = None;
                self.is_caught_up = !is_late;
            } else if is_late {
                self.is_caught_up = false;
            }
        }
        match leader {
            Some(last) if own >= last => (self.awaited, self.is_caught_up) = (None, true),
            Some(last) => _ = self.awaited.get_or_insert((last, Instant::now())),
            None => self.is_caught_up &= self.leader_heard.elapsed() < BEHIND_TIME,
        }
        if leader.is_some() {
            self.leader_heard = Instant::now();
        }
        self.is_caught_up
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_node_is_behind_while_entries_take_long_to_reach_it() {
        let entry = |index| EntryId { term: 1, index };
        let mut lag = Lag::new();
        let mut after = async |millis, own, leader| {
            tokio::time::sleep(Duration::from_millis(millis)).await;
            lag.update(entry(own), Some(entry(leader)))
        };
        assert!(!after(0, 1, 10).await);
        assert!(after(100, 10, 20).await);
        assert!(after(1900, 11, 30).await);
        assert!(!after(100, 12, 40).await);
        assert!(!after(100, 20, 50).await);
        assert!(after(100, 50, 60).await);
    }
}
