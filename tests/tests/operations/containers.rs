//! What a container needs: definitions at the start, secrets in files, open metrics, and a lost password.

use std::io::Write;
use std::process::{Command, Stdio};

use mq_client::{Connection, Queue};
use mq_tests::{Cluster, Process, Signal, mq_fsck};
use serde_json::json;

use crate::fixture::{Fixture, failure};

/// `login` is `user:password`.
async fn enters(broker: &mut Process, login: &str, vhost: &str) -> bool {
    let url = format!("mq://{login}@{}/{vhost}", broker.address_of("native"));
    async { Connection::open(&url).await?.channel().await }
        .await
        .is_ok()
}

fn definitions(queue: serde_json::Value) -> String {
    let file = json!({
        "users": [{ "name": "ann", "password": "pw", "tags": "administrator" }],
        "vhosts": [{ "name": "v" }],
        "permissions": [{ "user": "ann", "vhost": "v", "configure": ".*", "write": ".*", "read": ".*" }],
        "queues": [queue],
    });
    format!("\u{feff}{file:#}").replace('\n', "\r\n")
}

#[tokio::test]
async fn a_file_of_definitions_is_imported_at_the_start_or_stops_it_and_changes_nothing() {
    let fixture = Fixture::new("definitions = 'all.json'");
    for (text, place) in [
        ("{\n\n\"users\": [,]}".to_owned(), "line 3"),
        (
            definitions(json!({ "vhost": "v", "name": 1 })),
            "queues[0]: name",
        ),
        (
            definitions(json!({ "vhost": "w", "name": "q" })),
            "no vhost 'w'",
        ),
    ] {
        fixture.write("all.json", &text);
        assert!(failure(fixture.start(), place).contains("all.json"));
        assert!(!fixture.path("mq-data").exists());
    }
    fixture.write(
        "all.json",
        &definitions(json!({ "vhost": "v", "name": "q" })),
    );
    let mut broker = fixture.start();
    assert!(
        enters(&mut broker, "ann:pw", "v").await && !enters(&mut broker, "guest:guest", "").await
    );
    broker.stop(Signal::KILL);

    let contradicting = definitions(json!({ "vhost": "v", "name": "q", "durable": false }));
    fixture.write("all.json", &contradicting.replace("\"pw\"", "\"new\""));
    let mut broker = fixture.start();
    assert!(
        !broker.wait().success()
            && broker.log().contains("'durable' for queue 'q'")
            && !broker.log().contains("listening")
    );
    fixture.write("mq.toml", "");
    assert!(enters(&mut fixture.start(), "ann:pw", "v").await);
}

#[tokio::test]
async fn a_failover_does_not_import_the_file_again() {
    let fixture = Fixture::new("");
    fixture.write(
        "all.json",
        &definitions(json!({ "vhost": "v", "name": "q" })),
    );
    let mut cluster = Cluster::start(&[&format!(
        "--definitions={}",
        fixture.path("all.json").display()
    )])
    .await;
    let [leader, follower, _] = cluster.roles().await;
    let connection = Connection::open(&format!(
        "mq://ann:pw@{}/v",
        cluster[follower].native_address()
    ))
    .await;
    let channel = connection.unwrap().channel().await.unwrap();
    channel.declare_queue(Queue::existing("q")).await.unwrap();
    channel
        .delete_queue("q", mq_client::DeleteIf::Always)
        .await
        .unwrap();
    cluster.stop(leader, Signal::KILL);
    mq_tests::eventually("the queue is still gone", async || {
        channel
            .declare_queue(Queue::existing("q"))
            .await
            .is_err_and(|error| error.code() == Some(404))
    })
    .await;
}

#[tokio::test]
async fn rabbitmqs_variables_and_files_name_the_first_user_and_a_misspelt_variable_is_reported() {
    let fixture = Fixture::new("");
    fixture.write("secret", "\u{feff}pw\r\n");
    let variables = [
        ("RABBITMQ_DEFAULT_USER", "ann"),
        ("RABBITMQ_DEFAULT_PASS_FILE", "secret"),
        ("RABBITMQ_DEFAULT_VHOST", "v"),
        ("MQ_MAX_QUEUS", "1"),
        ("MQ_ADMIN_PASWORD", "hidden"),
        ("MQ_SERVICE_HOST", "10.0.0.1"),
    ];
    let mut broker = fixture.start_with(&[], &variables);
    assert!(enters(&mut broker, "ann:pw", "v").await);
    let log = broker.log();
    assert!(
        log.contains("\"MQ_MAX_QUEUES\"") && log.contains("\"MQ_ADMIN_PASSWORD\""),
        "{log}"
    );
    assert!(
        !log.contains("hidden") && !log.contains("MQ_SERVICE_HOST"),
        "{log}"
    );
    failure(
        fixture.start_with(&[], &[("MQ_CLUSTER_SECRET_FILE", "gone")]),
        "MQ_CLUSTER_SECRET_FILE gone: No such file",
    );
}

#[test]
fn the_metrics_listener_needs_no_login_and_serves_nothing_else() {
    let fixture = Fixture::new("metrics = '127.0.0.1:0'");
    let mut broker = fixture.start();
    let mut get = |listener, path| {
        let agent = ureq::Agent::config_builder()
            .proxy(None)
            .build()
            .new_agent();
        agent
            .get(format!("http://{}{path}", broker.address_of(listener)))
            .call()
            .map(|answer| answer.into_body().read_to_string().unwrap())
            .ok()
    };
    assert!(get("metrics", "/metrics").unwrap().contains("mq_queues 0"));
    assert_eq!(get("metrics", "/readyz").unwrap(), "");
    assert_eq!(
        [
            get("metrics", "/api/overview"),
            get("metrics", "/"),
            get("http", "/metrics")
        ],
        [None, None, None]
    );
}

#[tokio::test]
async fn a_forgotten_password_is_replaced_offline_or_at_the_start() {
    let fixture = Fixture::new("");
    let admin = |password| [("MQ_ADMIN_USER", "ann"), ("MQ_ADMIN_PASSWORD", password)];
    let mut broker = fixture.start_with(&[], &admin("forgotten"));
    assert!(enters(&mut broker, "ann:forgotten", "").await);
    broker.stop(Signal::KILL);

    let mut fsck = Command::new(mq_fsck());
    let mut fsck = fsck
        .arg("set-admin")
        .arg(fixture.path("mq-data"))
        .arg("ann")
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    fsck.stdin.take().unwrap().write_all(b"second\n").unwrap();
    assert!(fsck.wait().unwrap().success());
    assert!(
        enters(
            &mut fixture.start_with(&[], &admin("forgotten")),
            "ann:second",
            ""
        )
        .await
    );
    assert!(
        enters(
            &mut fixture.start_with(&["--reset-admin"], &admin("third")),
            "ann:third",
            ""
        )
        .await
    );
}
