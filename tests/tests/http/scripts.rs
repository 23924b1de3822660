//! What scripts written for RabbitMQ rely on.

use serde_json::json;

use crate::site::*;

#[test]
fn a_put_says_whether_it_created_and_a_delete_whether_it_found() {
    let site = Site::start();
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
            [(); 2].map(|()| site.guest.ask("PUT", path, &body).0),
            [201, 204],
            "{path}"
        );
    }
    for path in paths.iter().rev() {
        assert_eq!(
            [(); 2].map(|()| site.guest.status("DELETE", path)),
            [204, 404],
            "{path}"
        );
    }
}

#[test]
fn a_declaration_has_rabbitmqs_defaults_and_takes_switches_as_strings() {
    let site = Site::start();
    for kind in ["queues", "exchanges"] {
        let [bare, worded] = ["bare", "worded"].map(|name| format!("{kind}/%2F/{name}"));
        site.guest.put(&bare, json!({}));
        assert_eq!(site.guest.get(&bare)["durable"], false);
        site.guest.put(
            &worded,
            json!({ "durable": "true", "auto_delete": "false" }),
        );
        assert_fields(
            &site.guest.get(&worded),
            json!({ "durable": true, "auto_delete": false }),
        );
    }
    assert_eq!(site.guest.get("exchanges/%2F/bare")["type"], "direct");
}

#[test]
fn no_default_queue_type_reads_as_classic() {
    let site = Site::start();
    for kind in [json!(null), json!("undefined"), json!("")] {
        site.guest
            .put("vhosts/v", json!({ "default_queue_type": kind }));
        assert_eq!(site.guest.get("vhosts/v")["default_queue_type"], "classic");
    }
}

#[test]
fn the_location_of_a_binding_names_that_binding_and_no_other() {
    let site = Site::start();
    site.guest.put("queues/%2F/q", json!({}));
    let base = "bindings/%2F/e/amq.direct/q";
    let keys = ["a%23", "a#", "a%2523", "~", "", "%7E", "a+b", "a b"];
    let bind = |key| {
        let response = site.guest.send(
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
        assert_eq!(site.guest.get(path)["routing_key"], *key);
    }
    assert_eq!(site.guest.get(&paths[7])["properties_key"], "a+b");
    paths.iter().for_each(|path| site.guest.delete(path));
    assert_eq!(site.guest.get(&format!("{base}/q")), json!([]));
    assert_eq!(
        column(
            &site.guest.get("bindings/%2F/e/amq.default/q/q"),
            "routing_key"
        ),
        "q"
    );
}

#[test]
fn a_message_comes_back_as_it_was_published() {
    let site = Site::start();
    site.guest.put("queues/%2F/q", json!({}));
    let message = json!({ "routing_key": "q", "payload": "/wA=", "payload_encoding": "base64", "properties": { "delivery_mode": 2, "type": "t", "headers": { "a": [1, "b"] } } });
    assert_eq!(
        site.guest
            .post("exchanges/%2F/amq.default/publish", message.clone())["routed"],
        true
    );
    assert_eq!(
        site.guest.status("DELETE", "queues/%2F/q?if-empty=true"),
        400
    );
    assert_fields(
        &site
            .guest
            .post("queues/%2F/q/get", taking("ack_requeue_false"))[0],
        message,
    );
    site.guest.delete("queues/%2F/q?if-empty=true");
}

#[test]
fn a_listener_check_passes_only_for_a_listener_that_is_on() {
    let site = Site::start();
    let port = format!(
        "port-listener/{}",
        site.broker.address().rsplit(':').next().unwrap()
    );
    for (check, status) in [
        ("protocol-listener/amqp", 200),
        ("protocol-listener/amqp091", 200),
        ("protocol-listener/amqps", 503),
        (&port, 200),
        ("port-listener/1", 503),
    ] {
        assert_eq!(
            site.guest.status("GET", &format!("health/checks/{check}")),
            status,
            "{check}"
        );
    }
}

#[test]
fn lists_of_what_only_rabbitmq_has_are_empty_and_cannot_be_added_to() {
    let site = Site::start();
    for path in [
        "parameters",
        "operator-policies",
        "users/guest/topic-permissions",
    ] {
        assert_eq!(site.guest.get(path), json!([]));
    }
    assert_eq!(site.guest.status("PUT", "operator-policies/%2F/p"), 404);
}
