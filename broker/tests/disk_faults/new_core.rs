//! The core is replaced, while the store, the catalog and the ports stay open.

use lapin::ExchangeKind;
use lapin::options::QueueDeclareOptions;
use mq_broker::Protocol;
use mq_tests::{Client, eventually, numbers, ok, soon, take};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::fixture::{Fixture, Running};
use crate::messages::{QUEUE, is_ack, publish, receive, try_send};

/// Returns a client of the new core.
async fn replace_core(broker: &mut Running, client: Client) -> Client {
    broker.restart_core();
    client.await_disconnection().await;
    broker.client().await
}

async fn declare(client: &Client, name: &str, options: QueueDeclareOptions) {
    let channel = &client.channel;
    ok(channel.queue_declare(name.into(), options, Default::default())).await;
}

/// The messages pass the store's memory limit, so the old cores end with reads under way.
#[tokio::test]
async fn confirmed_messages_and_answered_definitions_outlive_many_cores() {
    let fixture = Fixture::new();
    let (mut broker, mut client) = fixture.start_with_queue().await;
    client.exchange("news", ExchangeKind::Direct).await;
    for term in 0..30 {
        publish(&client, term * 10..term * 10 + 10).await;
        client.bound_queue(&format!("q{term}"), "news", "key").await;
        client
            .delete_queue(&format!("q{}", term.wrapping_sub(1)))
            .await;
        let _unacknowledged = client.consume(QUEUE).await;
        client = replace_core(&mut broker, client).await;
        assert!(
            !client
                .has_queue(&format!("q{}", term.wrapping_sub(1)))
                .await
        );
        client.publish("news", "key", ["routed"]).await;
        assert_eq!(client.ready(&format!("q{term}")).await, 1);
    }
    receive(&client, 0..300).await;
    broker.stop().await;
}

#[tokio::test]
async fn unacknowledged_deliveries_come_again_and_their_auto_delete_queue_stays() {
    let fixture = Fixture::new();
    let (mut broker, mut client) = fixture.start_with_client().await;
    let options = QueueDeclareOptions {
        durable: true,
        auto_delete: true,
        ..Default::default()
    };
    declare(&client, "auto", options).await;
    client.publish("", "auto", 0..5).await;
    for term in 0..5 {
        let mut consumer = client.consume("auto").await;
        let deliveries = take(&mut consumer, 5).await;
        assert_eq!(numbers(&deliveries), [0, 1, 2, 3, 4]);
        assert!(deliveries.iter().all(|one| one.redelivered == (term > 0)));
        client = replace_core(&mut broker, client).await;
    }
    broker.stop().await;
}

#[tokio::test]
async fn transient_state_is_gone_and_can_be_made_again() {
    let fixture = Fixture::new();
    let (mut broker, mut client) = fixture.start_with_queue().await;
    for _ in 0..5 {
        assert!(!client.has_queue("transient").await);
        assert_eq!(client.ready(QUEUE).await, 0);
        declare(&client, "transient", Default::default()).await;
        for queue in ["transient", QUEUE] {
            client.publish_bodies("", queue, [(1, "a"), (1, "b")]).await;
            assert_eq!(client.hold(queue, 1).await[0].data, b"a");
        }
        client = replace_core(&mut broker, client).await;
    }
    broker.stop().await;
}

/// Its outcome is unknown when the core ends, so it gets neither an ack nor a nack.
#[tokio::test]
async fn a_publish_that_waits_for_its_sync_is_not_answered() {
    let fixture = Fixture::new();
    let (mut broker, client) = fixture.start_with_queue().await;
    fixture.disk.hold_syncs(true);
    let confirm = try_send(&client, 0).await.unwrap();
    eventually("a sync is held", async || fixture.disk.is_holding_a_sync()).await;
    broker.restart_core();
    let outcome = soon(confirm).await;
    fixture.disk.hold_syncs(false);
    assert!(!is_ack(&outcome) && outcome.is_err(), "{outcome:?}");
    receive(&broker.client().await, 0..1).await;
    broker.stop().await;
}

#[tokio::test]
async fn an_http_connection_is_closed_and_the_port_stays_open() {
    let mut fixture = Fixture::new();
    fixture.protocol = Protocol::Http;
    let mut broker = fixture.start();
    let address = broker.address().await;
    for _ in 0..3 {
        let mut socket = TcpStream::connect(&address).await.unwrap();
        let request = "GET /api/overview HTTP/1.1\r\nHost: localhost\r\nAuthorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n\r\n";
        socket.write_all(request.as_bytes()).await.unwrap();
        let mut status = [0; 12];
        soon(socket.read_exact(&mut status)).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 200");
        broker.restart_core();
        soon(socket.read_to_end(&mut Vec::new())).await.unwrap();
    }
    broker.stop().await;
}
