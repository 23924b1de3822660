//! A leader's core, and the clients that work with it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use mq_proto::amqp::{Properties, Table};

use super::ledger::{Ledger, QUEUES, RESENDER, TRANSACTION_SIZE, body_of};
use crate::cluster::{Leadership, Replica};
use crate::core::*;
use crate::definitions::Password;
use crate::driver::manual::{Alarm, ManualDriver};

pub(super) const USER: &str = "simulator";
const CONSUMER: usize = 2;
const OPERATOR: usize = 3;

/// A request. Its answer completes it.
#[derive(Debug)]
enum Action {
    Open,
    Select,
    Declare(String),
    Inspect(String),
    Bind(&'static str),
    Consume(&'static str),
    Publish(u32),
    /// A confirm or a transaction's commit, of these messages.
    Confirm(Range<u32>),
    Ack(u64),
}

struct Client {
    key: ConnectionKey,
    to_do: VecDeque<Action>,
    awaited: VecDeque<Action>,
    next_number: u32,
}

/// What the clients do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Load {
    Publish,
    /// Take all that is left, and check that every declared queue exists.
    Drain,
}

pub(super) struct Term {
    pub leadership: Arc<Leadership>,
    replica: Replica,
    driver: ManualDriver,
    clients: [Client; 4],
    load: Load,
    pub is_blocked: bool,
}

impl Term {
    /// `None` if the disk has died.
    pub(super) fn start(
        leadership: Arc<Leadership>,
        replica: Replica,
        alarm: Alarm,
        now: Millis,
        ledger: &Ledger,
    ) -> Option<Self> {
        let store = &replica.store;
        store.reset_volatile_state().ok()?;
        let contents = replica
            .projector
            .with_catalog(|catalog| catalog.contents(store))
            .unwrap();
        let stored = store.queues().into_iter().map(|queue| queue.id.number());
        assert!(
            stored.eq(contents.queues.keys().copied()),
            "the queues differ"
        );
        let mut core = Core::restore(
            Tuning::SMALL,
            store.clone(),
            leadership.clone(),
            contents,
            now,
        )
        .unwrap();
        if core.user(USER).is_none() {
            let password = Password {
                password_hash: String::new(),
                hashing_algorithm: "rabbit_password_hashing_sha256".into(),
            };
            core.add_administrator(USER, password).unwrap();
        }
        let mut clients = [(); 4].map(|()| Client {
            key: core.connect(crate::core::Client::for_test(Dialect::Native, USER)),
            to_do: [Action::Open].into(),
            awaited: VecDeque::new(),
            next_number: 0,
        });
        for (index, client) in clients.iter_mut().enumerate().take(OPERATOR) {
            client.to_do.extend(
                QUEUES
                    .into_iter()
                    .flat_map(|name| [Action::Declare(name.into()), Action::Bind(name)]),
            );
            match index {
                CONSUMER => client.to_do.push_back(Action::Consume("live")),
                RESENDER => {}
                _ => client.to_do.push_back(Action::Select),
            }
            client.next_number = ledger.resume(index.min(1));
        }
        let mut driver = ManualDriver::new(core, alarm);
        driver.allow_failure();
        Some(Self {
            leadership,
            replica,
            driver,
            clients,
            load: Load::Publish,
            is_blocked: false,
        })
    }

    pub(super) fn has_failed(&self) -> bool {
        self.driver.core().failure().is_some()
    }

    /// Whether the clients have nothing left to do, and the queues hold nothing.
    pub(super) fn is_drained(&self) -> bool {
        let queues = self.replica.store.queues();
        let is_message_lane = |lane: &&mq_storage::LaneStatus| lane.lane.number == 0;
        let lanes = queues.iter().flat_map(|queue| &queue.lanes);
        self.load == Load::Drain
            && self
                .clients
                .iter()
                .all(|client| client.to_do.is_empty() && client.awaited.is_empty())
            && self.leadership.is_settled()
            && lanes
                .filter(is_message_lane)
                .all(|lane| lane.live.is_empty())
    }

    /// Lets each client act, and the core do what is due. A read waits for a disk that hangs.
    pub(super) fn run(
        &mut self,
        now: Millis,
        load: Load,
        may_read: bool,
        ledger: &mut Ledger,
        random: &mut Rng,
    ) {
        self.plan(load, ledger, random);
        for index in 0..self.clients.len() {
            let client = &mut self.clients[index];
            if !client.to_do.is_empty() && random.u8(..4) > 0 {
                self.driver
                    .step(now, |core| while client.act(index, core) {});
            }
        }
        if self.driver.poll_advance(now) {
            self.driver.step(now, Core::advance);
        }
        // A read may wait until all batches are applied, and nothing else would run meanwhile.
        while may_read
            && self.leadership.is_settled()
            && self
                .replica
                .store
                .progress()
                .is_ok_and(|all| all.reached == all.submitted)
            && let Some(task) = self.driver.pop_read_task()
        {
            self.driver.step(now, task.run(&self.replica.store));
        }
        while let Some(woken) = self.driver.take_wake_ups() {
            for key in woken.output {
                let mut events = Vec::new();
                self.driver.step(now, |core| {
                    let unsent = core.take_events(key, &mut events);
                    core.note_written(key, unsent);
                });
                events
                    .into_iter()
                    .for_each(|event| self.handle(key, event.kind, ledger));
            }
        }
    }

