//! Nodes that come back empty, outdated or damaged.

use std::fs;
use std::process::Command;

use mq_tests::operator::outcome;
use mq_tests::{Broker, Cluster, Process, Signal, eventually, mq_fsck};
use tempfile::TempDir;

use crate::fixture::*;

const COUNT: u32 = 3000;

/// Stops the leader, lets `harm` at its directory, and makes it the leader again.
async fn assert_rebuilt(reason: &str, signal: Signal, harm: impl FnOnce(&std::path::Path)) {
    let (mut cluster, [node, ..]) = with_backlog(COUNT).await;
    cluster.stop(node, signal);
    harm(cluster[node].data_dir());
    cluster.start_again(node);
    cluster.await_log(node, reason).await;
    await_vote(&cluster, node).await;
    let set_aside = cluster[node].data_dir().join("set-aside");
    eventually("the old data is gone", async || !set_aside.exists()).await;
    make_leader(&mut cluster, node).await;
    assert_backlog(&cluster, node, COUNT).await;
    assert_replicas_agree(cluster).await;
}

#[tokio::test]
async fn a_wiped_node_is_rebuilt() {
    assert_rebuilt("installed a snapshot", Signal::KILL, wipe).await;
}

#[tokio::test]
async fn a_wiped_node_takes_clients_only_once_the_leader_may_be_wiped_too() {
    let (mut cluster, [leader, follower, third]) = with_backlog(COUNT).await;
    cluster.stop(follower, Signal::KILL);
    wipe(cluster[follower].data_dir());
    cluster.start_again(follower);
    let url = format!("mq://{}", cluster[follower].native_address());
    eventually("it takes a client", async || {
        mq_client::Connection::open(&url).await.is_ok()
    })
    .await;
    cluster.stop(leader, Signal::KILL);
    cluster.roles().await;
    assert_backlog(&cluster, third, COUNT).await;
}

#[tokio::test]
async fn a_node_with_a_damaged_log_is_rebuilt() {
    assert_rebuilt("is damaged", Signal::KILL, |directory| {
        files_in(&directory.join("wal"))
            .into_iter()
            .for_each(|file| fs::write(file, "").unwrap())
    })
    .await;
}

#[tokio::test]
async fn a_node_with_damaged_manifests_is_rebuilt() {
    assert_rebuilt("is damaged", Signal::TERM, |directory| {
        for copy in ["manifest.0", "manifest.1"] {
            fs::write(directory.join(copy), [7; 100]).unwrap();
        }
    })
    .await;
}

#[tokio::test]
async fn a_node_with_a_damaged_catalog_is_rebuilt() {
    assert_rebuilt("catalog is unusable", Signal::TERM, |directory| {
        fs::write(directory.join("catalog.sqlite"), [7; 5000]).unwrap()
    })
    .await;
}

#[tokio::test]
async fn a_repaired_node_is_rebuilt() {
    assert_rebuilt("mq-fsck has repaired it", Signal::TERM, |directory| {
        damage(&directory.join("queues"), &body(777));
        Command::new(mq_fsck())
            .args(["repair"])
            .arg(directory)
            .output()
            .unwrap();
    })
    .await;
}

#[tokio::test]
async fn an_old_copy_of_a_node_is_rebuilt() {
    let (mut cluster, [leader, node, _]) = with_backlog(10).await;
    let copy = TempDir::new().unwrap();
    cluster.stop(node, Signal::TERM);
    copy_into(cluster[node].data_dir(), copy.path());
    cluster.start_again(node);
    publish(&cluster, node, 10..20).await;
    // The nodes exchange their counters within a few statuses.
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    cluster.stop(node, Signal::TERM);
    wipe(cluster[node].data_dir());
    copy_into(copy.path(), cluster[node].data_dir());
    cluster.start_again(node);
    cluster.await_log(node, "knows a later state").await;
    await_vote(&cluster, node).await;
    assert_backlog(&cluster, leader, 20).await;
    assert_replicas_agree(cluster).await;
}

#[tokio::test]
async fn two_wiped_nodes_wait_and_say_why() {
    let (mut cluster, [survivor, first, second]) = with_backlog(10).await;
    (0..3).for_each(|node| cluster.stop(node, Signal::KILL));
    for node in [first, second] {
        wipe(cluster[node].data_dir());
        cluster.start_again(node);
    }
    cluster
        .await_log(first, "has no cluster's data, and waits for")
        .await;
    cluster.start_again(survivor);
    cluster
        .await_log(survivor, "too many nodes have lost their data")
        .await;
    assert!((0..3).all(|node| cluster.term_of(node).is_none()));
}

