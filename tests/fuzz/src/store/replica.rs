//! Runs a replica on forged files and on forged input from its leader.
//!
//! The simulator's rig opens no replica, so these stores have real threads and a temporary directory.

use std::fs;

use mq_storage::replication::{Batch, Entry, Log};
use mq_storage::{CommitNumber, Error, LogId, Options, Result, Store};
use tempfile::TempDir;

use super::fixture::{Files, TERM};
use super::harness::{Records, read_all};
use crate::reached;

pub(super) struct Replica {
    pub store: Store,
    log: Log,
    directory: TempDir,
}

impl Replica {
    pub(super) fn with_files(files: &Files) -> Result<Self> {
        let directory = tempfile::tempdir().expect("a temporary directory");
        for (name, bytes) in files {
            let path = directory.path().join(name);
            fs::create_dir_all(path.parent().expect("a parent")).expect("a new directory");
            fs::write(path, bytes).expect("a new file");
        }
        Self::open(directory)
    }

    fn open(directory: TempDir) -> Result<Self> {
        let mut options = Options::small();
        options.replicated = true;
        let store = Store::open_with(&directory, options)?;
        Ok(Self {
            log: store.log()?,
            store,
            directory,
        })
    }

    /// Drops the entries that are not committed, and appends and commits `batch` in their place.
    fn follow(&self, batch: Batch) -> Result<()> {
        let applied = self.log.bounds().applied;
        self.log.truncate(applied.index)?;
        let id = LogId {
            term: applied.term.max(TERM),
            index: after(applied),
        };
        self.log.append(Entry { id, batch })?;
        self.store.sync()?;
        self.log.commit(id.index)
    }

    /// Requires that a compaction and a restart leave the logical state as it is.
    fn restart(self) -> Self {
        let digest = self.store.digest();
        self.store.compact().expect("the replica is compacted");
        self.store.close().expect("the replica is closed");
        let restarted = Self::open(self.directory).expect("the replica opens again");
        assert_eq!(restarted.store.digest(), digest);
        restarted
    }
}

fn after(id: LogId) -> CommitNumber {
    CommitNumber::new(id.index.get() + 1)
}

/// What the replica serves, if it opens and meets no damage.
pub(super) fn start(files: &Files) -> Option<Records> {
    let replica = match Replica::with_files(files) {
        Ok(replica) => replica,
        Err(Error::NeedsRepair { .. } | Error::UnknownVersion { .. }) => return None,
        Err(error) => panic!("cannot open: {error}"),
    };
    reached("opened a replica");
    let (records, damaged) = read_all(&replica.store);
    let first = after(replica.log.bounds().purged);
    match replica.log.read(first..CommitNumber::MAX, usize::MAX) {
        Ok(entries) => {
            let indices = entries.iter().map(|entry| entry.id.index.get());
            assert!(indices.eq((first.get()..).take(entries.len())));
        }
        Err(Error::NotRetained(_)) => reached("not retained"),
        Err(error) => panic!("cannot read the log: {error}"),
    }
    replica.follow(Batch::default()).expect("the log goes on");
    replica.restart();
    (damaged == 0).then_some(records)
}

/// Requires that a batch is refused, halts the replica, or is applied durably.
pub(super) fn append(files: &Files, batch: Vec<u8>) {
    let Ok(batch) = Batch::decode(batch.into()) else {
        return reached("malformed");
    };
    let replica = Replica::with_files(files).expect("the files are valid");
    match replica.follow(batch) {
        Ok(()) => reached("applied"),
        Err(Error::Poisoned(cause)) if matches!(*cause, Error::Diverged { .. }) => {
            return reached("diverged");
        }
        Err(error) => panic!("cannot append: {error}"),
    }
    let served = read_all(&replica.store);
    assert!(served == read_all(&replica.restart().store));
}

/// Requires that a snapshot is refused and changes nothing, or is installed durably and undamaged.
pub(super) fn install(snapshot: &[u8]) {
    let replica = Replica::with_files(&Files::new()).expect("a new replica opens");
    let empty = replica.store.digest();
    match replica
        .log
        .receive()
        .write(snapshot)
        .and_then(|incoming| incoming.finish())
    {
        Ok(received) => {
            reached("installed");
            received.install().expect("the snapshot is installed");
        }
        Err(Error::Replication(_) | Error::UnknownVersion { .. } | Error::DiskFull(_)) => {
            reached("refused");
            assert_eq!(replica.store.digest(), empty);
        }
        Err(error) => panic!("cannot receive: {error}"),
    }
    replica.follow(Batch::default()).expect("the log goes on");
    let (_, damaged) = read_all(&replica.restart().store);
    assert_eq!(damaged, 0);
}
