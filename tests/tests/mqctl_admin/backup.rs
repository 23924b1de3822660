//! Backups of a running broker.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Output;

use mq_tests::{Broker, Client, PERSISTENT, Signal, eventually, next, numbers, soon};
use tempfile::TempDir;
use tokio::process::Command;

use crate::relay::Relay;
use mq_tests::operator::{outcome, start};

/// With bodies of 256 KiB, more than sockets hold, and more than one segment.
const FILLER: u8 = 96;

fn filler() -> impl Iterator<Item = Vec<u8>> {
    (0..FILLER).map(|number| vec![number; 256 << 10])
}

async fn fill(client: &Client, queue: &str) {
    client.queue(queue).await;
    let messages = filler().map(|body| (PERSISTENT, body));
    client.publish_bodies("", queue, messages).await;
}

/// Counts the segments whose headers name the queue.
fn files_of(broker: &Broker, queue: &str) -> usize {
    let entries = fs::read_dir(broker.data_dir().join("queues")).unwrap();
    let labels = entries.filter_map(|entry| {
        let mut file = fs::File::open(entry.ok()?.path()).ok()?;
        let mut label = [0; 128];
        file.read_exact(&mut label).ok().map(|()| label)
    });
    labels
        .filter(|label| String::from_utf8_lossy(label).contains(queue))
        .count()
}

async fn check(directory: &Path) -> Output {
    let mut fsck = Command::new(mq_tests::mq_fsck());
    soon(fsck.arg("check").arg(directory).output())
        .await
        .unwrap()
}

/// Checks a backup, and starts another broker on it.
async fn restore(backup: &Path) -> Broker {
    let report = check(backup).await;
    assert!(report.status.success(), "{report:?}");
    let mut broker = Broker::start();
    broker.stop(Signal::KILL);
    fs::remove_dir_all(broker.data_dir()).unwrap();
    fs::rename(backup, broker.data_dir()).unwrap();
    broker.start_again(Broker::ANY_PORT);
    broker
}

/// Numbered messages go to `work`, where a third are acknowledged and the rest dead-lettered.
#[derive(Default)]
struct Progress {
    /// Every number below this is confirmed.
    confirmed: Cell<u32>,
    /// Noted before the acknowledgement is sent.
    acked: RefCell<BTreeSet<u32>>,
}

impl Progress {
    async fn publish(&self, client: Client) {
        loop {
            let first = self.confirmed.get();
            client.publish("", "work", first..first + 30).await;
            self.confirmed.set(first + 30);
        }
    }

    async fn consume(&self, client: Client) {
        client.prefetch(50).await;
        let mut consumer = client.consume("work").await;
        while let Some(delivery) = next(&mut consumer).await {
            let tag = delivery.delivery_tag;
            let number = numbers(&[delivery])[0];
            if number.is_multiple_of(3) {
                self.acked.borrow_mut().insert(number);
                client.ack(tag).await;
            } else {
                client.reject(tag).await;
            }
        }
    }

    async fn await_traffic(&self) {
        let goal = self.acked.borrow().len() + 100;
        eventually("messages flow", async || self.acked.borrow().len() > goal).await;
    }
}

async fn churn(client: Client) {
    loop {
        client.filled_queue("brief", 5).await;
        client.delete_queue("brief").await;
    }
}

