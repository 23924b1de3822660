//! Declaring and deleting on a disk that another program has filled to the last byte.

use std::io;

use lapin::ExchangeKind;
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use mq_broker::Protocol;
use mq_storage::Fsync;
use mq_tests::{eventually, soon};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::disk::{QUEUES, files_under};
use crate::fixture::{Fixture, MIB};
use crate::messages::{QUEUE, publish, receive};

#[track_caller]
fn assert_refused_as_full<T>(outcome: lapin::Result<T>) {
    let error = outcome.err().expect("it is refused").to_string();
    assert!(error.contains("the disk is full"), "{error}");
}

#[tokio::test]
async fn what_is_new_is_refused_with_the_cause_and_what_exists_can_be_declared_again() {
    let fixture = Fixture::new();
    let (broker, client) = fixture.start_with_client().await;
    client.exchange("news", ExchangeKind::Direct).await;
    client.bound_queue(QUEUE, "news", "old").await;
    publish(&client, 0..5).await;
    fixture.disk.leave_free(0);

    let other = client.sibling().await;
    assert_refused_as_full(other.try_queue_with("new", Default::default()).await);
    let other = client.sibling().await;
    assert_refused_as_full(other.try_bind(QUEUE, "news", "new").await);
    let other = client.sibling().await;
    let durable = ExchangeDeclareOptions {
        durable: true,
        ..Default::default()
    };
    let declaring = other.try_exchange("new", ExchangeKind::Direct, durable);
    assert_refused_as_full(declaring.await);

    client.exchange("news", ExchangeKind::Direct).await;
    client.bound_queue(QUEUE, "news", "old").await;
    receive(&client, 0..5).await;
    // These are not stored.
    let transient = client.channel.queue_declare(
        "own".into(),
        QueueDeclareOptions::default(),
        Default::default(),
    );
    transient.await.unwrap();
    client
        .try_exchange("local", ExchangeKind::Direct, Default::default())
        .await
        .unwrap();
    client.try_bind("own", "news", "new").await.unwrap();
    fixture.disk.leave_free(8 * MIB);
    client.bound_queue("new", "news", "new").await;
    broker.stop().await;
}

#[tokio::test]
async fn large_arguments_need_more_free_space() {
    let fixture = Fixture::new();
    let (mut broker, client) = fixture.start_with_client().await;
    fixture.disk.leave_free(MIB + MIB / 4);
    let mut arguments = FieldTable::default();
    let note = AMQPValue::LongString(vec![b'x'; 100_000].into());
    arguments.insert("note".into(), note);
    let other = broker.client().await;
    assert_refused_as_full(other.try_queue_with("large", arguments).await);
    client.queue("small").await;
    broker.stop().await;
}

/// Returns the whole response.
async fn call(address: &str, request: &str, body: &str) -> io::Result<String> {
    let mut socket = TcpStream::connect(address).await?;
    let request = format!(
        "{request} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    );
    socket.write_all(request.as_bytes()).await?;
    let mut response = String::new();
    soon(socket.read_to_string(&mut response)).await?;
    Ok(response)
}

#[tokio::test]
async fn an_administrator_can_delete_each_kind_of_definition_and_add_none() {
    let mut fixture = Fixture::new();
    fixture.protocol = Protocol::Http;
    let mut broker = fixture.start();
    let address = broker.address().await;
    let definitions = [
        ("vhosts/NAME", "{}"),
        ("users/NAME", r#"{"password_hash": "", "tags": ""}"#),
        (
            "permissions/old/guest",
            r#"{"configure": "", "write": "", "read": ""}"#,
        ),
        (
            "policies/old/NAME",
            r#"{"pattern": "", "definition": {"max-length": 1}}"#,
        ),
    ];
    let each = async |method: &str, name: &str, (path, body): (&str, &str)| {
        let request = format!("{method} /api/{}", path.replace("NAME", name));
        call(&address, &request, body).await.unwrap()
    };
    for definition in definitions {
        let response = each("PUT", "old", definition).await;
        assert!(response.starts_with("HTTP/1.1 20"), "{response}");
    }
    fixture.disk.leave_free(0);
    for definition in definitions {
        let response = each("PUT", "new", definition).await;
        assert!(response.contains("the disk is full"), "{response}");
    }
    let import = r#"{"vhosts": [{"name": "new"}]}"#;
    let response = each("POST", "", ("definitions", import)).await;
    assert!(response.contains("the disk is full"), "{response}");
    for (path, _) in definitions.into_iter().rev() {
        let response = each("DELETE", "old", (path, "")).await;
        assert!(response.starts_with("HTTP/1.1 204"), "{response}");
    }
    broker.stop().await;
}

#[tokio::test]
async fn deletes_free_the_space_of_messages() {
    let fixture = Fixture::new();
    let (broker, client) = fixture.start_with_client().await;
    let keys: Vec<_> = (0..10).map(|number| format!("{number:0250}")).collect();
    client.exchange("news", ExchangeKind::Direct).await;
    client.queue(QUEUE).await;
    for key in &keys {
        client.try_bind(QUEUE, "news", key).await.unwrap();
    }
    client.queue("purged").await;
    publish(&client, 0..100).await;
    client.publish("", "purged", ["message"]).await;
    broker.stop().await;
    fixture.disk.leave_free(0);

    let (broker, client) = fixture.start_with_client().await;
    for key in &keys {
        client.unbind(QUEUE, "news", key).await;
    }
    assert_eq!(client.purge("purged").await, 1);
    assert_eq!(client.delete_queue(QUEUE).await, 100);
    client.delete_exchange("news").await;
    let is_freed = async || files_under(&fixture.path(QUEUES)).is_empty();
    eventually("the queue files are gone", is_freed).await;
    broker.stop().await;
}

#[tokio::test]
async fn a_declare_and_a_delete_are_each_answered_after_one_sync_under_any_policy() {
    let mut fixture = Fixture::new();
    fixture.options.fsync = Fsync::Never;
    let (broker, client) = fixture.start_with_queue().await;
    let before = fixture.disk.log_syncs();
    for _ in 0..20 {
        client.queue("brief").await;
        assert!(!fixture.disk.is_unsynced(b"1:/:brief"));
        client.delete_queue("brief").await;
    }
    // A pause of the test lets the store sync a marker, or take a checkpoint.
    let syncs = fixture.disk.log_syncs() - before;
    assert!((40..60).contains(&syncs), "{syncs}");
    broker.stop().await;
}
