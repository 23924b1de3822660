//! Shovels between two brokers, in both directions and through failures.

use lapin::BasicProperties;
use mq_tests::{Client, Cluster, PERSISTENT, Signal, eventually, header};
use serde_json::{Value, json};

use crate::fixture::*;

fn uri(fixture: &Fixture) -> String {
    format!("amqp://ann:{PASSWORD}@{}", fixture.broker.address())
}

/// The second has the user `ann`.
fn two() -> (Fixture, Fixture) {
    let (near, far) = (Fixture::start(), Fixture::start());
    far.user("ann", "");
    (near, far)
}

/// The shovel `s`, from the queue `from` to the queue `to`.
fn define(api: &Api, source: &str, destination: &str, mut more: Value) {
    for (key, value) in [
        ("src-uri", source),
        ("src-queue", "from"),
        ("dest-uri", destination),
        ("dest-queue", "to"),
    ] {
        more[key] = value.into();
    }
    api.put("parameters/shovel/%2F/s", json!({ "value": more }));
}

async fn await_status(api: &Api, field: &str, words: &str) {
    eventually(words, async || {
        api.get("shovels")[0][field].to_string().contains(words)
    })
    .await;
}

/// The first copy of each number is in order.
async fn assert_arrive(client: &Client, count: u32) {
    let (mut consumer, mut next) = (client.consume("to").await, 0);
    while next < count {
        let delivery = mq_tests::next(&mut consumer).await.unwrap();
        let number: u32 = str::from_utf8(&delivery.data).unwrap().parse().unwrap();
        assert!(number <= next, "{number} has come before {next}");
        next += u32::from(number == next);
    }
}

#[tokio::test]
async fn a_shovel_moves_messages_either_way_and_shows_no_password() {
    let (near, far) = two();
    let clients = [near.broker.client().await, far.broker.client().await];
    let uris = ["amqp://".to_owned(), uri(&far)];
    for (from, to) in [(0, 1), (1, 0)] {
        let more = json!({ "dest-add-forward-headers": true, "dest-publish-properties": { "app_id": "new" } });
        define(&near.guest, &uris[from], &uris[to], more);
        eventually("it has declared its source", async || {
            clients[from].has_queue("from").await
        })
        .await;
        let body = "x".repeat(300_000);
        clients[from]
            .enqueue(
                "from",
                &body,
                BasicProperties::default()
                    .with_message_id("m".into())
                    .with_user_id("guest".into()),
            )
            .await;
        if to == 1 {
            // Only an impersonator may pass a user's id on.
            await_status(&near.guest, "reason", "user_id").await;
            far.guest
                .put("users/ann", json!({ "tags": "impersonator" }));
        }
        let moved = clients[to].await_one("to").await;
        assert!(moved.data == body.as_bytes());
        assert_eq!(
            [moved.properties.message_id(), moved.properties.app_id()],
            [&Some("m".into()), &Some("new".into())]
        );
        await_status(&near.guest, "forwarded", "1").await;
        let hops = format!("{:?}", header(&moved, "x-shovelled"));
        let shown = [
            hops,
            near.broker.log(),
            near.guest.get("parameters").to_string(),
            near.guest.get("shovels").to_string(),
        ];
        assert!(
            shown
                .iter()
                .all(|text| text.contains("shovel-name") || text.contains("ann:****@")),
            "{shown:?}"
        );
        assert!(!shown.concat().contains(PASSWORD));
    }
    assert_eq!(
        near.metric("mq_shovel_forwarded_total{vhost=\"/\",shovel=\"s\"}"),
        1.0
    );
    assert!(near.guest.get("definitions").to_string().contains(PASSWORD));
}

