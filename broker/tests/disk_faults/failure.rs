//! A write or sync that fails ends the broker, and is never reported as a success.

use std::io::ErrorKind;

use lapin::options::QueueDeclareOptions;
use mq_tests::{ok, soon};

use crate::disk::{Fault, LOG, Operation, QUEUES};
use crate::fixture::Fixture;
use crate::messages::{QUEUE, is_ack, publish, receive, try_send};

const BEFORE: u32 = 10;

/// Publishes through one failure, checks what a restart finds, and returns the number of confirms.
async fn confirms_until(operation: Operation, directory: &'static str, error: ErrorKind) -> u32 {
    let fixture = Fixture::new();
    let (broker, client) = fixture.start_with_queue().await;
    publish(&client, 0..BEFORE).await;
    fixture.disk.set_fault(Some(Fault {
        operation,
        directory,
        error,
        once: true,
    }));
    let mut confirmed = BEFORE;
    while let Ok(confirm) = try_send(&client, confirmed).await
        && is_ack(&soon(confirm).await)
    {
        confirmed += 1;
        assert!(confirmed < 2000, "the broker goes on after the failure");
    }
    let failure = broker.failure().await;
    let place = fixture.path(directory).display().to_string();
    assert!(
        failure.contains(&place) && failure.contains("injected fault"),
        "{failure}"
    );

    let mut broker = fixture.start();
    receive(&broker.client().await, 0..confirmed).await;
    broker.stop().await;
    confirmed
}

#[tokio::test]
async fn nothing_is_confirmed_after_a_write_to_the_log_fails() {
    let confirmed = confirms_until(Operation::Write, LOG, ErrorKind::Other).await;
    assert_eq!(confirmed, BEFORE);
}

#[tokio::test]
async fn nothing_is_confirmed_after_a_sync_of_the_log_fails() {
    let confirmed = confirms_until(Operation::Sync, LOG, ErrorKind::Other).await;
    assert_eq!(confirmed, BEFORE);
}

#[tokio::test]
async fn a_sync_that_runs_out_of_space_is_not_tried_again() {
    let confirmed = confirms_until(Operation::Sync, LOG, ErrorKind::StorageFull).await;
    assert_eq!(confirmed, BEFORE);
}

#[tokio::test]
async fn a_failure_in_a_queue_file_ends_the_broker_and_loses_no_confirmed_message() {
    for operation in [Operation::Write, Operation::Sync] {
        confirms_until(operation, QUEUES, ErrorKind::Other).await;
    }
}

#[tokio::test]
async fn consumers_that_a_failure_cuts_off_take_no_auto_delete_queue_with_them() {
    // The end of the connections races with the closing of the store.
    for _ in 0..10 {
        fail_under_auto_delete_queues().await;
    }
}

async fn fail_under_auto_delete_queues() {
    let fixture = Fixture::new();
    let mut broker = fixture.start();
    let names: Vec<_> = (0..20).map(|number| format!("q{number}")).collect();
    let options = QueueDeclareOptions {
        durable: true,
        auto_delete: true,
        ..Default::default()
    };
    let mut consumers = Vec::new();
    for name in &names {
        let client = broker.client().await;
        let queue = name.as_str().into();
        ok(client
            .channel
            .queue_declare(queue, options, Default::default()))
        .await;
        consumers.push((client.consume(name).await, client));
    }
    let publisher = broker.client().await;
    publisher.queue(QUEUE).await;
    fixture.disk.set_fault(Some(Fault {
        operation: Operation::Write,
        directory: LOG,
        error: ErrorKind::Other,
        once: true,
    }));
    let _unconfirmed = try_send(&publisher, 0).await;
    broker.failure().await;

    let (broker, client) = fixture.start_with_client().await;
    for name in &names {
        assert_eq!(client.ready(name).await, 0);
    }
    broker.stop().await;
}
