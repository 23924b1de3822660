//! Delayed messages, retries and duplicates, in the API, the metrics and definitions.

use mq_tests::{Signal, eventually};
use serde_json::{Value, json};

use crate::fixture::*;

#[test]
fn delayed_messages_count_in_the_queue_and_the_totals_across_a_kill() {
    let mut fixture = Fixture::start();
    fixture.queue("q", json!({ "durable": true }));
    for delay in [0, HOUR_MS, HOUR_MS] {
        let fields = json!({ "delay": delay, "properties": { "delivery_mode": 2 } });
        assert!(fixture.publish("amq.default", "q", fields));
    }
    for _ in 0..2 {
        for depth in [
            &fixture.guest.get("queues/%2F/q"),
            &fixture.guest.get("vhosts/%2F"),
            &fixture.guest.get("overview")["queue_totals"],
        ] {
            assert_fields(
                depth,
                json!({ "messages": 1, "messages_ready": 1, "messages_delayed": 2 }),
            );
        }
        assert_eq!(fixture.queue_metric("messages_delayed"), 2.0);
        fixture.restart(Signal::KILL);
    }
    fixture.guest.delete("queues/%2F/q/contents");
    assert_eq!(fixture.guest.get("queues/%2F/q")["messages_delayed"], 0);
}

#[tokio::test]
async fn a_delayed_publish_becomes_ready() {
    let fixture = Fixture::start_with_queue("q");
    fixture.publish("amq.default", "q", json!({ "delay": 20 }));
    eventually("it is due", async || {
        fixture.guest.get("queues/%2F/q")["messages_ready"] == 1
    })
    .await;
    assert_eq!(fixture.guest.get("queues/%2F/q")["messages_delayed"], 0);
}

#[test]
fn a_delay_that_is_no_time_or_too_long_is_refused() {
    let fixture = Fixture::start_with_queue("q");
    for delay in [json!(-1), json!(0.5), json!("soon"), json!(u64::MAX)] {
        let mut body = message("q");
        body["delay"] = delay;
        let (status, failure) =
            fixture
                .guest
                .ask("POST", "exchanges/%2F/amq.default/publish", &body);
        assert_eq!(status, 400, "{body}");
        assert!(failure.to_string().contains("delay"), "{failure}");
    }
}

#[test]
fn only_a_delayed_exchange_counts_what_it_holds() {
    let fixture = Fixture::start();
    fixture.guest.put("exchanges/%2F/e", delayed_exchange());
    let by_header = json!({ "properties": { "headers": { "x-delay": HOUR_MS } } });
    for fields in [by_header, json!({ "delay": HOUR_MS })] {
        fixture.publish("e", "q", fields);
    }
    assert_fields(
        &fixture.guest.get("exchanges/%2F/e"),
        json!({ "type": "x-delayed-message", "messages_delayed": 2 }),
    );
    let plain = fixture.guest.get("exchanges/%2F/amq.direct");
    assert_eq!(plain.get("messages_delayed"), None);
    let overview = fixture.guest.get("overview");
    assert_eq!(overview["exchange_totals"]["messages_delayed"], 2);
    assert_eq!(overview["queue_totals"]["messages"], 0);
    let series = r#"mq_exchange_messages_delayed{vhost="/",exchange="e"}"#;
    assert_eq!(fixture.metric(series), 2.0);
}

#[test]
fn duplicates_are_counted() {
    let fixture = Fixture::start();
    let arguments = json!({ "arguments": { "x-deduplication-window": HOUR_MS } });
    fixture.queue("q", arguments);
    for id in ["a", "a", "b", "a", "b"] {
        let fields = json!({ "properties": { "message_id": id } });
        assert!(fixture.publish("amq.default", "q", fields));
    }
    assert_fields(
        &fixture.guest.get("queues/%2F/q"),
        json!({ "messages": 2, "remembered_ids": 2, "duplicates_dropped": 3 }),
    );
    let scraped =
        ["remembered_ids", "duplicates_dropped_total"].map(|name| fixture.queue_metric(name));
    assert_eq!(scraped, [2.0, 3.0]);
}

#[test]
fn delays_retries_and_deduplication_work_after_an_export_and_an_import() {
    let (old, new) = (Fixture::start(), Fixture::start());
    let keys = json!({
        "delayed-retry-type": "all",
        "delayed-retry-min": HOUR_MS,
        "delayed-retry-max": 9 * HOUR_MS,
        "delayed-retry-multiplier": 1.5,
        "deduplication-window": HOUR_MS,
    });
    let arguments = keys.as_object().unwrap().iter();
    let arguments: Value = arguments
        .map(|(key, value)| (format!("x-{key}"), value.clone()))
        .collect();
    old.guest.put("exchanges/%2F/e", delayed_exchange());
    old.queue("own", json!({ "arguments": arguments }));
    old.queue("ruled", json!({}));
    old.policy("/", "^ruled$", keys.clone());
    let export = old.guest.get("definitions");
    assert_fields(&export["exchanges"][0], delayed_exchange());
    assert_eq!(export["queues"][0]["arguments"], arguments);
    assert_fields(&export["policies"][0]["mq"]["definition"], keys);
    for _ in 0..2 {
        new.guest.post("definitions", export.clone());
        assert_eq!(new.guest.get("definitions"), export);
    }

    new.publish("e", "", json!({ "delay": HOUR_MS }));
    assert_eq!(new.guest.get("exchanges/%2F/e")["messages_delayed"], 1);
    for queue in ["own", "ruled"] {
        for _ in 0..2 {
            let fields = json!({ "properties": { "message_id": "a" } });
            new.publish("amq.default", queue, fields);
        }
        let path = format!("queues/%2F/{queue}");
        new.guest
            .post(&format!("{path}/get"), taking("ack_requeue_true"));
        assert_fields(
            &new.guest.get(&path),
            json!({ "messages": 0, "messages_delayed": 1, "duplicates_dropped": 1 }),
        );
    }
}

#[test]
fn the_size_of_a_queue_includes_its_delayed_messages() {
    let fixture = Fixture::start_with_queue("q");
    let fields = json!({ "payload": "12345", "delay": HOUR_MS });
    fixture.publish("amq.default", "q", fields);
    assert_fields(
        &fixture.guest.get("queues/%2F/q"),
        json!({ "messages_delayed": 1, "message_bytes": 5, "message_bytes_ready": 0 }),
    );
}
