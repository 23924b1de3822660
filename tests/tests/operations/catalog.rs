//! What the catalog needs of the system, and where it keeps its changes.

use std::fs;

use mq_client::{Connection, Exchange};
use mq_tests::{Broker, Process, Signal, eventually};
use rustix::fs::inotify;
use rustix::io::Errno;

use crate::fixture::Fixture;

/// Whether the main file holds this text, and SQLite's log holds nothing.
fn is_projected(broker: &Broker, text: &str) -> bool {
    let read = |name| fs::read(broker.data_dir().join(name)).unwrap();
    String::from_utf8_lossy(&read("catalog.sqlite")).contains(text)
        && read("catalog.sqlite-wal").is_empty()
}

/// SQLite passes over damage to its log, and all changes behind it, without a word.
#[tokio::test]
async fn changes_soon_reach_the_main_file_of_the_catalog() {
    let (broker, _client) = Broker::start_with_queue("declared").await;
    eventually("it is projected", async || {
        is_projected(&broker, "declared")
    })
    .await;
}

#[tokio::test]
async fn a_change_that_follows_the_emptying_of_sqlites_log_survives_a_kill() {
    let (mut broker, client) = Broker::start_with_queue("deleted").await;
    eventually("it is projected", async || is_projected(&broker, "deleted")).await;
    client.delete_queue("deleted").await;
    client.queue("declared").await;
    broker.restart(Signal::KILL);
    let client = broker.client().await;
    assert!(client.has_queue("declared").await && !client.has_queue("deleted").await);
}

#[tokio::test]
async fn a_clean_stop_and_a_start_after_a_kill_both_bring_the_catalog_up_to_date() {
    let (mut broker, _client) = Broker::start_with_queue("killed").await;
    broker.restart(Signal::KILL);
    assert!(is_projected(&broker, "killed"));
    let client = broker.client().await;
    assert!(client.has_queue("killed").await);
    client.queue("stopped").await;
    broker.stop(Signal::TERM);
    assert!(is_projected(&broker, "stopped"));
}

#[tokio::test]
async fn a_start_that_is_refused_after_a_kill_changes_no_file() {
    let mut broker = Broker::start();
    broker.client().await.queue("q").await;
    broker.stop(Signal::KILL);
    for path in broker.files().into_keys() {
        if path.extension().is_some_and(|ending| ending == "wal") {
            fs::remove_file(path).unwrap();
        }
    }
    let before = broker.files();
    let mut process = Process::spawn(broker.data_dir(), Broker::ANY_PORT, &[]);
    assert!(!process.wait().success());
    assert!(broker.files() == before);
}

#[tokio::test]
async fn a_large_change_needs_no_temporary_directory() {
    let fixture = Fixture::new("");
    let temporary = fixture.path("temporary");
    fs::create_dir(&temporary).unwrap();
    let watcher = inotify::init(inotify::CreateFlags::NONBLOCK).unwrap();
    inotify::add_watch(&watcher, &temporary, inotify::WatchFlags::MODIFY).unwrap();
    let mut broker = fixture.start_with(&[], &[("SQLITE_TMPDIR", temporary.to_str().unwrap())]);
    let url = format!("mq://{}", broker.address_of("native"));
    let connection = Connection::open(&url).await.unwrap();
    connection.declare_vhost("large").await.unwrap();
    let channel = connection.channel_in("large").await.unwrap();
    let mut declarations = tokio::task::JoinSet::new();
    for number in 0..2000 {
        let channel = channel.clone();
        let exchange = Exchange::fanout(format!("{number:0200}"));
        declarations.spawn(async move { channel.declare_exchange(exchange).await.unwrap() });
    }
    declarations.join_all().await;
    connection.delete_vhost("large").await.unwrap();
    assert_eq!(rustix::io::read(watcher, &mut [0; 256]), Err(Errno::AGAIN));
}
