//! Acts as the consensus layer of a replicated store: appends, commits and truncates entries, reads
//! them back, votes, and installs snapshots.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::driver::Driver;
use super::model::History;
use crate::replication::{Batch, Entry, Vote};
use crate::{Bytes, Commit, CommitNumber, Error, LogId, Result, Store};

/// What the store has been told, and has promised.
#[derive(Default)]
pub(super) struct Replica {
    term: u64,
    /// The term and the encoding of each entry since the last snapshot.
    entries: BTreeMap<CommitNumber, (u64, Vec<u8>)>,
    committed: CommitNumber,
    /// The saved vote, and then any that may have been saved since.
    votes: Vec<Vote>,
    /// A failed truncation may have ended the log here.
    pub may_end_at: Option<CommitNumber>,
    /// A failed installation may have taken effect.
    installing: Option<Installation>,
}

struct Installation {
    last: LogId,
    history: History,
    digest: u64,
}

fn encode(batch: &Batch) -> Vec<u8> {
    batch.encode().collect::<Vec<_>>().concat()
}

impl Replica {
    pub(super) fn new() -> Self {
        Self {
            votes: vec![Vote::default()],
            ..Self::default()
        }
    }

    /// Appends a commit as its leader would, or as a follower.
    pub(super) fn propose(
        &mut self,
        store: &Store,
        commit: Commit,
        random: &mut Rng,
    ) -> Result<CommitNumber> {
        let log = store.log()?;
        let Some(batch) = log.prepare(commit)? else {
            return Ok(CommitNumber::default());
        };
        let id = LogId {
            term: self.term,
            index: log.bounds().last.index.next(),
        };
        let bytes = encode(&batch);
        let received = Entry {
            id,
            batch: Batch::decode(bytes.clone().into())?,
        };
        if random.bool() || log.append(received).is_err() {
            log.append(Entry { id, batch })?;
        }
        self.entries.insert(id.index, (id.term, bytes));
        Ok(id.index)
    }

    fn check_entries(&self, first: CommitNumber, entries: &[Entry]) {
        assert!(!entries.is_empty(), "entry {first} is not read");
        for (index, entry) in (first.0..).map(CommitNumber).zip(entries) {
            assert_eq!(entry.id.index, index);
            assert!(
                (entry.id.term, encode(&entry.batch)) == self.entries[&index],
                "{} differs",
                entry.id
            );
        }
    }
}

impl Driver {
    fn replica(&mut self) -> &mut Replica {
        self.replica.as_mut().expect("the store is replicated")
    }

    pub(super) fn step_replica(&mut self, store: &Store) -> (&'static str, Result<()>) {
        let log = store.log().unwrap();
        let bounds = log.bounds();
        let last = bounds.last.index;
        let lag = self.random.u64(..4);
        let recent = CommitNumber(last.0.saturating_sub(lag));
        match self.random.u8(..66) {
            0..30 => {
                self.replica().committed = self.replica().committed.max(recent);
                ("commit", log.commit(recent))
            }
            30..42 => {
                let kept = self
                    .random
                    .u64(self.replica.as_ref().unwrap().committed.0..=last.0);
                ("truncate", self.truncate(store, CommitNumber(kept)))
            }
            42..46 => {
                let data = vec![self.random.u8(..); self.random.usize(..=1024)];
                let replica = self.replica();
                replica.term += 1;
                let vote = Vote {
                    term: replica.term,
                    data,
                    had_torn_write: false,
                };
                replica.votes.push(vote.clone());
                (
                    "vote",
                    log.save_vote(vote.clone())
                        .map(|()| replica.votes = vec![vote]),
                )
            }
            46..49 => {
                log.retain_from(CommitNumber(self.random.u64(..=last.0)), false);
                ("retain", Ok(()))
            }
            49..65 => ("read log", self.read_log(store)),
            _ => ("install", self.install(store)),
        }
    }

    fn truncate(&mut self, store: &Store, last: CommitNumber) -> Result<()> {
        self.replica().may_end_at = Some(last);
        let was_longer = store.log()?.bounds().last.index > last;
        let outcome = store.log()?.truncate(last);
        if outcome.is_ok() || (was_longer && store.log()?.bounds().last.index == last) {
            self.catch_up(store);
            self.history.truncate(last);
            self.replica().term += 1;
        }
        if store.progress().is_ok() {
            self.replica().may_end_at = None;
        }
        let maintenance = store.engine.maintenance.lock();
        if maintenance
            .manifest()
            .wal
            .iter()
            .any(|extent| extent.truncated_from.is_some())
        {
            self.note("truncated", "a group");
        }
        outcome
    }

