//! The budget for half-received messages.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use bytes::BytesMut;
use mq_proto::amqp::{FrameKind, MethodId};
use mq_proto::native::{self, Response};
use mq_tests::{Broker, RawClient, request};

use crate::site::{Site, native_login};

static PIECE: [u8; 32 << 10] = [7; _];
const PIECES: usize = 8;

/// Sends a message on `channel`, all but its last piece.
fn begin(client: &mut RawClient, channel: u16) {
    client.send(channel, request::publish("q"));
    client.send_header(channel, PIECES * PIECE.len());
    (1..PIECES).for_each(|_| client.send_frame(FrameKind::Body, channel, &PIECE));
}

fn finish(client: &mut RawClient, channel: u16) {
    client.send_frame(FrameKind::Body, channel, &PIECE);
}

/// A client that has spent the budget, and has the turn.
fn half_way(address: &str) -> RawClient {
    let mut client = RawClient::open(address, RawClient::FRAME_MAX, 0);
    client.queue("q");
    client.open_channel(2);
    begin(&mut client, 2);
    client.call(1, request::NO_OP, MethodId::BASIC_QOS_OK);
    client
}

#[test]
fn a_large_message_waits_for_the_one_that_is_half_way_and_small_ones_do_not() {
    let broker = Broker::start_with(&["--receive-memory=1KiB"]);
    let mut first = half_way(broker.address());
    let mut second = RawClient::open_with(broker.address(), "connection.blocked");
    second.send(1, request::publish("q"));
    second.send_header(1, 4 * PIECE.len());
    (0..3).for_each(|_| second.send_frame(FrameKind::Body, 1, &PIECE));
    second.expect(MethodId::CONNECTION_BLOCKED);

    let mut small = broker.raw_client();
    small.publish(request::publish("q"), b"small");
    assert_eq!(
        small
            .call(1, request::get("q"), MethodId::BASIC_GET_OK)
            .body,
        b"small"
    );

    finish(&mut first, 2);
    second.expect(MethodId::CONNECTION_UNBLOCKED);
    finish(&mut second, 1);
    for pieces in [PIECES, 4] {
        let message = second.call(1, request::get("q"), MethodId::BASIC_GET_OK);
        assert_eq!(message.body.len(), pieces * PIECE.len());
    }
}

#[test]
fn a_native_frame_waits_for_an_amqp_message_until_its_publisher_is_lost() {
    let site = Site::new("receive-memory = '1KiB'");
    let mut broker = site.start();
    let first = half_way(&broker.address_of("amqp"));
    let mut socket = TcpStream::connect(broker.address_of("native")).unwrap();
    socket
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    let mut frames = BytesMut::new();
    native_login().encode(&mut frames);
    frames.extend((1_u32 << 20).to_be_bytes());
    frames.extend(PIECE.repeat(3));
    socket.write_all(&frames.split()).unwrap();
    let mut next = || loop {
        if let Some(response) = Response::decode(&mut frames, native::MAX_FRAME_BYTES).unwrap() {
            break response;
        }
        let mut byte = [0];
        socket.read_exact(&mut byte).unwrap();
        frames.extend(byte);
    };
    assert!(matches!(next(), Response::LoginOk(_)));
    assert!(
        matches!(next(), Response::Blocked(notice) if notice.reason.contains("receive-memory"))
    );
    drop(first);
    assert!(matches!(next(), Response::Unblocked(_)));
}

#[tokio::test]
async fn publishers_that_interleave_messages_past_the_budget_all_finish() {
    let broker = Broker::start_with(&["--receive-memory=1KiB"]);
    broker.raw_client().queue("q");
    let publish = |mut client: RawClient| {
        client.open_channel(2);
        for _ in 0..5 {
            begin(&mut client, 1);
            begin(&mut client, 2);
            finish(&mut client, 1);
            finish(&mut client, 2);
        }
        client.close();
    };
    thread::scope(|scope| {
        for client in [(); 4].map(|()| broker.raw_client()) {
            scope.spawn(move || publish(client));
        }
    });
    assert_eq!(broker.client().await.ready("q").await, 4 * 5 * 2);
}
