//! Draws what the clients, the clock and the machine do next.

use fastrand::Rng;
use mq_storage::simulation::{Rig, pick};

use super::client::{Action, Role};
use super::layout::{DELAYED, QueuePair, TestQueue};
use super::message::TestMessage;
use super::world::World;
use crate::core::{Settlement, State, Target};

pub(super) const YEAR_MS: u64 = 365 * 24 * 3_600_000;

/// Publishers pause above this many copies, which keeps audits short.
const MAX_COPIES: usize = 250;

/// The biases of the workload between two restarts. With even chances no one structure would ever
/// grow.
#[derive(Default)]
pub(super) struct WorkloadMix {
    /// Damage has made the model's knowledge of ids and times unsure.
    pub is_damaged: bool,
    pub has_churn: bool,
    favourite: Option<QueuePair>,
    /// This field and the next five are chances out of 8.
    delays: u8,
    ttls: u8,
    ids: u8,
    transients: u8,
    acks: u8,
    projections: u8,
    /// The scale of delays and times to live.
    span_ms: u64,
    has_one_ttl: bool,
    last_number: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum OperationKind {
    Request,
    Timer,
    ReadTask,
    Other,
}

impl WorkloadMix {
    fn change(&mut self, random: &mut Rng) {
        let favourites = [&[QueuePair::Retry, QueuePair::Once][..], &QueuePair::ALL];
        self.favourite = random.choice(favourites.concat());
        [self.delays, self.ttls, self.ids, self.acks] =
            [(); 4].map(|()| pick(random, &[0, 2, 4, 7]));
        self.projections = pick(random, &[0, 1, 8]);
        self.has_one_ttl = random.u8(..3) == 0;
        self.transients = pick(random, &[0, 0, 1, 4]);
        self.span_ms = pick(random, &[30, 1000, 1000, 100_000, 5 * YEAR_MS]);
    }

    fn queue(&self, random: &mut Rng) -> TestQueue {
        let pair = self.favourite.filter(|_| random.u8(..3) > 0);
        TestQueue {
            pair: pair.unwrap_or_else(|| pick(random, &QueuePair::ALL)),
            dead: random.u8(..8) == 0,
        }
    }

    fn messages(&mut self, random: &mut Rng, in_transaction: bool) -> Vec<TestMessage> {
        let mut messages = Vec::new();
        for _ in 0..pick(random, &[1, 1, 3, 12]) {
            self.last_number += 2;
            let pair = self.queue(random).pair;
            let fans_out = random.u8(..8) == 0 || (in_transaction && pair == QueuePair::Full);
            let delay_ms = match random.u8(..4) {
                _ if random.u8(..8) >= self.delays => 0,
                0 => self.span_ms / 2,
                _ => random.u64(1..=self.span_ms),
            };
            let ttl_ms = match random.u8(..16) {
                _ if self.has_one_ttl => self.span_ms,
                0 => 0,
                _ => random.u64(..=self.span_ms),
            };
            let via_exchange = delay_ms > 0 && random.u8(..3) == 0;
            let memory = pick(random, &[4, 150, 150]);
            // The exchange's ids are all new, since the model cannot know when they are checked.
            let id = if via_exchange {
                u64::MAX - self.last_number
            } else {
                (self.last_number / 8).saturating_sub(random.u64(..memory / 2))
            };
            let message = TestMessage {
                number: self.last_number + u64::from(random.bool()),
                to: (!fans_out).then_some(pair),
                persistent: random.u8(..8) >= self.transients,
                delay_ms,
                via_exchange,
                ttl_ms: (random.u8(..8) < self.ttls).then_some(ttl_ms),
                id: (random.u8(..8) < self.ids && !self.is_damaged).then_some(id),
                is_repeat: false,
                priority: random.u8(..3),
                words: if random.u8(..24) == 0 {
                    random.usize(50..400)
                } else {
                    random.usize(1..5)
                },
            };
            // Only a transaction makes sure that both are stored, with one due time.
            let has_repeat = in_transaction && via_exchange && message.id.is_some();
            let repeat = TestMessage {
                number: message.number ^ 1,
                is_repeat: true,
                ..message.clone()
            };
            messages.push(message);
            messages.extend(has_repeat.then_some(repeat));
        }
        messages
    }

