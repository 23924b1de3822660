//! From the protocol header to an open connection, and the ways to be turned away.

use mq_proto::amqp::{Method, MethodId, PROTOCOL_HEADER, Table, Value};
use mq_tests::{Broker, RawClient, request};

const WANTS_REASON: &str = "authentication_failure_close";

#[test]
fn start_names_the_product_its_capabilities_and_its_mechanisms() {
    let broker = Broker::start();
    let mut raw = RawClient::connect(broker.address());
    for byte in PROTOCOL_HEADER {
        raw.write(&[byte]);
    }
    let start = raw.expect(MethodId::CONNECTION_START);
    let Method::ConnectionStart {
        version_major: 0,
        version_minor: 9,
        server_properties,
        mechanisms,
        ..
    } = start.method()
    else {
        panic!("wrong version in {start:?}");
    };
    let offered: Vec<_> = str::from_utf8(mechanisms).unwrap().split(' ').collect();
    assert!(offered.contains(&"PLAIN") && offered.contains(&"AMQPLAIN"));
    let properties = server_properties.decode().unwrap();
    for name in [
        "product",
        "version",
        "cluster_name",
        "copyright",
        "information",
    ] {
        assert!(
            properties.get(name).and_then(Value::as_str).is_some(),
            "{name}"
        );
    }
    let capabilities = properties
        .get("capabilities")
        .and_then(Value::as_table)
        .unwrap();
    for name in [
        "publisher_confirms",
        "exchange_exchange_bindings",
        "consumer_priorities",
        "per_consumer_qos",
        "direct_reply_to",
        "basic.nack",
        "consumer_cancel_notify",
        WANTS_REASON,
    ] {
        assert_eq!(capabilities.get(name), Some(&Value::Bool(true)), "{name}");
    }
}

#[test]
fn another_protocol_is_answered_with_our_header() {
    let broker = Broker::start();
    for greeting in [&b"AMQP\0\0\x09\x02"[..], b"GET / HT"] {
        let mut raw = RawClient::connect(broker.address());
        raw.write(greeting);
        assert_eq!(raw.read_to_end(), PROTOCOL_HEADER[..]);
    }
}

#[test]
fn guest_logs_in_with_amqplain() {
    let broker = Broker::start();
    let response = Table::from_iter([("LOGIN", "guest"), ("PASSWORD", "guest")]).to_bytes();
    RawClient::log_in(broker.address(), "AMQPLAIN", &response, WANTS_REASON)
        .expect(MethodId::CONNECTION_TUNE);
}

#[test]
fn a_bad_login_is_explained_to_a_client_that_asks() {
    let broker = Broker::start();
    for response in [&b"\0guest\0wrong"[..], b"\0nobody\0guest"] {
        RawClient::log_in(broker.address(), "PLAIN", response, WANTS_REASON)
            .expect_connection_error(403, "ACCESS_REFUSED");
    }
}

#[test]
fn a_bad_login_just_ends_the_connection_of_a_client_that_does_not_ask() {
    let broker = Broker::start();
    let mut raw = RawClient::log_in(broker.address(), "PLAIN", b"\0guest\0wrong", "basic.nack");
    assert_eq!(raw.read_to_end(), "");
}

#[test]
fn an_unknown_virtual_host_is_refused() {
    let broker = Broker::start();
    let mut raw = RawClient::tune(broker.address(), RawClient::FRAME_MAX, 0);
    raw.send(0, request::open("absent"));
    let cause = raw.expect_connection_error(530, "NOT_ALLOWED - vhost absent not found");
    assert_eq!(cause, MethodId::CONNECTION_OPEN);
}

/// The broker may hang up at once or say why first, but it must not go on.
fn assert_turned_away(mut raw: RawClient) {
    if let Some((_, _, payload)) = raw.next_frame() {
        assert_eq!(
            Method::decode(&payload).map(|method| method.id()),
            Ok(MethodId::CONNECTION_CLOSE)
        );
    }
}

#[test]
fn a_frame_max_out_of_range_is_refused() {
    let broker = Broker::start();
    for frame_max in [4095, u32::MAX] {
        let mut raw = RawClient::tune(broker.address(), frame_max, 0);
        raw.send(0, request::open("/"));
        assert_turned_away(raw);
    }
}

#[test]
fn the_login_cannot_be_skipped() {
    let broker = Broker::start();
    for (channel, method) in [(0, request::open("/")), (1, Method::ChannelOpen {})] {
        let mut raw = RawClient::connect(broker.address());
        raw.write(&PROTOCOL_HEADER);
        raw.expect(MethodId::CONNECTION_START);
        raw.send(channel, method);
        assert_turned_away(raw);
    }
}
