//! The projection and the migration, on real files.

use std::fs;

use mq_proto::amqp::Table;
use mq_storage::{Commit, CommitNumber, QueueId, Store};
use tempfile::TempDir;

use super::*;
use crate::definitions::{ExchangeDefinition, QueueDefinition, VhostDefinition};

struct Fixture {
    catalog: Catalog,
    store: Store,
    directory: TempDir,
}

impl Fixture {
    /// The catalog has the virtual host `/`.
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let fixture = Self {
            catalog: Catalog::open(directory.path(), false).unwrap(),
            store: Store::open(&directory).unwrap(),
            directory,
        };
        fixture.log([Change::PutVhost(VhostDefinition {
            name: "/".into(),
            default_queue_type: None,
        })]);
        fixture.project();
        fixture
    }

    fn log(&self, changes: impl IntoIterator<Item = Change>) -> CommitNumber {
        let records = changes.into_iter().map(|one| one.to_record().encode());
        self.attach(&records.collect::<Vec<_>>().concat())
    }

    fn attach(&self, bytes: &[u8]) -> CommitNumber {
        let mut commit = Commit::new();
        commit.attach(bytes);
        self.store.commit(commit).unwrap().number()
    }

    fn project(&self) {
        assert!(self.catalog.project(&self.store).unwrap());
    }

    fn execute(&self, statements: &str) {
        self.catalog.connection.execute_batch(statements).unwrap();
    }

    fn exchanges(&self) -> Vec<String> {
        let rows = self.catalog.contents(&self.store).unwrap().exchanges;
        rows.iter().map(|row| row.name.to_string()).collect()
    }

    fn files(&self) -> [Vec<u8>; 2] {
        [FILE_NAME, LOG_NAME].map(|name| fs::read(self.directory.path().join(name)).unwrap())
    }

    /// Makes the catalog one of format 1, in which queue 1 has a tombstone and queue 2 a row.
    fn downgrade(&self) {
        let mut commit = Commit::new();
        commit.create_queue(QueueId::durable(1), "1:/:deleted");
        commit.create_queue(QueueId::durable(2), "1:/:kept");
        self.store.commit(commit).unwrap();
        self.execute(
            "CREATE TABLE tombstones (
                queue_id INTEGER PRIMARY KEY,
                checksum INTEGER AS (row_checksum(queue_id)) STORED
            ) STRICT;
            INSERT INTO tombstones VALUES (1), (7);
            INSERT INTO vhosts VALUES (9, 'old', NULL);
            INSERT INTO queues VALUES (2, 9, 'kept', 0, x'');
            DROP TABLE projection;
            PRAGMA user_version = 1",
        );
    }
}

fn exchange(vhost: &str, name: &str) -> Change {
    Change::AddExchange(ExchangeDefinition::durable(
        vhost,
        name,
        "direct",
        Table::new(),
    ))
}

fn many_exchanges() -> impl Iterator<Item = Change> {
    (0..3000).map(|number| exchange("/", &format!("{number:0200}")))
}

#[test]
fn the_stored_format_of_a_change_is_fixed() {
    let queue = Change::AddQueue(3, QueueDefinition::durable("/", "q", Table::new()));
    let bytes = b"\x18\x08\x0b\x12\x03\x12\x01/\x12\x02\x08\x06\x12\x03\x12\x01q\x12\x02\x08\x00\x12\x02\x1a\x00";
    assert_eq!(queue.to_record().encode(), bytes);
}

#[test]
fn a_change_is_released_only_once_the_main_file_has_it() {
    let fixture = Fixture::new();
    let commit = fixture.log([exchange("/", "europe")]);
    assert!(fixture.store.attachment_bytes() > 0);
    fixture.project();
    assert_eq!(fixture.store.last_released_attachment(), commit);
    let [main, log] = fixture.files();
    assert!(main.windows(6).any(|bytes| bytes == b"europe") && log.is_empty());
    assert!(main.len() < 128 << 10, "{}", main.len());
}

