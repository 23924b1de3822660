//! The order of `mqctl`'s requests, which only a scripted broker can show.
#![cfg(test)]

#[path = "../../client/tests/mock/mod.rs"]
mod mock;

use std::process::Stdio;

use mock::{Mock, Peer, numbered};
use mq_proto::native::*;
use tokio::process::{Child, Command};

async fn start(arguments: &str) -> (Peer, Child) {
    let mock = Mock::new().await;
    let mut command = Command::new(env!("CARGO_BIN_EXE_mqctl"));
    command
        .args(arguments.split(' '))
        .env("MQ_URL", mock.url())
        .kill_on_drop(true);
    let child = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    (mock.accept_channel().await, child.unwrap())
}

#[tokio::test]
async fn a_count_never_leaves_the_broker_room_for_another_message() {
    let (mut peer, child) = start("consume q --count 3").await;
    let requests = peer.grant(&["SetPrefetch", "Consume"]).await;
    assert!(matches!(
        requests[0],
        Request::SetPrefetch(SetPrefetch { count: 3, .. })
    ));
    peer.deliver(numbered(1..=2)).await;
    let requests = peer.grant(&["SetPrefetch", "Ack"]).await;
    assert!(matches!(
        requests[0],
        Request::SetPrefetch(SetPrefetch { count: 1, .. })
    ));
    peer.deliver(numbered(3..=3)).await;
    peer.grant(&["Cancel", "Ack", "CloseChannel", "CloseConnection"])
        .await;
    assert_eq!(child.wait_with_output().await.unwrap().stdout, b"1\n2\n3\n");
}

#[tokio::test]
async fn a_closed_output_acks_nothing() {
    let (mut peer, mut child) = start("consume q").await;
    drop(child.stdout.take());
    peer.grant(&["SetPrefetch", "Consume"]).await;
    peer.deliver(numbered(1..=2)).await;
    peer.grant(&["Cancel", "CloseChannel"]).await;
    assert_eq!(child.wait().await.unwrap().code(), Some(141));
}
