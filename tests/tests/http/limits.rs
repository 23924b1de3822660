//! Limits, topic permissions and operator policies: on each front end, and after a restart or a failover.

use mq_client::{Message, Queue};
use mq_tests::{Broker, Client, Cluster, Signal, eventually, persistent, soon};
use serde_json::{Value, json};
use sha2::Sha256;

use crate::fixture::*;

/// The three front ends of one node.
struct Node {
    amqp: String,
    native: String,
    guest: Api,
}

fn assert_says<T, E: ToString>(outcome: Result<T, E>, words: &str) {
    let error = outcome.err().expect(words).to_string();
    assert!(error.contains(words), "{error}");
}

fn refusal(api: &Api, method: &str, path: &str, body: Value) -> Result<(), Value> {
    let (status, answer) = api.ask(method, path, &body);
    if status < 300 { Ok(()) } else { Err(answer) }
}

/// As RabbitMQ exports it, but for `max-stored-bytes`.
fn definitions() -> Value {
    let user = |name, limits| json!({ "name": name, "password_hash": salted::<Sha256>(), "tags": ["management"], "limits": limits });
    let vhosts = ["few", "small", "open"];
    let permit = |user| {
        vhosts.map(|vhost| json!({ "user": user, "vhost": vhost, "configure": ".*", "write": ".*", "read": ".*" }))
    };
    let limits = |vhost, value| json!({ "component": "vhost-limits", "vhost": vhost, "name": "limits", "value": value });
    let queue = |vhost| json!({ "vhost": vhost, "name": "q", "arguments": { "x-max-length": 100, "x-overflow": "reject-publish" } });
    json!({
        "users": [user("a.n", json!({})), user("one", json!({ "max-connections": 1, "max-channels": 1 }))],
        "vhosts": vhosts.map(|name| json!({ "name": name, "metadata": { "description": name, "tags": ["t"] } })),
        "permissions": ([permit("a.n"), permit("one")].concat()),
        "topic_permissions": [{ "user": "a.n", "vhost": "open", "exchange": "amq.topic", "write": "^{username}$", "read": "^r" }],
        "parameters": [
            limits("few", json!({ "max-connections": 1, "max-queues": 1 })),
            limits("small", json!({ "max-stored-bytes": 10_000 })),
            { "component": "operator_policy", "vhost": "open", "name": "cap", "value": { "pattern": "^q$", "definition": { "max-length": 0 } } },
        ],
        "policies": [{ "vhost": "open", "name": "p", "pattern": "^q$", "definition": { "max-length": 50 } }],
        "queues": vhosts.map(queue),
    })
}

impl Node {
    fn of(broker: &mut Broker) -> Self {
        Self {
            amqp: broker.address().to_owned(),
            native: broker.native_address().to_owned(),
            guest: Api::anonymous(broker.http_address()).login("guest", "guest"),
        }
    }

    async fn connect(&self, user: &str, vhost: &str) -> lapin::Result<lapin::Connection> {
        let uri = format!("amqp://{user}:{PASSWORD}@{}/{vhost}", self.amqp);
        soon(lapin::Connection::connect(&uri, Default::default())).await
    }

    async fn amqp(&self, vhost: &str) -> Client {
        Client::on(self.connect("a.n", vhost).await.unwrap().into()).await
    }

    async fn native(&self, user: &str, vhost: &str) -> mq_client::Result<mq_client::Connection> {
        let options =
            mq_client::Options::new(&format!("mq://{user}:{PASSWORD}@{}/{vhost}", self.native));
        options?.reconnect(false).connect().await
    }

    async fn channel(&self, vhost: &str) -> mq_client::Result<mq_client::Channel> {
        self.native("a.n", vhost).await?.channel().await
    }

    async fn await_no_connections(&self) {
        eventually("all have gone", async || {
            self.guest.get("connections") == json!([])
        })
        .await;
    }

    async fn assert_all_hold(&self) {
        let http = self.guest.login("a.n", PASSWORD);
        self.assert_user_limits().await;
        self.assert_vhost_limits(&http).await;
        self.assert_topic_permissions(&http).await;
        self.assert_stored_bytes(&http).await;
        self.assert_operator_policy(&http).await;
        assert_fields(
            &http.get("vhosts/few"),
            json!({ "description": "few", "tags": ["t"] }),
        );
    }

    async fn assert_user_limits(&self) {
        let first = self.native("one", "open").await.unwrap();
        assert_says(
            self.connect("one", "open").await,
            "user connection limit (1)",
        );
        assert_says(
            self.native("one", "open").await,
            "user connection limit (1)",
        );
        let channel = first.channel().await.unwrap();
        assert_says(first.channel().await, "user limit of (1)");
        channel.close().await.unwrap();
        first.channel().await.unwrap();
        first.close().await.unwrap();
        self.await_no_connections().await;

        let second = self.connect("one", "open").await.unwrap();
        let _channel = second.create_channel().await.unwrap();
        assert_says(second.create_channel().await, "user limit of (1)");
    }

