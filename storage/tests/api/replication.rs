//! A leader's store and a follower's, with the test as the consensus layer.

use std::fs;

use mq_storage::offline::ClosedStore;
use mq_storage::replication::{Batch, Entry, IncomingSnapshot, Log, ReceivedSnapshot, Vote};
use mq_storage::{Budget, Commit, CommitNumber, Error, LaneId, LogId, Position, QueueId, Store};

use crate::fixture::{Fixture, KIB, assert_numbered, numbered, read_all, wait_until};

const JOBS: LaneId = QueueId::durable(1).lane(0);

struct Replica {
    store: Store,
    log: Log,
    fixture: Fixture,
}

impl Replica {
    fn new() -> Self {
        Self::open(Fixture::new())
    }

    fn open(mut fixture: Fixture) -> Self {
        fixture.options.replicated = true;
        let store = fixture.open();
        let log = store.log().expect("the store is replicated");
        Self {
            store,
            log,
            fixture,
        }
    }

    /// A leader that has created `JOBS`, and committed this many entries of 20 records.
    fn leader(fixture: Fixture, entries: u64) -> Self {
        let leader = Self::open(fixture);
        let mut commit = Commit::new();
        commit.create_queue(JOBS.queue, "jobs");
        leader.commit(leader.propose(1, commit));
        for first in (0..entries * 20).step_by(20) {
            leader.commit(leader.propose(1, appending(first..first + 20)));
        }
        leader
    }

    fn stop(self) -> Fixture {
        self.store.close().expect("a clean stop");
        self.fixture
    }

    fn propose(&self, term: u64, commit: Commit) -> Entry {
        let batch = self
            .log
            .prepare(commit)
            .expect("a valid commit")
            .expect("a durable change");
        let index = CommitNumber::new(self.log.bounds().last.index.get() + 1);
        let entry = Entry {
            id: LogId { term, index },
            batch,
        };
        self.log
            .append(entry.clone())
            .expect("the log takes the entry");
        entry
    }

    fn commit(&self, entry: Entry) {
        self.log.commit(entry.id.index).expect("the entry fits");
        self.store
            .wait_until_applied()
            .expect("the entry is applied");
    }

    fn catch_up_with(&self, leader: &Self) -> Result<(), Error> {
        while self.log.bounds().last != leader.log.bounds().last {
            let first = CommitNumber::new(self.log.bounds().last.index.get() + 1);
            for Entry { id, batch } in leader.log.read(first..CommitNumber::MAX, 50_000)? {
                let batch = Batch::decode(batch.encode().collect::<Vec<_>>().concat().into())?;
                self.log.append(Entry { id, batch })?;
                self.log.commit(id.index)?;
            }
            self.store.wait_until_applied()?;
        }
        Ok(())
    }

    fn export(&self) -> Vec<u8> {
        let snapshot = self.store.snapshot().expect("a snapshot");
        let chunks = snapshot.export("definitions".into()).expect("an export");
        chunks.flat_map(|chunk| chunk.expect("a chunk")).collect()
    }

    fn receive(&self, stream: &[u8]) -> Result<ReceivedSnapshot, Error> {
        let chunks = &mut stream.chunks(999);
        chunks
            .try_fold(self.log.receive(), IncomingSnapshot::write)?
            .finish()
    }
}

fn appending(numbers: std::ops::Range<u64>) -> Commit {
    let mut commit = Commit::new();
    numbers.for_each(|number| commit.append(&[JOBS], &[&numbered(number)]));
    commit
}

#[test]
fn a_follower_catches_up_from_retained_files_which_go_when_it_no_longer_needs_them() {
    let leader = Replica::leader(Fixture::new(), 200);
    let leader = Replica::open(leader.stop());
    let follower = Replica::new();
    let empty = follower.store.digest().1;
    follower.catch_up_with(&leader).unwrap();
    assert_numbered(&read_all(&follower.store, JOBS), 0..4000);
    assert_eq!(follower.store.digest(), leader.store.digest());
    assert_ne!(follower.store.digest().1, empty);

    assert!(leader.fixture.bytes_in("wal") > 4000 * KIB);
    leader.log.retain_from(CommitNumber::MAX, false);
    wait_until(|| leader.fixture.bytes_in("wal") < 200 * KIB);
}

#[test]
fn past_the_retention_budget_a_follower_gets_a_snapshot_and_goes_on_from_the_log() {
    let mut fixture = Fixture::new();
    fixture.options.retention_bytes = 512 * KIB;
    let leader = Replica::leader(fixture, 200);
    wait_until(|| leader.fixture.bytes_in("wal") < 700 * KIB);
    let follower = Replica::leader(Fixture::new(), 3);
    assert!(matches!(
        follower.catch_up_with(&leader),
        Err(Error::NotRetained(_))
    ));

    let received = follower.receive(&leader.export()).unwrap();
    assert_numbered(&read_all(&follower.store, JOBS), 0..60);
    received.install().unwrap();
    assert_eq!(
        follower.store.attachments(CommitNumber::new(0))[0].bytes,
        "definitions"
    );
    leader.commit(leader.propose(2, appending(4000..4001)));
    follower.catch_up_with(&leader).unwrap();
    let follower = Replica::open(follower.stop());
    assert_numbered(&read_all(&follower.store, JOBS), 0..4001);
    assert_eq!(follower.store.digest(), leader.store.digest());
}

