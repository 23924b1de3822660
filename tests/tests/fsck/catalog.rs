//! `repair` on a catalog that is damaged, or that disagrees with the store.

use std::fs;
use std::path::Path;
use std::process::Command;

use lapin::ExchangeKind;
use mq_tests::{Broker, Process, Signal};
use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::ValueRef;

use crate::directory::*;

const CATALOG: &str = "catalog.sqlite";
const PAGE_BYTES: usize = 4096;

/// The rows that it writes get the right checksums.
fn execute(directory: &Path, statements: &str) {
    let catalog = rusqlite::Connection::open(directory.join(CATALOG)).unwrap();
    let checksum = |row: &mut Context<'_>| {
        let values = (0..row.len()).map(|column| match row.get_raw(column) {
            ValueRef::Integer(number) => number.to_le_bytes().to_vec(),
            other => other
                .as_bytes_or_null()
                .unwrap()
                .unwrap_or_default()
                .to_vec(),
        });
        let framed = values.flat_map(|value| [(value.len() as u32).to_le_bytes().to_vec(), value]);
        Ok(crc32fast::hash(&framed.flatten().collect::<Vec<_>>()))
    };
    let flags = FunctionFlags::SQLITE_DETERMINISTIC;
    catalog
        .create_scalar_function("row_checksum", -1, flags, checksum)
        .unwrap();
    catalog.execute_batch(statements).unwrap();
}

/// Whether `news` still leads to `jobs`, which is empty.
async fn is_bound(broker: &Broker) -> bool {
    let client = broker.client().await;
    client.publish("news", "", ["more"]).await;
    client.ready("jobs").await == 1
}

#[tokio::test]
async fn without_a_usable_catalog_messages_come_back_in_queues_of_their_names() {
    for contents in [None, Some(&b""[..]), Some(&[0x55; 9000])] {
        let mut broker = left_by(Signal::TERM).await;
        let directory = broker.data_dir();
        remove(directory, &[CATALOG]);
        contents.inspect(|bytes| fs::write(directory.join(CATALOG), bytes).unwrap());
        assert_repairs(directory);
        let saved = files_in(&directory.join("quarantine"))
            .into_iter()
            .find(|path| path.extension().is_some_and(|ending| ending == "sqlite"))
            .map(|path| fs::read(path).unwrap());
        assert_eq!(saved.as_deref(), contents);
        assert_eq!(served(&mut broker, "jobs").await, jobs(3..10));
        let client = broker.client().await;
        assert!(client.has_queue("idle").await && client.has_exchange("amq.topic").await);
    }
}

#[test]
fn a_lost_catalog_is_replaced_even_if_there_is_no_queue() {
    let mut broker = Broker::start();
    broker.stop(Signal::TERM);
    remove(broker.data_dir(), &[CATALOG]);
    assert_repairs(broker.data_dir());
    broker.start_again(Broker::ANY_PORT);
}

#[tokio::test]
async fn definitions_outlive_the_store() {
    let mut broker = left_by(Signal::KILL).await;
    remove(
        broker.data_dir(),
        &["manifest.0", "manifest.1", "wal", "queues"],
    );
    assert_repairs(broker.data_dir());
    assert!(served(&mut broker, "jobs").await.is_empty());
    assert!(is_bound(&broker).await);
}

#[tokio::test]
async fn rows_that_are_wrong_are_set_right_and_bindings_stay() {
    for statements in [
        "DELETE FROM queues WHERE name = 'idle'",
        "UPDATE queues SET name = 'jabs' WHERE name = 'jobs'",
        "UPDATE exchanges SET kind = 'tapic' WHERE name = 'amq.topic'",
        "INSERT INTO queues VALUES (0, 1, 'old', 0, x''); UPDATE queues SET id = 90 WHERE name = 'jobs'; UPDATE bindings SET queue_id = 90",
        "DELETE FROM vhosts",
        "INSERT INTO policies VALUES (1, 'p', '(', 'all', 0, x'')",
    ] {
        let mut broker = left_by(Signal::TERM).await;
        execute(
            broker.data_dir(),
            &format!("PRAGMA foreign_keys = OFF; {statements}"),
        );
        assert_repairs(broker.data_dir());
        assert_eq!(
            served(&mut broker, "jobs").await,
            jobs(3..10),
            "{statements}"
        );
        assert!(
            is_bound(&broker).await && broker.client().await.has_queue("idle").await,
            "{statements}"
        );
    }
}