    fn plan(&mut self, load: Load, ledger: &mut Ledger, random: &mut Rng) {
        if std::mem::replace(&mut self.load, load) != load {
            self.clients[CONSUMER]
                .to_do
                .push_back(Action::Consume("kept"));
            self.clients[OPERATOR]
                .to_do
                .extend(ledger.declared.iter().cloned().map(Action::Inspect));
        }
        if load == Load::Drain {
            return;
        }
        for (publisher, client) in self.clients.iter_mut().enumerate().take(CONSUMER) {
            if client.to_do.is_empty() && client.awaited.len() < 3 && random.u8(..24) == 0 {
                let count = if publisher == RESENDER {
                    random.u32(1..5)
                } else {
                    TRANSACTION_SIZE
                };
                let numbers = client.next_number..client.next_number + count;
                client.next_number = numbers.end;
                ledger.sent[publisher] = ledger.sent[publisher].max(numbers.end);
                client.to_do.extend(
                    numbers
                        .clone()
                        .map(Action::Publish)
                        .chain([Action::Confirm(numbers)]),
                );
            }
        }
        if random.u16(..500) == 0 {
            self.clients[OPERATOR]
                .to_do
                .push_back(Action::Declare(format!("queue {}", random.u32(..))));
        }
    }

    fn handle(&mut self, key: ConnectionKey, event: EventKind, ledger: &mut Ledger) {
        let index = self
            .clients
            .iter()
            .position(|client| client.key == key)
            .unwrap();
        let client = &mut self.clients[index];
        match event {
            EventKind::Confirmed(_, confirmed) if !confirmed.not_stored.is_empty() => {
                panic!("{confirmed:?}")
            }
            EventKind::Answered(..) | EventKind::Confirmed(..) => {
                // A confirm may overtake other answers.
                let is_confirm = matches!(event, EventKind::Confirmed(..));
                let is_it = |action: &Action| {
                    (matches!(action, Action::Confirm(_)) && index == RESENDER) == is_confirm
                };
                match client
                    .awaited
                    .remove(client.awaited.iter().position(is_it).unwrap())
                    .unwrap()
                {
                    Action::Confirm(numbers) => ledger
                        .confirmed
                        .extend(numbers.map(|number| (index, number))),
                    Action::Declare(name) if index == OPERATOR => ledger.declared.push(name),
                    _ => {}
                }
            }
            EventKind::Delivered {
                consumer,
                deliveries,
            } => {
                for delivery in deliveries {
                    ledger.receive(&consumer, delivery.message().body, delivery.redelivered);
                    client.to_do.push_back(Action::Ack(delivery.tag));
                }
            }
            EventKind::Blocked(_) => self.is_blocked = true,
            EventKind::Unblocked => self.is_blocked = false,
            // A full disk refuses new definitions.
            EventKind::Refused(..)
                if index == OPERATOR
                    && matches!(client.awaited.pop_front(), Some(Action::Declare(_))) => {}
            other => panic!("client {index}: {other:?}"),
        }
    }
}

impl Client {
    /// Makes the next request, and returns whether the core took it.
    fn act(&mut self, index: usize, core: &mut Core) -> bool {
        let Some(action) = self.to_do.front() else {
            return false;
        };
        let (mut properties, body);
        let declare = |name, passive| {
            let arguments = Table::from_iter([("x-deduplication-window", 86_400_000_i64)]);
            Command::DeclareQueue(Box::new(DeclareQueue {
                name,
                passive,
                durable: true,
                exclusive: false,
                auto_delete: false,
                arguments,
            }))
        };
        let command = match *action {
            Action::Open => Command::OpenChannel { vhost: "/" },
            Action::Select => Command::Transact(Transact::Select),
            Action::Declare(ref name) => declare(name, false),
            Action::Inspect(ref name) => declare(name, true),
            Action::Bind(queue) => Command::Bind(Box::new(Bind {
                source: "amq.fanout",
                destination: Target::Queue(queue),
                key: b"",
                arguments: Table::new(),
            })),
            Action::Consume(queue) => Command::Consume(Box::new(Consume {
                queue,
                tag: queue,
                auto_ack: false,
                exclusive: false,
                arguments: Table::new(),
            })),
            Action::Publish(number) => {
                let id = number.to_string();
                let message_id = (index == RESENDER).then_some(id.as_bytes());
                (properties, body) = (Vec::new(), body_of((index, number)));
                Properties {
                    message_id,
                    ..Properties::default()
                }
                .encode(&mut properties);
                let message = Message {
                    exchange: b"amq.fanout",
                    properties: &properties,
                    body: &body,
                    persistent: true,
                    ..Message::default()
                };
                Command::Publish(
                    message,
                    Feedback {
                        return_unroutable: false,
                        confirm: index == RESENDER,
                    },
                )
            }
            Action::Confirm(_) if index == RESENDER => Command::Confirm,
            Action::Confirm(_) => Command::Transact(Transact::Commit),
            Action::Ack(tag) => Command::Settle(Tags::Each(tag..tag + 1), Settlement::Ack),
        };
        let quiet = matches!(action, Action::Publish(_) | Action::Ack(_));
        let request = Request {
            channel: 1,
            token: Token(0),
            quiet,
            command,
        };
        let is_taken = core.handle(self.key, &[request], 0) == 1;
        let done = self.to_do.pop_front_if(|_| is_taken);
        self.awaited.extend(done.filter(|_| !quiet));
        is_taken
    }
}
