//! Which messages are pushed, and which can be pulled.

use mq_client::Mechanism::{Both, Pull, Push};
use mq_client::*;
use mq_tests::{Signal, summary};

use crate::calls::*;

#[tokio::test]
async fn a_push_message_can_be_pulled_only_while_there_is_no_subscriber() {
    let (broker, channel) = start().await;
    channel.set_prefetch(1).await.unwrap();
    fill(&channel, Push, 0..3).await;
    let mut consumer = channel.consume("q").await.unwrap();
    assert_eq!(line(&take(&mut consumer, 1).await), "0");
    assert_eq!(line(&pull_all(&channel, "q").await), "");
    assert_eq!(summary(&broker.client().await.drain("q").await), "");

    // The two share a channel, so the pull is waiting by the time of the cancel.
    let (pulled, cancelled) = tokio::join!(biased; channel.pull("q", 9, LONG), consumer.cancel());
    cancelled.unwrap();
    assert_eq!(line(&pulled.unwrap()), "1 2");
}

#[tokio::test]
async fn a_waiting_pull_message_holds_up_no_push_nor_the_reverse() {
    let (_broker, channel) = start().await;
    channel.set_prefetch(1).await.unwrap();
    let mut consumer = channel.consume("q").await.unwrap();
    fill(&channel, Pull, ["a"]).await;
    fill(&channel, Push, ["b", "c"]).await;
    fill(&channel, Pull, ["d"]).await;
    assert_eq!(line(&take(&mut consumer, 1).await), "b");
    assert_eq!(line(&pull_all(&channel, "q").await), "a d");
}

#[tokio::test]
async fn mechanisms_and_their_common_order_survive_a_restart_and_a_requeue() {
    let (mut broker, channel) = start().await;
    let mechanisms = [Pull, Push, Both, Pull, Both, Push];
    for (number, mechanism) in mechanisms.into_iter().enumerate() {
        fill(&channel, mechanism, [number]).await;
    }
    broker.restart(Signal::TERM);
    let channel = open(&broker).await;
    let pulled = pull_all(&channel, "q").await;
    assert_eq!(line(&pulled), "0 1 2 3 4 5");
    assert!(pulled.iter().map(Delivery::mechanism).eq(mechanisms));
    pulled.into_iter().try_for_each(Delivery::nack).unwrap();

    let mut consumer = channel.consume("q").await.unwrap();
    assert_eq!(line(&take(&mut consumer, 4).await), "1* 2* 4* 5*");
    assert_eq!(line(&pull_all(&channel, "q").await), "0* 3*");
}

#[tokio::test]
async fn an_amqp_consumer_gets_no_pull_message_but_basic_get_does() {
    let (broker, channel) = start().await;
    let client = broker.client().await;
    let mut consumer = client.consume("q").await;
    fill(&channel, Pull, ["pulled"]).await;
    fill(&channel, Push, ["pushed"]).await;
    assert_eq!(summary(&mq_tests::take(&mut consumer, 1).await), "pushed");
    assert_eq!(summary(&client.drain("q").await), "pulled");
}
