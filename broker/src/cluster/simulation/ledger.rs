//! What the clients were promised and were given, and whether the two agree.
//!
//! Each message fans out to two queues. `live` is consumed all along, and `kept` only at the end.

use std::collections::BTreeSet;

pub(super) const QUEUES: [&str; 2] = ["live", "kept"];
/// The first publisher sends again what was not confirmed, under the same ids. The second uses transactions.
pub(super) const RESENDER: usize = 0;
pub(super) const TRANSACTION_SIZE: u32 = 3;

/// A publisher, and its count of messages.
pub(super) type MessageId = (usize, u32);

pub(super) fn body_of((publisher, number): MessageId) -> Vec<u8> {
    let mut body = format!("<{publisher}:{number}>").into_bytes();
    body.resize([20, 100, 300, 2500][number as usize % 4], b'.');
    body
}

#[derive(Default)]
pub(super) struct Ledger {
    pub sent: [u32; 2],
    pub confirmed: BTreeSet<MessageId>,
    /// A message whose every copy a scenario has destroyed.
    pub lost: Option<MessageId>,
    pub declared: Vec<String>,
    live: BTreeSet<MessageId>,
    kept: Vec<MessageId>,
    pub redeliveries: u64,
}

impl Ledger {
    /// The number that a publisher goes on with on a new connection.
    pub(super) fn resume(&self, publisher: usize) -> u32 {
        let confirmed = self.confirmed.range(..(RESENDER + 1, 0)).next_back();
        if publisher == RESENDER {
            confirmed.map_or(0, |(_, last)| last + 1)
        } else {
            self.sent[publisher]
        }
    }

    pub(super) fn receive(&mut self, queue: &str, body: &[u8], is_redelivered: bool) {
        let parse = || {
            let (publisher, rest) = str::from_utf8(body)
                .ok()?
                .strip_prefix('<')?
                .split_once(':')?;
            Some((
                publisher.parse().ok()?,
                rest.split_once('>')?.0.parse().ok()?,
            ))
        };
        let id: MessageId = parse().expect("a message that was published");
        assert!(
            id.1 < self.sent[id.0] && body == body_of(id),
            "{id:?} was not published like this"
        );
        if queue == "kept" {
            return self.kept.push(id);
        }
        assert!(
            is_redelivered || !self.live.contains(&id),
            "{id:?} has come again, unmarked"
        );
        self.redeliveries += u64::from(!self.live.insert(id));
    }

    /// Call it once both queues are drained.
    pub(super) fn audit(&self) {
        let kept = BTreeSet::from_iter(self.kept.iter().copied().chain(self.lost));
        let lost: Vec<_> = self.confirmed.difference(&kept).collect();
        assert!(lost.is_empty(), "confirmed and lost: {lost:?}");
        assert!(self.live == kept, "half a fan-out");
        for publisher in 0..self.sent.len() {
            let numbers = self.kept.iter().filter(|id| id.0 == publisher);
            assert!(
                numbers.is_sorted_by(|one, next| one < next),
                "stored twice, or out of order"
            );
        }
        for &(publisher, number) in kept.iter().filter(|id| id.0 != RESENDER) {
            let first = number - number % TRANSACTION_SIZE;
            let mut transaction = first..first + TRANSACTION_SIZE;
            assert!(
                transaction.all(|number| kept.contains(&(publisher, number))),
                "half a transaction"
            );
        }
    }
}
