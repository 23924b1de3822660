//! A client that declares, fills and deletes queues, and changes policies, beside the others' work.
//!
//! Its two source queues dead-letter to one sink and to both, and policies make the sinks full at times.
//! A message that it has rejected must reach each of its sinks exactly once, whatever happens to its queue.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use mq_proto::amqp::{Table, Value};
use mq_storage::CommitNumber;
use mq_storage::simulation::pick;

use super::client::{self, Role, pull, request};
use super::layout::{SINKS, TO_SINKS};
use super::message::number_of;
use super::note;
use super::probe::number_in_store;
use crate::core::{
    Administration, Answer, Command, ConnectionKey, Core, DeclareQueue, EventKind, Feedback,
    Message, Settlement, Tags,
};
use crate::definitions::PolicyDefinition;

/// The first dead-letters to the first sink, and the second to both.
pub(super) const SOURCES: [&str; 2] = ["source.one", "source.two"];

#[derive(Clone, Copy, Debug)]
pub(super) enum Operation {
    Declare(usize),
    Delete(usize),
    Purge(usize),
    Publish(usize),
    /// Takes some messages from a source, and rejects them.
    Fail(usize),
    Reject {
        source: usize,
        tag: u64,
        number: u64,
    },
    /// Takes some messages from a sink, and acknowledges them.
    Consume(usize),
    Ack {
        sink: usize,
        tag: u64,
        number: u64,
    },
    /// Sets a policy with one argument and an overflow mode, for the queues whose names have this
    /// prefix.
    PutPolicy(&'static str, &'static str, i64, &'static str),
    DeletePolicy(&'static str),
}

struct Rejection {
    source: usize,
    /// The number of that queue in the store.
    queue: u64,
    commit: CommitNumber,
}

#[derive(Default)]
pub(super) struct Churn {
    pub key: ConnectionKey,
    pub to_do: VecDeque<Operation>,
    pub is_stalled: bool,
    awaited: Option<Operation>,
    published: u64,
    /// Whether each source exists; `None` while a request about that is unanswered.
    exists: [Option<bool>; 2],
    /// The argument that each policy has, or `None` if it is deleted. A policy has no entry while a
    /// request about it is unanswered.
    policies: BTreeMap<&'static str, Option<(&'static str, i64)>>,
    /// This map and the next are keyed by sink and message number.
    undelivered: BTreeMap<(usize, u64), Rejection>,
    acknowledged: BTreeMap<(usize, u64), CommitNumber>,
}

impl Churn {
    /// The broker has started, with the commits through `kept`.
    pub(super) fn restart(&mut self, core: &mut Core, kept: CommitNumber) {
        self.key = client::Client::connect(core, Role::Operator, 0).key;
        self.awaited = None;
        self.is_stalled = false;
        self.to_do.clear();
        for (source, expected) in self.exists.iter_mut().enumerate() {
            let exists = number_in_store(core, SOURCES[source]).is_some();
            let expected = *expected.get_or_insert(exists);
            assert_eq!(expected, exists, "{}", SOURCES[source]);
        }
        // A crash undoes a rejection only if the rejected message's queue still exists afterwards.
        self.undelivered.retain(|_, one| {
            one.commit <= kept || number_in_store(core, SOURCES[one.source]) != Some(one.queue)
        });
        self.acknowledged.retain(|_, commit| *commit <= kept);
        self.undelivered
            .values_mut()
            .for_each(|one| one.commit = one.commit.min(kept));
    }