#[test]
fn a_snapshot_that_is_damaged_or_cut_short_is_refused_and_leaves_nothing() {
    let intact = Replica::leader(Fixture::new(), 20).export();
    let follower = Replica::new();
    for at in [2, 40, intact.len() / 2, intact.len() - 1] {
        let mut damaged = intact.clone();
        damaged[at] ^= 1;
        for stream in [&damaged[..], &intact[..at]] {
            let error = follower.receive(stream).unwrap_err();
            assert!(error.to_string().contains("snapshot"), "{error}");
        }
    }
    wait_until(|| follower.fixture.bytes_in("queues") == 0);
    assert!(follower.store.queues().is_empty());
}

#[test]
fn a_snapshot_of_an_entry_that_the_log_holds_keeps_the_later_entries() {
    let stream = Replica::leader(Fixture::new(), 1).export();
    let follower = Replica::leader(Fixture::new(), 0);
    let [included, later] =
        [0..20, 20..21].map(|numbers| follower.propose(1, appending(numbers)).id);
    follower.receive(&stream).unwrap().install().unwrap();
    let bounds = follower.log.bounds();
    assert_eq!([bounds.applied, bounds.last], [included, later]);
}

#[test]
fn an_uncommitted_entry_is_held_across_a_restart_and_can_be_replaced() {
    let replica = Replica::leader(Fixture::new(), 1);
    let committed = replica.log.bounds().last;
    let held = replica.propose(1, appending(900..905)).id;
    let replica = Replica::open(replica.stop());
    assert_eq!(replica.log.bounds().last, held);
    assert_numbered(&read_all(&replica.store, JOBS), 0..20);

    assert!(replica.log.truncate(CommitNumber::new(1)).is_err());
    replica.log.truncate(committed.index).unwrap();
    replica.commit(replica.propose(2, appending(20..22)));
    assert_numbered(&read_all(&replica.store, JOBS), 0..22);
}

#[test]
fn a_batch_that_does_not_continue_the_state_stops_the_store() {
    let leader = Replica::leader(Fixture::new(), 1);
    let mut entry = leader.propose(1, appending(20..21));
    let follower = Replica::leader(Fixture::new(), 2);
    assert!(matches!(
        follower.log.append(entry.clone()),
        Err(Error::Replication(_))
    ));
    entry.id.index = CommitNumber::new(4);
    follower.log.append(entry).unwrap();
    follower.store.sync().unwrap();
    let error = follower.log.commit(CommitNumber::new(4)).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("at position 20, and that lane ends at 40"),
        "{error}"
    );
    assert!(follower.store.progress().is_err());
}

#[test]
fn a_replica_heals_damage_and_gives_a_record_up_only_through_its_log() {
    let replica = Replica::leader(Fixture::new(), 1);
    assert!(matches!(
        replica.store.submit(appending(20..21)),
        Err(Error::Replication(_))
    ));
    let digest = replica.store.digest();
    let mut fixture = replica.stop();
    fixture.options.replicated = false;
    let error = Store::open_with(&fixture.dir, fixture.options.clone()).unwrap_err();
    assert!(error.to_string().contains("is a replica"), "{error}");

    let mut segments = fs::read_dir(fixture.dir.path().join("queues")).unwrap();
    let segment = segments.next().unwrap().unwrap().path();
    let mut bytes = fs::read(&segment).unwrap();
    bytes[500] ^= 1;
    bytes[1800] ^= 1;
    fs::write(segment, bytes).unwrap();
    let replica = Replica::open(fixture);
    let read = || replica.store.read(JOBS, Position::MIN, Budget::records(9));
    assert!(matches!(read(), Err(Error::Replication(_))));
    let damage = replica.log.next_damage().unwrap().unwrap();
    assert_eq!(damage.lost.len(), 2);

    // A peer has the second of the two records, and no replica has the first.
    let peer = Replica::leader(Fixture::new(), 1);
    let copies = peer.log.copies(JOBS, Position(1), Budget::records(1));
    let copies = copies.unwrap().unwrap().into_iter();
    let copies = copies.map(|copy| (copy.position, copy)).collect();
    replica.log.heal(&damage, copies, false).unwrap();
    let replica = Replica::open(replica.stop());
    let read = || replica.store.read(JOBS, Position::MIN, Budget::records(9));
    assert!(matches!(read(), Err(Error::Replication(_))));
    let damage = replica.log.next_damage().unwrap().unwrap();
    replica.log.heal(&damage, Default::default(), true).unwrap();
    assert!(matches!(read(), Err(Error::Damaged(_))));
    assert_numbered(&read_all(&replica.store, JOBS), 1..20);
    assert_eq!(replica.store.digest(), digest);
    replica.commit(replica.propose(1, appending(20..21)));
    assert_eq!(replica.store.queues()[0].lanes[0].live.len(), 20);
}