#[tokio::test]
async fn different_damage_to_the_segments_of_every_node_loses_nothing() {
    let (mut cluster, [leader, first, second]) = with_backlog(COUNT).await;
    for node in 0..3 {
        await_segments(cluster[node].data_dir()).await;
    }
    [first, second, leader]
        .into_iter()
        .for_each(|node| cluster.stop(node, Signal::TERM));
    for node in 0..3 {
        let segments = cluster[node].data_dir().join("queues");
        (1..3).for_each(|step| damage(&segments, &body(100 + (node as u32 + step) % 3)));
        cluster.start_again(node);
    }
    let [leader, ..] = cluster.roles().await;
    assert_backlog(&cluster, leader, COUNT).await;
    cluster.await_log(leader, "healed damaged records").await;
}

#[tokio::test]
async fn a_leader_heals_its_segments_to_rebuild_a_node() {
    let (mut cluster, [leader, wiped, _]) = with_backlog(COUNT).await;
    await_segments(cluster[leader].data_dir()).await;
    damage(&cluster[leader].data_dir().join("queues"), &body(5));
    cluster.stop(wiped, Signal::KILL);
    wipe(cluster[wiped].data_dir());
    cluster.start_again(wiped);
    await_vote(&cluster, wiped).await;
    assert_replicas_agree(cluster).await;
}

#[tokio::test]
async fn an_entry_that_is_damaged_on_one_node_waits_for_the_other_that_has_it() {
    let (mut cluster, [holder, damaged, lagging]) = with_backlog(1).await;
    cluster.stop(lagging, Signal::KILL);
    publish(&cluster, holder, 1..2).await;
    cluster.stop(damaged, Signal::KILL);
    cluster.stop(holder, Signal::KILL);
    damage(&cluster[damaged].data_dir().join("wal"), &body(1));
    cluster.start_again(damaged);
    cluster.start_again(lagging);
    let answer = http_get(&cluster[lagging].http_address(), "/api/overview");
    assert!(answer.contains("has no leader"), "{answer}");
    cluster.start_again(holder);
    assert_backlog(&cluster, lagging, 2).await;
}

#[tokio::test]
async fn the_node_with_data_founds_the_cluster() {
    let mut alone = Broker::start();
    alone.client().await.filled_queue("jobs", 5).await;
    alone.stop(Signal::TERM);
    let peers = Cluster::peers_flag(&Cluster::free_addresses());
    let _founder = Process::spawn(
        alone.data_dir(),
        Broker::ANY_PORT,
        &["--node=c".into(), peers.clone()],
    );
    let others = ["--node=a", "--node=b"].map(|name| Broker::start_with(&[name, &peers]));
    assert_eq!(others[0].client().await.ready("jobs").await, 5);
}

#[tokio::test]
async fn a_backup_founds_a_new_cluster_and_rejoins_a_running_one() {
    let (mut cluster, [leader, follower, _]) = with_backlog(10).await;
    make_leader(&mut cluster, follower).await;
    let scratch = TempDir::new().unwrap();
    let backup = scratch.path().join("backup");
    outcome(operator(&mut cluster, leader).back_up(&backup))
        .await
        .unwrap();
    let restore = |cluster: &mut Cluster| {
        wipe(cluster[0].data_dir());
        copy_into(&backup, cluster[0].data_dir());
        cluster.start_again(0);
    };
    cluster.stop(0, Signal::KILL);
    restore(&mut cluster);
    cluster.await_log(0, "it holds a backup").await;
    await_vote(&cluster, 0).await;

    (0..3).for_each(|node| cluster.stop(node, Signal::KILL));
    restore(&mut cluster);
    for node in 1..3 {
        wipe(cluster[node].data_dir());
        cluster.start_again(node);
    }
    assert_backlog(&cluster, 1, 10).await;
    assert_replicas_agree(cluster).await;
}

#[tokio::test]
async fn a_record_that_no_node_has_intact_keeps_no_node_from_being_rebuilt() {
    let (mut cluster, [leader, wiped, other]) = with_backlog(COUNT).await;
    for node in [leader, other] {
        await_segments(cluster[node].data_dir()).await;
        damage(&cluster[node].data_dir().join("queues"), &body(2000));
    }
    cluster.stop(wiped, Signal::KILL);
    wipe(cluster[wiped].data_dir());
    cluster.start_again(wiped);
    await_vote(&cluster, wiped).await;
    cluster.await_log(leader, "no node has intact").await;
    cluster
        .await_log(leader, &format!("messages={}", COUNT - 1))
        .await;
    assert_eq!(cluster[wiped].client().await.ready("jobs").await, COUNT - 1);
}
