//! What programs that were written for RabbitMQ look for, and the export that RabbitMQ takes.

use serde_json::{Value, json};

use crate::fixture::*;

#[tokio::test]
async fn the_fields_and_the_words_are_those_that_the_tools_read() {
    let (fixture, client) = Fixture::start_with_client().await;
    client.queue("q").await;
    let _consumer = client.consume("q").await;
    let guest = &fixture.guest;
    let node = guest.get("overview")["node"].as_str().unwrap().to_owned();
    for (path, fields) in [
        (
            "overview",
            "/rabbitmq_version /disable_stats /cluster_name /message_stats/deliver /queue_totals/messages_details/rate /listeners/0/node",
        ),
        (
            "nodes",
            "/0/run_queue /0/proc_total /0/mem_limit /0/disk_free_limit /0/rates_mode /0/enabled_plugins /0/being_drained",
        ),
        (
            &format!("nodes/{}/memory", node.replace("mq@", "rabbit@")),
            "/memory/total/rss /memory/binary",
        ),
        ("connections", "/0/node"),
        ("channels", "/0/messages_unconfirmed"),
        (
            "consumers",
            "/0/arguments /0/consumer_timeout /0/channel_details/node",
        ),
        ("vhosts", "/0/tracing /0/metadata/description"),
        ("definitions", "/parameters /topic_permissions"),
    ] {
        let answer = guest.get(path);
        assert!(
            fields
                .split(' ')
                .all(|field| answer.pointer(field).is_some_and(|value| !value.is_null())),
            "{answer}"
        );
    }
    assert_fields(
        &guest.get("overview")["churn_rates"],
        json!({ "connection_created": 1, "channel_closed": 0, "queue_created": 1 }),
    );
    assert!(column(&guest.get("feature-flags"), "name").contains("stream_queue"));
    let reason = |api: &Api, path| api.ask("GET", path, &Value::Null).1["reason"].clone();
    assert_eq!(reason(guest, "users/bob"), "Not Found");
    assert_eq!(
        reason(&fixture.user("ann", ""), "whoami"),
        "Not management user"
    );
    let challenge = Api::anonymous(guest.address.clone()).send("GET", "overview", b"");
    assert_eq!(
        challenge.headers()["www-authenticate"],
        "Basic realm=\"RabbitMQ Management\""
    );
    let metrics = |accept| {
        guest
            .with("accept", accept)
            .send("GET", "/metrics", b"")
            .into_body()
    };
    assert!(
        metrics("application/openmetrics-text").ends_with("# EOF\n")
            && !metrics("*/*").contains("# EOF")
    );
}

#[test]
fn an_export_keeps_what_rabbitmq_refuses_in_a_field_of_its_own() {
    let (old, new) = (Fixture::start(), Fixture::start());
    old.guest.put(
        "users/ann",
        json!({ "password": PASSWORD, "tags": "management" }),
    );
    old.queue("q", json!({ "durable": true, "arguments": { "x-delivery-limit": 3, "x-expires": HOUR_MS, "x-queue-type": "undefined" } }));
    old.policy("/", "none", json!({ "deduplication-window": 5 }));
    old.guest
        .put("vhost-limits/%2F/max-stored-bytes", json!({ "value": 9 }));
    let mut export = old.guest.get("definitions");
    export["bindings"] = json!([{ "vhost": "/", "source": "", "destination": "q", "destination_type": "queue", "routing_key": "q" }]);
    assert_fields(
        &export["users"][0],
        json!({ "password_hash": "", "hashing_algorithm": "rabbit_password_hashing_sha256" }),
    );
    assert_eq!(
        export["queues"][0]["arguments"],
        json!({ "x-expires": HOUR_MS })
    );
    assert_eq!(
        export["policies"][0]["definition"],
        json!({ "queue-version": 2 })
    );
    assert_eq!(export["parameters"][0]["value"], json!({}));

    new.guest.post("definitions", export);
    new.guest.login("ann", PASSWORD).get("whoami");
    for path in ["queues?columns=arguments", "policies", "vhost-limits"] {
        assert_eq!(new.guest.get(path), old.guest.get(path));
    }
}