#[tokio::test]
async fn a_changed_byte_that_sqlite_cannot_see_stops_the_start_and_costs_only_its_row() {
    for (statement, text) in [
        (
            "INSERT INTO bindings SELECT source_id, queue_id, NULL, CAST('europe' AS BLOB), x'' FROM bindings",
            "europe",
        ),
        (
            "INSERT INTO users VALUES ('ann', 'none', '', 'management')",
            "management",
        ),
        (
            "UPDATE queues SET arguments = CAST(x'046e6f74655300000004' || 'keep' AS BLOB) WHERE name = 'jobs'",
            "keep",
        ),
    ] {
        let mut broker = left_by(Signal::TERM).await;
        let directory = broker.data_dir();
        execute(directory, statement);
        report("check", directory, 0);
        // The index is changed too, so it still agrees with the table.
        edit(&directory.join(CATALOG), |bytes| {
            while let Some(place) = bytes
                .windows(text.len())
                .position(|it| it == text.as_bytes())
            {
                bytes[place] ^= 2;
            }
        });

        let mut process = Process::spawn(directory, Broker::ANY_PORT, &[]);
        assert!(!process.wait().success());
        assert!(process.log().contains("checksum"), "{}", process.log());
        assert_repairs(directory);
        assert_eq!(served(&mut broker, "jobs").await, jobs(3..10));
        assert!(is_bound(&broker).await);
        let catalog = fs::read(broker.data_dir().join(CATALOG)).unwrap();
        assert!(
            !catalog
                .windows(text.len() - 1)
                .any(|it| it == &text.as_bytes()[1..]),
            "{text}"
        );
    }
}

#[tokio::test]
async fn a_row_whose_queue_the_store_lost_gets_an_empty_one() {
    let mut broker = left_by(Signal::TERM).await;
    let directory = broker.data_dir();
    let store = mq_storage::Store::open(directory).unwrap();
    let mut commit = mq_storage::Commit::new();
    commit.drop_queue(store.queue("1:/:idle").unwrap().lane().queue);
    store.commit(commit).unwrap();
    drop(store);
    assert_repairs(directory);
    assert!(served(&mut broker, "idle").await.is_empty());
    assert_eq!(broker.client().await.ready("jobs").await, 7);
}

#[tokio::test]
async fn a_damaged_page_costs_only_its_own_rows() {
    let mut broker = left_by(Signal::TERM).await;
    let directory = broker.data_dir();
    execute(
        directory,
        "WITH RECURSIVE n(i) AS (VALUES (1000) UNION ALL SELECT i + 1 FROM n WHERE i < 1999)
         INSERT INTO exchanges SELECT NULL, 1, 'x' || i, 'direct', 0, 0, x'' FROM n",
    );
    edit(&directory.join(CATALOG), |bytes| {
        let mut pages = bytes.chunks_mut(PAGE_BYTES);
        pages
            .find(|page| page.windows(11).any(|row| row == b"x1500direct"))
            .unwrap()
            .fill(0);
    });
    assert_repairs(directory);
    assert_eq!(served(&mut broker, "jobs").await, jobs(3..10));
    let client = broker.client().await;
    assert!(client.has_exchange("x1000").await && client.has_exchange("x1999").await);
    assert!(is_bound(&broker).await);
}

#[tokio::test]
async fn a_repair_that_was_killed_between_two_catalogs_loses_no_binding() {
    let mut broker = left_by(Signal::TERM).await;
    let directory = broker.data_dir();
    fs::rename(directory.join(CATALOG), directory.join("catalog.new")).unwrap();
    assert_repairs(directory);
    served(&mut broker, "jobs").await;
    assert!(is_bound(&broker).await);
}

/// Starts the broker, which must refuse the catalog and advise a repair.
fn assert_start_is_refused(directory: &Path, problem: &str) {
    let mut process = Process::spawn(directory, Broker::ANY_PORT, &[]);
    assert!(!process.wait().success());
    let log = process.log();
    assert!(
        log.contains(problem) && log.contains("mq-fsck repair"),
        "{log}"
    );
}

#[tokio::test]
async fn an_old_copy_of_the_catalog_is_refused_until_it_is_repaired() {
    let mut broker = left_by(Signal::TERM).await;
    let path = broker.data_dir().join(CATALOG);
    let old = fs::read(&path).unwrap();
    broker.start_again(Broker::ANY_PORT);
    broker.client().await.filled_queue("newer", 3).await;
    broker.stop(Signal::TERM);
    fs::write(&path, old).unwrap();
    assert_start_is_refused(broker.data_dir(), "older than the store");
    assert_repairs(broker.data_dir());
    assert_eq!(served(&mut broker, "newer").await, ["0", "1", "2"]);
}