    fn read_log(&mut self, store: &Store) -> Result<()> {
        let log = store.log()?;
        let bounds = log.bounds();
        let first = CommitNumber(self.random.u64(bounds.purged.index.0..=bounds.last.index.0));
        let wanted = first..CommitNumber(first.0 + self.random.u64(1..20));
        match log.read(wanted, self.random.usize(..50_000)) {
            Err(Error::NotRetained(_)) => assert_eq!(first, bounds.purged.index),
            entries => self.replica().check_entries(first, &entries?),
        }
        let replay_after = store.engine.maintenance.lock().manifest().replay_after;
        if bounds.purged.index < first && first <= replay_after.index {
            self.note("read", "retained entries");
        }
        Ok(())
    }

    /// Installs the snapshot of another store, whose log is longer and has no entry in common.
    fn install(&mut self, store: &Store) -> Result<()> {
        self.replica().term += 1;
        let term = self.replica().term;
        let mut peer = Driver::new(self.random.u64(..), None);
        peer.disk.machine().capacity = 1 << 30;
        peer.replica = Some(Replica {
            term,
            ..Replica::new()
        });
        let other = peer.open().unwrap();
        for _ in 0..self.random.u8(..30) {
            peer.submit(&other).unwrap();
        }
        let log = other.log().unwrap();
        let committed = self.replica().committed;
        let mut last = log.bounds().last;
        while last.index <= committed {
            last = LogId {
                term,
                index: last.index.next(),
            };
            log.append(Entry {
                id: last,
                batch: Batch::default(),
            })
            .unwrap();
        }
        log.commit(last.index).unwrap();
        other.engine.write_pending().unwrap();
        let attachment = Bytes::from_static(b"all that was attached");
        let mut stream = Vec::new();
        other
            .snapshot()
            .unwrap()
            .export(attachment.clone())
            .unwrap()
            .for_each(|chunk| stream.extend(chunk.unwrap()));
        let mut model = peer.history.submitted.clone();
        model.attachments = [(last.index, attachment)].into();

        let received = match store
            .log()?
            .receive()
            .write(&stream)
            .and_then(|all| all.finish())
        {
            Err(Error::DiskFull(_)) => return Ok(()),
            received => received?,
        };
        self.replica().installing = Some(Installation {
            last,
            history: History::starting_at(model, last.index),
            digest: other.digest().1,
        });
        let outcome = received.install();
        let is_installed = self.follow_installation(store);
        assert!(is_installed || outcome.is_err());
        if store.progress().is_ok() {
            self.replica().installing = None;
        }
        outcome
    }

    /// Switches the model to the snapshot if the store has, and returns whether it has.
    fn follow_installation(&mut self, store: &Store) -> bool {
        let applied = store.log().unwrap().bounds().applied;
        let replica = self.replica();
        let Some(installed) = replica.installing.take_if(|one| one.last == applied) else {
            return false;
        };
        replica.entries.clear();
        replica.committed = applied.index;
        self.history = installed.history;
        self.digests = [(applied.index, installed.digest)].into();
        self.released = CommitNumber::default();
        self.note("installed", "a snapshot");
        true
    }

    /// Checks the vote and the log of a store that has been opened. Returns whether it has turned out
    /// to have installed a snapshot.
    pub(super) fn check_replica(&mut self, store: &Store) -> bool {
        let is_installed = self.follow_installation(store);
        let log = store.log().unwrap();
        let bounds = log.bounds();
        let replica = self.replica();
        replica.installing = None;
        replica.may_end_at = None;
        let found = log.vote().unwrap();
        replica
            .votes
            .retain(|vote| (vote.term, &vote.data) == (found.term, &found.data));
        assert!(!replica.votes.is_empty(), "the vote is forgotten");
        assert!(
            bounds.applied.index <= replica.committed,
            "an uncommitted entry is applied"
        );
        replica.committed = replica.committed.min(bounds.last.index);
        replica.term += 1;
        if bounds.purged.index < bounds.last.index {
            let first = bounds.purged.index.next();
            let entries = log.read(first..CommitNumber::MAX, usize::MAX).unwrap();
            replica.check_entries(first, &entries);
            assert_eq!(entries[entries.len() - 1].id, bounds.last);
        }
        if bounds.applied != bounds.last {
            self.note("held", "entries");
        }
        is_installed
    }
}
