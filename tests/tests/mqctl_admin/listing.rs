//! Lists, the status and health, and closing a connection.

use lapin::ExchangeKind;
use mq_tests::next;
use serde_json::json;

use crate::relay::Relay;
use mq_tests::operator::{outcome, output, start};

#[tokio::test]
async fn each_list_shows_what_clients_have_made() {
    let (broker, admin) = start();
    let client = broker.client().await;
    client.exchange("news", ExchangeKind::Topic).await;
    client.bound_queue("jobs", "news", "sport.#").await;
    client.publish("", "jobs", 0..3).await;
    client.prefetch(1).await;
    let mut consumer = client.consume("jobs").await;
    next(&mut consumer).await.unwrap();
    for (list, row) in [
        ("queues", "/ jobs 2 1 0 1 true - -"),
        ("exchanges", "/ news topic 0 true - -"),
        ("bindings", "/ news queue jobs sport.# -"),
        ("connections", " guest / AMQP 0-9-1 running 1 "),
        ("channels", " (1) guest / 1 1 1"),
        ("consumers", &format!("/ jobs {} true 1 1 ", consumer.tag())),
    ] {
        for scope in ["", " --vhost /"] {
            let table = admin.table(&format!("list {list}{scope}")).await;
            assert!(table.iter().any(|line| line.contains(row)), "{table:#?}");
        }
        admin
            .assert_fails(&format!("list {list} --vhost gone"), "gone")
            .await;
    }
    assert_eq!(admin.table("list vhosts").await[1..], ["/ 2 1"]);

    let status = admin.table("status").await;
    for line in ["connections 1", "queues 1", "ready 2", "unacked 1"] {
        assert!(status.iter().any(|found| found == line), "{status:#?}");
    }
    assert!(!status.iter().any(|line| line.ends_with('-')));
    assert_eq!(admin.json("status").await["queue_totals"]["messages"], 3);
}

#[tokio::test]
async fn the_delayed_count_is_shown_and_is_0_where_the_api_gives_none() {
    let (relay, admin) = Relay::new().await;
    let rows = br#"[{"name":"a","messages_delayed":7},{"name":"b"}]"#;
    for (list, expected) in [
        ("list queues", ["- a - - 7 - - - -", "- b - - 0 - - - -"]),
        ("list exchanges", ["- a - 7 - - -", "- b - 0 - - -"]),
    ] {
        let (table, ()) = tokio::join!(admin.table(list), relay.answer("200 OK", rows));
        assert_eq!(table[1..], expected);
    }
}

#[tokio::test]
async fn control_characters_are_spelled_out_in_a_table_and_kept_in_json() {
    let (broker, admin) = start();
    let name = "\u{1b}[2J\t消息";
    broker.client().await.queue(name).await;
    let table = admin.table("list queues").await;
    assert_eq!(table[1..], [r"/ \u{1b}[2J\t消息 0 0 0 0 true - -"]);
    assert_eq!(admin.json("list queues").await[0]["name"], name);
}

#[tokio::test]
async fn a_connection_is_closed_by_the_name_in_its_list() {
    let (broker, admin) = start();
    let client = broker.client().await;
    let listed = admin.json("list connections").await;
    let close = ["close", "connection", listed[0]["name"].as_str().unwrap()];
    outcome(admin.spawn(&close)).await.unwrap();
    client.await_disconnection().await;
    admin.assert_fails("close connection nobody", "404").await;
}

#[tokio::test]
async fn health_tells_a_sound_broker_from_a_troubled_and_a_silent_one() {
    let (_broker, admin) = start();
    assert_eq!(admin.run("health").await, "ok\n");
    assert_eq!(admin.json("health").await, json!({ "status": "ok" }));

    let (relay, admin) = Relay::new().await;
    let child = admin.spawn(&["health", "--json"]);
    let verdict = r#"{"status":"failed","reason":"the disk is full"}"#;
    relay.answer("200 OK", b"{}").await;
    relay
        .answer("503 Service Unavailable", verdict.as_bytes())
        .await;
    let output = output(child).await;
    assert_eq!(output.status.code(), Some(3));
    assert_eq!(output.stdout.trim_ascii(), verdict.as_bytes());

    admin.assert_fails("health --timeout 50ms", "timeout").await;
}
