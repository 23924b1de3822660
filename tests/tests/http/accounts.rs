//! Every message that leaves a queue, or reaches none, is counted with its reason.

use lapin::ExchangeKind;
use mq_tests::{Signal, eventually, next, table};
use serde_json::{Value, json};

use crate::fixture::*;

/// Waits for these fields of a queue's account, which must balance all the while.
async fn await_account(fixture: &Fixture, queue: &str, wanted: Value) {
    eventually(&format!("{queue} has {wanted}"), async || {
        let account = &fixture.guest.get(&format!("queues/%2F/{queue}"))["account"];
        let outcomes = account["left"].as_object().unwrap().values();
        let counts = outcomes.flat_map(|reasons| reasons.as_object().unwrap().values());
        let left: u64 = counts.map(|count| count.as_u64().unwrap()).sum();
        let [restored, received, held] =
            ["restored", "received", "held"].map(|name| account[name].as_u64().unwrap());
        assert_eq!(restored + received, held + left, "{account}");
        wanted
            .as_object()
            .unwrap()
            .iter()
            .all(|(name, value)| account[name] == *value)
    })
    .await;
}

#[tokio::test]
async fn a_queue_counts_what_it_drops_and_what_it_had_at_the_start() {
    let (mut fixture, client) = Fixture::start_with_client().await;
    client
        .queue_with("q", table! { "x-max-length" => 6, "x-delivery-limit" => 0 })
        .await;
    client.publish("", "q", 0..10).await;
    await_account(&fixture, "q", json!({ "held": 6 })).await;
    for ackmode in [
        "ack_requeue_false",
        "reject_requeue_false",
        "reject_requeue_true",
    ] {
        fixture.take_one("q", ackmode);
    }
    let dropped = json!({ "maxlen": 4, "rejected": 1, "delivery_limit": 1 });
    await_account(
        &fixture,
        "q",
        json!({ "received": 10, "left": { "consumed": { "acked": 1 }, "dropped": dropped } }),
    )
    .await;
    let series = r#"mq_queue_left_total{vhost="/",queue="q",outcome="dropped",reason="maxlen"}"#;
    assert_eq!(fixture.metric(series), 4.0);

    fixture.restart(Signal::TERM);
    fixture.publish("amq.default", "q", json!({ "delay": HOUR_MS }));
    await_account(
        &fixture,
        "q",
        json!({ "restored": 3, "received": 1, "held": 4, "left": {} }),
    )
    .await;
    fixture.guest.delete("queues/%2F/q/contents");
    fixture.publish(
        "amq.default",
        "q",
        json!({ "delay": 1, "properties": { "expiration": "1" } }),
    );
    await_account(
        &fixture,
        "q",
        json!({ "received": 2, "left": { "dropped": { "purged": 4, "expired": 1 } } }),
    )
    .await;

    fixture.publish("amq.default", "q", json!({}));
    fixture.guest.delete("queues/%2F/q");
    let total = &fixture.guest.get("overview")["account"]["left"]["dropped"];
    assert_eq!(
        *total,
        json!({ "purged": 4, "expired": 1, "queue_deleted": 1 })
    );
    assert_eq!(
        fixture
            .metric(r#"mq_vhost_left_total{vhost="/",outcome="dropped",reason="queue_deleted"}"#),
        1.0
    );
}

#[tokio::test]
async fn a_dead_letter_leaves_its_queue_only_when_it_moves_or_is_dropped() {
    let (fixture, client) = Fixture::start_with_client().await;
    client.rejecting_queue("dead", 1).await;
    client.queue_dying_to("q", "dead", table! {}).await;
    client.publish("", "q", 0..2).await;
    client.reject_all("q", 2).await;
    await_account(
        &fixture,
        "q",
        json!({ "held": 1, "left": { "dead_lettered": { "rejected": 1 } } }),
    )
    .await;
    assert!(client.is_nacked("", "dead", "too many").await);
    client.queue("other").await;
    fixture
        .guest
        .post("queues/%2F/dead/redrive", json!({ "to": "other" }));
    await_account(
        &fixture,
        "dead",
        json!({ "received": 2, "refused": 1, "left": { "moved": { "redriven": 1 } } }),
    )
    .await;

    for (queue, target, reason) in [
        ("lost", "nowhere", "dead_letter_unroutable"),
        ("loop", "loop", "dead_letter_cycle"),
    ] {
        client
            .queue_dying_to(queue, target, table! { "x-message-ttl" => 1 })
            .await;
        client.publish("", queue, 0..3).await;
        await_account(
            &fixture,
            queue,
            json!({ "left": { "dropped": { reason: 3 } } }),
        )
        .await;
    }
    let default = fixture.guest.get("exchanges/%2F/amq.default");
    assert_fields(
        &default["unroutable_keys"][0],
        json!({ "routing_key": "nowhere", "messages": 3 }),
    );
}

#[tokio::test]
async fn an_exchange_counts_what_reaches_no_queue_and_keeps_the_last_keys() {
    let (fixture, client) = Fixture::start_with_client().await;
    client.exchange("orders", ExchangeKind::Topic).await;
    client.bound_queue("q", "orders", "eu.*").await;
    client.publish("orders", "eu.new", 0..1).await;
    for key in (0..20).chain([15]) {
        client.publish("orders", &format!("us.{key}"), 0..1).await;
    }
    assert!(client.is_returned("orders", "asia").await);

    let exchange = fixture.guest.get("exchanges/%2F/orders");
    assert_eq!(
        column(&exchange["unroutable_keys"], "routing_key"),
        "asia us.15 us.19 us.18 us.17 us.16 us.14 us.13 us.12 us.11"
    );
    assert_eq!(exchange["unroutable_keys"][1]["messages"], 2);
    assert_eq!(exchange["message_stats"]["publish_in"], 23);
    let [channels, connections] = ["channels", "connections"].map(|list| fixture.guest.get(list));
    for counted in [
        &exchange,
        &fixture.guest.get("overview"),
        &channels[0],
        &connections[0],
    ] {
        assert_fields(
            &counted["message_stats"],
            json!({ "drop_unroutable": 21, "return_unroutable": 1 }),
        );
    }
    let series = r#"mq_exchange_unroutable_total{vhost="/",exchange="orders",outcome="dropped"}"#;
    assert_eq!(fixture.metric(series), 21.0);

    fixture.guest.put("exchanges/%2F/later", delayed_exchange());
    fixture.publish("later", "due", json!({ "delay": 1 }));
    eventually("the delayed message is counted", async || {
        let counts = &fixture.guest.get("exchanges/%2F/later")["message_stats"];
        counts["publish_in"] == 1 && counts["drop_unroutable"] == 1
    })
    .await;
}

#[tokio::test]
async fn a_consumer_has_its_own_counts_and_a_connection_keeps_those_of_closed_channels() {
    let (fixture, client) = Fixture::start_with_client().await;
    client.filled_queue("q", 3).await;
    let worker = client.sibling().await;
    let mut consumer = worker.consume("q").await;
    for _ in 0..3 {
        next(&mut consumer).await.unwrap();
    }
    worker.ack(1).await;
    let shown = || fixture.guest.get("consumers")[0].take();
    eventually("the oldest has aged", async || {
        shown()["oldest_unacknowledged_ms"].as_u64() > Some(300)
    })
    .await;
    assert_eq!(shown()["messages_unacknowledged"], 2);
    assert_fields(
        &shown()["message_stats"],
        json!({ "deliver_get": 3, "ack": 1 }),
    );
    worker.ack_through(3).await;
    eventually("it holds nothing", async || {
        shown()["oldest_unacknowledged_ms"].is_null()
    })
    .await;
    worker.close_channel().await;
    let connection = &fixture.guest.get("connections")[0];
    assert_fields(
        &connection["message_stats"],
        json!({ "publish": 3, "deliver_get": 3, "ack": 3 }),
    );
}

#[tokio::test]
async fn the_history_has_what_happened_before_anyone_asked() {
    let (fixture, client) = Fixture::start_with_client().await;
    client.filled_queue("q", 7).await;
    let query = "lengths_age=600&lengths_incr=1&msg_rates_age=600&msg_rates_incr=1";
    for (path, depth) in [
        ("queues/%2F/q", ""),
        ("vhosts/%2F", ""),
        ("overview", "/queue_totals"),
    ] {
        let ends = |samples: &Value| {
            let samples = samples.as_array().unwrap();
            [samples.first(), samples.last()].map(|one| one?["sample"].as_u64())
        };
        eventually("the messages are in the history", async || {
            let answer = fixture.guest.get(&format!("{path}?{query}"));
            let details = [
                &answer.pointer(depth).unwrap()["messages_ready_details"],
                &answer["message_stats"]["publish_details"],
            ];
            details
                .map(|one| ends(&one["samples"]))
                .iter()
                .all(|[latest, earliest]| *latest == Some(7) && *earliest < Some(7))
        })
        .await;
    }
    assert_eq!(
        fixture
            .guest
            .status("GET", "overview?lengths_age=60&lengths_incr=0"),
        400
    );
}

#[tokio::test]
async fn header_values_are_shown_exactly() {
    let (fixture, client) = Fixture::start_with_client().await;
    client.queue("q").await;
    let headers = table! { "raw" => lapin::types::AMQPValue::LongString(vec![0xff, 0xfe].into()) };
    client
        .enqueue("q", "x", mq_tests::persistent().with_headers(headers))
        .await;
    let shown = &fixture.guest.get("queues/%2F/q/messages")["messages"][0];
    assert_eq!(
        shown["properties"]["headers"]["raw"],
        "Not UTF-8, base64 is: //4="
    );
    let mut too_large = message("q");
    too_large["properties"]["headers"]["id"] = u64::MAX.into();
    assert_eq!(
        fixture
            .guest
            .ask("POST", "exchanges/%2F/amq.default/publish", &too_large)
            .0,
        400
    );
}
