//! Importing and exporting definitions.

use mq_tests::Signal;
use serde_json::{Value, json};

use crate::fixture::*;

/// In the shape of RabbitMQ's export.
fn file() -> Value {
    let hashes = [
        ("md5", salted::<md5::Md5>()),
        ("sha256", salted::<sha2::Sha256>()),
        ("sha512", salted::<sha2::Sha512>()),
    ];
    let permissions = hashes.each_ref().map(|(name, _)| json!({ "user": name, "vhost": "a/b", "configure": "^(?!jobs)", "write": ".*", "read": "" }));
    let users = hashes.map(|(name, hash)| json!({ "name": name, "password_hash": hash, "hashing_algorithm": format!("rabbit_password_hashing_{name}"), "tags": ["management"], "limits": {} }));
    json!({
        "rabbit_version": "4.2.5",
        "users": users,
        "vhosts": [{ "name": "a/b", "metadata": { "default_queue_type": "quorum" } }],
        "permissions": permissions,
        "global_parameters": [{ "name": "cluster_name", "value": "old" }],
        "policies": [{ "vhost": "a/b", "name": "short", "pattern": "^jobs$", "apply-to": "quorum_queues", "definition": { "max-length": 1 }, "priority": 2 }],
        "queues": [
            { "vhost": "a/b", "name": "jobs", "durable": true, "arguments": {} },
            { "vhost": "a/b", "name": "plain", "durable": true, "arguments": { "x-queue-type": "classic" } },
        ],
        "exchanges": [{ "vhost": "a/b", "name": "sorter", "type": "headers", "durable": true }],
        "bindings": [
            { "vhost": "a/b", "source": "amq.fanout", "destination": "sorter", "destination_type": "exchange" },
            { "vhost": "a/b", "source": "sorter", "destination": "jobs", "destination_type": "queue", "arguments": { "x-match": "all", "size": 1 } },
        ],
    })
}

#[tokio::test]
async fn imported_definitions_work_at_once_and_after_a_kill() {
    let mut fixture = Fixture::start();
    fixture.guest.post("definitions", file());
    for _ in 0..2 {
        for user in ["md5", "sha256", "sha512"] {
            assert_eq!(fixture.admits(user, "a/b").await, [true; 3], "{user}");
            assert_eq!(
                fixture.guest.login(user, "wrong").status("GET", "whoami"),
                401
            );
        }
        let user = fixture.guest.login("md5", PASSWORD);
        assert_eq!(user.status("DELETE", "queues/a%2Fb/jobs"), 401);
        for size in [1, 1, 2] {
            let mut message = message("");
            message["properties"]["headers"] = json!({ "size": size });
            assert_eq!(
                user.post("exchanges/a%2Fb/amq.fanout/publish", message)["routed"],
                size == 1
            );
        }
        assert_fields(
            &user.get("queues/a%2Fb/jobs"),
            json!({ "type": "quorum", "policy": "short", "messages": 1 }),
        );
        fixture.restart(Signal::KILL);
    }
}

#[tokio::test]
async fn an_export_imports_to_the_same_definitions() {
    let (old, new) = (Fixture::start(), Fixture::start());
    old.guest.post("definitions", file());
    old.user("ann", "management");
    old.guest.put("users/ann", json!({ "password": PASSWORD }));
    let export = old.guest.get("definitions");
    for _ in 0..2 {
        new.guest.post("definitions", export.clone());
        assert_eq!(new.guest.get("definitions"), export);
    }
    assert_eq!(new.admits("ann", "/").await, [true; 3]);
}

#[test]
fn the_export_of_one_vhost_imports_into_another() {
    let fixture = Fixture::start();
    fixture.guest.post("definitions", file());
    fixture
        .guest
        .post("definitions/%2F", fixture.guest.get("definitions/a%2Fb"));
    assert_eq!(
        column(&fixture.guest.get("queues/%2F"), "name"),
        "jobs plain"
    );
}

#[test]
fn an_import_that_fails_changes_nothing_and_names_every_cause() {
    let mut fixture = Fixture::start();
    fixture.queue("taken", json!({ "durable": true }));
    let before = fixture.guest.get("definitions");
    let mut file = file();
    let faults = [
        (
            "parameters",
            json!({ "component": "federation-upstream", "name": "far", "vhost": "/", "value": {} }),
            "federation-upstream parameter 'far'",
        ),
        (
            "global_parameters",
            json!({ "name": "mqtt_port_to_vhost_mapping", "value": {} }),
            "mqtt_port",
        ),
        (
            "topic_permissions",
            json!({ "user": "nobody", "vhost": "/", "exchange": "amq.topic", "write": "", "read": "" }),
            "nobody",
        ),
        (
            "users",
            json!({ "name": "odd", "password_hash": "AA==", "hashing_algorithm": "rot13" }),
            "rot13",
        ),
        (
            "permissions",
            json!({ "user": "ghost", "vhost": "/", "configure": "", "write": "", "read": "" }),
            "ghost",
        ),
        (
            "policies",
            json!({ "vhost": "/", "name": "p", "pattern": "", "definition": { "federation-upstream": "u", "max-age": "1D" } }),
            "'federation-upstream', 'max-age'",
        ),
        (
            "queues",
            json!({ "vhost": "/", "name": "river", "arguments": { "x-queue-type": "stream" } }),
            "river",
        ),
        (
            "queues",
            json!({ "vhost": "/", "name": "taken", "durable": false }),
            "taken",
        ),
        (
            "queues",
            json!({ "vhost": "nowhere", "name": "q" }),
            "nowhere",
        ),
        (
            "exchanges",
            json!({ "vhost": "/", "name": "e", "type": "x-unheard-of" }),
            "x-unheard-of",
        ),
        (
            "bindings",
            json!({ "vhost": "/", "source": "amq.topic", "destination": "gone", "destination_type": "queue" }),
            "gone",
        ),
    ];
    for (section, entry, _) in &faults {
        let mut entries = file[section].as_array().cloned().unwrap_or_default();
        entries.push(entry.clone());
        file[section] = entries.into();
    }
    let (status, failure) = fixture.guest.ask("POST", "definitions", &file);
    assert_eq!(status, 400);
    for (.., named) in faults {
        assert!(failure.to_string().contains(named), "{named} in {failure}");
    }
    assert_eq!(fixture.guest.get("definitions"), before);
    fixture.restart(Signal::TERM);
    assert_eq!(fixture.guest.get("definitions"), before);
}

