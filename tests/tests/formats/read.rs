//! Reads everything back from the directory of each format version.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime};

use mq_client::*;
use mq_tests::{Signal, mq_fsck, soon};
use serde_json::{Value as Json, json};
use tempfile::TempDir;

use crate::fixture::*;

fn copy(from: &Path, to: &Path) {
    if !from.is_dir() {
        return fs::copy(from, to).map(drop).unwrap();
    }
    fs::create_dir_all(to).unwrap();
    for name in fs::read_dir(from)
        .unwrap()
        .map(|one| one.unwrap().file_name())
    {
        copy(&from.join(&name), &to.join(&name));
    }
}

fn sample(name: &str) -> TempDir {
    let directory = TempDir::new().unwrap();
    let sample = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("data")
        .join(name);
    copy(&sample, directory.path());
    directory
}

fn assert_healthy(directory: &Path) {
    let output = Command::new(mq_fsck()).arg(directory).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.to_vec()).unwrap()
}

/// Takes and acknowledges these messages, in this order.
async fn expect(channel: &Channel, queue: &str, bodies: &[&str]) {
    for body in bodies {
        let next = soon(channel.pull(queue, 1, YEAR)).await.unwrap().remove(0);
        assert_eq!(text(next.body()), *body, "in {queue}");
        next.ack().unwrap();
    }
}

async fn expect_all(channel: &Channel, queue: &str, bodies: &[&str]) {
    expect(channel, queue, bodies).await;
    let more = channel.pull(queue, 1, Duration::ZERO).await.unwrap();
    assert!(more.is_empty(), "{more:?} in {queue}");
}

async fn browse(channel: &Channel, browse: Browse) -> Vec<Browsed> {
    let page = channel.browse(browse).next_page().await.unwrap();
    page.map_or(Vec::new(), |page| page.messages)
}

#[tokio::test]
async fn all_of_format_1_is_there_and_stays_sound() {
    read_back("format-1", 1_798_848_000).await;
}

#[tokio::test]
async fn all_of_format_2_is_there_and_stays_sound() {
    read_back("format-2", 1_799_020_800).await;
}

/// `day` is the Unix time of the day on which the sample was written.
async fn read_back(name: &str, day: u64) {
    let written = SystemTime::UNIX_EPOCH + Duration::from_secs(day);
    let directory = sample(name);
    assert_healthy(directory.path());
    let mut fixture = Fixture::start(directory.path()).await;
    let channel = fixture.channel().await;
    users_and_policies(&fixture).await;
    messages(&channel).await;
    waiting_messages(&channel, written).await;
    dead_letters(&channel).await;
    routes(&channel).await;
    // The longest wait and the longest window there are.
    if written.elapsed().unwrap_or_default() < 9 * YEAR {
        waits_and_ids(&channel).await;
    }
    channel.close().await.unwrap();
    assert!(fixture.process.stop(Signal::TERM).success());
    assert!(!fixture.process.log().contains("ERROR"));
    assert_healthy(directory.path());
}

async fn users_and_policies(fixture: &Fixture) {
    fixture.log_in("own:argon").await.unwrap();
    assert_eq!(
        fixture.log_in("own:rabbit").await.unwrap_err().code(),
        Some(403)
    );
    let imported = fixture.log_in("imported:rabbit").await.unwrap();
    assert_eq!(imported.purge("copy").await.unwrap_err().code(), Some(403));

    let export: Json = serde_json::from_str(&fixture.mqctl(&["export"])).unwrap();
    let mut users = export["users"].as_array().unwrap().iter();
    let own = users.find(|user| user["name"] == "own").unwrap();
    assert_eq!(own["tags"], json!(["monitoring"]));
    let policy = json!({"name": "one", "vhost": VHOST, "pattern": "^full$", "apply-to": "queues",
        "priority": 3, "definition": {"max-length": 1, "overflow": "reject-publish"}});
    assert_eq!(export["policies"], json!([policy]));
}

