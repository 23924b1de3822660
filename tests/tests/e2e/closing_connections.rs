//! What happens between the broker's `connection.close` and its hanging up.

use std::time::{Duration, Instant};

use bytes::BytesMut;
use mq_proto::amqp::{Method, MethodId};
use mq_tests::{Broker, RawClient, Signal, request};

const FATAL: Method<'static> = Method::BasicRecover { requeue: false };

/// Well short of the 30 s that a client has for its answer.
const QUICK: Duration = Duration::from_secs(20);

#[tokio::test]
async fn a_busy_client_loses_its_deliveries_at_once_and_is_heard_seconds_later() {
    let broker = Broker::start();
    let client = broker.client().await;
    client.filled_queue("q", 1).await;
    let mut busy = RawClient::open(broker.address(), RawClient::FRAME_MAX, 1);
    busy.call(1, request::get("q"), MethodId::BASIC_GET_OK);
    busy.send(1, FATAL);
    client.await_ready("q", 1).await;
    // Longer than its heartbeats allow it to be silent.
    client.outlast(3000).await;
    busy.publish(request::publish("q"), b"too late");
    busy.send(0, request::CLOSE_CONNECTION);
    busy.expect(MethodId::CONNECTION_CLOSE);
    busy.expect(MethodId::CONNECTION_CLOSE_OK);
    assert_eq!(client.ready("q").await, 1);
}

#[test]
fn a_close_that_crosses_the_brokers_is_answered() {
    let broker = Broker::start();
    let mut raw = broker.raw_client();
    let mut wire = BytesMut::new();
    FATAL.encode(1, &mut wire);
    request::CLOSE_CONNECTION.encode(0, &mut wire);
    raw.write(&wire);
    raw.expect(MethodId::CONNECTION_CLOSE);
    raw.expect(MethodId::CONNECTION_CLOSE_OK);
    assert_eq!(raw.read_to_end(), "");
}

#[test]
fn close_ok_has_the_broker_hang_up() {
    let broker = Broker::start();
    let (mut raw, start) = (broker.raw_client(), Instant::now());
    raw.send(1, FATAL);
    raw.expect(MethodId::CONNECTION_CLOSE);
    raw.send(0, Method::ConnectionCloseOk {});
    assert_eq!(raw.read_to_end(), "");
    assert!(start.elapsed() < QUICK);
}

#[test]
fn a_close_ok_that_answers_nothing_is_a_channel_error() {
    let broker = Broker::start();
    let mut raw = broker.raw_client();
    raw.send(0, Method::ConnectionCloseOk {});
    let cause = raw.expect_connection_error(504, "CHANNEL_ERROR - unexpected method");
    assert_eq!(cause, MethodId::CONNECTION_CLOSE_OK);
}

#[test]
fn a_client_whose_frames_cannot_be_read_is_not_waited_for() {
    let broker = Broker::start();
    let (mut raw, start) = (broker.raw_client(), Instant::now());
    raw.write(&[8, 0, 0, 0, 0, 0, 0, 0]);
    raw.expect(MethodId::CONNECTION_CLOSE);
    assert_eq!(raw.read_to_end(), "");
    assert!(start.elapsed() < QUICK);
}

#[test]
fn a_stop_waits_for_no_silent_client() {
    let mut broker = Broker::start();
    let (mut earlier, mut later) = (broker.raw_client(), broker.raw_client());
    earlier.send(1, FATAL);
    earlier.expect(MethodId::CONNECTION_CLOSE);
    let start = Instant::now();
    broker.stop(Signal::TERM);
    assert!(start.elapsed() < QUICK);
    later.expect(MethodId::CONNECTION_CLOSE);
}
