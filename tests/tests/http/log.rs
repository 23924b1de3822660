//! The log tells who has done what, and what state the broker was in.

use mq_tests::{Signal, eventually};
use serde_json::{Value, json};

use crate::fixture::*;

fn lines(fixture: &Fixture, message: &str) -> Vec<Value> {
    let log = fixture.broker.log();
    let all = log
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    all.filter(|line| line["message"] == message).collect()
}

async fn last(fixture: &Fixture, message: &str) -> Value {
    eventually(message, async || !lines(fixture, message).is_empty()).await;
    lines(fixture, message).pop().unwrap()
}

fn start() -> Fixture {
    Fixture::start_with(&["--log-format=json"])
}

#[tokio::test]
async fn a_start_says_how_the_last_run_ended_and_what_it_has_found() {
    let mut fixture = start();
    let directory = fixture.broker.data_dir().to_owned();
    assert_fields(
        &last(&fixture, "starting").await,
        json!({ "version": "0.1.0", "directory": directory }),
    );
    assert_eq!(
        last(&fixture, "opened the store").await["last_stop"],
        "none"
    );
    fixture.broker.client().await.filled_queue("q", 3).await;
    for (signal, ending) in [(Signal::KILL, "unclean"), (Signal::TERM, "clean")] {
        fixture.restart(signal);
        let opened = last(&fixture, "opened the store").await;
        assert_eq!(opened["last_stop"], ending);
        assert_eq!(opened["replayed_commits"] != 0, ending == "unclean");
        assert_fields(
            &last(&fixture, "restored the queues").await,
            json!({ "queues": 1, "messages": 3 }),
        );
    }
}

#[tokio::test]
async fn changes_that_remove_messages_or_grant_rights_name_their_author() {
    let fixture = start();
    let ann = fixture.user("ann", "administrator");
    let client = fixture.client("ann").await;
    client.filled_queue("q", 2).await;
    client.purge("q").await;
    ann.delete("queues/%2F/q");
    ann.put(
        "users/bob",
        json!({ "password": "hunter2", "tags": "monitoring" }),
    );
    ann.put(
        "policies/%2F/p",
        json!({ "pattern": "^q", "definition": { "max-length": 1 } }),
    );
    ann.post("definitions", json!({ "vhosts": [{ "name": "shop" }] }));
    assert_eq!(ann.status("DELETE", "users/nobody"), 404);
    for (message, fields) in [
        (
            "purged a queue",
            json!({ "vhost": "/", "queue": "q", "messages": 2 }),
        ),
        (
            "deleted a queue",
            json!({ "queue": "q", "messages": 0, "host": "127.0.0.1" }),
        ),
        ("set a user", json!({ "name": "bob", "tags": "monitoring" })),
        (
            "set a policy",
            json!({ "policy": "p", "definition": r#"{"max-length":1}"# }),
        ),
        ("imported definitions", json!({ "items": 1 })),
    ] {
        let line = last(&fixture, message).await;
        assert_eq!(line["user"], "ann", "{line}");
        assert_fields(&line, fields);
    }
    assert!(
        lines(&fixture, "deleted a user").is_empty() && !fixture.broker.log().contains("hunter2")
    );
}

#[tokio::test]
async fn a_connections_lines_name_its_client_and_their_repeats_are_summed_up() {
    let mut fixture = start();
    fixture.user("ann", "");
    for _ in 0..40 {
        assert!(!fixture.client("ann").await.has_queue("gone").await);
    }
    let line = last(&fixture, "closing a channel").await;
    assert_eq!(line["reason"], "NOT_FOUND - no queue 'gone' in vhost '/'");
    assert_fields(
        &line["span"],
        json!({ "user": "ann", "vhost": "/", "client": "lapin" }),
    );

    fixture.broker.stop(Signal::TERM);
    let sums = lines(&fixture, "left repeated lines out of the log").into_iter();
    let sums = sums.filter(|line| line["event"].as_str().unwrap().contains("'gone'"));
    let left_out: u64 = sums.map(|line| line["count"].as_u64().unwrap()).sum();
    assert!(left_out > 0);
    assert_eq!(
        left_out + lines(&fixture, "closing a channel").len() as u64,
        40
    );
}