#[tokio::test]
async fn a_catalog_that_is_ahead_of_the_store_is_refused_until_it_is_repaired() {
    let mut broker = left_by(Signal::TERM).await;
    let statements = "UPDATE projection SET applied = 1000000; INSERT INTO exchanges VALUES (NULL, 1, 'newer', 'direct', 0, 0, x'')";
    execute(broker.data_dir(), statements);
    assert_start_is_refused(broker.data_dir(), "newer than the store");
    assert_repairs(broker.data_dir());
    assert_eq!(served(&mut broker, "jobs").await, jobs(3..10));
    assert!(broker.client().await.has_exchange("newer").await && is_bound(&broker).await);
}

/// A broker that was killed just after its last change, whose log holds every definition.
async fn with_definitions_in_the_log() -> Broker {
    let (mut broker, client) = Broker::start_with_client().await;
    client.exchange("news", ExchangeKind::Fanout).await;
    client.rejecting_queue("short", 1).await;
    client.bound_queue("jobs", "news", "").await;
    client.bound_queue("deleted", "news", "").await;
    client.delete_queue("deleted").await;
    client.exchange("deleted", ExchangeKind::Fanout).await;
    client.delete_exchange("deleted").await;
    broker.stop(Signal::KILL);
    broker
}

#[tokio::test]
async fn a_lost_catalog_is_rebuilt_from_the_log() {
    let mut broker = with_definitions_in_the_log().await;
    let directory = broker.data_dir();
    let digest = report("check", directory, 0)["digest"].clone();
    remove(directory, &[CATALOG, "catalog.sqlite-wal"]);
    assert!(report("check", directory, 1)["digest"].is_null());
    assert_eq!(assert_repairs(directory)["digest"], digest);
    broker.start_again(Broker::ANY_PORT);
    assert!(is_bound(&broker).await);
    let client = broker.client().await;
    assert!(!client.is_nacked("", "short", "1").await && client.is_nacked("", "short", "2").await);
    assert!(!client.has_queue("deleted").await && !client.has_exchange("deleted").await);
}

#[tokio::test]
async fn a_catalog_that_lags_is_no_finding_and_has_the_same_digest() {
    let mut broker = with_definitions_in_the_log().await;
    let lagging = report("check", broker.data_dir(), 0);
    assert_eq!(lagging["uncommitted_commits"], 0);
    let digest = lagging["digest"].as_str().unwrap();
    assert!(text(&["check"], broker.data_dir(), 0).contains(digest));
    broker.start_again(Broker::ANY_PORT);
    broker.stop(Signal::TERM);
    assert_eq!(report("check", broker.data_dir(), 0)["digest"], digest);

    broker.start_again(Broker::ANY_PORT);
    broker.client().await.unbind("jobs", "news", "").await;
    broker.stop(Signal::KILL);
    assert_ne!(report("check", broker.data_dir(), 0)["digest"], digest);
}

/// The sample of format 1, in which the queue `plain` has been deleted, and the store has yet to drop it.
fn format_1_with_a_tombstone() -> Broker {
    let mut broker = Broker::start();
    broker.stop(Signal::KILL);
    fs::remove_dir_all(broker.data_dir()).unwrap();
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("data/format-1");
    let copied = Command::new("cp")
        .arg("-r")
        .arg(sample)
        .arg(broker.data_dir())
        .status();
    assert!(copied.unwrap().success());
    execute(
        broker.data_dir(),
        "PRAGMA foreign_keys = ON;
         INSERT INTO tombstones SELECT id FROM queues WHERE name = 'plain';
         DELETE FROM queues WHERE name = 'plain';
         INSERT INTO queues VALUES (1000, 1, 'uncreated', 0, x'')",
    );
    broker
}

#[tokio::test]
async fn a_queue_that_format_1_had_half_deleted_or_half_declared_is_finished() {
    for is_damaged in [false, true] {
        let mut broker = format_1_with_a_tombstone();
        let directory = broker.data_dir();
        let before = broker.files();
        assert!(!text(&["check"], directory, 0).contains("plain"));
        assert!(broker.files() == before);
        if is_damaged {
            execute(
                directory,
                "INSERT INTO policies VALUES (1, 'p', '(', 'all', 0, x'')",
            );
            assert_repairs(directory);
        }
        assert!(served(&mut broker, "uncreated").await.is_empty());
        broker.stop(Signal::KILL);
        let listed = text(&["check"], broker.data_dir(), 0);
        assert!(
            listed.contains("uncreated") && !listed.contains("plain"),
            "{listed}"
        );
    }
}