#[test]
fn a_detached_replica_opens_on_its_own_with_all_of_its_entries() {
    let replica = Replica::leader(Fixture::new(), 1);
    replica.propose(1, appending(20..25));
    replica.log.detach().unwrap();
    drop(replica.store);
    let mut fixture = replica.fixture;
    fixture.options.replicated = false;
    assert_numbered(&read_all(&fixture.open(), JOBS), 0..25);
}

#[test]
fn a_repair_applies_no_uncommitted_entry_and_clears_the_identity_in_the_vote() {
    let replica = Replica::leader(Fixture::new(), 1);
    let vote = Vote {
        term: 7,
        data: b"node 3".into(),
        had_torn_write: false,
    };
    replica.log.save_vote(vote.clone()).unwrap();
    let digest = replica.store.digest();
    replica.propose(7, appending(20..25));
    let replica = Replica::open(replica.stop());
    assert_eq!(replica.log.vote().unwrap(), vote);
    let fixture = replica.stop();

    fs::remove_file(fixture.dir.path().join("manifest.0")).unwrap();
    let closed = ClosedStore::lock(&fixture.dir, fixture.options.clone()).unwrap();
    let checked = closed.check(&()).unwrap();
    assert_eq!(checked.uncommitted(), 1);
    assert_eq!((checked.last_commit(), checked.digest()), digest);
    checked.repair(&[], &()).unwrap();
    drop(closed);
    assert!(fixture.bytes_in("quarantine") > 5 * KIB);
    let replica = Replica::open(fixture);
    assert_eq!(replica.log.bounds().last.index, digest.0);
    assert_eq!(
        replica.log.vote().unwrap(),
        Vote {
            term: 7,
            ..Vote::default()
        }
    );
}

/// Uncommitted entries stay in the WAL, so they can only come back from there.
#[test]
fn shared_payloads_are_not_copied_and_come_back_from_the_wal_at_any_alignment() {
    let mut fixture = Fixture::new();
    fixture.options = mq_storage::Options::default();
    let replica = Replica::leader(fixture, 0);
    let mut noise = vec![0; 3 << 20];
    fastrand::Rng::with_seed(0).fill(&mut noise);
    let noise = mq_storage::Bytes::from(noise);
    let mut expected = Vec::new();
    for skipped in [0, 1, 4095] {
        let payloads = [
            noise.slice(..skipped),
            noise.slice(skipped..),
            noise.slice(..9),
        ];
        let mut commit = Commit::new();
        commit.append(&[JOBS], &[&payloads[0]]);
        commit.append_shared(&[JOBS], &payloads[1]);
        commit.append(&[JOBS], &[&payloads[2]]);
        let batch = replica.propose(1, commit).batch;
        assert!(
            batch
                .encode()
                .any(|part| part.as_ptr() == payloads[1].as_ptr())
        );
        expected.extend(payloads);
    }
    let replica = Replica::open(replica.stop());
    replica.log.commit(CommitNumber::MAX).unwrap();
    let read = read_all(&replica.store, JOBS);
    assert!(read.into_iter().map(|record| record.payload).eq(expected));
}

#[test]
fn the_wal_grows_for_a_new_term_when_uncommitted_entries_fill_it() {
    let replica = Replica::leader(Fixture::new(), 0);
    for first in (0..4000).step_by(20) {
        replica.propose(1, appending(first..first + 20));
    }
    let last = replica.propose(2, appending(4000..4001));
    wait_until(|| replica.store.progress().unwrap().synced == last.id.index);
}

#[test]
fn a_queue_that_a_deposed_leader_only_prepared_leaves_no_trace() {
    let [deposed, leader] = [(); 2].map(|()| Replica::leader(Fixture::new(), 1));
    let creating = |name| {
        let mut commit = Commit::new();
        commit.create_queue(QueueId::durable(7), name);
        commit
    };
    deposed.log.prepare(creating("lost")).unwrap();
    deposed.log.abandon_prepared();
    leader.commit(leader.propose(2, creating("kept")));
    deposed.catch_up_with(&leader).unwrap();
    assert_eq!(deposed.store.digest(), leader.store.digest());
}

#[test]
fn an_idle_replica_gives_up_retained_files_when_its_disk_fills() {
    let fixture = Replica::leader(Fixture::new(), 200).stop();
    let replica = Replica::open(fixture);
    std::thread::sleep(std::time::Duration::from_millis(1500));
    *replica.fixture.disk.quota.lock() = Some(replica.fixture.bytes_in(""));
    replica.store.admit(&mut Commit::new(), 1 << 40, 1);
    wait_until(|| replica.fixture.bytes_in("wal") < 2000 * KIB);
}
