//! Damage that no consumer has reached yet.

use mq_tests::{Broker, PERSISTENT, Signal, eventually};

use crate::fixture::*;

const COUNT: u32 = 3000;
const OFTEN: &str = "--scrub-interval=1s";

#[tokio::test]
async fn a_follower_finds_and_heals_damage_by_itself() {
    let (mut cluster, [_, follower, _]) = with_backlog_and_flags(COUNT, &[OFTEN]).await;
    await_segments(cluster[follower].data_dir()).await;
    damage(&cluster[follower].data_dir().join("queues"), &body(1500));
    let http = cluster[follower].http_address();
    eventually("it is healed", async || {
        http_get(&http, "/metrics").contains("mq_healed_messages_total 1")
    })
    .await;
    assert_replicas_agree(cluster).await;
}

#[tokio::test]
async fn a_single_broker_reports_damage_until_its_quarantine_is_emptied() {
    let mut broker = Broker::start_http_with(&[&SMALL[..], &[OFTEN]].concat());
    let client = broker.client().await;
    client.queue("jobs").await;
    client
        .publish_bodies(
            "",
            "jobs",
            (0..COUNT).map(|number| (PERSISTENT, body(number))),
        )
        .await;
    await_segments(broker.data_dir()).await;
    damage(&broker.data_dir().join("queues"), &body(1500));
    eventually("it is logged", async || {
        broker.log().contains("the scrub has found damage")
    })
    .await;
    assert!(http_get(&broker.http_address(), "/metrics").contains("mq_scrub_damaged_messages 1"));
    assert_eq!(
        client.hold("jobs", COUNT as usize - 1).await[1500].data,
        body(1501).as_bytes()
    );
    assert_eq!(client.ready("jobs").await, 0);
    assert!(http_get(&broker.http_address(), "/api/queues/%2F/jobs").contains(r#""damaged":1"#));

    broker.restart(Signal::KILL);
    let http = broker.http_address();
    assert!(http_get(&http, "/api/alarms").contains(r#""kind":"damage""#));
    eventually("it is logged", async || {
        broker.log().contains("an alarm has begun")
    })
    .await;
    for file in std::fs::read_dir(broker.data_dir().join("quarantine")).unwrap() {
        std::fs::remove_file(file.unwrap().path()).unwrap();
    }
    eventually("that is logged", async || {
        broker.log().contains("an alarm has ended")
    })
    .await;
    assert!(http_get(&http, "/metrics").contains(r#"mq_alarm{kind="damage"} 0"#));
}
