//! Each queue's account: what has come in equals what it holds plus what has left, by reason.
//!
//! A message comes in when the queue takes it, also if it is delayed. It leaves when it is removed from the
//! store, so a pending dead letter is still held.

use super::backlog::Reason;
use super::{Queue, Queues};
use crate::core::api::{QueueKey, VhostKey};
use crate::core::step::{Context, Counted, Meter};

/// How a message has left its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Acked,
    /// It was delivered to a client that does not acknowledge.
    AutoAcked,
    Redriven,
    DeadLettered(Reason),
    /// The queue has no dead-letter exchange.
    Dropped(Reason),
    /// It was a dead letter, and no queue was bound for it.
    Unroutable,
    /// It was a dead letter, and could only have gone back to where it had died.
    Cyclic,
    Purged,
    Damaged,
    /// Only the account of a virtual host outlasts that.
    QueueDeleted,
}

impl Exit {
    /// What has become of the message, and why.
    pub(crate) fn labels(self) -> (&'static str, &'static str) {
        match self {
            Self::Acked => ("consumed", "acked"),
            Self::AutoAcked => ("consumed", "auto_acked"),
            Self::Redriven => ("moved", "redriven"),
            Self::DeadLettered(reason) => ("dead_lettered", reason.name()),
            Self::Dropped(reason) => ("dropped", reason.name()),
            Self::Unroutable => ("dropped", "dead_letter_unroutable"),
            Self::Cyclic => ("dropped", "dead_letter_cycle"),
            Self::Purged => ("dropped", "purged"),
            Self::Damaged => ("dropped", "damaged"),
            Self::QueueDeleted => ("dropped", "queue_deleted"),
        }
    }

    /// Every exit that the account of a virtual host has. The store counts damage.
    pub(crate) fn of_vhosts() -> impl Iterator<Item = Self> {
        let reasons = [
            Reason::Rejected,
            Reason::Expired,
            Reason::MaxLength,
            Reason::DeliveryLimit,
        ];
        [
            Self::Acked,
            Self::AutoAcked,
            Self::Redriven,
            Self::Unroutable,
            Self::Cyclic,
            Self::Purged,
            Self::QueueDeleted,
        ]
        .into_iter()
        .chain(reasons.map(Self::DeadLettered))
        .chain(reasons.map(Self::Dropped))
    }
}

/// The counts of a queue, or of all queues of a virtual host, since the core started.
#[derive(Clone, Default)]
pub(crate) struct Account {
    /// For a virtual host, its publishes are those of clients, however many queues each has reached.
    meter: Meter,
    /// Only the exits that have been taken. Most queues have one.
    exits: Vec<(Exit, u64)>,
    /// The publishes that a full queue has not taken.
    refused: u64,
}

impl Account {
    pub(crate) fn meter(&self) -> Meter {
        self.meter
    }

    pub(crate) fn exits(&self) -> &[(Exit, u64)] {
        &self.exits
    }

    pub(crate) fn left_by(&self, exit: Exit) -> u64 {
        let found = self.exits.iter().find(|(other, _)| *other == exit);
        found.map_or(0, |(_, count)| *count)
    }

    pub(crate) fn refused(&self) -> u64 {
        self.refused
    }

    #[inline]
    pub(super) fn count(&mut self, what: Counted, count: u64, cx: &Context) {
        self.meter.add(what, count, cx.now);
    }

    #[inline]
    fn add_exit(&mut self, exit: Exit, count: u64) {
        match self.exits.iter_mut().find(|(other, _)| *other == exit) {
            Some((_, total)) => *total += count,
            None if count > 0 => self.exits.push((exit, count)),
            None => {}
        }
    }
}

impl Queue {
    /// With the damage, which the backlog counts as it meets it.
    pub(super) fn account(&self) -> Account {
        let mut account = self.account.clone();
        account.add_exit(Exit::Damaged, self.backlog.damaged());
        account
    }
}

impl Queues {
    /// Changes the account of a queue, and that of its virtual host.
    #[inline]
    fn book(&mut self, key: QueueKey, change: impl Fn(&mut Account)) {
        let queue = &mut self.all[key];
        change(&mut queue.account);
        let vhost = queue.vhost;
        self.book_in(vhost, change);
    }

    #[inline]
    fn book_in(&mut self, vhost: VhostKey, change: impl Fn(&mut Account)) {
        if let Some(entry) = self.accounts.entry(vhost) {
            change(entry.or_default());
        }
    }

    #[inline]
    pub(crate) fn count(&mut self, key: QueueKey, what: Counted, count: u64, cx: &Context) {
        self.book(key, |account| account.count(what, count, cx));
    }

    #[inline]
    pub(super) fn count_exit(&mut self, key: QueueKey, exit: Exit, count: u64, cx: &Context) {
        self.book(key, |account| {
            account.count(Counted::Leave, count, cx);
            account.add_exit(exit, count);
        });
    }

    pub(crate) fn count_refused(&mut self, key: QueueKey, count: u64) {
        self.book(key, |account| account.refused += count);
    }

    /// Counts something that concerns no single queue.
    #[inline]
    pub(crate) fn count_in(&mut self, vhost: VhostKey, what: Counted, cx: &Context) {
        self.book_in(vhost, |account| account.count(what, 1, cx));
    }

    #[cfg(test)]
    pub(crate) fn assert_accounts_balance(&self) {
        for queue in self
            .all
            .values()
            .filter(|queue| queue.delays_for().is_none())
        {
            let account = queue.account();
            let left: u64 = account.exits.iter().map(|(_, count)| count).sum();
            let came = queue.restored + account.meter.total(Counted::Publish);
            assert_eq!(
                came,
                queue.backlog.len() + left,
                "the account of {}: {:?}",
                queue.name,
                account.exits
            );
        }
    }

    pub(crate) fn account_of(&self, vhost: VhostKey) -> Account {
        self.accounts.get(vhost).cloned().unwrap_or_default()
    }
}
