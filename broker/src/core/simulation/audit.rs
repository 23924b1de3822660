//! Compares the whole state of a quiescent broker with the model, and drains the broker at the end.

use std::collections::{BTreeMap, BTreeSet};

use mq_proto::amqp::Value;
use mq_storage::simulation::pick;

use super::churn::{Operation, SOURCES};
use super::client::{Action, Role, USER};
use super::layout::{DELAYED, MAX_LENGTH, QueuePair, SINKS, TestQueue};
use super::message::number_of;
use super::model::{CopyId, Location};
use super::world::{OPERATOR, WORKER, World};
use super::{note, probe};
use crate::core::queues::QueueStats;
use crate::core::{Browsed, QueueView, Scope, Settlement, State, Target};

fn bytes_of<'a>(messages: impl IntoIterator<Item = &'a Browsed>) -> u64 {
    let sizes = messages
        .into_iter()
        .map(|one| one.delivery.message().body.len() as u64);
    sizes.sum()
}

impl World {
    /// Browses every queue. It must hold exactly the expected copies, each in its expected state.
    pub(super) fn audit(&mut self) {
        note("did", "audit");
        self.quiesce();
        let commits = |world: &Self| world.process.store.progress().unwrap().submitted;
        let before = commits(self);
        let mut found = BTreeSet::from_iter(self.audit_exchange());
        for queue in TestQueue::all() {
            for name in self.audit_queue(queue) {
                assert!(found.insert(name), "doubled: {name:?}");
            }
        }
        SOURCES
            .into_iter()
            .chain(SINKS)
            .for_each(|name| self.audit_churned(name));
        assert_eq!(commits(self), before, "browsing has changed something");
        let now = self.model.now;
        self.model.copies.retain(|name, copy| {
            assert!(
                found.contains(name) || copy.optional,
                "lost by {now:?}: {name:?} {copy:?}"
            );
            copy.offered = copy.entered.is_some();
            found.contains(name)
        });
    }

    fn audit_exchange(&mut self) -> Vec<CopyId> {
        let listed = self.browse(Target::Exchange(DELAYED), State::Delayed);
        let dues = listed
            .iter()
            .map(|one| (number_of(&one.delivery.envelope), one.due.unwrap()));
        let copies = self.model.copies.iter();
        let held =
            copies.filter(|(_, copy)| copy.message.via_exchange && copy.due > self.model.now);
        let expected: BTreeMap<_, _> = held
            .clone()
            .map(|(name, copy)| (name.1, copy.due))
            .collect();
        assert_eq!(listed.len(), expected.len(), "in the exchange");
        assert_eq!(dues.collect::<BTreeMap<_, _>>(), expected);
        held.map(|(name, _)| *name).collect()
    }

    fn audit_queue(&mut self, queue: TestQueue) -> Vec<CopyId> {
        let [ready, unacked, delayed] = [State::Ready, State::Unacked, State::Delayed]
            .map(|state| self.browse(Target::Queue(queue.name()), state));
        let stats = self.stats(queue);
        let model = &mut self.model;
        let mut names = Vec::new();
        let counts = [&ready, &unacked, &delayed].map(|listed| listed.len() as u64);
        assert_eq!(
            [stats.ready, stats.unacked, stats.delayed],
            counts,
            "counts of {queue:?}"
        );
        assert!(queue != QueuePair::Short.work() || stats.ready <= MAX_LENGTH);

        let bytes = [
            bytes_of(&ready),
            bytes_of(ready.iter().chain(&unacked).chain(&delayed)),
        ];
        assert_eq!(
            [stats.ready_bytes, stats.bytes],
            bytes,
            "bytes of {queue:?}"
        );

        let now = model.now;
        for one in &ready {
            names.push(model.check_ready(queue, &one.delivery.envelope, false).0);
        }
        for one in &unacked {
            let (name, copy) = model.check_present(queue, &one.delivery.envelope);
            assert!(copy.held, "nobody holds {name:?} {copy:?}");
            names.push(name);
        }
        for Browsed {
            delivery,
            due,
            attempts,
        } in &delayed
        {
            let name = (queue.pair, number_of(&delivery.envelope));
            let copy = model.copies.get(&name);
            let copy = copy.unwrap_or_else(|| panic!("{name:?} is delayed, but is not expected"));
            let is_right = match copy.retry {
                Some(retry) => {
                    *due == Some(retry.due) && now < retry.due && !copy.has_expired(queue.pair, now)
                }
                None if copy.due <= now => {
                    queue == QueuePair::Full.work()
                        && stats.ready >= MAX_LENGTH
                        && copy.entered.is_none()
                }
                None => *due == Some(copy.due),
            };
            let is_free =
                copy.location == Location::Work && !copy.held && copy.attempts == *attempts;
            assert!(
                is_right && is_free,
                "delayed until {due:?} at {now:?}: {name:?} {copy:?}"
            );
            names.push(name);
        }
        names
    }