#[tokio::test]
async fn a_backup_under_load_holds_each_confirmed_message_that_is_unacknowledged() {
    let (broker, admin) = start();
    let client = broker.client().await;
    let progress = Progress::default();
    client.queue("dead").await;
    client
        .queue_dying_to("work", "dead", Default::default())
        .await;
    fill(&client, "filler").await;
    let (relay, relayed) = Relay::new().await;
    let parent = TempDir::new().unwrap();
    let backup = parent.path().join("backup");

    let back_up = async {
        progress.await_traffic().await;
        let confirmed = progress.confirmed.get();
        let child = relayed.spawn(&["backup", backup.to_str().unwrap(), "--timeout", "5m"]);
        let held = relay.hold(&admin.api).await;
        let acked = progress.acked.borrow().clone();

        // The files that are being copied become garbage, and others come and go.
        let pinned = files_of(&broker, "filler");
        client.purge("filler").await;
        fill(&client, "passing").await;
        eventually("files come", async || files_of(&broker, "passing") > 0).await;
        client.delete_queue("passing").await;
        eventually("files go", async || files_of(&broker, "passing") == 0).await;
        progress.await_traffic().await;
        assert!(pinned > 1 && files_of(&broker, "filler") == pinned);

        held.release().await;
        outcome(child).await.unwrap();
        (0..confirmed).filter(move |number| !acked.contains(number))
    };
    let mut owed = tokio::select! {
        owed = back_up => owed,
        () = progress.publish(broker.client().await) => unreachable!(),
        () = progress.consume(broker.client().await) => panic!("the consumer was cancelled"),
        () = churn(broker.client().await) => unreachable!(),
    };
    eventually("the space comes back", async || {
        files_of(&broker, "filler") == 0
    })
    .await;

    let restored = restore(&backup).await;
    let client = restored.client().await;
    let mut found = numbers(&client.backlog("work").await);
    found.extend(numbers(&client.backlog("dead").await));
    let distinct = BTreeSet::from_iter(found.iter().copied());
    assert_eq!(distinct.len(), found.len(), "a message is in both queues");
    assert_eq!(owed.find(|number| !distinct.contains(number)), None);
    let bodies = client.backlog("filler").await.into_iter();
    assert!(bodies.map(|delivery| delivery.data).eq(filler()));
    // How a start words a file or a queue that is missing or unaccounted for.
    let log = restored.log();
    assert!(
        !log.contains("ERROR") && !log.contains("keeping a"),
        "{log}"
    );
}

#[tokio::test]
async fn only_an_administrator_backs_up_and_only_into_an_unused_directory() {
    let (_broker, admin) = start();
    let directory = TempDir::new().unwrap();
    admin
        .feed("declare user ann --tags monitoring", b"secret")
        .await
        .unwrap();
    let refused = outcome(admin.logged_in("ann:secret").back_up(directory.path())).await;
    assert!(refused.unwrap_err().contains("401"));

    outcome(admin.back_up(directory.path())).await.unwrap();
    let refused = outcome(admin.back_up(directory.path())).await;
    assert!(refused.unwrap_err().contains("not empty"));
    for name in [".", "queues", "manifest.0", "catalog.sqlite"] {
        assert_eq!(
            directory.path().join(name).metadata().unwrap().mode() & 0o077,
            0
        );
    }
    restore(directory.path())
        .await
        .client()
        .await
        .filled_queue("jobs", 3)
        .await;
}

#[tokio::test]
async fn a_client_that_leaves_gives_up_its_turn_and_the_disk_space() {
    let (broker, admin) = start();
    let directory = TempDir::new().unwrap();
    let client = broker.client().await;
    let (relay, relayed) = Relay::new().await;
    fill(&client, "filler").await;
    let child = relayed.back_up(&directory.path().join("cut"));
    let held = relay.hold(&admin.api).await;
    client.delete_queue("filler").await;
    let second = outcome(admin.back_up(&directory.path().join("second"))).await;
    assert!(second.unwrap_err().contains("another backup is running"));

    drop(held);
    assert!(
        outcome(child)
            .await
            .unwrap_err()
            .contains("did not arrive whole")
    );
    eventually("the space comes back", async || {
        files_of(&broker, "filler") == 0
    })
    .await;
    outcome(admin.back_up(directory.path())).await.unwrap();
}

#[tokio::test]
async fn the_broker_stops_under_a_stalled_backup_which_then_fails() {
    let (mut broker, admin) = start();
    let directory = TempDir::new().unwrap();
    let (relay, relayed) = Relay::new().await;
    fill(&broker.client().await, "filler").await;
    let child = relayed.back_up(directory.path());
    let held = relay.hold(&admin.api).await;
    broker.stop(Signal::TERM);
    held.release().await;
    assert!(
        outcome(child)
            .await
            .unwrap_err()
            .contains("did not arrive whole")
    );
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
}

#[tokio::test]
async fn what_a_killed_mqctl_leaves_fails_the_check() {
    let (broker, admin) = start();
    let directory = TempDir::new().unwrap();
    broker.client().await.filled_queue("jobs", 3).await;
    outcome(admin.back_up(directory.path())).await.unwrap();
    // As just before its last step.
    let at = |name| directory.path().join(name);
    fs::rename(at("catalog.sqlite"), at("catalog.partial")).unwrap();
    assert!(!check(directory.path()).await.status.success());
}
