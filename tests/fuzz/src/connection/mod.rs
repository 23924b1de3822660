//! The connections' state machines: a few clients of both protocols, from their handshakes on, through
//! the real decoders, core and encoders.

mod amqp_answers;
mod amqp_requests;
mod bystander;
mod client;
mod dictionary;
mod forgery;
mod native_answers;
mod native_requests;
#[cfg(test)]
pub(crate) mod samples;

use fastrand::Rng;
use mq_broker::fuzzing::{Stage, Wire};
use mq_proto::amqp::{Method, RawTable};
use mq_proto::native::{Bind, Binding, DeclareQueue, Message, Publish};
use mq_proto::values::{Table, to_wire};
use mq_storage::simulation::Rig;

use crate::input::Input;
use crate::{allocation, reached};
use bystander::Bystander;
use client::Client;
use native_requests::request;

const WIRES: [Wire; 4] = [Wire::Native, Wire::Amqp, Wire::Native, Wire::Amqp];

/// More would only make runs slower.
const MAX_ACTIONS: usize = 128;

const MAX_MEMORY_BYTES: usize = 256 << 20;

/// No client can make the broker panic, stop, send what does not parse, or fail a bystander.
pub fn connection(input: &[u8]) {
    run(input, false);
}

/// The same, after a restart that finds the fuzzer's records in a queue: messages, ids, pages of ids,
/// and the entries of schedules.
pub fn records(input: &[u8]) {
    run(input, true);
}

fn run(input: &[u8], forges: bool) {
    mq_broker::fuzzing::prepare();
    allocation::within(MAX_MEMORY_BYTES, || {
        let input = &mut Input(input);
        let mut world = World::new(input.byte(), forges);
        if forges {
            let records = Vec::from_iter((0..=input.below(8)).map(|_| forgery::record(input)));
            world = world.restart(|stage| stage.restart(&records));
        }
        for _ in 0..MAX_ACTIONS {
            if !input.is_empty() {
                world = world.act(input);
            }
        }
        world.finish();
    });
}

struct World {
    stage: Stage,
    clients: [Client; 4],
    bystander: Bystander,
    has_forgeries: bool,
}

impl World {
    /// Starts with a plain queue, and a durable queue with most features whose dead letters go to
    /// the plain one. Each queue has three messages.
    fn new(seed: u8, has_forgeries: bool) -> Self {
        let mut stage = Stage::new(Rig::new(Rng::with_seed((seed % 8).into())));
        let bystander = Bystander::new(&mut stage);
        let mut clients = WIRES.map(|wire| Client::new(wire, has_forgeries));
        let features = Table::default()
            .with("x-dead-letter-exchange", "")
            .with("x-dead-letter-routing-key", "b")
            .with("x-max-priority", 2)
            .with("x-delivery-limit", 2)
            .with("x-deduplication-window", 60_000)
            .with("x-delayed-retry-type", "failed")
            .with("x-delayed-retry-min", 5);
        clients[0].connect(&mut stage, &mut Input(&[]));
        let bind = |queue: &str| {
            let binding = Binding {
                exchange: "amq.fanout".into(),
                queue: queue.into(),
                ..Binding::default()
            };
            request!(Bind {
                binding: Some(binding)
            })
        };
        for request in [
            request!(DeclareQueue { name: "b".into() }),
            request!(DeclareQueue {
                name: "a".into(),
                durable: true,
                arguments: Some(to_wire::table(features))
            }),
            bind("a"),
            bind("b"),
            request!(Publish {
                exchange: "amq.fanout".into(),
                messages: vec![Message::default(); 3]
            }),
        ] {
            clients[0].send(&mut stage, &native_requests::frame(0, 1, request));
        }
        stage.settle();
        Self {
            stage,
            clients,
            bystander,
            has_forgeries,
        }
    }

    fn act(mut self, input: &mut Input<'_>) -> Self {
        let choice = input.byte();
        let stage = &mut self.stage;
        let client = &mut self.clients[usize::from(choice) % WIRES.len()];
        match choice / 4 {
            ..36 => {
                client.act(stage, input);
                stage.settle();
                client.listen(stage);
            }
            36..48 => client.act(stage, input),
            48..51 => client.listen(stage),
            51 | 52 => client.connect(stage, input),
            53 => client.hang_up(stage),
            54 | 55 => stage.step_store(),
            56 => stage.step_catalog(),
            57..61 => stage.wait(input.pick(&[1, 7, 100, 1001, 70_000, 1 << 22, 1 << 39])),
            61 | 62 => self.bystander.check(stage),
            _ if choice % 4 == 1 => return self.restart(Stage::replace_core),
            _ if input.flag() => return self.restart(Stage::crash),
            _ => return self.restart(|stage| stage.restart(&[])),
        }
        self
    }

    fn restart(mut self, restart: impl FnOnce(Stage) -> Stage) -> Self {
        reached("restart");
        self.stage = restart(self.stage);
        self.clients = WIRES.map(|wire| Client::new(wire, self.has_forgeries));
        self.bystander.reconnect(&mut self.stage);
        self
    }

    /// Whatever has happened, the bystander is served, also after the others have left and time has passed.
    fn finish(mut self) {
        self.bystander.check(&mut self.stage);
        for client in &mut self.clients {
            client.listen(&mut self.stage);
            client.hang_up(&mut self.stage);
        }
        self.stage.wait(1 << 22);
        self.consume_all();
        self.bystander.check(&mut self.stage);
    }

    /// Few inputs go on to consume what they have published, and a bad message shows only then.
    fn consume_all(&mut self) {
        let mut client = Client::new(Wire::Amqp, self.has_forgeries);
        client.connect(&mut self.stage, &mut Input(&[]));
        for (channel, queue) in [(1, b"a"), (2, b"b"), (1, b"c"), (2, b"d")] {
            let consume = Method::BasicConsume {
                queue,
                consumer_tag: queue,
                no_local: false,
                no_ack: true,
                exclusive: false,
                no_wait: true,
                arguments: RawTable::EMPTY,
            };
            client.send(&mut self.stage, &amqp_requests::frame(channel, consume));
            self.stage.settle();
            client.listen(&mut self.stage);
        }
    }
}
