//! Clients on any node, and what they see of a change of leader.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use mq_client::Connection;
use mq_tests::{Cluster, PERSISTENT, Signal, bytes_under, eventually, next};

use crate::fixture::*;

#[tokio::test]
async fn every_node_serves_every_protocol_and_the_leader_sees_the_clients_own_address() {
    let (mut cluster, _) = with_backlog(3).await;
    for node in 0..3 {
        assert_eq!(cluster[node].client().await.ready("jobs").await, 3);
        let native = Connection::open(&format!("mq://{}", cluster[node].native_address()))
            .await
            .unwrap();
        native.channel().await.unwrap();
        let port = cluster[node]
            .native_address()
            .rsplit(':')
            .next()
            .unwrap()
            .to_owned();
        let connections = http_get(&cluster[node].http_address(), "/api/connections");
        assert!(
            connections.contains(&format!("\"port\":{port}")),
            "{connections}"
        );
    }
    assert_replicas_agree(cluster).await;
}

#[tokio::test]
async fn a_new_leader_has_every_confirmed_message_and_marks_those_that_were_delivered() {
    let (mut cluster, _) = with_backlog(50).await;
    for signal in [Signal::KILL, Signal::TERM, Signal::KILL] {
        let [leader, follower, _] = cluster.roles().await;
        let client = cluster[follower].client().await;
        client.hold("jobs", 50).await;
        cluster.stop(leader, signal);
        client.await_disconnection().await;
        let again = cluster[follower].client().await.hold("jobs", 50).await;
        assert!(again.iter().all(|delivery| delivery.redelivered));
        cluster.start_again(leader);
    }
    assert_backlog(&cluster, 0, 50).await;
    assert_replicas_agree(cluster).await;
}

#[tokio::test]
async fn killing_all_nodes_loses_nothing() {
    let (mut cluster, _) = with_backlog(3000).await;
    (0..3).for_each(|node| cluster.stop(node, Signal::KILL));
    (0..3).for_each(|node| cluster.start_again(node));
    assert_backlog(&cluster, 0, 3000).await;
    assert_replicas_agree(cluster).await;
}

#[tokio::test]
async fn a_paused_leader_is_replaced_and_confirms_nothing_when_it_resumes() {
    let (cluster, [leader, follower, _]) = with_backlog(1).await;
    let stale = cluster[leader].client().await;
    cluster[leader].signal(Signal::STOP);
    let unroutable = stale.send("", "nowhere", b"", Default::default()).await;
    cluster.await_log(follower, "term=2").await;
    publish(&cluster, follower, 1..2).await;
    cluster[leader].signal(Signal::CONT);
    assert!(unroutable.await.is_err());
    cluster.await_log(leader, "no longer leading").await;
    assert_backlog(&cluster, leader, 2).await;
}

#[tokio::test]
async fn without_a_majority_nothing_is_confirmed_and_clients_are_told_why() {
    let (mut cluster, [leader, first, second]) = with_backlog(0).await;
    let client = cluster[leader].client().await;
    cluster.stop(first, Signal::KILL);
    cluster.stop(second, Signal::KILL);
    assert!(
        client
            .offer("", "jobs", "unknown", mq_tests::persistent())
            .await
            .is_err()
    );

    let reason = "has no leader: this node reaches no majority";
    let http = cluster[leader].http_address();
    let http = tokio::task::spawn_blocking(move || http_get(&http, "/api/overview"));
    let native = format!("mq://{}", cluster[leader].native_address());
    let amqp = format!("amqp://{}", cluster[leader].address());
    let (http, native, amqp) = tokio::join!(
        http,
        Connection::open(&native),
        lapin::Connection::connect(&amqp, Default::default())
    );
    let http = http.unwrap();
    assert!(http.starts_with("HTTP/1.1 503"), "{http}");
    for answer in [
        http,
        native.unwrap_err().to_string(),
        amqp.unwrap_err().to_string(),
    ] {
        assert!(answer.contains(reason), "{answer}");
    }
    cluster.await_log(leader, reason).await;
}

#[tokio::test]
async fn a_follower_that_was_away_catches_up_from_the_log() {
    let (mut cluster, [leader, follower, _]) = with_backlog(10).await;
    cluster.stop(follower, Signal::KILL);
    publish(&cluster, leader, 10..12_000).await;
    cluster.start_again(follower);
    let log = cluster[leader].data_dir().join("wal");
    eventually("the leader's log has shrunk", async || {
        bytes_under(&log) <= 3 << 20
    })
    .await;
    assert!(!cluster[follower].log().contains("snapshot"));
    assert_replicas_agree(cluster).await;
}

/// A machine that stalls for half a second causes an election too, so there are three attempts.
#[tokio::test]
async fn a_message_of_128_mib_costs_no_election() {
    let cluster = Cluster::start(&["--max-message-size=128MiB"]).await;
    for _ in 0..3 {
        let [leader, follower, _] = cluster.roles().await;
        let term = cluster.term_of(leader);
        let earlier = cluster[leader].log().len();
        let round_trip = AssertUnwindSafe(async {
            let client = cluster[follower].client().await;
            client.queue("large").await;
            client
                .publish_bodies("", "large", [(PERSISTENT, vec![7; 128 << 20])])
                .await;
            client.hold("large", 1).await[0].data.len()
        });
        let length = round_trip.catch_unwind().await.ok();
        if !cluster[leader].log()[earlier..].contains("no longer leading") {
            assert_eq!(cluster.term_of(leader), term);
            return assert_eq!(length, Some(128 << 20));
        }
    }
    panic!("each attempt has cost an election");
}

#[tokio::test]
async fn disk_use_follows_live_data_on_every_node_while_one_delivery_is_held() {
    let (cluster, [leader, ..]) = with_backlog(20_000).await;
    let client = cluster[leader].client().await;
    client.prefetch(WINDOW).await;
    let mut consumer = client.consume("jobs").await;
    let _held = next(&mut consumer).await.unwrap();
    for _ in 1..20_000 {
        client
            .ack(next(&mut consumer).await.unwrap().delivery_tag)
            .await;
    }
    for node in 0..3 {
        let used = || {
            bytes_under(&cluster[node].data_dir().join("queues"))
                + bytes_under(&cluster[node].data_dir().join("wal"))
        };
        eventually("the space is back", async || used() < 3 << 20).await;
    }
}

#[tokio::test]
async fn hundreds_of_clients_that_connect_at_once_are_all_relayed() {
    let (cluster, [_, follower, _]) = with_backlog(0).await;
    let url = format!("mq://{}", cluster[follower].native_address());
    let connections =
        futures_util::future::join_all((0..600).map(|_| Connection::open(&url))).await;
    assert!(connections.iter().all(Result::is_ok));
}
