//! A queue says what is wrong with it, and nothing if all is well.

use mq_tests::{eventually, next, table};
use serde_json::{Value, json};

use crate::fixture::*;

fn why(fixture: &Fixture, queue: &str) -> Value {
    fixture.guest.get(&format!("queues/%2F/{queue}/why"))
}

fn kinds(fixture: &Fixture, queue: &str) -> String {
    column(&why(fixture, queue)["findings"], "kind")
}

#[tokio::test]
async fn it_names_its_publishers_and_those_who_hold_its_messages() {
    let (fixture, client) = Fixture::start_with_client().await;
    client.queue("q").await;
    assert_eq!(
        (
            kinds(&fixture, "q"),
            why(&fixture, "q")["empty_in_ms"].as_u64()
        ),
        (String::new(), Some(0))
    );
    fixture.user("ann", "");
    let ann = fixture.client("ann").await;
    ann.publish("", "q", 0..5).await;
    ann.close_connection().await;
    for _ in 0..20 {
        fixture.publish("amq.default", "q", json!({}));
    }
    assert_eq!(kinds(&fixture, "q"), "no_consumer");
    let publishers = why(&fixture, "q")["publishers"].take();
    assert_eq!(column(&publishers, "user"), "guest ann");
    assert_fields(
        &publishers[0],
        json!({ "protocol": "HTTP", "messages": 20 }),
    );

    client.hold("q", 1).await;
    client.prefetch(2).await;
    let mut consumer = client.consume("q").await;
    next(&mut consumer).await.unwrap();
    eventually("the consumer is suspect", async || {
        kinds(&fixture, "q").contains("never_acknowledges")
    })
    .await;
    let answer = why(&fixture, "q");
    assert_eq!(answer["empty_in_ms"], Value::Null);
    let holders = answer["holders"].as_array().unwrap();
    for (tag, count) in [(Value::Null, 1), (consumer.tag().as_str().into(), 2)] {
        let holder = holders
            .iter()
            .find(|one| one["consumer_tag"] == tag)
            .unwrap();
        assert_eq!(holder["messages_unacknowledged"], count);
        assert!(holder["oldest_unacknowledged_ms"].as_u64() >= Some(1000));
    }

    eventually("the publishes are past", async || {
        why(&fixture, "q")["message_stats"]["publish_details"]["rate"] == 0.0
    })
    .await;
    client.ack_through(3).await;
    eventually("it is getting shorter", async || {
        why(&fixture, "q")["empty_in_ms"].as_u64() > Some(0)
    })
    .await;
    assert_eq!(kinds(&fixture, "q"), "");
}

#[tokio::test]
async fn it_finds_what_is_wrong_with_its_dead_letters_before_any_is_lost() {
    let (fixture, client) = Fixture::start_with_client().await;
    let ttl = || table! { "x-message-ttl" => 60_000 };
    client
        .queue_with("missing", table! { "x-dead-letter-exchange" => "gone" })
        .await;
    client
        .queue_with(
            "unbound",
            table! { "x-dead-letter-exchange" => "amq.fanout" },
        )
        .await;
    client
        .queue_with("itself", table! { "x-dead-letter-exchange" => "" })
        .await;
    client.rejecting_queue("small", 1).await;
    client.publish("", "small", 0..1).await;
    for (queue, target, arguments) in [
        ("blocked", "small", table! {}),
        ("ping", "pong", ttl()),
        ("pong", "ping", ttl()),
        ("work", "wait", table! {}),
        ("wait", "work", ttl()),
    ] {
        client.queue_dying_to(queue, target, arguments).await;
    }
    for (queue, wanted) in [
        ("missing", "dead_letter_exchange_missing"),
        ("unbound", "dead_letter_no_route"),
        ("itself", "dead_letter_cycle"),
        ("blocked", "dead_letter_target_full"),
        ("small", "no_consumer full"),
        ("ping", "dead_letter_cycle"),
        ("work", ""),
        ("wait", ""),
    ] {
        assert_eq!(kinds(&fixture, queue), wanted, "{queue}");
    }

    client.publish("", "work", 0..1).await;
    client.reject_next("work").await;
    let source = json!({ "kind": "dead_letters", "name": "work" });
    client.await_ready("wait", 1).await;
    assert_fields(&why(&fixture, "wait")["publishers"][0], source);
    client.publish("", "missing", 0..1).await;
    client.reject_next("missing").await;
    eventually("the loss is told", async || {
        kinds(&fixture, "missing").ends_with(" dropped")
    })
    .await;
    assert_eq!(fixture.guest.status("GET", "queues/%2F/gone/why"), 404);
}

#[tokio::test]
async fn it_tells_of_refusals_and_keeps_other_users_clients_and_keys_from_those_who_may_not_see_them()
 {
    let (fixture, client) = Fixture::start_with_client().await;
    client
        .queue_with(
            "q",
            table! { "x-max-length-bytes" => 4, "x-overflow" => "reject-publish" },
        )
        .await;
    client.publish("", "q", ["abc"]).await;
    assert!(client.is_nacked("", "q", "abc").await);
    assert_eq!(kinds(&fixture, "q"), "no_consumer refused");

    client.hold("q", 1).await;
    client.publish("amq.topic", "secret", 0..1).await;
    let ann = fixture.user("ann", "management");
    fixture.permit("ann", "/", ["", "", ""]);
    let answer = ann.get("queues/%2F/q/why");
    assert_eq!(
        [
            &answer["publishers"][0]["messages"],
            &answer["holders"][0]["messages_unacknowledged"]
        ],
        [1, 1]
    );
    assert!(!answer.to_string().contains("127.0.0.1"), "{answer}");
    assert!(!ann.get("exchanges").to_string().contains("secret"));
}
