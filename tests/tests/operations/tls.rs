//! The three TLS listeners, and their certificate and key.

use std::sync::Arc;

use bytes::BytesMut;
use mq_proto::amqp::MethodId;
use mq_proto::native::{MAX_FRAME_BYTES, Response};
use mq_tests::{Process, RawClient, eventually, request, soon};
use rcgen::{CertifiedKey, KeyPair};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::fixture::{Fixture, failure, native_login};

const SETTINGS: &str = "
    amqps = '127.0.0.1:0'
    native-tls = '127.0.0.1:0'
    https = '127.0.0.1:0'
    tls-cert = 'cert.pem'
    tls-key = 'key.pem'
";

fn certified_site() -> (Fixture, TlsConnector) {
    let CertifiedKey { cert, signing_key } =
        rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let fixture = Fixture::new(SETTINGS);
    fixture.write("cert.pem", &cert.pem());
    fixture.write("key.pem", &signing_key.serialize_pem());
    let mut roots = RootCertStore::empty();
    roots.add(cert.der().clone()).unwrap();
    #[allow(deprecated, reason = "ring is the provider that the broker has")]
    let config = ClientConfig::builder_with_provider(ring::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    (fixture, Arc::new(config).into())
}

async fn dial(broker: &mut Process, protocol: &str, tls: &TlsConnector) -> TlsStream<TcpStream> {
    let socket = TcpStream::connect(broker.address_of(protocol))
        .await
        .unwrap();
    soon(tls.connect("localhost".try_into().unwrap(), socket))
        .await
        .unwrap()
}

/// A client that speaks through a tunnel, since it knows no TLS.
async fn amqps_client(broker: &mut Process, tls: &TlsConnector) -> RawClient {
    let mut outer = dial(broker, "amqps", tls).await;
    let tunnel_listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = tunnel_listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        let (mut inner, _) = tunnel_listener.accept().await?;
        copy_bidirectional(&mut inner, &mut outer).await
    });
    RawClient::open(&address, RawClient::FRAME_MAX, 0)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_message_larger_than_the_socket_buffers_crosses_amqps_both_ways() {
    let (fixture, tls) = certified_site();
    let mut broker = fixture.start();
    let mut client = amqps_client(&mut broker, &tls).await;
    let body = b"0123456".repeat(2 << 20);
    client.queue("q");
    client.publish(request::publish("q"), &body);
    assert!(
        client
            .call(1, request::get("q"), MethodId::BASIC_GET_OK)
            .body
            == body
    );
    client.close();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_api_answers_over_https_and_shows_which_connections_have_tls() {
    let (fixture, tls) = certified_site();
    let mut broker = fixture.start();
    let mut client = amqps_client(&mut broker, &tls).await;
    client.call(1, request::NO_OP, MethodId::BASIC_QOS_OK);
    let mut socket = dial(&mut broker, "https", &tls).await;
    let head = "GET /api/connections HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\
        Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n\r\n";
    socket.write_all(head.as_bytes()).await.unwrap();
    let mut answer = String::new();
    soon(socket.read_to_string(&mut answer)).await.unwrap();
    assert!(answer.contains(r#""ssl":true"#), "{answer}");
}

#[tokio::test]
async fn a_native_client_logs_in_over_tls() {
    let (fixture, tls) = certified_site();
    let mut broker = fixture.start();
    let mut socket = dial(&mut broker, "native-tls", &tls).await;
    let mut frames = BytesMut::new();
    native_login().encode(&mut frames);
    socket.write_all_buf(&mut frames).await.unwrap();
    socket.shutdown().await.unwrap();
    while soon(socket.read_buf(&mut frames)).await.unwrap() > 0 {}
    let answer = Response::decode(&mut frames, MAX_FRAME_BYTES).unwrap();
    assert!(matches!(answer, Some(Response::LoginOk(_))), "{answer:?}");
}

#[tokio::test]
async fn a_client_that_is_silent_or_speaks_no_tls_is_dropped_and_logged() {
    let (fixture, _) = certified_site();
    let mut broker = fixture.start_with(&["--handshake-time=1s"], &[]);
    for protocol in ["amqps", "native-tls", "https"] {
        RawClient::connect(&broker.address_of(protocol)).read_to_end();
    }
    let mut plain = RawClient::connect(&broker.address_of("amqps"));
    plain.write(&mq_proto::amqp::PROTOCOL_HEADER);
    eventually("all four are logged", async || {
        let log = broker.log();
        log.matches("handshake-time").count() == 3 && log.contains("TLS handshake failed")
    })
    .await;
}

#[test]
fn an_unusable_key_is_reported_in_one_line_before_any_data_is_touched() {
    let (fixture, _) = certified_site();
    let another = KeyPair::generate().unwrap().serialize_pem();
    let encrypted = another.replace("PRIVATE", "ENCRYPTED PRIVATE");
    for (key, problem) in [
        (
            &*another,
            "it is not the key of the first certificate in cert.pem",
        ),
        (&encrypted, "it is encrypted"),
        ("", "it holds no private key"),
    ] {
        fixture.write("key.pem", key);
        failure(fixture.start(), &format!("tls-key key.pem: {problem}"));
    }
    failure(
        fixture.start_with(&["--tls-key=gone"], &[]),
        "tls-key gone: No such file",
    );
    failure(
        fixture.start_with(&["--tls-cert=key.pem"], &[]),
        "it holds no PEM certificate",
    );
    assert!(!fixture.path("mq-data").exists());
}

#[test]
fn a_tls_listener_needs_a_certificate_and_a_key() {
    let fixture = Fixture::new("https = '127.0.0.1:0'");
    failure(fixture.start(), "https needs tls-cert and tls-key");
    failure(
        fixture.start_with(&["--tls-cert=cert.pem"], &[]),
        "tls-cert is set, but tls-key is not",
    );
}