    fn settlement(&self, random: &mut Rng) -> Settlement {
        use Settlement::{Ack, Fail, Reject, Requeue};
        if random.u8(..8) < self.acks {
            Ack
        } else {
            pick(random, &[Requeue, Requeue, Fail, Fail, Fail, Reject])
        }
    }
}

impl World {
    /// Works for a while, or until the process dies.
    pub(super) fn work(&mut self) {
        self.mix.change(&mut self.random);
        let steps = pick(&mut self.random, &[20, 200, 600, 1500]);
        let crash_at = self.random.usize(..2 * steps);
        let disk_full_at = self.random.usize(..4 * steps);
        use OperationKind::{Other, ReadTask, Request, Timer};
        let fatal = pick(&mut self.random, &[Request, Timer, ReadTask, Other]);
        for step in 0..steps {
            if step == crash_at {
                self.rig.die_after(Some(self.random.u32(..100)));
            } else if step == disk_full_at {
                self.model.disk_may_be_full = true;
                self.rig
                    .limit_free_bytes(Some(pick(&mut self.random, &[0, 20_000, 60_000])));
            }
            let commit = Rig::next_commit(&self.process.store);
            let kind = self.random_operation();
            // A crash reveals most just after a change, since it may split what should be one
            // commit.
            let is_fatal = kind == fatal && commit < Rig::next_commit(&self.process.store);
            if self.rig.has_died() || (is_fatal && step > crash_at / 2) {
                return;
            }
        }
    }

    fn random_operation(&mut self) -> OperationKind {
        let random = &mut self.random;
        let span_ms = self.mix.span_ms;
        let index = random.usize(..self.process.clients.len());
        match random.u16(..if self.mix.has_churn { 1200 } else { 1000 }) {
            1000..1120 => {
                if self.model.churn.is_idle() {
                    self.model.churn.plan(random);
                }
                while self.churn() && self.random.u8(..8) > 0 {}
                return OperationKind::Request;
            }
            1120.. if random.u8(..8) < self.mix.projections => _ = self.project(),
            1120.. => {}
            0..440 => {
                self.plan(index);
                while self.act(index) && self.random.u8(..4) > 0 {}
                return OperationKind::Request;
            }
            440..580 => {
                let outcome = self.rig.step(&self.process.store);
                self.check_outcome(outcome);
            }
            580..740 => {
                self.advance();
                return OperationKind::Timer;
            }
            740..900 => {
                self.run_read_task();
                return OperationKind::ReadTask;
            }
            900..970 => self.model.now = self.model.now + random.u64(..4),
            970..988 => self.model.now = self.model.now + random.u64(..span_ms.min(5000) / 4),
            988 => self.model.now = self.model.now + random.u64(..span_ms),
            989 => {
                let corrected = self.model.now + random.u64(..span_ms);
                self.step(|core, _, model| {
                    model.now = corrected;
                    core.step_clock(corrected);
                });
            }
            990..995 => {
                let role = self.process.clients[index].role;
                let prefetch = random.u16(1..30);
                if role != Role::Operator {
                    self.reconnect(index, role, prefetch);
                }
            }
            995..999 => self.rig.limit_free_bytes(None),
            999 if self.mix.is_damaged => {}
            999 => self.audit(),
        }
        OperationKind::Other
    }

    /// Gives an idle client something to do.
    fn plan(&mut self, index: usize) {
        let random = &mut self.random;
        let mix = &mut self.mix;
        let client = &mut self.process.clients[index];
        if !client.to_do.is_empty() || (client.role == Role::Operator && !client.awaited.is_empty())
        {
            return;
        }
        let queue = mix.queue(random);
        let in_transaction = client.is_transactional();
        let ending = match random.u8(..8) {
            _ if !in_transaction => Action::Confirm,
            0 => Action::Rollback,
            _ => Action::Commit,
        };
        let actions = match (client.role, random.u8(..16)) {
            (Role::Publisher | Role::TransactionalPublisher, ..8)
            | (Role::TransactionalWorker, 0)
                if self.model.copies.len() < MAX_COPIES =>
            {
                vec![
                    Action::Publish(mix.messages(random, in_transaction)),
                    ending,
                ]
            }
            (Role::Worker | Role::TransactionalWorker, 1) => match client.consuming.pop() {
                Some(queue) => vec![Action::Cancel(queue)],
                None => {
                    client.consuming.push(queue);
                    vec![Action::Consume(queue)]
                }
            },
            (Role::Worker | Role::TransactionalWorker, 2..7) => {
                let count = random.u16(1..12);
                vec![Action::Pull(queue, count, pick(random, &[0, 0, 0, 50]))]
            }
            (Role::Worker | Role::TransactionalWorker, _) => {
                let tags: Vec<_> = client.held.keys().filter(|_| random.u8(..4) > 0).collect();
                let settle = |tag: &u64| Action::Settle(*tag, mix.settlement(random));
                tags.into_iter()
                    .map(settle)
                    .chain(in_transaction.then_some(ending))
                    .collect()
            }
            (Role::Operator, 0) if random.u8(..4) == 0 => vec![Action::Purge(queue)],
            (Role::Operator, 1..4) => vec![Action::Redrive(
                queue.pair,
                String::new(),
                pick(random, &[None, Some(7)]),
            )],
            (Role::Operator, 4) => {
                let sources = [Target::Queue(queue.name()), Target::Exchange(DELAYED)];
                let source = pick(random, &sources);
                vec![Action::Browse(source, State::Delayed, String::new(), 20)]
            }
            _ => vec![],
        };
        client.to_do.extend(actions);
    }
}
