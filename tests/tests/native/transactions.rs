//! Transactions through the client: whole or not at all, whatever cuts them short.

use std::fmt::Debug;

use mq_client::Mechanism::Both;
use mq_client::*;
use mq_tests::{Broker, Signal, soon};

use crate::calls::*;

/// A transactional channel that holds the one message of `q`. The queue `out` has room for two.
async fn start_job() -> (Broker, Channel, Delivery) {
    let (broker, channel) = start().await;
    let out = Queue::durable("out")
        .max_length(2)
        .overflow(Overflow::RejectPublish);
    channel.declare_queue(out).await.unwrap();
    fill(&channel, Both, ["job"]).await;
    channel.enable_transactions().await.unwrap();
    let job = pull_all(&channel, "q").await.remove(0);
    (broker, channel, job)
}

async fn emit(channel: &Channel, body: &str) -> Result<()> {
    channel.send(Message::new("out", body)).await
}

/// Commits one more message, and checks that it is all that `out` has, and that the job is back.
async fn assert_starts_afresh(channel: &Channel) {
    emit(channel, "next").await.unwrap();
    assert_eq!(inspect(channel, "out").await.unwrap().messages, 0);
    channel.commit().await.unwrap();
    assert_eq!(line(&pull_all(channel, "out").await), "next");
    assert_eq!(channel.pull("q", 9, LONG).await.unwrap()[0].body(), b"job");
}

#[track_caller]
fn assert_lost(outcome: Result<impl Debug>) {
    assert!(
        matches!(outcome, Err(Error::TransactionLost(_))),
        "{outcome:?}"
    );
}

#[tokio::test]
async fn publishes_and_acks_take_effect_at_the_commit_and_survive_a_kill() {
    let (mut broker, channel, job) = start_job().await;
    emit(&channel, "result").await.unwrap();
    job.ack().unwrap();
    assert_eq!(inspect(&channel, "out").await.unwrap().messages, 0);
    channel.commit().await.unwrap();
    crash(&mut broker, &channel).await;
    assert_eq!(pull_all(&channel, "out").await[0].body(), b"result");
    assert_eq!(line(&pull_all(&channel, "q").await), "");
    // Nothing was open at the loss, so there is nothing to report.
    channel.commit().await.unwrap();
}

#[tokio::test]
async fn a_rollback_drops_the_publishes_and_requeues_what_was_settled() {
    let (_broker, channel, job) = start_job().await;
    emit(&channel, "result").await.unwrap();
    job.ack().unwrap();
    channel.rollback().await.unwrap();
    assert_starts_afresh(&channel).await;
}

#[tokio::test]
async fn a_commit_that_a_full_queue_refuses_has_no_effect() {
    let (_broker, channel, job) = start_job().await;
    for body in ["0", "1", "2"] {
        emit(&channel, body).await.unwrap();
    }
    job.ack().unwrap();
    assert_refused(channel.commit().await, 406, "rolled back");
    assert_starts_afresh(&channel).await;
}

#[tokio::test]
async fn a_refused_publish_fails_the_commit_though_nobody_awaited_it() {
    let (_broker, channel, job) = start_job().await;
    for exchange in ["", "missing"] {
        drop(
            channel
                .publish(Message::new("out", "result").exchange(exchange))
                .await
                .unwrap(),
        );
    }
    job.ack().unwrap();
    assert_lost(channel.commit().await);
    assert_starts_afresh(&channel).await;
}

#[tokio::test]
async fn a_transaction_that_a_reconnect_cut_is_not_carried_on() {
    let (mut broker, channel, _job) = start_job().await;
    emit(&channel, "first half").await.unwrap();
    crash(&mut broker, &channel).await;
    assert_lost(emit(&channel, "second half").await);
    assert_lost(channel.commit().await);
    assert_starts_afresh(&channel).await;
}

#[tokio::test]
async fn a_result_is_not_committed_when_its_job_is_from_before_a_reconnect() {
    let (mut broker, channel, job) = start_job().await;
    crash(&mut broker, &channel).await;
    emit(&channel, "result").await.unwrap();
    assert!(matches!(job.ack(), Err(Error::StaleDelivery)));
    assert_lost(channel.commit().await);
    assert_starts_afresh(&channel).await;
}

#[tokio::test]
async fn a_commit_that_is_never_answered_is_unknown() {
    let (mut broker, channel, job) = start_job().await;
    emit(&channel, "result").await.unwrap();
    job.ack().unwrap();
    // This blocks the only thread, so the client learns of it only after sending the commit.
    broker.restart(Signal::KILL);
    let outcome = soon(channel.commit()).await;
    assert!(matches!(outcome, Err(Error::Unknown(_))), "{outcome:?}");
    assert_starts_afresh(&channel).await;
}

#[tokio::test]
async fn a_dropped_consumer_gives_back_its_unread_without_committing_open_work() {
    let (_broker, channel, job) = start_job().await;
    job.nack().unwrap();
    channel.commit().await.unwrap();
    emit(&channel, "result").await.unwrap();
    drop(channel.consume("q").await.unwrap());
    inspect(&channel, "q").await.unwrap();
    channel.rollback().await.unwrap();
    assert_starts_afresh(&channel).await;
}

#[tokio::test]
async fn a_commit_or_rollback_outside_a_transaction_is_refused() {
    let (_broker, channel) = start().await;
    assert_refused(channel.commit().await, 406, "not transactional");
    assert_refused(channel.rollback().await, 406, "not transactional");
}
