//! Counts, sizes and rates, in the API and in the metrics.

use mq_tests::{Signal, eventually};
use serde_json::json;

use crate::fixture::*;

/// The numbers and the sizes of the ready and of the unacknowledged messages.
async fn await_depth(
    fixture: &Fixture,
    [ready, unacked]: [u32; 2],
    [ready_bytes, unacked_bytes]: [u32; 2],
) {
    let wanted = json!({ "messages": ready + unacked, "messages_ready": ready, "messages_unacknowledged": unacked, "message_bytes": ready_bytes + unacked_bytes, "message_bytes_ready": ready_bytes });
    let path = "queues/%2F/q?columns=messages,messages_ready,messages_unacknowledged,message_bytes,message_bytes_ready";
    eventually(&wanted.to_string(), async || {
        fixture.guest.get(path) == wanted
    })
    .await;
    let scraped = ["messages_ready", "messages_unacked", "message_bytes"]
        .map(|name| fixture.queue_metric(name));
    assert_eq!(
        scraped,
        [ready, unacked, ready_bytes + unacked_bytes].map(f64::from)
    );
}

#[tokio::test]
async fn depth_and_bytes_follow_deliveries_requeues_and_a_restart() {
    let (mut fixture, client) = Fixture::start_with_client().await;
    client.queue("q").await;
    client
        .publish("", "q", [1, 10, 100, 1000].map(|size| "x".repeat(size)))
        .await;
    await_depth(&fixture, [4, 0], [1111, 0]).await;
    client.hold("q", 3).await;
    await_depth(&fixture, [1, 3], [1000, 111]).await;
    client.ack(1).await;
    client.requeue(2).await;
    await_depth(&fixture, [2, 1], [1010, 100]).await;
    fixture.restart(Signal::TERM);
    await_depth(&fixture, [3, 0], [1110, 0]).await;
    fixture.take_one("q", "ack_requeue_true");
    await_depth(&fixture, [3, 0], [1110, 0]).await;
    fixture.take_one("q", "reject_requeue_false");
    await_depth(&fixture, [2, 0], [1100, 0]).await;
    fixture.guest.delete("queues/%2F/q/contents");
    await_depth(&fixture, [0, 0], [0, 0]).await;
}

#[test]
fn the_dashboard_and_the_alert_rules_use_only_metrics_that_exist() {
    let metrics = Fixture::start()
        .guest
        .send("GET", "/metrics", b"")
        .into_body();
    let files = [
        include_str!("../../../docs/deploy/alerts.yaml"),
        include_str!("../../../docs/deploy/dashboard.json"),
    ];
    let words = files
        .iter()
        .flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_'));
    let needs_setup = ["mq_cluster", "mq_node", "mq_certificate"];
    let of_one_node = |name: &&str| {
        name.starts_with("mq_") && !needs_setup.iter().any(|prefix| name.starts_with(prefix))
    };
    for name in words.filter(of_one_node) {
        let family = name.trim_end_matches("_bucket");
        assert!(metrics.contains(&format!("# TYPE {family} ")), "{name}");
    }
}

#[tokio::test]
async fn totals_count_each_event_once() {
    let (fixture, client) = Fixture::start_with_client().await;
    client.filled_queue("q", 5).await;
    client.hold("q", 3).await;
    client.requeue(3).await;
    client.ack_through(2).await;
    client.hold("q", 1).await;
    for path in ["queues/%2F/q", "vhosts/%2F", "overview"] {
        assert_fields(
            &fixture.guest.get(path)["message_stats"],
            json!({ "publish": 5, "deliver_get": 4, "redeliver": 1, "ack": 2 }),
        );
    }
    let scraped = ["published", "delivered", "redelivered", "acked"]
        .map(|name| fixture.queue_metric(&format!("{name}_total")));
    assert_eq!(scraped, [5.0, 4.0, 1.0, 2.0]);
    assert_eq!(fixture.metric("mq_connections"), 1.0);
}

#[tokio::test]
async fn the_rates_that_autoscalers_read_rise_with_traffic() {
    let (fixture, client) = Fixture::start_with_client().await;
    client.queue("q").await;
    let rates = || {
        let queue = fixture.guest.get("queues/%2F/q");
        ["publish_details", "deliver_get_details"]
            .map(|name| queue["message_stats"][name]["rate"].as_f64().unwrap())
    };
    assert_eq!(rates(), [0.0; 2]);
    eventually("both rates show", async || {
        client.publish("", "q", 0..5).await;
        client.drain("q").await;
        rates().iter().all(|&rate| rate > 0.0)
    })
    .await;
}

#[tokio::test]
async fn the_oldest_message_ages_across_a_restart_until_it_is_taken() {
    let mut fixture = Fixture::start();
    fixture.broker.client().await.filled_queue("q", 1).await;
    eventually("it ages", async || {
        fixture.queue_metric("oldest_message_seconds") > 0.1
    })
    .await;
    fixture.restart(Signal::TERM);
    assert!((0.1..86_400.0).contains(&fixture.queue_metric("oldest_message_seconds")));
    fixture.broker.client().await.drain("q").await;
    assert_eq!(fixture.queue_metric("oldest_message_seconds"), 0.0);
}

#[tokio::test]
async fn a_histogram_ends_with_the_infinite_bucket() {
    let fixture = Fixture::start();
    fixture.broker.client().await.filled_queue("q", 1).await;
    for name in ["confirm", "sync"] {
        assert!(fixture.metric(&format!("mq_{name}_seconds_bucket{{le=\"+Inf\"}}")) > 0.0);
    }
}

#[test]
fn the_one_node_is_listed_and_found_by_its_name() {
    let fixture = Fixture::start();
    let name = column(&fixture.guest.get("nodes"), "name");
    let node = fixture.guest.get(&format!("nodes/{}", escaped(&name)));
    assert_fields(
        &node,
        json!({ "running": true, "disk_free_alarm": false, "partitions": [] }),
    );
    let metric = |field: &str| node[field].as_u64().expect(field);
    assert!(metric("mem_used") > 1 << 20 && metric("disk_free") > 0);
    assert!((3..metric("fd_total")).contains(&metric("fd_used")));
}
