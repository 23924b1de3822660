//! Applies the changes in the store's log to the catalog.
//!
//! The changes are not idempotent, so the catalog stores the number of the last commit that it has
//! applied, in the same transaction. The store keeps each attachment until it is released, which happens
//! only once its changes are durable in the catalog's main file. SQLite takes damage to its own log for
//! the end of that log, so nothing may depend on that log alone.

use mq_storage::{Attachment, CommitNumber, Store};
use rusqlite::{Connection, OptionalExtension, Transaction, ffi};

use super::contents::find_user;
use super::record::{Record, is_rejection};
use super::{Catalog, Contents, migration};
use crate::Error;
use crate::definitions::UserDefinition;

/// The changes that a commit carries. Fails if a newer release wrote them.
pub(crate) fn records_of(attachment: &Attachment) -> Result<Vec<Record>, Error> {
    Record::decode_all(&attachment.bytes).ok_or(Error::UnknownChange(attachment.commit.get()))
}

/// The last commit whose changes the catalog holds.
pub(crate) fn applied(catalog: &Connection) -> rusqlite::Result<CommitNumber> {
    if !catalog.table_exists(None, "projection")? {
        return Ok(CommitNumber::default());
    }
    let query = "SELECT applied FROM projection";
    let applied = catalog.query_row(query, [], |row| row.get::<_, i64>(0));
    let applied = applied.optional()?.unwrap_or(0);
    Ok(CommitNumber::new(applied.cast_unsigned()))
}

pub(crate) fn set_applied(catalog: &Connection, commit: CommitNumber) -> rusqlite::Result<()> {
    let statement = "REPLACE INTO projection VALUES (1, ?1)";
    catalog
        .execute(statement, [commit.get().cast_signed()])
        .map(drop)
}

impl Catalog {
    /// Why the log cannot bring this catalog up to date, if it cannot.
    pub(crate) fn mismatch(
        &self,
        last_released: CommitNumber,
        last_commit: CommitNumber,
    ) -> Result<Option<String>, Error> {
        let applied = self.applied()?.get();
        let last_released = last_released.get();
        let last_commit = last_commit.get();
        Ok(if applied < last_released {
            Some(format!(
                "it is older than the store: it ends at commit {applied}, and lacks the changes through commit {last_released}"
            ))
        } else if applied > last_commit {
            Some(format!(
                "it is newer than the store: it has the changes of commit {applied}, and the store ends at commit {last_commit}"
            ))
        } else {
            None
        })
    }

    /// Checks that the catalog belongs to a store that has just been opened, and prepares both for
    /// [`project`](Self::project). It needs no disk space.
    pub(crate) fn pair_with(&self, store: &Store) -> Result<(), Error> {
        let last_commit = store.progress()?.submitted;
        if let Some(problem) = self.mismatch(store.last_released_attachment(), last_commit)? {
            return Err(self.unusable(problem));
        }
        // A power cut can cost a replica the record that those commits are committed.
        if let Ok(log) = store.log() {
            log.commit(self.applied()?)?;
        }
        // After a kill, the end of SQLite's log may be in the page cache alone.
        self.unless_full(self.checkpoint())?;
        let tombstones = migration::tombstones(&self.connection);
        let tombstones = tombstones.map_err(|error| self.read_error(&error))?;
        Ok(migration::drop_queues(store, &tombstones)?)
    }

    /// The definitions as of the store's last applied commit. It writes nothing.
    pub(crate) fn contents(&self, store: &Store) -> Result<Contents, Error> {
        self.contents_with(&store.attachments(self.applied()?))
    }

    /// The definitions after those of the attachments that the catalog lacks. It writes nothing.
    pub(crate) fn contents_with(&self, attachments: &[Attachment]) -> Result<Contents, Error> {
        self.read_with(attachments, Contents::read)
    }