#[test]
fn a_file_can_be_uploaded_as_a_form() {
    let fixture = Fixture::start();
    let form = |field| {
        format!(
            "--cut\r\nContent-Disposition: form-data; name=\"{field}\"; filename=\"a.json\"\r\n\r\n{}\r\n--cut--\r\n",
            file()
        )
    };
    let api = fixture
        .guest
        .with("content-type", "multipart/form-data; boundary=cut");
    for (body, status) in [
        (form("other"), 400),
        (String::new(), 400),
        (form("file"), 204),
    ] {
        assert_eq!(
            api.send("POST", "definitions", body.as_bytes()).status(),
            status
        );
    }
    assert_eq!(column(&fixture.guest.get("queues"), "name"), "jobs plain");
}

#[test]
fn a_file_with_a_byte_order_mark_imports() {
    let fixture = Fixture::start();
    let text = format!("\u{feff}{}", file());
    let wide: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &wide] {
        assert_eq!(
            fixture.guest.send("POST", "definitions", bytes).status(),
            204
        );
    }
}

fn binding(source: &str, queue: &str, key: &str) -> Value {
    json!({ "vhost": "/", "source": source, "destination": queue, "destination_type": "queue", "routing_key": key })
}

#[tokio::test]
async fn an_import_refuses_what_a_declare_or_a_bind_would() {
    let (fixture, client) = Fixture::start_with_client().await;
    let exclusive = lapin::options::QueueDeclareOptions {
        exclusive: true,
        ..Default::default()
    };
    mq_tests::ok(client.try_queue("private", exclusive)).await;
    let before = fixture.guest.get("definitions");
    for (queue, binding, cause) in [
        ("q", binding("strict", "q", "a-b"), "x-strict-keys"),
        ("q", binding("strict", "q", "a*"), "whole word"),
        ("q", binding("strict", "private", "a"), "exclusive"),
        ("amq.q", binding("strict", "amq.q", "a"), "reserved"),
    ] {
        let file = json!({
            "exchanges": [{ "vhost": "/", "name": "strict", "type": "topic", "arguments": { "x-strict-keys": true } }],
            "queues": [{ "vhost": "/", "name": queue }],
            "bindings": [binding],
        });
        let (status, answer) = fixture.guest.ask("POST", "definitions", &file);
        assert!(
            status == 400 && answer.to_string().contains(cause),
            "{cause}: {answer}"
        );
        assert_eq!(fixture.guest.get("definitions"), before);
    }
}

#[test]
fn arguments_that_no_amqp_frame_could_hold_are_refused() {
    let fixture = Fixture::start_with_queue("q");
    let large = json!({ "ha-note": "x".repeat(128 << 10) });
    let body = json!({ "name": "n", "type": "direct", "pattern": "", "arguments": large, "definition": large });
    for (method, path, body) in [
        ("PUT", "queues/%2F/n", &body),
        ("PUT", "exchanges/%2F/n", &body),
        ("PUT", "policies/%2F/n", &body),
        ("POST", "bindings/%2F/e/amq.direct/q/q", &body),
        ("POST", "definitions/%2F", &json!({ "queues": [body] })),
    ] {
        let (status, answer) = fixture.guest.ask(method, path, body);
        assert!(
            status == 400 && answer.to_string().contains("131072 bytes"),
            "{path}: {status}"
        );
    }
}

#[tokio::test]
async fn only_what_is_new_counts_against_the_limits() {
    let mut broker = mq_tests::Broker::start_http_with(&["--max-bindings=2", "--max-exchanges=9"]);
    let guest = Api::anonymous(broker.http_address()).login("guest", "guest");
    let file = |keys: &[&str]| {
        let bindings: Value = keys
            .iter()
            .map(|key| binding("amq.direct", "q", key))
            .collect();
        json!({ "vhosts": [{ "name": "/" }], "queues": [{ "vhost": "/", "name": "q" }], "bindings": bindings })
    };
    guest.post("definitions", file(&["a"]));
    guest.post("definitions", file(&["a", "b", "b"]));
    guest.post("definitions", file(&["a", "b"]));
    for (file, limit) in [
        (file(&["a", "c"]), "max-bindings"),
        (json!({ "vhosts": [{ "name": "v" }] }), "max-exchanges"),
    ] {
        assert!(
            guest
                .ask("POST", "definitions", &file)
                .1
                .to_string()
                .contains(limit)
        );
    }
    assert_eq!(guest.status("PUT", "vhosts/v"), 400);
}