    async fn assert_vhost_limits(&self, http: &Api) {
        let words = "queue limit in vhost 'few' (1)";
        let client = self.amqp("few").await;
        assert_says(self.connect("a.n", "few").await, "connection limit (1)");
        assert_says(self.channel("few").await, "connection limit (1)");
        assert_says(refusal(http, "PUT", "queues/few/more", json!({})), words);
        client
            .assert_refused(406, words, async |it| {
                it.try_queue("more", Default::default()).await
            })
            .await;
        client.close_connection().await;
        let channel = self.channel("few").await.unwrap();
        assert_says(channel.declare_queue(Queue::durable("more")).await, words);
    }

    async fn assert_topic_permissions(&self, http: &Api) {
        let (client, channel) = (self.amqp("open").await, self.channel("open").await.unwrap());
        let (write, read) = ("write access to topic 'axn'", "read access to topic '#'");
        client
            .offer("amq.topic", "a.n", "", persistent())
            .await
            .unwrap();
        client
            .offer("amq.direct", "axn", "", persistent())
            .await
            .unwrap();
        client.try_bind("q", "amq.topic", "r.#").await.unwrap();
        client
            .assert_refused(403, write, async |it| {
                it.offer("amq.topic", "axn", "", persistent()).await
            })
            .await;
        client
            .assert_refused(403, read, async |it| {
                it.try_bind("q", "amq.topic", "#").await
            })
            .await;
        assert_says(
            channel
                .send(Message::new("axn", "").exchange("amq.topic"))
                .await,
            write,
        );
        assert_says(
            channel
                .bind(mq_client::Binding::new("amq.topic", "q", "#"))
                .await,
            read,
        );
        let mut copied = message("a.n");
        copied["properties"] = json!({ "headers": { "CC": ["axn"] } });
        for body in [message("axn"), copied] {
            assert_says(
                refusal(http, "POST", "exchanges/open/amq.topic/publish", body),
                write,
            );
        }
        assert_says(
            refusal(
                http,
                "POST",
                "bindings/open/e/amq.topic/q/q",
                json!({ "routing_key": "#" }),
            ),
            read,
        );
    }

    /// It leaves the virtual host full.
    async fn assert_stored_bytes(&self, http: &Api) {
        let (client, channel) = (
            self.amqp("small").await,
            self.channel("small").await.unwrap(),
        );
        let (body, words) = ("x".repeat(4000), "max-stored-bytes");
        if client.ready("q").await > 0 {
            assert_says(channel.send(Message::new("q", &body)).await, words);
            client.purge("q").await;
        }
        eventually("there is room", async || {
            channel.send(Message::new("q", &body)).await.is_ok()
        })
        .await;
        channel.send(Message::new("q", &body)).await.unwrap();
        assert_says(channel.send(Message::new("q", &body)).await, words);
        client
            .assert_refused(406, words, async |it| {
                it.offer("", "q", &body, persistent()).await
            })
            .await;
        let mut in_headers = message("q");
        in_headers["properties"] = json!({ "headers": { "load": body } });
        assert_says(
            refusal(
                http,
                "POST",
                "exchanges/small/amq.default/publish",
                in_headers,
            ),
            words,
        );
        assert_eq!(client.ready("q").await, 2);
    }

    async fn assert_operator_policy(&self, http: &Api) {
        assert!(self.amqp("open").await.is_nacked("", "q", "").await);
        assert_says(
            self.channel("open")
                .await
                .unwrap()
                .send(Message::new("q", ""))
                .await,
            "is full",
        );
        assert_says(
            refusal(
                http,
                "POST",
                "exchanges/open/amq.default/publish",
                message("q"),
            ),
            "is full",
        );
        let applied = json!({ "policy": "p", "operator_policy": "cap", "effective_policy_definition": { "max-length": 0 } });
        assert_fields(&http.get("queues/open/q"), applied);
    }
}

#[tokio::test]
async fn all_hold_on_each_front_end_and_after_a_restart_and_after_an_export() {
    let mut broker = Broker::start_http();
    Node::of(&mut broker)
        .guest
        .post("definitions", definitions());
    Node::of(&mut broker).assert_all_hold().await;
    broker.restart(Signal::KILL);
    Node::of(&mut broker).assert_all_hold().await;

    let mut copy = Broker::start_http();
    Node::of(&mut copy).guest.post(
        "definitions",
        Node::of(&mut broker).guest.get("definitions"),
    );
    Node::of(&mut copy).assert_all_hold().await;
}

#[tokio::test]
async fn all_hold_through_a_follower_and_after_a_failover() {
    let mut cluster = Cluster::start(&[]).await;
    let [leader, follower, _] = cluster.roles().await;
    let node = Node::of(&mut cluster[follower]);
    node.guest.post("definitions", definitions());
    node.assert_all_hold().await;
    cluster.stop(leader, Signal::KILL);
    let [_, second, third] = cluster.roles().await;
    Node::of(&mut cluster[if second == leader { third } else { second }])
        .assert_all_hold()
        .await;
}

