//! A quorum queue stores every message, whatever its delivery mode and however it gets there.

use lapin::BasicProperties;
use mq_tests::{Broker, Signal, ok, summary, table};

#[tokio::test]
async fn transient_messages_outlive_a_kill() {
    let (mut broker, client) = Broker::start_with_client().await;
    let no_mode = BasicProperties::default;
    client.quorum_queue("q").await;
    client.enqueue("q", "none", no_mode()).await;
    client
        .enqueue("q", "transient", no_mode().with_delivery_mode(1))
        .await;

    client.queue_dying_to("classic", "q", table! {}).await;
    client.enqueue("classic", "dead", no_mode()).await;
    client.reject_next("classic").await;
    client.enqueue("classic", "redriven", no_mode()).await;
    client
        .consume_listing(
            "classic",
            table! { "x-redrive" => true, "x-redrive-to" => "q" },
        )
        .await;

    client.delayed_fanout("later").await;
    ok(client.try_bind("q", "later", "")).await;
    let soon = no_mode().with_headers(table! { "x-delay" => 300 });
    client.publish_with("later", "", "delayed", soon).await;
    broker.restart(Signal::KILL);

    let client = broker.client().await;
    client.await_ready("q", 5).await;
    let all = client.drain("q").await;
    assert_eq!(summary(&all), "none transient dead redriven delayed");
    assert_eq!(*all[1].properties.delivery_mode(), Some(1));
}

/// Or a crash could undo the move after a consumer had got the message, which would then come again unmarked.
#[tokio::test]
async fn a_stored_transient_message_stays_stored_when_it_moves_to_a_classic_queue() {
    let (mut broker, client) = Broker::start_with_client().await;
    let no_mode = BasicProperties::default;
    client.queue("classic").await;
    client
        .queue_dying_to("q", "classic", table! { "x-queue-type" => "quorum" })
        .await;
    client.enqueue("q", "dead", no_mode()).await;
    client.reject_next("q").await;
    client.await_ready("classic", 1).await;
    client.enqueue("q", "redriven", no_mode()).await;
    let redrive = table! { "x-redrive" => true, "x-redrive-to" => "classic" };
    client.consume_listing("q", redrive).await;

    client.delayed_fanout("later").await;
    ok(client.try_bind("classic", "later", "")).await;
    let soon = no_mode().with_headers(table! { "x-delay" => 1 });
    client.publish_with("later", "", "delayed", soon).await;
    client.await_ready("classic", 3).await;
    broker.restart(Signal::TERM);

    let all = broker.client().await.drain("classic").await;
    assert_eq!(summary(&all), "dead redriven delayed");
    assert!(
        all.iter()
            .all(|message| message.properties.delivery_mode().is_none())
    );
}
