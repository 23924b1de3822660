//! Large administrative changes, stepped by hand: each takes many steps, and others' requests come between.

use std::sync::Arc;

use mq_proto::amqp::Properties;
use mq_storage::Store;
use mq_storage::simulation::Rig;
use serde_json::{Value, json};

use crate::catalog::Contents;
use crate::core::api::QueueKey;
use crate::core::definitions::Origin;
use crate::core::step::Tuning;
use crate::core::{
    Administration, Client, Command, ConnectionKey, Core, Dialect, EventKind, Message, Millis,
    Request, Scope, Token,
};
use crate::definitions::Password;

const MANY: usize = 3000;

struct Fixture {
    core: Core,
    rig: Rig,
    store: Store,
    is_catalog_stuck: bool,
    connection: ConnectionKey,
}

impl Fixture {
    fn new() -> Self {
        let rig = Rig::new(fastrand::Rng::with_seed(1));
        let store = rig.open().unwrap();
        let contents = Contents {
            is_new: true,
            next_queue: 1,
            ..Contents::default()
        };
        let mut core = Core::restore(
            Tuning::SMALL,
            store.clone(),
            std::sync::Arc::new(store.clone()),
            contents,
            Millis(1),
        )
        .unwrap();
        core.add_administrator("a", Password::public(b"a")).unwrap();
        let connection = core.connect(Client::for_test(Dialect::Http, "a"));
        let mut fixture = Self {
            core,
            rig,
            store,
            is_catalog_stuck: false,
            connection,
        };
        assert!(fixture.offer(1, Command::OpenChannel { vhost: "/" }));
        fixture.finish(|_| 0);
        fixture
    }

    /// Returns whether the core has taken the request.
    fn offer(&mut self, channel: u16, command: Command<'_>) -> bool {
        let request = Request {
            channel,
            token: Token::default(),
            quiet: false,
            command,
        };
        self.core.set_time(Millis(1));
        self.core.handle(self.connection, &[request], 0) == 1
    }

    fn administer(&mut self, request: Administration<'_>) -> bool {
        self.offer(0, Command::Administer(request.into()))
    }

    fn start_import(&mut self, file: Value) {
        let (file, _) =
            crate::http::definitions_file::read_saved(file.to_string().as_bytes()).unwrap();
        let import = crate::core::Import::new(file, Default::default());
        assert!(self.administer(Administration::Import(import)));
    }

    fn import(&mut self, file: Value) {
        self.start_import(file);
        assert!(matches!(
            self.finish(|_| 0).1[..],
            [EventKind::Answered(..)]
        ));
    }

    /// Runs one task, once the store has caught up. Returns false if there was none.
    fn step(&mut self) -> bool {
        self.core.set_time(Millis(1));
        self.core.finish_step();
        self.rig.catch_up(&self.store).unwrap();
        if !self.is_catalog_stuck {
            self.store
                .release_attachments(self.store.progress().unwrap().reached);
        }
        self.core.advance();
        let task = self.core.read_tasks.pop();
        task.map(|task| task.run(&self.store)(&mut self.core))
            .is_some()
    }

    fn events(&mut self) -> Vec<EventKind> {
        let mut events = Vec::new();
        self.core.take_events(self.connection, &mut events);
        events.into_iter().map(|event| event.kind).collect()
    }

    /// Runs all tasks. Returns the most that one of them changed `count` by, and the events.
    fn finish(&mut self, count: fn(&Core) -> usize) -> (usize, Vec<EventKind>) {
        let mut most = 0;
        loop {
            let before = count(&self.core);
            if !self.step() {
                return (most, self.events());
            }
            most = most.max(before.abs_diff(count(&self.core)));
        }
    }

    /// The names of the queues that a message for the exchange `x` goes to.
    fn route(&mut self, key: &str) -> Vec<String> {
        let Core {
            definitions, cx, ..
        } = &mut self.core;
        let vhost = definitions.require_vhost("/").unwrap();
        let exchange = definitions.find_exchange(vhost, b"x");
        let message = Message {
            routing_key: key.as_bytes(),
            ..Message::default()
        };
        let properties = Properties::default();
        let route = definitions.route(
            vhost,
            exchange,
            &message,
            &properties,
            Origin::Client,
            &cx.work,
        );
        let queues = route.unwrap().queues.into_iter();
        queues
            .map(|key| definitions.queue(key).name.to_string())
            .collect()
    }