#[tokio::test]
async fn a_change_reaches_open_channels_and_existing_queues() {
    let fixture = Fixture::start_with_queue("q");
    fixture.user("ann", "");
    let (guest, client) = (&fixture.guest, fixture.client("ann").await);
    let publish = async |it: &Client| it.offer("amq.topic", "k", "", persistent()).await;
    let other = client.sibling().await;
    publish(&other).await.unwrap();
    guest.put(
        "topic-permissions/%2F/ann",
        json!({ "exchange": "amq.topic", "write": "", "read": "" }),
    );
    assert_says(publish(&other).await, "topic 'k'");
    guest.delete("topic-permissions/%2F/ann");
    publish(&client).await.unwrap();

    guest.put(
        "operator-policies/%2F/o",
        json!({ "pattern": "", "definition": { "max-length": 0, "overflow": "reject-publish" } }),
    );
    assert!(client.is_nacked("", "q", "").await);
    guest.delete("operator-policies/%2F/o");
    assert!(!client.is_nacked("", "q", "").await);
}

#[test]
fn only_an_administrator_sets_them_and_they_go_with_their_owners() {
    let mut fixture = Fixture::start();
    let (guest, maker) = (fixture.guest.clone(), fixture.user("ann", "policymaker"));
    guest.put("vhosts/v", json!({ "description": "d" }));
    let settings = [
        ("vhost-limits/v/max-queues", json!({ "value": 1 })),
        ("user-limits/ann/max-channels", json!({ "value": -1 })),
        (
            "operator-policies/v/o",
            json!({ "pattern": "", "definition": { "expires": 9 } }),
        ),
        (
            "topic-permissions/%2F/ann",
            json!({ "exchange": "x", "write": "", "read": "" }),
        ),
        (
            "parameters/shovel/v/s",
            json!({ "value": { "src-uri": "amqp:///v", "src-exchange": "amq.direct", "dest-uri": "amqp:///v" } }),
        ),
    ];
    for (path, body) in settings {
        assert_eq!(maker.ask("PUT", path, &body).0, 401, "{path}");
        guest.put(path, body);
        assert_eq!(maker.status("DELETE", path), 401, "{path}");
    }
    assert_eq!(maker.get("parameters"), json!([]));
    assert_eq!(
        guest.get("user-limits/ann"),
        json!([{ "user": "ann", "value": { "max-channels": -1 } }])
    );
    for (path, body, words) in [
        (
            "vhost-limits/v/max-x",
            json!({ "value": 1 }),
            "the limits are",
        ),
        (
            "vhost-limits/v/max-queues",
            json!({ "value": "1" }),
            "an integer",
        ),
        (
            "user-limits/bob/max-channels",
            json!({ "value": 1 }),
            "no user 'bob'",
        ),
        (
            "operator-policies/v/o",
            json!({ "pattern": "", "definition": { "dead-letter-exchange": "x" } }),
            "cannot set",
        ),
        (
            "parameters/federation-upstream/v/f",
            json!({ "value": {} }),
            "not supported: the federation-upstream",
        ),
    ] {
        assert_says(refusal(&guest, "PUT", path, body), words);
    }

    guest.post("vhosts/v/deletion/protection", json!({}));
    assert_says(
        refusal(&guest, "DELETE", "vhosts/v", json!({})),
        "protected from deletion",
    );
    guest.delete("vhosts/v/deletion/protection");
    guest.delete("vhosts/v");
    guest.delete("users/ann");
    guest.put("vhosts/v", json!({}));
    for _ in 0..2 {
        for list in ["parameters", "user-limits", "topic-permissions", "shovels"] {
            assert_eq!(fixture.guest.get(list), json!([]), "{list}");
        }
        assert_eq!(fixture.guest.get("vhosts/v")["description"], "");
        fixture.restart(Signal::TERM);
    }
}

#[test]
fn the_last_administrator_stays_one() {
    let fixture = Fixture::start();
    let (guest, words) = (&fixture.guest, "the last administrator");
    let demoted = |name| json!({ "name": name, "password": PASSWORD, "tags": "adminstrator" });
    assert_says(
        refusal(guest, "PUT", "users/guest", demoted("guest")),
        words,
    );
    assert_says(refusal(guest, "DELETE", "users/guest", json!({})), words);
    let ann = fixture.user("ann", "administrator");
    let both = json!({ "users": [demoted("guest"), demoted("ann")] });
    assert_says(
        refusal(guest, "POST", "definitions", both),
        "nothing was imported",
    );
    guest.put("users/guest", demoted("guest"));
    assert_says(refusal(&ann, "PUT", "users/ann", demoted("ann")), words);
}
