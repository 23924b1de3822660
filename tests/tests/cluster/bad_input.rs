//! Wrong settings, and strangers on the cluster's port.

use std::io::Write;
use std::net::TcpStream;

use mq_tests::{Broker, Cluster, Process, Signal};
use tempfile::TempDir;

use crate::fixture::*;
use crate::machine::{Machine, peers, three};

fn spawn(directory: &std::path::Path, secret: &str, flags: &[&str]) -> Process {
    Process::spawn_as(|command| {
        let command = command.args(["--amqp=off", "--native=off", "--http=off", "--data-dir"]);
        command
            .arg(directory)
            .args(flags)
            .env("MQ_CLUSTER_SECRET", secret)
    })
}

#[test]
fn wrong_settings_stop_the_start_with_their_reason_and_create_no_data() {
    let peers = Cluster::peers_flag(&Cluster::free_addresses());
    let secret = "long enough to be a secret";
    let cases: [(_, &[&str], _); 8] = [
        ("", &["--node=a", &peers], "needs MQ_CLUSTER_SECRET"),
        ("too short", &["--node=a", &peers], "at least 16 characters"),
        (secret, &[&peers], "peers is set, but node is not"),
        (secret, &["--node=d", &peers], "does not list this node"),
        (
            secret,
            &["--node=a", &peers, "--fsync=never"],
            "needs fsync=always",
        ),
        (
            secret,
            &["--node=a", "--peers=a=127.0.0.1,b=127.0.0.1:1"],
            "expected NAME=HOST:PORT",
        ),
        (
            secret,
            &["--node=a", "--peers=a=127.0.0.1:1,a=127.0.0.1:2"],
            "repeats a name",
        ),
        (
            secret,
            &["--node=a", "--peers=a=127.0.0.1:1,b c=127.0.0.1:2"],
            "is no name for a node",
        ),
    ];
    for (secret, flags, reason) in cases {
        let directory = TempDir::new().unwrap();
        let mut process = spawn(directory.path(), secret, flags);
        assert!(!process.wait().success());
        assert!(process.log().contains(reason), "{reason}");
        assert!(files_in(directory.path()).is_empty());
    }
}

#[tokio::test]
async fn strangers_on_the_port_change_nothing_and_keep_no_peer_out() {
    let (mut cluster, [leader, follower, _]) = with_backlog(5).await;
    let term = cluster.term_of(leader);
    let strangers = (0..300).map(|number| {
        let mut socket = TcpStream::connect(cluster.peer_address(leader)).unwrap();
        // Some send noise, some the start of a TLS record, and some nothing.
        _ = socket.write_all([&[0xff; 5000][..], &[22, 3, 1, 64, 0], &[]][number % 3]);
        socket
    });
    let _strangers: Vec<_> = strangers.collect();
    cluster.stop(follower, Signal::KILL);
    let addresses = [0, 1, 2].map(|node| cluster.peer_address(node).to_owned());
    let flags = ["--node", NAMES[follower], &Cluster::peers_flag(&addresses)];
    let mut impostor = spawn(
        cluster[follower].data_dir(),
        "the secret of some other cluster",
        &flags,
    );
    impostor.await_log("it has another MQ_CLUSTER_SECRET").await;
    assert!(impostor.stop(Signal::TERM).success());
    cluster.start_again(follower);
    assert_backlog(&cluster, follower, 5).await;
    assert_eq!(cluster.term_of(leader), term);
}

#[tokio::test]
async fn two_nodes_with_data_found_no_cluster() {
    let peers = Cluster::peers_flag(&Cluster::free_addresses());
    let nodes = ["--node=a", "--node=b"].map(|name| {
        let mut alone = Broker::start();
        alone.stop(Signal::TERM);
        (
            Process::spawn(
                alone.data_dir(),
                Broker::ANY_PORT,
                &[name.into(), peers.clone()],
            ),
            alone,
        )
    });
    let _empty = Broker::start_with(&["--node=c", &peers]);
    nodes[0].0.await_log("nodes a and b both have data").await;
}

#[tokio::test]
async fn a_replica_does_not_start_alone_or_under_another_name() {
    let mut cluster = Cluster::start(&[]).await;
    cluster.stop(0, Signal::TERM);
    let peers = Cluster::peers_flag(&Cluster::free_addresses());
    let cases: [(&[&str], _); 2] = [
        (&[], "is a replica"),
        (&["--node=b", &peers], "belongs to node a"),
    ];
    for (flags, reason) in cases {
        let mut process = spawn(cluster[0].data_dir(), "long enough to be a secret", flags);
        assert!(!process.wait().success());
        assert!(process.log().contains(reason), "{reason}");
    }
}

/// Starts the node until it has logged `complaint`, which it must do once for each peer at most.
async fn assert_complains(machine: &mut Machine, peers: &str, complaint: &str) {
    machine.start(peers);
    machine.process().await_log(complaint).await;
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    assert!(machine.stop(Signal::TERM).success());
    assert!(machine.process().log().matches(complaint).count() < peers.split(',').count());
}

#[tokio::test]
async fn the_directory_of_another_cluster_is_refused_and_keeps_its_data() {
    let ([a, _b, mut c], ours) = three().await;
    let ([mut x, mut y, mut z], theirs) = three().await;
    z.add_job(b"theirs").await;
    for machine in [&mut c, &mut x, &mut y, &mut z] {
        machine.stop(Signal::TERM);
    }
    std::mem::swap(&mut c.directory, &mut z.directory);
    assert_complains(&mut c, &ours, "have the data of different clusters").await;
    assert_eq!(a.add_job(b"ours").await, 0);
    std::mem::swap(&mut c.directory, &mut z.directory);
    for machine in [&mut x, &mut y, &mut z] {
        machine.start(&theirs);
    }
    assert_eq!(z.add_job(b"theirs").await, 1);
}

#[tokio::test]
async fn a_second_node_of_one_name_is_refused_and_replaces_nobody() {
    let ([a, b, mut c], _) = three().await;
    let mut twin = Machine::new("c");
    let peers = peers([&a, &b, &twin]);
    assert_complains(&mut twin, &peers, "two nodes are named c").await;
    assert!(!twin.process().log().contains("snapshot"));
    assert!(!c.process().log().contains("aside"));
    c.await_ready().await;
}

#[tokio::test]
async fn peers_that_disagree_found_no_cluster_and_leave_the_data_as_it_was() {
    let [mut a, mut b, c] = ["a", "b", "c"].map(Machine::new);
    a.start("");
    a.add_job(b"kept").await;
    a.stop(Signal::TERM);
    let (two, three) = (peers([&a, &b]), peers([&a, &b, &c]));
    b.start(&three);
    assert_complains(
        &mut a,
        &two,
        "node b has the names a,b,c in peers, and this node has a,b",
    )
    .await;
    a.start("");
    assert_eq!(a.add_job(b"more").await, 1);
}