#[test]
fn a_change_that_comes_back_after_its_release_is_not_applied_again() {
    let fixture = Fixture::new();
    let removal = Change::RemoveExchange {
        vhost: "/".into(),
        name: "x".into(),
    };
    fixture.log([removal]);
    let attachments = fixture.store.attachments(CommitNumber::default());
    fixture.log([exchange("/", "x")]);
    fixture.project();
    let contents = fixture.catalog.contents_with(&attachments).unwrap();
    assert_eq!(contents.exchanges.len(), 1);
}

/// The changes are too many for SQLite's cache.
#[test]
fn reading_the_contents_of_a_lagging_catalog_writes_nothing() {
    let fixture = Fixture::new();
    fixture.log(many_exchanges());
    let before = fixture.files();
    assert_eq!(fixture.exchanges().len(), 3000);
    assert!(fixture.files() == before);
}

#[test]
fn a_catalog_that_cannot_grow_lags_and_later_catches_up() {
    let fixture = Fixture::new();
    let released = fixture.store.last_released_attachment();
    fixture.log(many_exchanges());
    fixture.execute("PRAGMA max_page_count = 1");
    assert!(!fixture.catalog.project(&fixture.store).unwrap());
    assert_eq!(fixture.store.last_released_attachment(), released);
    fixture.execute("PRAGMA max_page_count = 100000");
    fixture.project();
    assert_eq!(fixture.store.attachment_bytes(), 0);
    assert_eq!(fixture.exchanges().len(), 3000);
}

#[test]
fn a_change_that_sqlite_rejects_costs_no_other_change() {
    let fixture = Fixture::new();
    let changes = [("/", "a"), ("absent", "b"), ("/", "a"), ("/", "c")];
    fixture.log(changes.map(|(vhost, name)| exchange(vhost, name)));
    assert_eq!(fixture.exchanges(), ["a", "c"]);
    fixture.project();
    assert_eq!(fixture.store.attachment_bytes(), 0);
    assert_eq!(fixture.exchanges(), ["a", "c"]);
}

#[test]
fn a_change_of_an_unknown_kind_is_refused_and_kept() {
    let fixture = Fixture::new();
    let commit = fixture.attach(b"\x02\x08\x63");
    let error = fixture.catalog.project(&fixture.store).unwrap_err();
    assert!(matches!(error, Error::UnknownChange(number) if number == commit.get()));
    assert!(fixture.catalog.contents(&fixture.store).is_err());
    assert_eq!(fixture.store.attachment_bytes(), 3);
}

#[test]
fn the_digest_depends_on_the_definitions_and_not_on_their_order() {
    let digest = |names: [&str; 2]| {
        let fixture = Fixture::new();
        fixture.log(names.map(|name| exchange("/", name)));
        fixture.catalog.contents(&fixture.store).unwrap().digest()
    };
    assert_eq!(digest(["a", "b"]), digest(["b", "a"]));
    assert_ne!(digest(["a", "b"]), digest(["a", "c"]));
}

/// Each round ends one step later, as a crash or a full disk would make it.
#[test]
fn a_migration_may_stop_after_any_step() {
    for steps in 0..4 {
        let directory = TempDir::new().unwrap();
        let mut fixture = Fixture {
            catalog: Catalog::open(directory.path(), false).unwrap(),
            store: Store::open(&directory).unwrap(),
            directory,
        };
        fixture.downgrade();
        fixture.catalog.keep_log_file().unwrap();
        if steps >= 1 {
            fixture.catalog.pair_with(&fixture.store).unwrap();
        }
        if steps >= 2 {
            fixture.log([exchange("old", "x")]);
        }
        if steps >= 3 {
            fixture.project();
        }

        drop(fixture.catalog);
        fixture.catalog = Catalog::open(fixture.directory.path(), true).unwrap();
        fixture.catalog.pair_with(&fixture.store).unwrap();
        for version in [if steps >= 3 { 2 } else { 1 }, 2] {
            let contents = fixture.catalog.contents(&fixture.store).unwrap();
            assert_eq!(Vec::from_iter(contents.queues.keys()), [&2]);
            assert_eq!(contents.exchanges.len(), usize::from(steps >= 2));
            assert_eq!(schema::version(&fixture.catalog.connection), Ok(version));
            fixture.project();
        }
        let stored = fixture.store.queues().into_iter().map(|queue| queue.name);
        assert_eq!(Vec::from_iter(stored), ["1:/:kept"]);
    }
}