    /// The counts must be those of the messages, and nothing may wait for a queue that has room.
    fn audit_churned(&mut self, name: &'static str) {
        let Some(QueueView { stats, .. }) = self.find(name) else {
            return;
        };
        let [ready, delayed] =
            [State::Ready, State::Delayed].map(|state| self.browse(Target::Queue(name), state));
        let counts = [stats.ready, stats.delayed, stats.ready_bytes, stats.bytes];
        let bytes = [bytes_of(&ready), bytes_of(ready.iter().chain(&delayed))];
        assert_eq!(
            counts,
            [ready.len() as u64, delayed.len() as u64, bytes[0], bytes[1]],
            "{name}"
        );
        if !delayed.is_empty() {
            assert_ne!(
                name, SOURCES[1],
                "a dead letter with two targets waits in them"
            );
            let awaited = if name == SOURCES[0] { SINKS[0] } else { name };
            let sink = self.find(awaited).unwrap();
            let limit = sink
                .effective_arguments
                .get("x-max-length")
                .and_then(Value::as_i64);
            assert!(
                limit.is_some_and(|most| sink.stats.ready >= most.cast_unsigned()),
                "{name} waits in vain"
            );
        }
    }

    fn stats(&self, queue: TestQueue) -> QueueStats {
        self.find(queue.name()).unwrap().stats
    }

    fn find(&self, name: &str) -> Option<QueueView> {
        let scope = Scope {
            user: USER.into(),
            vhost: Some("/"),
            name: Some(name),
        };
        self.process.driver.core().view_queues(scope).ok()?.pop()
    }

    /// Deletes the sources, and empties the sinks.
    fn end_churn(&mut self) {
        let ending = [
            Operation::Delete(0),
            Operation::Delete(1),
            Operation::DeletePolicy("sink"),
        ];
        self.model.churn.to_do.extend(ending);
        self.quiesce();
        for (sink, name) in SINKS.into_iter().enumerate() {
            while self.find(name).unwrap().stats.ready > 0 {
                self.model.churn.to_do.push_back(Operation::Consume(sink));
                self.quiesce();
            }
        }
        self.model.churn.assert_all_delivered();
    }

    fn browse(&mut self, source: Target<'static>, state: State) -> Vec<Browsed> {
        let mut all = Vec::new();
        let mut cursor = String::new();
        loop {
            let count = pick(&mut self.random, &[2, 7, 40, 1000]);
            let operator = &mut self.process.clients[OPERATOR];
            operator
                .to_do
                .push_back(Action::Browse(source, state, cursor, count));
            operator.page = None;
            self.run_until_idle();
            let page = self.process.clients[OPERATOR].page.take().expect("a page");
            assert!(page.messages.len() <= count as usize);
            all.extend(page.messages);
            let Some(next) = page.cursor else {
                assert_eq!(page.total, all.len() as u64, "{state:?} in {source:?}");
                assert!(all.is_sorted_by_key(|one| one.due), "{source:?}");
                return all;
            };
            cursor = next;
        }
    }

    /// Consumes every message, including all delayed ones. Nothing may be missing, and nothing may
    /// be left, even after a restart.
    pub(super) fn drain(&mut self) {
        self.quiesce();
        self.end_churn();
        for index in 0..self.process.clients.len() {
            let is_operator = index == OPERATOR;
            let role = if is_operator {
                Role::Operator
            } else {
                Role::Worker
            };
            self.reconnect(index, role, 50);
        }
        self.process.clients[WORKER]
            .to_do
            .extend(TestQueue::all().map(Action::Consume));
        for round in 0.. {
            assert!(round < 100_000, "the core's timers never end");
            self.run_until_idle();
            let worker = &mut self.process.clients[WORKER];
            worker.settle_all(Settlement::Ack);
            match self.process.driver.core().next_deadline() {
                _ if !worker.to_do.is_empty() => {}
                // Sometimes late, so that several things are due together.
                Some(at) => self.model.now = at + self.random.u64(..=(at.0 - self.model.now.0) * 8),
                None => break,
            }
        }
        self.assert_empty();
        self.stop_cleanly();
        self.start_again();
        self.run_until_idle();
        self.assert_empty();
    }

    fn assert_empty(&self) {
        let copy = self.model.copies.iter().find(|(_, copy)| !copy.optional);
        assert!(copy.is_none(), "never came: {copy:?}");
        let queues = self.process.store.queues();
        for lane in queues.into_iter().flat_map(|queue| queue.lanes) {
            assert!(
                lane.live.is_empty() && lane.attempts.is_empty(),
                "left in the store: {lane:?}"
            );
            assert!(
                lane.tally == 0 || self.mix.is_damaged,
                "left in the store: {lane:?}"
            );
        }
        for queue in TestQueue::all() {
            let stats = self.stats(queue);
            let counts = [
                stats.ready,
                stats.unacked,
                stats.delayed,
                stats.remembered_ids,
            ];
            assert_eq!(counts, [0; 4], "left in {queue:?}");
            assert!(
                stats.bytes + stats.ready_bytes == 0 || self.mix.is_damaged,
                "bytes in {queue:?}"
            );
        }
        let core = self.process.driver.core();
        probe::assert_pools_are_empty(core);
        assert_eq!(core.next_deadline(), None);
    }
}
