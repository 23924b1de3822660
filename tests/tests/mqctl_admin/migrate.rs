//! `mqctl migrate`, from another broker that has RabbitMQ's API, and the commands for what it copies.

use mq_tests::operator::start;
use mq_tests::{Signal, TRANSIENT, numbers};

#[tokio::test]
async fn definitions_and_messages_move_with_their_routes_and_a_second_run_takes_the_rest() {
    let ((old, on_old), (mut new, on_new)) = (start(), start());
    let client = old.client().await;
    client.queue("jobs").await;
    client.try_bind("jobs", "amq.topic", "a.*").await.unwrap();
    let publish = async |numbers: std::ops::Range<u32>| {
        client
            .publish_bodies(
                "amq.topic",
                "a.b",
                numbers.map(|number| (TRANSIENT, number.to_string())),
            )
            .await
    };
    publish(0..1500).await;
    on_old.run("set limit max-queues 9").await;
    on_old
        .run("set policy --operator cap jobs message-ttl=3600000")
        .await;
    on_old
        .run("set topic-permissions guest amq.topic ^a ^a")
        .await;
    on_old.run("set vhost / --description main").await;
    let migrate = format!("migrate --from http://guest:guest@{}", on_old.api);

    let report = on_new.run(&format!("{migrate} --dry-run")).await;
    assert!(
        report.contains("starts again when it is moved: 'jobs' in '/'")
            && report.contains("about 1500 messages"),
        "{report}"
    );
    assert_eq!(on_new.table("list queues").await.len(), 1);

    assert!(on_new.run(&migrate).await.contains("now holds 1500"));
    publish(1500..1510).await;
    on_new.run(&migrate).await;
    assert_eq!(client.ready("jobs").await, 0);
    for kind in [
        "vhost-limits",
        "operator-policies",
        "topic-permissions",
        "bindings",
        "shovels",
    ] {
        let list = format!("list {kind}");
        assert_eq!(on_new.run(&list).await, on_old.run(&list).await);
    }
    assert_eq!(on_new.json("list vhosts").await[0]["description"], "main");
    for removal in [
        "limit max-queues",
        "policy --operator cap",
        "topic-permissions guest",
    ] {
        on_new.run(&format!("delete {removal}")).await;
    }

    new.restart(Signal::KILL);
    let moved = new.client().await.hold("jobs", 1510).await;
    assert_eq!(numbers(&moved), Vec::from_iter(0..1510));
    assert!(
        moved
            .iter()
            .all(|one| one.exchange.as_str() == "amq.topic" && one.routing_key.as_str() == "a.b")
    );
    assert_eq!(*moved[0].properties.delivery_mode(), Some(TRANSIENT));
}

#[tokio::test]
async fn what_is_refused_stops_it_unless_that_is_skipped() {
    let ((old, on_old), (_new, on_new)) = (start(), start());
    old.client().await.filled_queue("jobs", 3).await;
    on_old
        .feed("import -", br#"{"vhosts": [{"name": "other"}]}"#)
        .await
        .unwrap();
    on_new
        .feed(
            "import -",
            br#"{"queues": [{"vhost": "/", "name": "jobs", "durable": false}]}"#,
        )
        .await
        .unwrap();
    let migrate = format!("migrate --from http://guest:guest@{}", on_old.api);
    on_new.assert_fails(&migrate, "--skip-refused").await;
    assert_eq!(on_new.table("list vhosts").await.len(), 2);

    let report = on_new
        .run(&format!("{migrate} --skip-refused --definitions-only"))
        .await;
    assert!(report.contains("inequivalent arg 'durable'"), "{report}");
    assert_eq!(on_new.table("list vhosts").await.len(), 3);
    on_old.run("set permissions guest .* .* ^$").await;
    on_new
        .assert_fails(
            &format!("{migrate} --messages-only"),
            "1 queues still have their messages",
        )
        .await;
    assert_eq!(on_new.table("list shovels").await.len(), 1);
}
