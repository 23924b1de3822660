//! Browsing a queue or a delayed exchange.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use crate::fixture::*;

fn now_ms() -> u64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    since.as_millis() as u64
}

#[tokio::test]
async fn a_cursor_leads_through_the_ready_messages_and_leaves_them_alone() {
    let (fixture, client) = Fixture::start_with_client().await;
    client.queue("q").await;
    client.publish("", "q", 0..5).await;
    let mut pages = Vec::new();
    let mut cursor = Some(String::new());
    while let Some(at) = cursor {
        let path = format!("queues/%2F/q/messages?count=2&cursor={}", escaped(&at));
        let page = fixture.guest.get(&path);
        assert_eq!(page["total"], 5);
        pages.push(column(&page["messages"], "payload"));
        cursor = page["cursor"].as_str().map(str::to_owned);
    }
    assert_eq!(pages, ["0 1", "2 3", "4"]);

    let mut browsed = fixture.guest.get("queues/%2F/q/messages")["messages"][0].take();
    let fields = browsed.as_object_mut().unwrap();
    assert_eq!(fields.remove("attempts"), Some(json!(0)));
    assert_eq!(fields.remove("due_at"), Some(json!(null)));
    assert_eq!(fields.remove("payload_crc32"), Some(json!(0xf4db_df21_u32)));
    fields.insert("message_count".to_owned(), 4.into());
    let got = fixture.take_one("q", "ack_requeue_false");
    assert_eq!(got[0], browsed);
}

#[tokio::test]
async fn each_state_has_its_own_messages() {
    let fixture = Fixture::start();
    let retry = json!({ "x-delayed-retry-type": "all", "x-delayed-retry-min": HOUR_MS });
    fixture.queue("q", json!({ "arguments": retry }));
    let client = fixture.broker.client().await;
    client
        .publish("", "q", ["delayed", "unacked", "ready"])
        .await;
    let before = now_ms();
    fixture.take_one("q", "ack_requeue_true");
    client.hold("q", 1).await;
    let browse = |state| {
        fixture
            .guest
            .get(&format!("queues/%2F/q/messages?state={state}"))
    };
    for state in ["ready", "unacked", "delayed"] {
        assert_eq!(column(&browse(state)["messages"], "payload"), state);
    }
    let waiting = &browse("delayed")["messages"][0];
    assert_eq!(waiting["attempts"], 1);
    let returned_at = waiting["due_at"].as_u64().unwrap() - HOUR_MS;
    // The broker's clock runs beside the system's, and rounds.
    assert!((before - 1000..now_ms() + 1000).contains(&returned_at));
}

#[test]
fn a_delayed_exchange_lists_its_messages_by_due_time() {
    let fixture = Fixture::start();
    fixture.guest.put("exchanges/%2F/e", delayed_exchange());
    for (key, hours) in [("late", 2), ("early", 1)] {
        fixture.publish("e", key, json!({ "delay": hours * HOUR_MS }));
    }
    let page = fixture.guest.get("exchanges/%2F/e/messages");
    assert_eq!(column(&page["messages"], "routing_key"), "early late");
    assert_fields(&page, json!({ "total": 2, "cursor": null }));
}

#[test]
fn a_body_is_cut_between_characters_unless_it_is_shown_as_base64() {
    let fixture = Fixture::start_with_queue("q");
    fixture.publish("amq.default", "q", json!({ "payload": "a€" }));
    // The first two bytes of a euro sign.
    let broken = json!({ "payload": "4oI=", "payload_encoding": "base64" });
    fixture.publish("amq.default", "q", broken);
    for (query, payloads, encodings) in [
        ("", "a€ 4oI=", "string base64"),
        ("truncate=3", "a 4oI=", "string base64"),
        ("truncate=3&encoding=base64", "YeKC 4oI=", "base64 base64"),
    ] {
        let messages = &fixture.guest.get(&format!("queues/%2F/q/messages?{query}"))["messages"];
        assert_eq!(column(messages, "payload"), payloads);
        assert_eq!(column(messages, "payload_encoding"), encodings);
        assert_eq!(messages[0]["payload_bytes"], 4);
    }
}
