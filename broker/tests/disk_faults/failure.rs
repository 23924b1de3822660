//! A write or sync that fails ends the broker, and is never reported as a success.

use std::io::ErrorKind;

use mq_tests::soon;

use crate::disk::{Fault, LOG, Operation, QUEUES};
use crate::messages::{QUEUE, is_ack, publish, receive, try_send};
use crate::site::Site;

const BEFORE: u32 = 10;

/// Publishes through one failure, checks what a restart finds, and returns the number of confirms.
async fn confirms_until(operation: Operation, folder: &'static str, error: ErrorKind) -> u32 {
    let site = Site::new();
    let mut broker = site.start();
    let client = broker.client().await;
    client.queue(QUEUE).await;
    publish(&client, 0..BEFORE).await;
    site.disk.set_fault(Some(Fault {
        operation,
        folder,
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
    let place = site.folder.path().join(folder).display().to_string();
    assert!(
        failure.contains(&place) && failure.contains("injected fault"),
        "{failure}"
    );

    let mut broker = site.start();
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
