//! The file, the variables and the flags.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use mq_proto::amqp::{Method, MethodId};
use mq_tests::{Process, RawClient};

use crate::fixture::{Fixture, failure};

const PASSWORD: &str = "correct horse";

fn log_in(broker: &mut Process, user: &str, password: &str) -> RawClient {
    let address = broker.address_of("amqp");
    let response = format!("\0{user}\0{password}");
    RawClient::log_in(
        &address,
        "PLAIN",
        response.as_bytes(),
        "authentication_failure_close",
    )
}

fn max_channels(mut broker: Process) -> u16 {
    match log_in(&mut broker, "guest", "guest").receive().method() {
        Method::ConnectionTune { channel_max, .. } => channel_max,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_flag_overrides_a_variable_which_overrides_the_file() {
    let fixture = Fixture::new("max-channels = 10");
    let variables = [("MQ_MAX_CHANNELS", "20")];
    assert_eq!(max_channels(fixture.start()), 10);
    assert_eq!(max_channels(fixture.start_with(&[], &variables)), 20);
    assert_eq!(
        max_channels(fixture.start_with(&["--max-channels=30"], &variables)),
        30
    );
}

#[test]
fn a_file_may_have_crlf_and_a_byte_order_mark() {
    let fixture = Fixture::new("\u{feff}max-channels = 7\r\n# Sizes\r\nstore-memory = '32 MB'\r\n");
    assert_eq!(max_channels(fixture.start()), 7);
}

#[test]
fn a_mistake_in_the_file_is_one_line_that_names_the_file_and_the_key() {
    for (settings, problem) in [
        (
            "max-queus = 5",
            r#"unknown key "max-queus"; did you mean "max-queues"?"#,
        ),
        ("help = 'me'", r#"unknown key "help""#),
        ("[limits]\nmax-queues = 5", r#"unknown section "limits""#),
        ("max-queues = -1", r#"max-queues = "-1": "#),
        (
            "max-message-size = '1GiB'",
            r#"max-message-size = "1GiB": the most is 128"#,
        ),
        (
            "handshake-time = 10",
            r#"handshake-time = "10": expected a time"#,
        ),
        (
            "log-format = 'xml'",
            r#"log-format = "xml": expected one of text, json"#,
        ),
        ("fsync = []", "fsync: expected a string"),
        ("\nfsync = always", r#"line 2, "fsync": "#),
    ] {
        failure(
            Fixture::new(settings).start(),
            &format!("mq.toml: {problem}"),
        );
    }
}

#[test]
fn the_first_administrator_comes_from_the_environment_and_replaces_guest() {
    let fixture = Fixture::new("log-level = 'debug'");
    let variables = [("MQ_ADMIN_USER", "ada"), ("MQ_ADMIN_PASSWORD", PASSWORD)];
    let mut broker = fixture.start_with(&[], &variables);
    log_in(&mut broker, "ada", PASSWORD).expect(MethodId::CONNECTION_TUNE);
    log_in(&mut broker, "guest", "guest").expect_connection_error(403, "ACCESS_REFUSED");
    assert!(!broker.log().contains(PASSWORD));
}

#[test]
fn a_password_in_the_wrong_place_is_refused_and_not_shown() {
    let fixture = Fixture::new("");
    let alone = fixture.start_with(&[], &[("MQ_ADMIN_PASSWORD", PASSWORD)]);
    assert!(!failure(alone, "MQ_ADMIN_USER is not").contains(PASSWORD));
    for value in [PASSWORD, &format!("'{PASSWORD}'")] {
        fixture.write("mq.toml", &format!("admin-password = {value}"));
        assert!(!failure(fixture.start(), "admin-password").contains(PASSWORD));
    }
}

#[tokio::test]
async fn a_json_log_has_an_object_on_each_line_even_for_a_fatal_error() {
    let fixture = Fixture::new("log-format = 'json'");
    let broker = fixture.start();
    broker.await_log("listening").await;
    let log = broker.log() + &failure(fixture.start(), "mq-data");
    for line in log.lines() {
        let event: serde_json::Value = serde_json::from_str(line).unwrap();
        assert!(event["level"].is_string() && event["message"].is_string());
    }
}

#[test]
fn a_data_directory_that_was_open_to_others_becomes_private_with_all_in_it() {
    let fixture = Fixture::new("");
    let directory = fixture.path("mq-data");
    fs::create_dir(&directory).unwrap();
    fs::set_permissions(&directory, Permissions::from_mode(0o755)).unwrap();
    let mut broker = fixture.start();
    broker.address_of("amqp");
    let entries = fs::read_dir(&directory)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    for path in entries.chain([directory]) {
        let mode = path.metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{path:?}");
    }
}