async fn messages(channel: &Channel) {
    for number in (0..JOBS).filter(|&number| !is_acked_early(number) && !is_acked_late(number)) {
        let next = channel.pull("plain", 1, YEAR).await.unwrap().remove(0);
        assert_eq!(text(next.body()), job(number));
        // After a crash, a few hundred more than were delivered count as that.
        if !(400..1000).contains(&number) {
            assert_eq!(next.redelivered(), number < 400, "{number}");
        }
    }
    expect_all(channel, "plain", &[]).await;
    let by_priority = ["file high", "log high", "file low", "log low"];
    expect_all(channel, "priorities", &by_priority).await;
    let dropped = channel.declare_queue(Queue::existing("dropped")).await;
    assert_eq!(dropped.unwrap_err().code(), Some(404));

    let all = browse(channel, Browse::ready("mechanisms")).await;
    let all = all.iter().map(|one| (text(one.body()), one.mechanism()));
    let expected = ["file", "log"].into_iter().flat_map(|place| {
        [("push", Mechanism::Push), ("pull", Mechanism::Pull)]
            .map(|(name, mechanism)| (format!("{place} {name}"), mechanism))
    });
    assert_eq!(Vec::from_iter(all), Vec::from_iter(expected));

    for body in ["file rich", "log rich"] {
        let next = channel.pull("rich", 1, YEAR).await.unwrap().remove(0);
        let names = [
            next.body(),
            next.id().unwrap(),
            next.exchange(),
            next.routing_key(),
        ];
        assert_eq!(names.map(text), [body, body, "topics", "a.b"]);
        assert_eq!(next.properties(), Some(&properties()));
    }
    expect_all(channel, "copy", &["file rich", "log rich"]).await;
    expect_all(channel, "new", &["log rich"]).await;
}

async fn waiting_messages(channel: &Channel, written: SystemTime) {
    let years = |messages: Vec<Browsed>| {
        let wait = |one: &Browsed| one.due().unwrap().duration_since(written).unwrap();
        let line = |one: &Browsed| {
            format!(
                "{} {}",
                text(one.body()),
                wait(one).as_secs() / YEAR.as_secs()
            )
        };
        messages.iter().map(line).collect::<Vec<_>>()
    };
    expect_all(channel, "delayed", &["file due", "log due"]).await;
    assert_eq!(
        years(browse(channel, Browse::delayed("delayed")).await),
        ["file near 98", "log near 98", "file far 99", "log far 99"]
    );
    assert_eq!(
        years(browse(channel, Browse::exchange("later")).await),
        ["file held 99", "log held 99"]
    );
    for body in ["file retried", "log retried"] {
        let next = channel.pull("retried", 1, YEAR).await.unwrap().remove(0);
        assert_eq!(text(next.body()), body);
        assert_eq!(next.header("x-delivery-count"), Some(&1_i64.into()));
    }
}

async fn dead_letters(channel: &Channel) {
    let reasons = async |queue, count| {
        let mut letters = Vec::new();
        for _ in 0..count {
            let next = soon(channel.pull(queue, 1, YEAR)).await.unwrap().remove(0);
            let reason = next.header("x-first-death-reason").cloned();
            letters.push((text(next.body()), reason.unwrap()));
            next.ack().unwrap();
        }
        letters.sort_by(|one, other| one.0.cmp(&other.0));
        letters
    };
    let letter = |body: &str, reason: &str| (body.to_owned(), Value::from(reason));
    let expired = [
        "file at once",
        "file later",
        "file sooner",
        "log later",
        "log sooner",
    ];
    assert_eq!(
        reasons("dead", 5).await,
        expired.map(|body| letter(body, "expired"))
    );
    expect_all(channel, "expiring", &["file lasts", "log lasts"]).await;

    // These have waited for room.
    expect(channel, "full", &["first"]).await;
    let waited = [
        letter("file rejected", "rejected"),
        letter("file worn", "delivery_limit"),
        letter("log rejected", "rejected"),
        letter("log worn", "delivery_limit"),
    ];
    assert_eq!(reasons("full", 4).await, waited);
}

async fn routes(channel: &Channel) {
    let east = Properties {
        headers: Some(Table::default().with("side", "east")),
        ..Properties::default()
    };
    let matching = Message::new("", "matched").exchange("match");
    assert!(matches!(
        channel.send(matching).await,
        Err(Error::Unroutable)
    ));
    channel.send(matching.properties(&east)).await.unwrap();
    expect_all(channel, "east", &["matched"]).await;

    // A key that moved to another queue would overtake its own backlog.
    for key in "a b c d e f g h i j k l".split(' ') {
        channel
            .send(Message::new(key, key).exchange("spread"))
            .await
            .unwrap();
    }
    let keys = browse(channel, Browse::ready("east")).await;
    assert_eq!(
        keys.iter().map(|one| text(one.body())).collect::<String>(),
        "adghj"
    );
}

async fn waits_and_ids(channel: &Channel) {
    let resting = browse(channel, Browse::delayed("resting")).await;
    let resting = resting.iter().map(|one| (text(one.body()), one.attempts()));
    assert!(resting.eq(["file resting", "log resting"].map(|body| (body.to_owned(), 1))));

    let paged = (0..IDS).map(|id| id.to_string());
    for id in paged.chain(["file id", "log id", "fresh"].map(String::from)) {
        channel
            .send(Message::new("unique", &id).id(&id))
            .await
            .unwrap();
    }
    expect_all(channel, "unique", &["file id", "log id", "fresh"]).await;
}