#[tokio::test]
async fn a_refused_message_is_held_and_not_delivered_again() {
    let (near, far) = two();
    let (source, destination) = (near.broker.client().await, far.broker.client().await);
    near.queue(
        "from",
        json!({ "durable": true, "arguments": { "x-delivery-limit": 0 } }),
    );
    source
        .publish_bodies(
            "",
            "from",
            (0..5).map(|number| (PERSISTENT, number.to_string())),
        )
        .await;
    destination.queue("to").await;
    far.policy(
        "/",
        "to",
        json!({ "max-length": 2, "overflow": "reject-publish" }),
    );
    define(&near.guest, "amqp://", &uri(&far), json!({}));
    await_status(&near.guest, "reason", "its queue may be full").await;
    assert_fields(
        &near.guest.get("shovels")[0],
        json!({ "forwarded": 2, "pending": 3 }),
    );

    far.guest.delete("policies/%2F/p");
    eventually("all have come", async || destination.ready("to").await == 5).await;
    eventually("the source is empty", async || {
        near.guest.get("queues/%2F/from")["messages"] == 0
    })
    .await;
    // Nor does a queue that has gone swallow anything.
    far.guest.delete("queues/%2F/to");
    source.enqueue("from", "last", Default::default()).await;
    eventually("it is back", async || destination.has_queue("to").await).await;
    assert_eq!(destination.await_one("to").await.data, b"last");
}

#[tokio::test]
async fn nothing_is_lost_when_the_leader_that_runs_it_is_killed() {
    let (mut cluster, far) = (Cluster::start(&[]).await, Fixture::start());
    far.user("ann", "");
    far.broker.client().await.filled_queue("from", 2000).await;
    let [leader, follower, _] = cluster.roles().await;
    let api = Api::anonymous(cluster[follower].http_address()).login("guest", "guest");
    define(
        &api,
        &uri(&far),
        "amqp://",
        json!({ "src-prefetch-count": 10, "src-delete-after": "queue-length" }),
    );
    eventually("it has begun", async || {
        api.get("shovels")[0]["forwarded"] != 0
    })
    .await;
    cluster.stop(leader, Signal::KILL);
    cluster.roles().await;
    assert_arrive(&cluster[follower].client().await, 2000).await;
    eventually("it has deleted itself", async || {
        api.get("shovels") == json!([])
    })
    .await;
    assert_eq!(far.guest.get("queues/%2F/from")["messages"], 0);
}

#[tokio::test]
async fn it_tries_each_uri_and_takes_no_more_than_it_is_told() {
    let (near, far) = two();
    far.broker.client().await.filled_queue("from", 10).await;
    let wrong = uri(&far).replace("ann", "bob");
    let shovel = json!({ "src-uri": [wrong, uri(&far)], "src-queue": "from", "src-delete-after": 4, "dest-uri": "amqp://", "dest-queue": "to" });
    near.guest
        .put("parameters/shovel/%2F/s", json!({ "value": shovel }));
    eventually("it has deleted itself", async || {
        near.guest.get("shovels") == json!([])
    })
    .await;
    assert!(near.broker.log().contains("(code 403)"));
    assert_eq!(near.guest.get("queues/%2F/to")["messages"], 4);
    assert_eq!(far.guest.get("queues/%2F/from")["messages"], 6);
}

#[test]
fn a_wrong_definition_is_refused_and_not_quoted() {
    let fixture = Fixture::start();
    for (key, value, words) in [
        (
            "src-uri",
            json!("http://ann:hidden@h"),
            "src-uri: the URI does not start",
        ),
        (
            "src-uri",
            json!([["amqp://ann:hidden@h"]]),
            "expected a URI",
        ),
        ("src-protocol", json!("amqp10"), "src-protocol"),
        (
            "src-exchange",
            json!("x"),
            "either src-queue or src-exchange",
        ),
        ("dest-keep-route", json!(true), "needs dest-queue"),
        ("dest-qeue", json!("q"), "unknown field"),
    ] {
        let mut shovel = json!({ "src-uri": "amqp://", "src-queue": "q", "dest-uri": "amqp://" });
        shovel[key] = value;
        let (status, answer) = fixture.guest.ask(
            "PUT",
            "parameters/shovel/%2F/s",
            &json!({ "value": shovel }),
        );
        let answer = answer.to_string();
        assert!(
            status == 400 && answer.contains(words) && !answer.contains("hidden"),
            "{answer}"
        );
    }
}