    /// One user, as of the store's last applied commit.
    pub(crate) fn user(&self, store: &Store, name: &str) -> Result<Option<UserDefinition>, Error> {
        let attachments = store.attachments(self.applied()?);
        self.read_with(&attachments, |catalog| find_user(catalog, name))
    }

    fn read_with<T>(
        &self,
        attachments: &[Attachment],
        read: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, Error> {
        let transaction = self.begin(self.unapplied(attachments)?);
        let found = transaction.and_then(|transaction| read(&transaction));
        found.map_err(|error| self.read_error(&error))
    }

    /// Stores the changes of all applied commits, and releases their attachments. Returns false if the
    /// disk is too full for that.
    pub(crate) fn project(&self, store: &Store) -> Result<bool, Error> {
        let attachments = store.attachments(self.applied()?);
        let transaction = self.begin(self.unapplied(&attachments)?);
        let is_committed = self.unless_full(transaction.and_then(Transaction::commit))?;
        // This also follows a failed commit, since it gives back the space of SQLite's log.
        let is_durable = self.unless_full(self.checkpoint())?;
        if is_durable {
            store.release_attachments(self.applied()?);
        }
        Ok(is_committed && is_durable)
    }

    fn applied(&self) -> Result<CommitNumber, Error> {
        applied(&self.connection).map_err(|error| self.read_error(&error))
    }

    /// Those of the attachments that the catalog lacks. Fails if any is in an unknown format.
    fn unapplied<'a>(&self, attachments: &'a [Attachment]) -> Result<&'a [Attachment], Error> {
        let applied = self.applied()?;
        let newer = &attachments[attachments.partition_point(|one| one.commit <= applied)..];
        newer.iter().try_for_each(|one| records_of(one).map(drop))?;
        Ok(newer)
    }

    /// Starts a transaction that holds the changes. Its pages stay in memory until it is committed.
    fn begin(&self, unapplied: &[Attachment]) -> rusqlite::Result<Transaction<'_>> {
        let transaction = self.connection.unchecked_transaction()?;
        migration::convert(&transaction)?;
        for Attachment { commit, bytes, .. } in unapplied {
            // Records take many times the memory of their encoding, so they are decoded again here.
            for record in Record::decode_all(bytes).into_iter().flatten() {
                match record.apply(&transaction) {
                    Err(error) if is_rejection(&error) && self.skips_rejected => {
                        tracing::error!(commit = commit.get(), change = ?record.kind, %error, "skipping a change that the catalog rejects");
                    }
                    outcome => outcome?,
                }
            }
        }
        if let Some(last) = unapplied.last() {
            set_applied(&transaction, last.commit)?;
        }
        Ok(transaction)
    }

    /// Syncs SQLite's log, copies it into the main file, syncs that, and truncates the log.
    fn checkpoint(&self) -> rusqlite::Result<()> {
        // No other connection exists, so nothing can leave the checkpoint unfinished.
        let checkpoint = "PRAGMA wal_checkpoint(TRUNCATE)";
        self.connection.query_row(checkpoint, [], |_| Ok(()))
    }

    /// Whether a write has succeeded. Lack of space gives false, and is no error.
    fn unless_full(&self, outcome: rusqlite::Result<()>) -> Result<bool, Error> {
        match outcome {
            Ok(()) => Ok(true),
            Err(error) if self.lacked_space(&error) => Ok(false),
            Err(error) => Err(self.write_error(error)),
        }
    }

    /// SQLite reports an exhausted quota as any other failed write.
    #[expect(unsafe_code, reason = "rusqlite does not offer this call")]
    fn lacked_space(&self, error: &rusqlite::Error) -> bool {
        match error.sqlite_error().map(|error| error.extended_code.get()) {
            Some(ffi::SQLITE_FULL) => true,
            Some(ffi::SQLITE_IOERR_WRITE) => {
                // SAFETY: the connection is open, and the call only reads a field of it.
                unsafe { ffi::sqlite3_system_errno(self.connection.handle()) == libc::EDQUOT }
            }
            _ => false,
        }
    }
}
