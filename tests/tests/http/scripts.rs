//! What scripts written for RabbitMQ rely on.

use serde_json::json;

use crate::fixture::*;

#[test]
fn a_put_says_whether_it_created_and_a_delete_whether_it_found() {
    let fixture = Fixture::start();
    let body = json!({ "type": "topic", "password_hash": "", "configure": "", "write": "", "read": "", "pattern": "", "definition": { "expires": 60_000 } });
    let paths = [
        "vhosts/v",
        "users/u",
        "permissions/v/u",
        "policies/v/p",
        "queues/v/q",
        "exchanges/v/e",
    ];
    for path in paths {
        assert_eq!(
            [(); 2].map(|()| fixture.guest.ask("PUT", path, &body).0),
            [201, 204],
            "{path}"
        );
    }
    for path in paths.iter().rev() {
        assert_eq!(
            [(); 2].map(|()| fixture.guest.status("DELETE", path)),
            [204, 404],
            "{path}"
        );
    }
}

#[test]
fn a_declaration_has_rabbitmqs_defaults_and_takes_switches_as_strings() {
    let fixture = Fixture::start();
    for kind in ["queues", "exchanges"] {
        let [bare, worded] = ["bare", "worded"].map(|name| format!("{kind}/%2F/{name}"));
        fixture.guest.put(&bare, json!({}));
        assert_eq!(fixture.guest.get(&bare)["durable"], false);
        fixture.guest.put(
            &worded,
            json!({ "durable": "true", "auto_delete": "false" }),
        );
        assert_fields(
            &fixture.guest.get(&worded),
            json!({ "durable": true, "auto_delete": false }),
        );
    }
    assert_eq!(fixture.guest.get("exchanges/%2F/bare")["type"], "direct");
}

#[test]
fn no_default_queue_type_reads_as_classic() {
    let fixture = Fixture::start();
    for kind in [json!(null), json!("undefined"), json!("")] {
        fixture
            .guest
            .put("vhosts/v", json!({ "default_queue_type": kind }));
        assert_eq!(
            fixture.guest.get("vhosts/v")["default_queue_type"],
            "classic"
        );
    }
}

#[test]
fn the_location_of_a_binding_names_that_binding_and_no_other() {
    let fixture = Fixture::start_with_queue("q");
    let base = "bindings/%2F/e/amq.direct/q";
    let keys = ["a%23", "a#", "a%2523", "~", "", "%7E", "a+b", "a b"];
    let bind = |key| {
        let response = fixture.guest.send(
            "POST",
            &format!("{base}/q"),
            json!({ "routing_key": key }).to_string().as_bytes(),
        );
        format!(
            "{base}/{}",
            response.headers()["location"].to_str().unwrap()
        )
    };
    let paths = keys.map(bind);
    for (key, path) in keys.iter().zip(&paths) {
        assert_eq!(fixture.guest.get(path)["routing_key"], *key);
    }
    assert_eq!(fixture.guest.get(&paths[7])["properties_key"], "a+b");
    paths.iter().for_each(|path| fixture.guest.delete(path));
    assert_eq!(fixture.guest.get(&format!("{base}/q")), json!([]));
    assert_eq!(
        column(
            &fixture.guest.get("bindings/%2F/e/amq.default/q/q"),
            "routing_key"
        ),
        "q"
    );
}

#[test]
fn a_message_comes_back_as_it_was_published() {
    let fixture = Fixture::start_with_queue("q");
    let message = json!({ "routing_key": "q", "payload": "/wA=", "payload_encoding": "base64", "properties": { "delivery_mode": 2, "type": "t", "headers": { "a": [1, "b"] } } });
    assert_eq!(
        fixture
            .guest
            .post("exchanges/%2F/amq.default/publish", message.clone())["routed"],
        true
    );
    assert_eq!(
        fixture.guest.status("DELETE", "queues/%2F/q?if-empty=true"),
        400
    );
    assert_fields(&fixture.take_one("q", "ack_requeue_false")[0], message);
    fixture.guest.delete("queues/%2F/q?if-empty=true");
}

#[test]
fn a_listener_check_passes_only_for_a_listener_that_is_on() {
    let fixture = Fixture::start();
    let port = format!(
        "port-listener/{}",
        fixture.broker.address().rsplit(':').next().unwrap()
    );
    for (check, status) in [
        ("protocol-listener/amqp", 200),
        ("protocol-listener/amqp091", 200),
        ("protocol-listener/amqps", 503),
        (&port, 200),
        ("port-listener/1", 503),
    ] {
        assert_eq!(
            fixture
                .guest
                .status("GET", &format!("health/checks/{check}")),
            status,
            "{check}"
        );
    }
}

#[test]
fn federation_links_are_none_and_an_upstream_is_refused_by_name() {
    let fixture = Fixture::start();
    assert_eq!(fixture.guest.get("federation-links"), json!([]));
    let upstream = json!({ "value": { "uri": "amqp://" } });
    let (status, failure) =
        fixture
            .guest
            .ask("PUT", "parameters/federation-upstream/%2F/u", &upstream);
    assert_eq!(status, 400);
    assert!(failure.to_string().contains("federation"), "{failure}");
}
