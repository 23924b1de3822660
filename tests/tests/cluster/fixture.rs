//! A cluster with a backlog, and the checks that end most tests.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use mq_tests::operator::Operator;
use mq_tests::{Cluster, PERSISTENT, Signal, eventually, mq_fsck};
use serde_json::Value;

pub(crate) const NAMES: [&str; 3] = ["a", "b", "c"];

/// Small files and little memory, so that a small backlog reaches the segments.
pub(crate) const SMALL: [&str; 3] = [
    "--store-memory=1MiB",
    "--wal-file-size=1MiB",
    "--queue-file-size=1MiB",
];

pub(crate) fn body(number: u32) -> String {
    format!("{number:01000}")
}

/// The queue `jobs` holds the messages from 0 up to `count`. Also returns the leader and the followers.
pub(crate) async fn with_backlog(count: u32) -> (Cluster, [usize; 3]) {
    with_backlog_and_flags(count, &[]).await
}

pub(crate) async fn with_backlog_and_flags(count: u32, flags: &[&str]) -> (Cluster, [usize; 3]) {
    let cluster = Cluster::start(&[&SMALL, flags].concat()).await;
    let roles = cluster.roles().await;
    cluster[roles[1]].client().await.queue("jobs").await;
    publish(&cluster, roles[1], 0..count).await;
    (cluster, roles)
}

/// The most messages in flight. With more, an unoptimised node on a busy machine can lose its lease.
pub(crate) const WINDOW: u16 = 250;

pub(crate) async fn publish(cluster: &Cluster, node: usize, numbers: Range<u32>) {
    let client = cluster[node].client().await;
    for round in Vec::from_iter(numbers).chunks(WINDOW.into()) {
        let messages = round.iter().map(|&number| (PERSISTENT, body(number)));
        client.publish_bodies("", "jobs", messages).await;
    }
}

pub(crate) async fn assert_backlog(cluster: &Cluster, node: usize, count: u32) {
    let deliveries = cluster[node]
        .client()
        .await
        .hold("jobs", count as usize)
        .await;
    let bodies = deliveries.iter().map(|delivery| delivery.data.clone());
    assert!(bodies.eq((0..count).map(|number| body(number).into_bytes())));
}

/// The whole answer to a request as `guest`.
pub(crate) fn http_get(address: &str, path: &str) -> String {
    let mut socket = TcpStream::connect(address).unwrap();
    let headers = "Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\nConnection: close";
    write!(
        socket,
        "GET {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n"
    )
    .unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();
    answer
}

/// Whether a request as `guest` succeeds.
pub(crate) fn is_ok(address: &str, path: &str) -> bool {
    http_get(address, path).starts_with("HTTP/1.1 200")
}

pub(crate) fn operator(cluster: &mut Cluster, node: usize) -> Operator {
    Operator::at(&cluster[node].http_address())
}

pub(crate) async fn make_leader(cluster: &mut Cluster, node: usize) {
    let operator = operator(cluster, node);
    // The leader hears a moment later than the node itself that the node has caught up.
    let order = format!("cluster transfer {}", NAMES[node]);
    eventually("it leads", async || {
        operator.feed(&order, b"").await.is_ok()
    })
    .await;
    eventually("all follow it", async || cluster.roles().await[0] == node).await;
}

pub(crate) async fn await_segments(directory: &Path) {
    let segments = directory.join("queues");
    eventually("the backlog is in segments", async || {
        mq_tests::bytes_under(&segments) > 3_000_000
    })
    .await;
}

/// Waits until a node that has come back under a new id is a voter.
pub(crate) async fn await_vote(cluster: &Cluster, node: usize) {
    cluster.await_log(node, "this node is a voter").await;
}

/// Stops all nodes, and has `mq-fsck` find the same healthy state in each.
pub(crate) async fn assert_replicas_agree(mut cluster: Cluster) {
    let check = |cluster: &Cluster, node: usize| {
        let output = Command::new(mq_fsck())
            .args(["check", "--json"])
            .arg(cluster[node].data_dir())
            .output();
        let report: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
        assert_eq!(report["status"], "healthy", "{report}");
        (
            report["last_commit"].as_u64().unwrap(),
            report["digest"].as_str().unwrap().to_owned(),
        )
    };
    // A follower may stop a moment before it has applied the last entry.
    eventually("all nodes stop at one entry", async || {
        let [leader, first, second] = cluster.roles().await;
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        for node in [first, second, leader] {
            cluster.stop(node, Signal::TERM);
            assert!(!cluster[node].log().contains("differ"));
        }
        let states = [0, 1, 2].map(|node| check(&cluster, node));
        let is_level = states.iter().all(|state| state.0 == states[0].0);
        assert!(
            !is_level || states.iter().all(|state| *state == states[0]),
            "{states:?}"
        );
        if !is_level {
            (0..3).for_each(|node| cluster.start_again(node));
        }
        is_level
    })
    .await;
}

pub(crate) fn files_in(directory: &Path) -> Vec<std::path::PathBuf> {
    let mut files: Vec<_> = fs::read_dir(directory)
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    files.sort();
    files
}

pub(crate) fn wipe(directory: &Path) {
    fs::remove_dir_all(directory).unwrap();
    fs::create_dir(directory).unwrap();
}

pub(crate) fn copy_into(from: &Path, to: &Path) {
    let copy = Command::new("cp")
        .arg("-R")
        .arg(from.join("."))
        .arg(to)
        .status();
    assert!(copy.unwrap().success());
}

/// Changes the first byte of `text`, in each file of the directory that has it.
pub(crate) fn damage(directory: &Path, text: &str) {
    let mut is_hit = false;
    for file in files_in(directory) {
        let mut bytes = fs::read(&file).unwrap();
        if let Some(at) = bytes
            .windows(text.len())
            .position(|window| window == text.as_bytes())
        {
            bytes[at] ^= 1;
            fs::write(file, bytes).unwrap();
            is_hit = true;
        }
    }
    assert!(is_hit);
}
