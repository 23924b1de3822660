//! Watching the messages that pass an exchange.

use lapin::ExchangeKind;
use serde_json::json;

use crate::fixture::*;

/// Returns the path that polls it.
fn open(api: &Api, exchange: &str) -> String {
    let path = format!("exchanges/%2F/{exchange}/tail");
    format!(
        "{path}?cursor={}",
        api.get(&path)["cursor"].as_str().unwrap()
    )
}

#[tokio::test]
async fn it_copies_a_bounded_part_and_takes_nothing() {
    let (fixture, client) = Fixture::start_with_client().await;
    client.exchange("inner", ExchangeKind::Direct).await;
    client.link("amq.fanout", "inner", "").await;
    client.bound_queue("q", "inner", "k").await;
    let poll = open(&fixture.guest, "inner");
    client
        .publish("amq.fanout", "k", ["€".repeat(50_000)])
        .await;
    client.publish("inner", "astray", 0..1200).await;
    client.publish("amq.direct", "k", 0..1).await;

    let passed = fixture.guest.get(&poll);
    assert_eq!(
        (
            passed["messages"].as_array().unwrap().len(),
            &passed["missed"]
        ),
        (1000, &json!(201))
    );
    assert_fields(
        &passed["messages"][0],
        json!({ "payload": "€".repeat(21_845), "payload_bytes": 150_000 }),
    );
    assert_fields(
        &passed["messages"][1],
        json!({ "payload": "0", "routing_key": "astray" }),
    );
    assert_fields(
        &fixture.guest.get(&poll),
        json!({ "messages": [], "missed": 0 }),
    );
    assert_eq!(client.ready("q").await, 1);

    (1..8).for_each(|_| drop(open(&fixture.guest, "inner")));
    assert_eq!(fixture.guest.status("GET", "exchanges/%2F/inner/tail"), 400);
}

#[tokio::test]
async fn it_needs_the_read_permission_at_every_poll() {
    let (fixture, client) = Fixture::start_with_client().await;
    let ann = fixture.user("ann", "monitoring");
    let others = open(&fixture.guest, "amq.topic");
    assert_eq!(ann.status("GET", &others), 400);
    let [topic, default] = ["amq.topic", "amq.default"].map(|exchange| open(&ann, exchange));
    fixture.permit("ann", "/", ["", "", "^(amq.default|amq.rabbitmq|own)"]);
    for queue in ["own", "secret"] {
        client.filled_queue(queue, 1).await;
    }
    let exclusive = lapin::options::QueueDeclareOptions {
        exclusive: true,
        ..Default::default()
    };
    client.try_queue("owned", exclusive).await.unwrap();
    for key in ["owned", "amq.rabbitmq.reply-to.x", ""] {
        client.publish("", key, 0..1).await;
    }
    assert_eq!(ann.status("GET", &topic), 401);
    assert_eq!(ann.status("GET", "exchanges/%2F/amq.fanout/tail"), 401);
    assert_eq!(column(&ann.get(&default)["messages"], "routing_key"), "own");
}
