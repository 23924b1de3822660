//! The model of what the broker must hold: each copy of each message, and the ids that queues have
//! seen.
//!
//! Each change that a request makes is recorded with its commit, so a crash undoes exactly what the
//! store has lost. What the broker does by itself is not predicted, but
//! [checked](super::delivery_checks) when a message shows up.

use std::collections::{BTreeMap, BTreeSet};

use mq_storage::CommitNumber;

use super::churn::Churn;
use super::layout::{QueuePair, TestQueue};
use super::message::TestMessage;
use super::note;
use crate::core::{Millis, Settlement};

/// Identifies a copy: its queue pair, and the number of its message.
pub(super) type CopyId = (QueuePair, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Location {
    /// In the work queue or on its way there, unless it has expired or been pushed out unseen.
    Work,
    /// On its way to the dead-letter queue.
    PendingDeadLetter,
    /// Purged, unless it had expired or been pushed out before.
    PurgedOrPending,
    Dead,
}

#[derive(Clone, Debug)]
pub(super) struct ExpectedCopy {
    pub message: TestMessage,
    pub location: Location,
    /// The copy does not enter the work queue before this time.
    pub due: Millis,
    /// When the copy entered the work queue, once that is known.
    pub entered: Option<Millis>,
    /// Consumers have certainly had one chance to get the copy, so its time to live now applies
    /// strictly.
    pub offered: bool,
    pub held: bool,
    pub attempts: u32,
    pub retry: Option<Retry>,
    /// The copy may be gone, because of a purge, deduplication or damage.
    pub optional: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Retry {
    pub due: Millis,
    /// The delay began while the disk may have been full, so a restart may end it early.
    pub may_be_unstored: bool,
    pub may_have_ended: bool,
}

struct IdUse {
    at: Millis,
    /// `None` for a transient message.
    commit: Option<CommitNumber>,
}

#[derive(Default)]
pub(super) struct Model {
    pub now: Millis,
    /// The commit that the current step's changes go into.
    pub commit: CommitNumber,
    pub window_ms: u64,
    pub disk_may_be_full: bool,
    /// Damage has destroyed an entry of the retry schedule, which ends all retry delays of its
    /// queue.
    pub retries_may_end: bool,
    pub churn: Churn,
    pub copies: BTreeMap<CopyId, ExpectedCopy>,
    /// The copies that have been delivered at least once.
    pub delivered: BTreeSet<CopyId>,
    /// The latest due time among those copies, by pair and by whether they came through the
    /// exchange.
    pub latest_due: BTreeMap<(QueuePair, bool), Millis>,
    /// The same for the current step, whose deliveries to different clients have no order.
    pub latest_due_in_step: BTreeMap<(QueuePair, bool), Millis>,
    /// The commit that has to be on disk before the current request is answered.
    pub must_be_synced: CommitNumber,
    ids: BTreeMap<(QueuePair, u64), Vec<IdUse>>,
    undo: Vec<(CommitNumber, CopyId, Option<ExpectedCopy>)>,
}

impl ExpectedCopy {
    /// When it expires at the earliest; exactly then, if `entered` is known.
    pub(super) fn deadline(&self, pair: QueuePair) -> Option<Millis> {
        let limits = [self.message.ttl_ms, pair.ttl_ms()];
        let ttl_ms = limits.into_iter().flatten().min()?;
        Some(self.entered.unwrap_or(self.due).after(ttl_ms))
    }

    pub(super) fn has_expired(&self, pair: QueuePair, now: Millis) -> bool {
        self.deadline(pair).is_some_and(|at| at <= now)
    }

    fn may_have_died(&self, pair: QueuePair, now: Millis) -> bool {
        self.has_expired(pair, now) || (pair == QueuePair::Short && self.due <= now)
    }
}

impl Model {
    /// Changes a copy as part of the open commit.
    fn change(
        &mut self,
        name: CopyId,
        change: impl FnOnce(Option<ExpectedCopy>) -> Option<ExpectedCopy>,
    ) {
        let old = self.copies.remove(&name);
        self.undo.push((self.commit, name, old.clone()));
        self.copies.extend(change(old).map(|new| (name, new)));
    }

    fn require_sync(&mut self, persistent: bool) {
        if persistent {
            self.must_be_synced = self.commit;
        }
    }

    fn arrive(&mut self, pair: QueuePair, mut message: TestMessage) {
        // The delayed exchange stores it, and so do its queues.
        message.persistent |= message.via_exchange;
        self.require_sync(message.persistent);
        let copy = ExpectedCopy {
            location: Location::Work,
            due: self.now.after(message.delay_ms),
            entered: (message.delay_ms == 0).then_some(self.now),
            offered: false,
            held: false,
            attempts: 0,
            retry: None,
            optional: message.is_repeat && pair.deduplicates(),
            message,
        };
        self.change((pair, copy.message.number), |_| Some(copy));
    }

    pub(super) fn publish(&mut self, message: &TestMessage) {
        for &pair in message.pairs() {
            let is_checked_now = pair.deduplicates() && !message.via_exchange;
            if message
                .id
                .is_none_or(|id| !is_checked_now || self.take_id(pair, id, message.persistent))
            {
                self.arrive(pair, message.clone());
            }
        }
    }

    /// Returns false for a duplicate.
    fn take_id(&mut self, pair: QueuePair, id: u64, persistent: bool) -> bool {
        let uses = self.ids.entry((pair, id)).or_default();
        match uses.last() {
            Some(last) if last.at + self.window_ms >= self.now => {
                note("publish", "duplicate");
                self.must_be_synced = self.must_be_synced.max(last.commit.unwrap_or_default());
                return false;
            }
            Some(_) => note("publish", "resent after its window"),
            None => {}
        }
        uses.push(IdUse {
            at: self.now,
            commit: persistent.then_some(self.commit),
        });
        true
    }

    pub(super) fn settle(&mut self, name @ (pair, _): CopyId, how: Settlement) {
        let now = self.now;
        let may_be_unstored = self.disk_may_be_full;
        self.change(name, |copy| {
            let mut copy = copy.unwrap();
            copy.held = false;
            match (how, copy.location) {
                (Settlement::Ack, _) | (Settlement::Reject, Location::Dead) => return None,
                (Settlement::Reject, _) => copy.location = Location::PendingDeadLetter,
                (_, Location::Work) if pair.counts_attempts() => {
                    copy.attempts += 1;
                    copy.retry = pair.wait_ms(how, copy.attempts).map(|ms| Retry {
                        due: now.after(ms),
                        may_be_unstored,
                        may_have_ended: false,
                    });
                    if pair.is_over_limit(copy.attempts) {
                        copy.location = Location::PendingDeadLetter;
                    }
                }
                _ => {}
            }
            Some(copy)
        });
    }

    pub(super) fn purge(&mut self, TestQueue { pair, dead }: TestQueue) {
        note("did", "purge");
        let now = self.now;
        let all = self.copies.range((pair, 0)..=(pair, u64::MAX));
        let free = all.filter(|(_, copy)| {
            !copy.held && copy.due <= now || !(dead || copy.held || copy.message.via_exchange)
        });
        for (name, mut copy) in free
            .map(|(name, copy)| (*name, copy.clone()))
            .collect::<Vec<_>>()
        {
            let may_be_held_back = copy.message.via_exchange && copy.entered.is_none();
            let may_have_died = copy.may_have_died(pair, now);
            match (dead, copy.location) {
                (false, Location::Work) if may_be_held_back => {}
                (false, Location::Work) if may_have_died => {
                    copy.location = Location::PurgedOrPending
                }
                (false, Location::Work) | (true, Location::Dead) => {
                    self.require_sync(copy.message.persistent && !copy.optional);
                    self.change(name, |_| None);
                    continue;
                }
                (true, Location::PendingDeadLetter | Location::PurgedOrPending) => {}
                // A dead letter that has no room to move is purged.
                (false, Location::PendingDeadLetter) if self.disk_may_be_full => {}
                (true, Location::Work) if may_have_died => {}
                _ => continue,
            }
            copy.optional = true;
            self.change(name, |_| Some(copy));
        }
    }

    /// A dead letter has been moved back. It starts afresh, and has lost its own time to live.
    pub(super) fn redrive(&mut self, name @ (pair, _): CopyId) {
        note("did", "redrive");
        let message = TestMessage {
            delay_ms: 0,
            via_exchange: false,
            is_repeat: false,
            ttl_ms: None,
            ..self.copies[&name].message.clone()
        };
        self.arrive(pair, message);
    }

    /// The broker has started again, with the commits through `kept`.
    pub(super) fn restart(&mut self, kept: CommitNumber) {
        let changes = self.undo.drain(..).rev();
        for (_, name, old) in changes.filter(|(commit, ..)| *commit > kept) {
            note("undone", "change");
            self.copies.remove(&name);
            self.copies.extend(old.map(|old| (name, old)));
        }
        self.copies.retain(|_, copy| copy.message.persistent);
        for copy in self.copies.values_mut() {
            copy.held = false;
            copy.offered = copy.entered.is_some();
            if let Some(retry) = &mut copy.retry {
                retry.may_have_ended |= retry.may_be_unstored;
            }
        }
        for uses in self.ids.values_mut() {
            uses.retain(|one| one.commit.is_some_and(|commit| commit <= kept));
        }
    }
}