    fn delete_queue(&mut self, name: &str) {
        let delete = Command::DeleteQueue {
            name,
            if_unused: false,
            if_empty: false,
        };
        assert!(self.offer(1, delete));
    }
}

fn queue(name: &str) -> Value {
    json!({ "vhost": "/", "name": name })
}

fn binding(source: &str, queue: &str, key: &str) -> Value {
    json!({ "vhost": "/", "source": source, "destination": queue, "destination_type": "queue", "routing_key": key })
}

fn many(make: impl Fn(&str) -> Value) -> Vec<Value> {
    (0..MANY).map(|n| make(&format!("n{n}"))).collect()
}

fn queue_keys(core: &Core) -> impl Iterator<Item = QueueKey> {
    let vhosts = core.definitions.vhost_keys();
    vhosts.flat_map(|vhost| core.definitions.all_queues(vhost, &Default::default()))
}

fn queue_count(core: &Core) -> usize {
    queue_keys(core)
        .filter(|&key| core.queues.get(key).is_some())
        .count()
}

fn binding_count(core: &Core) -> usize {
    let definitions = &core.definitions;
    let to_queues = queue_keys(core).map(|key| &definitions.queue(key).bindings);
    let from_exchanges = definitions.exchanges().map(|exchange| &exchange.bindings);
    to_queues.chain(from_exchanges).map(|set| set.len()).sum()
}

#[test]
fn an_import_and_the_deletion_of_its_vhost_take_many_steps() {
    let mut fixture = Fixture::new();
    fixture.start_import(json!({ "queues": many(queue) }));
    assert_eq!(queue_count(&fixture.core), 0);
    let (most, events) = fixture.finish(queue_count);
    assert!(most < MANY / 5 && matches!(events[..], [EventKind::Answered(..)]));
    assert_eq!(queue_count(&fixture.core), MANY);

    assert!(fixture.administer(Administration::DeleteVhost("/")));
    assert!(!fixture.core.has_vhost("/") && queue_count(&fixture.core) > MANY / 2);
    let create =
        || Administration::PutVhost(serde_json::from_value(json!({ "name": "/" })).unwrap());
    assert!(!fixture.administer(create()));
    let (most, events) = fixture.finish(queue_count);
    assert!(most < MANY / 5 && matches!(events[..], [.., EventKind::Answered(..)]));
    assert!(
        queue_count(&fixture.core) == 0 && fixture.core.definitions.exchanges().next().is_none()
    );
    assert!(fixture.administer(create()));
}

#[test]
fn new_definitions_wait_for_a_catalog_that_lags_far_and_deletes_do_not() {
    let mut fixture = Fixture::new();
    fixture.is_catalog_stuck = true;
    fixture.start_import(json!({ "queues": many(queue) }));
    assert!(fixture.finish(|_| 0).1.is_empty());
    assert!((1..MANY / 5).contains(&queue_count(&fixture.core)));
    fixture.is_catalog_stuck = false;
    assert!(matches!(
        fixture.finish(|_| 0).1[..],
        [EventKind::Answered(..)]
    ));

    fixture.is_catalog_stuck = true;
    assert!(fixture.administer(Administration::DeleteVhost("/")));
    assert!(matches!(
        fixture.finish(|_| 0).1[..],
        [.., EventKind::Answered(..)]
    ));
    let create =
        || Administration::PutVhost(serde_json::from_value(json!({ "name": "new" })).unwrap());
    assert!(!fixture.administer(create()));

    // A catalog whose disk is full will not catch up soon.
    fixture.core.watch_catalog_space(Arc::new(true.into()));
    assert!(fixture.administer(create()));
    assert!(
        matches!(&fixture.events()[..], [EventKind::Refused(_, error) | EventKind::ConnectionAborted(_, error)] if error.reason.contains("the disk is full"))
    );
}

#[test]
fn an_import_that_another_change_gets_in_the_way_of_says_so() {
    let mut fixture = Fixture::new();
    fixture.import(json!({ "queues": [queue("q")] }));
    fixture.start_import(json!({ "bindings": many(|key| binding("amq.direct", "q", key)) }));
    while binding_count(&fixture.core) == 0 {
        assert!(fixture.step());
    }
    let key = queue_keys(&fixture.core).next().unwrap();
    fixture.core.remove_queue(key);
    let events = fixture.finish(|_| 0).1;
    assert!(
        matches!(&events[..], [EventKind::Refused(_, error)] if error.reason.contains("only a part"))
    );
}