    /// Requires that every answered change of a policy has survived.
    pub(super) fn check_policies(&self, stored: &[PolicyDefinition]) {
        for (&name, &expected) in &self.policies {
            let policy = stored.iter().find(|policy| *policy.name == *name);
            assert_eq!(policy.is_some(), expected.is_some(), "policy {name}");
            if let Some((policy, (key, value))) = policy.zip(expected) {
                assert_eq!(policy.definition.get(key), Some(&Value::I64(value)));
            }
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.to_do.is_empty() && self.awaited.is_none()
    }

    pub(super) fn can_act(&self) -> bool {
        !self.to_do.is_empty() && self.awaited.is_none() && !self.is_stalled
    }

    pub(super) fn plan(&mut self, random: &mut Rng) {
        use Operation::*;
        let index = random.usize(..2);
        let operations = match random.u8(..16) {
            _ if self.exists[index] != Some(true) => vec![Declare(index)],
            0..5 => vec![Publish(index); random.usize(1..8)],
            5..8 => vec![Fail(index)],
            8 => vec![Fail(index), Delete(index), Declare(index)],
            9 => vec![pick(random, &[Delete(index), Purge(index)])],
            10..13 => vec![Consume(index)],
            13 => vec![PutPolicy(
                "sink",
                "max-length",
                random.i64(0..4),
                "reject-publish",
            )],
            14 => {
                let overflow = pick(random, &["drop-head", "reject-publish"]);
                let (key, value) = pick(random, &[("max-length", 4), ("message-ttl", 20)]);
                vec![PutPolicy("source", key, value, overflow)]
            }
            _ => vec![DeletePolicy(pick(random, &["sink", "source"]))],
        };
        self.to_do.extend(operations);
    }

    /// Offers the core the next request, whose changes go into `commit`.
    pub(super) fn act(&mut self, core: &mut Core, commit: CommitNumber) {
        let operation = self.to_do[0];
        let body = self.published.to_le_bytes();
        let (command, is_quiet) = command(operation, &body);
        if let Operation::Declare(source) | Operation::Delete(source) = operation {
            self.exists[source] = None;
        }
        if let Operation::PutPolicy(name, ..) | Operation::DeletePolicy(name) = operation {
            self.policies.remove(name);
        }
        self.is_stalled = core.handle(self.key, &[request(1, is_quiet, command)], 0) == 0;
        if self.is_stalled {
            return;
        }
        self.awaited = self.to_do.pop_front().filter(|_| !is_quiet);
        match operation {
            Operation::Publish(_) => self.published += 1,
            Operation::Purge(source) => self.undelivered.retain(|_, one| one.source != source),
            Operation::Reject { source, number, .. } => {
                let queue = number_in_store(core, SOURCES[source]).unwrap();
                for sink in 0..=source {
                    let rejection = Rejection {
                        source,
                        queue,
                        commit,
                    };
                    self.undelivered.insert((sink, number), rejection);
                }
            }
            Operation::Ack { sink, number, .. } => {
                let earlier = self.acknowledged.insert((sink, number), commit);
                assert!(earlier.is_none(), "{number} came to {} twice", SINKS[sink]);
                self.undelivered.remove(&(sink, number));
            }
            _ => {}
        }
    }

    pub(super) fn handle_event(&mut self, event: EventKind) {
        if matches!(event, EventKind::Blocked(_) | EventKind::Unblocked) {
            return;
        }
        match (self.awaited.take().unwrap(), event) {
            (operation, EventKind::Answered(_, Answer::Pulled { deliveries, .. })) => {
                for delivery in deliveries.iter().rev() {
                    let tag = delivery.tag;
                    let number = number_of(&delivery.envelope);
                    self.to_do.push_front(match operation {
                        Operation::Fail(source) => Operation::Reject {
                            source,
                            tag,
                            number,
                        },
                        Operation::Consume(sink) => Operation::Ack { sink, tag, number },
                        _ => unreachable!(),
                    });
                }
            }
            (Operation::Declare(source), EventKind::Answered(..)) => {
                self.exists[source] = Some(true)
            }
            (Operation::Delete(source), EventKind::Answered(..)) => {
                note("did", "delete");
                self.exists[source] = Some(false);
                // All rejections in that queue are on disk now.
                let rejections = self
                    .undelivered
                    .values_mut()
                    .filter(|one| one.source == source);
                rejections.for_each(|one| one.commit = CommitNumber::default());
            }
            (Operation::PutPolicy(name, key, value, _), EventKind::Answered(..)) => {
                note("did", "policy");
                self.policies.insert(name, Some((key, value)));
            }
            (Operation::DeletePolicy(name), EventKind::Answered(..)) => {
                self.policies.insert(name, None);
            }
            (_, EventKind::Answered(..)) | (Operation::DeletePolicy(_), EventKind::Refused(..)) => {
            }
            (_, EventKind::Refused(_, error)) if error.reason.contains("disk is full") => {
                self.to_do.clear();
            }
            other => panic!("unexpected {other:?}"),
        }
    }

    pub(super) fn assert_all_delivered(&self) {
        let lost: Vec<_> = self.undelivered.keys().collect();
        assert!(lost.is_empty(), "never reached their sinks: {lost:?}");
    }
}

/// The command for an operation, and whether the command is quiet, and so gets no answer.
fn command(operation: Operation, body: &[u8]) -> (Command<'_>, bool) {
    let settle = |tag: u64, how| (Command::Settle(Tags::Each(tag..tag + 1), how), true);
    let command = match operation {
        Operation::Declare(source) => {
            let exchange = ["", TO_SINKS][source];
            let arguments = [
                ("x-dead-letter-exchange", exchange),
                ("x-dead-letter-routing-key", SINKS[0]),
            ];
            Command::DeclareQueue(Box::new(DeclareQueue {
                name: SOURCES[source],
                passive: false,
                durable: true,
                exclusive: false,
                auto_delete: false,
                arguments: arguments.into_iter().collect(),
            }))
        }
        Operation::Delete(source) => Command::DeleteQueue {
            name: SOURCES[source],
            if_unused: false,
            if_empty: false,
        },
        Operation::Purge(source) => Command::Purge {
            queue: SOURCES[source],
        },
        Operation::Publish(source) => {
            let message = Message {
                routing_key: SOURCES[source].as_bytes(),
                properties: &[0, 0],
                body,
                persistent: true,
                ..Message::default()
            };
            let feedback = Feedback {
                return_unroutable: false,
                confirm: false,
            };
            return (Command::Publish(message, feedback), true);
        }
        Operation::Fail(source) => pull(SOURCES[source], 5, 0),
        Operation::Consume(sink) => pull(SINKS[sink], 5, 0),
        Operation::Reject { tag, .. } => return settle(tag, Settlement::Reject),
        Operation::Ack { tag, .. } => return settle(tag, Settlement::Ack),
        Operation::PutPolicy(name, key, value, overflow) => {
            let definition = [(key, Value::I64(value)), ("overflow", overflow.into())];
            let policy = Administration::put_policy(PolicyDefinition {
                vhost: "/".into(),
                name: name.into(),
                pattern: format!("^{name}"),
                apply_to: "queues".into(),
                definition: Table::from_iter(definition),
                priority: 0,
            });
            Command::Administer(policy.unwrap().into())
        }
        Operation::DeletePolicy(name) => {
            Command::Administer(Administration::DeletePolicy { vhost: "/", name }.into())
        }
    };
    (command, false)
}
