//! The real `mqctl` program, against a scripted broker.
#![cfg(test)]

#[path = "../../client/tests/mock/mod.rs"]
mod mock;

use std::io::{Seek, Write};
use std::process::Stdio;

use mock::{Mock, Peer, numbered, request};
use mq_proto::native::*;
use tokio::process::{Child, Command};

async fn start(arguments: &str, input: &[u8]) -> (Peer, Child) {
    let mock = Mock::new().await;
    let mut stdin = tempfile::tempfile().unwrap();
    stdin
        .write_all(input)
        .and_then(|()| stdin.rewind())
        .unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_mqctl"));
    command
        .args(arguments.split(' '))
        .env("MQ_URL", mock.url())
        .kill_on_drop(true);
    let child = command
        .stdin(stdin)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    (mock.accept_channel().await, child.unwrap())
}

async fn published(arguments: &str, input: &[u8]) -> Vec<Message> {
    let (mut peer, mut child) = start(arguments, input).await;
    let mut messages = Vec::new();
    while let Some(request) = peer.next().await {
        if let Request::Publish(publish) = request {
            messages.extend(publish.messages);
            peer.send(PublishOk::default()).await;
        } else {
            peer.send(Done::default()).await;
        }
    }
    assert!(child.wait().await.unwrap().success());
    messages
}

#[tokio::test]
async fn lines_give_the_same_messages_however_they_were_saved() {
    let utf16 = "\u{feff}a\r\n\r\n消息\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for input in ["a\n\n消息\n".into(), "\u{feff}a\r\n\r\n消息".into(), utf16] {
        let input: Vec<u8> = input;
        let messages = published("publish q", &input).await;
        assert_eq!(
            messages.iter().map(|m| &m.body).collect::<Vec<_>>(),
            ["a", "", "消息"]
        );
    }
}

#[tokio::test]
async fn an_unroutable_line_fails_with_advice() {
    let (mut peer, child) = start("publish q", b"a\n").await;
    request!(peer, Publish);
    let not_stored = vec![NotStored {
        code: code::NO_ROUTE,
        ..Default::default()
    }];
    peer.send(PublishOk {
        not_stored,
        ..Default::default()
    })
    .await;
    let output = child.wait_with_output().await.unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("mqctl declare queue \"q\""));
}

#[tokio::test]
async fn a_count_never_leaves_the_broker_room_for_another_message() {
    let (mut peer, child) = start("consume q --count 3", b"").await;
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
    let (mut peer, mut child) = start("consume q", b"").await;
    drop(child.stdout.take());
    peer.grant(&["SetPrefetch", "Consume"]).await;
    peer.deliver(numbered(1..=2)).await;
    peer.grant(&["Cancel", "CloseChannel"]).await;
    assert_eq!(child.wait().await.unwrap().code(), Some(141));
}

#[tokio::test]
async fn printed_json_publishes_the_same_message() {
    let values = Array::from_iter([
        Value::from(true),
        (-1_i8).into(),
        1_u8.into(),
        1_i16.into(),
        1_u16.into(),
        1_i32.into(),
        1_u32.into(),
        i64::MIN.into(),
        0.1_f32.into(),
        1.0_f64.into(),
        f64::INFINITY.into(),
        Value::Decimal(Decimal { scale: 2, value: 5 }),
        Value::Text(vec![255].into()),
        vec![1_u8].into(),
        Value::Timestamp(u64::MAX),
        Value::Void(Void {}),
        Table::default().with("z", "1").with("a", "2").into(),
    ]);
    let headers = Some(
        Table::default()
            .with("a", values)
            .with("a", "")
            .with([255], 1),
    );
    let properties = Properties {
        headers,
        r#type: Some("".into()),
        priority: Some(0),
        ..Default::default()
    };
    let message = Message {
        routing_key: vec![254].into(),
        body: vec![0, 10, 255].into(),
        message_id: Some("id".into()),
        delivery_mode: Some(1),
        mechanism: Mechanism::Pull.into(),
        properties: Some(properties.into()),
    };
    let (mut peer, child) = start("pull q --count 1 --json", b"").await;
    request!(peer, Pull);
    let deliveries = vec![Delivery {
        tag: 1,
        message: Some(message.clone()),
        ..Default::default()
    }];
    peer.send(PullOk {
        deliveries,
        ..Default::default()
    })
    .await;
    peer.grant(&["Ack", "CloseChannel", "CloseConnection"])
        .await;
    let json = child.wait_with_output().await.unwrap().stdout;
    assert_eq!(published("publish --json", &json).await, [message]);
}