#[test]
fn a_policy_takes_many_steps_and_is_answered_after_the_last() {
    let mut fixture = Fixture::new();
    fixture.import(json!({ "queues": many(queue) }));
    let policy =
        json!({ "vhost": "/", "name": "p", "pattern": "^n", "definition": { "max-length": 1 } });
    assert!(
        fixture.administer(
            Administration::put_policy(serde_json::from_value(policy).unwrap()).unwrap()
        )
    );
    let limited = |core: &Core| {
        queue_keys(core)
            .filter(|&key| core.queues[key].features().limits.is_some())
            .count()
    };
    let mut done = limited(&fixture.core);
    assert!(done < MANY / 2);
    while done < MANY {
        assert!(fixture.events().is_empty() && fixture.step());
        let before = std::mem::replace(&mut done, limited(&fixture.core));
        assert!(done - before < MANY / 2);
    }
    assert!(matches!(
        fixture.finish(limited).1[..],
        [EventKind::Answered(..)]
    ));
}

#[test]
fn administrative_requests_wait_while_many_jobs_are_unfinished() {
    let mut fixture = Fixture::new();
    fixture.import(json!({ "queues": many(queue) }));
    let client = Client::clone(fixture.core.sessions[fixture.connection].client());
    let put_policy = |fixture: &mut Fixture| {
        fixture.core.disconnect(fixture.connection);
        fixture.connection = fixture.core.connect(client.clone());
        let policy =
            json!({ "vhost": "/", "name": "p", "pattern": "", "definition": { "max-length": 1 } });
        let policy = Administration::put_policy(serde_json::from_value(policy).unwrap());
        fixture.administer(policy.unwrap())
    };
    assert_eq!((0..20).filter(|_| put_policy(&mut fixture)).count(), 16);
    assert_eq!(fixture.core.read_tasks.len(), 1);
    fixture.finish(|_| 0);
    assert!(put_policy(&mut fixture));
}

#[test]
fn an_exchange_whose_bindings_are_all_stale_is_unused() {
    let mut fixture = Fixture::new();
    fixture.import(json!({
        "queues": [queue("q")],
        "exchanges": [{ "vhost": "/", "name": "x", "type": "direct" }],
        "bindings": many(|key| binding("x", "q", key)),
    }));
    fixture.delete_queue("q");
    let delete = || Command::DeleteExchange {
        name: "x",
        if_unused: true,
    };
    assert!(!fixture.offer(1, delete()));
    fixture.finish(|_| 0);
    assert!(fixture.offer(1, delete()));
    let definitions = &fixture.core.definitions;
    assert!(
        definitions
            .vhost_keys()
            .all(|key| definitions.vhost(key).exchanges.len() == 5)
    );
}

#[test]
fn the_stale_bindings_of_a_deleted_queue_are_neither_routed_by_nor_listed() {
    for (kind, other_key) in [
        ("direct", "other"),
        ("topic", "other"),
        ("x-consistent-hash", "1"),
    ] {
        let mut fixture = Fixture::new();
        let mut bindings = many(|key| binding("amq.direct", "gone", key));
        bindings.extend([
            binding("x", "gone", "1000000"),
            binding("x", "other", other_key),
            binding("amq.fanout", "spare", ""),
        ]);
        fixture.import(json!({
            "queues": (["gone", "other", "spare"].map(queue)),
            "exchanges": [{ "vhost": "/", "name": "x", "type": kind, "arguments": { "alternate-exchange": "amq.fanout" } }],
            "bindings": bindings,
        }));
        assert_eq!(fixture.route("1000000"), ["gone"]);
        fixture.delete_queue("gone");
        assert!(binding_count(&fixture.core) > MANY / 2);
        assert_eq!(
            fixture.route("1000000"),
            [if other_key == "1" { "other" } else { "spare" }]
        );

        let scope = Scope {
            user: "a".into(),
            vhost: None,
            name: None,
        };
        let mut scan = fixture.core.scan_bindings_from(scope).unwrap();
        let mut listed = Vec::new();
        while scan(&fixture.core, &mut listed) {}
        assert_eq!(listed.len(), 2);
        assert!(fixture.finish(binding_count).0 < MANY / 2);
        assert_eq!(binding_count(&fixture.core), 4);
    }
}
