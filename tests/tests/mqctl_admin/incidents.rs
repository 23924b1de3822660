//! The commands that explain an incident, and `--vhost` on the others.

use mq_tests::operator::{outcome, output, start};
use mq_tests::{soon, table};
use tokio::io::{AsyncBufReadExt, BufReader};

#[tokio::test]
async fn why_route_top_and_status_tell_of_a_queue_that_drops_messages() {
    let (broker, admin) = start();
    let client = broker.client().await;
    client.queue("idle").await;
    client
        .queue_with("jobs", table! { "x-max-length" => 2 })
        .await;
    client.publish("", "jobs", 0..5).await;
    client.await_ready("jobs", 2).await;
    let why = admin.table("why jobs").await;
    for line in [
        "messages 2 ready, 0 unacked, 0 delayed",
        "! It has no consumer, and holds 2 messages ready.",
        "! It has dropped 3 messages for being over its length limit.",
        " guest lapin 5 ",
        "dropped: maxlen 3",
    ] {
        assert!(why.iter().any(|one| one.contains(line)), "{line}: {why:#?}");
    }
    assert!(admin.run("why idle").await.contains("Nothing looks wrong."));
    admin.assert_fails("why gone", "no queue 'gone'").await;

    let top = admin.table("top --limit 1").await;
    assert!(
        top.len() == 3 && top[0] == "1 of 2 queues" && top[2].starts_with("/ jobs 2 "),
        "{top:?}"
    );
    assert!(
        admin
            .table("status")
            .await
            .contains(&"dropped 3".to_owned())
    );

    assert!(admin.run("route  jobs").await.ends_with("-> jobs\n"));
    let nowhere = output(admin.spawn(&["route", "amq.topic", "jobs"])).await;
    assert_eq!(nowhere.status.code(), Some(3));
    assert_eq!(
        nowhere.stdout,
        b"The topic exchange 'amq.topic' has no bindings.\n"
    );
}

#[tokio::test]
async fn tail_prints_copies_that_cannot_steer_a_terminal() {
    let (broker, admin) = start();
    let mut tail = admin.spawn(&["tail", "amq.topic", "-n", "2"]);
    let mut notices = BufReader::new(tail.stderr.take().unwrap()).lines();
    soon(notices.next_line()).await.unwrap();
    broker
        .client()
        .await
        .publish("amq.topic", "k", ["one", "\x1b[2J", "three"])
        .await;
    assert_eq!(outcome(tail).await.unwrap(), "k\tone\nk\t\\u{1b}[2J\n");
}

#[tokio::test]
async fn every_command_takes_a_virtual_host() {
    let (broker, admin) = start();
    let url = format!("--url mq://guest:guest@{}", broker.native_address());
    let run = async |line: &str, input: &[u8]| {
        admin
            .feed(&format!("{url} --vhost shop {line}"), input)
            .await
            .expect(line)
    };
    for line in [
        "declare vhost shop",
        "declare queue q",
        "declare exchange x",
        "bind x q k",
    ] {
        run(line, b"").await;
    }
    run("publish -e x k", b"a\nb\n").await;
    assert_eq!(
        admin.table("list queues").await[1],
        "shop q 2 0 0 0 true - -"
    );
    for (line, wanted) in [
        ("browse q", "a\nb\n"),
        ("pull q -n 1", "a\n"),
        ("why q", "q in shop"),
        ("route x k", "-> q"),
        ("top", "1 of 1"),
        ("list users", "guest"),
        ("list vhosts", "shop"),
        ("purge q", "1"),
        ("delete queue q", "0"),
    ] {
        assert!(run(line, b"").await.contains(wanted), "{line}");
    }
}
