//! Builds a sound catalog from what SQLite can still read of a damaged one, from the log, and from the
//! store's labels.

use std::collections::BTreeSet;
use std::path::Path;

use mq_proto::amqp::Table;
use mq_storage::{Attachment, CommitNumber};
use rusqlite::types::Value;
use rusqlite::{Connection, OpenFlags, Result, Row, params, params_from_iter};
use tempfile::TempDir;

use crate::Error;
use crate::catalog::checksum::{self, CatalogTable};
use crate::catalog::{Catalog, Change, Contents, is_rejection, migration, projection, rows};
use crate::core::offline_format;
use crate::definitions::{ExchangeDefinition, QueueDefinition};

/// How many consecutive row ids are tried after a damaged page, before the steps get longer.
const LINEAR_PROBES: u32 = 4096;

const BARE_QUEUE: &str = "INSERT INTO queues VALUES (?1, ?2, ?3, 0, x'')";

/// Removals must cascade, which can be turned on only between transactions. A virtual host that was
/// removed and added again may already have its newer queues, which the replay then adds again.
const BEFORE_REPLAY: &str = "
    COMMIT; PRAGMA foreign_keys = ON; BEGIN;
    CREATE TEMP TRIGGER remove_queues BEFORE DELETE ON vhosts
    BEGIN DELETE FROM queues WHERE vhost_id = OLD.id; END";

/// The schema allows a binding twice.
const AFTER_REPLAY: &str = "
    DELETE FROM bindings WHERE rowid NOT IN
        (SELECT min(rowid) FROM bindings GROUP BY source_id, key, queue_id, exchange_id, arguments);
    COMMIT; PRAGMA foreign_keys = OFF; BEGIN";

/// A new catalog in a temporary directory, inside one open transaction.
pub(super) struct Salvage {
    catalog: Catalog,
    directory: TempDir,
    /// Those of a damaged catalog of format 1.
    tombstones: BTreeSet<u64>,
}

impl Salvage {
    pub(super) fn new(damaged: &Path, directory: TempDir) -> Result<Self, Error> {
        let mut salvage = Self {
            catalog: Catalog::open(directory.path(), false)?,
            directory,
            tombstones: BTreeSet::new(),
        };
        salvage.tombstones = salvage.run(|new| {
            new.execute_batch("PRAGMA foreign_keys = OFF; BEGIN")?;
            if !damaged.exists() {
                return Ok(BTreeSet::new());
            }
            let old = Connection::open_with_flags(damaged, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
            // Has SQLite go on despite a short file or a bad schema. If it cannot, no row is read.
            let _ =
                old.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA writable_schema = ON");
            checksum::define(&old)?;
            CatalogTable::all(new)?
                .iter()
                .try_for_each(|table| copy_table(&old, new, table))?;
            Ok(migration::tombstones(&old).unwrap_or_default())
        })?;
        Ok(salvage)
    }

    pub(super) fn into_tombstones(self) -> BTreeSet<u64> {
        self.tombstones
    }

    /// The last commit whose changes the damaged catalog held, or 0 if that is unknown.
    pub(super) fn applied(&self) -> Result<CommitNumber, Error> {
        self.run(projection::applied)
    }

    pub(super) fn set_applied(&self, commit: CommitNumber) -> Result<(), Error> {
        self.run(|new| projection::set_applied(new, commit))
    }

    /// Applies the newest changes of the log, also those that the catalog has had before. Each change sets
    /// or removes a definition, and no later change is missing, so every definition that they name ends
    /// in its latest state.
    pub(super) fn replay<'a>(
        &self,
        attachments: impl Iterator<Item = &'a Attachment>,
    ) -> Result<(), Error> {
        let mut records = Vec::new();
        for attachment in attachments {
            records.append(&mut projection::records_of(attachment)?);
        }
        let vhosts: BTreeSet<_> = records.iter().filter_map(|record| record.vhost()).collect();
        vhosts
            .into_iter()
            .try_for_each(|vhost| self.ensure_vhost(vhost))?;
        self.run(|new| {
            new.execute_batch(BEFORE_REPLAY)?;
            for record in &records {
                unless_refused(record.apply(new))?;
            }
            new.execute_batch(AFTER_REPLAY)
        })
    }

    /// Names the virtual host of a queue's row, should the host's own row be gone.
    pub(super) fn restore_vhost(&self, queue: u64, vhost: &str) -> Result<(), Error> {
        let statement =
            "INSERT OR IGNORE INTO vhosts (id, name) SELECT vhost_id, ?2 FROM queues WHERE id = ?1";
        self.run(|new| {
            new.execute(statement, params![queue.cast_signed(), vhost])
                .map(drop)
        })
    }

    /// Drops the rows that the broker would refuse, and reads the rest.
    pub(super) fn contents(&self) -> Result<Contents, Error> {
        self.run(|new| {
            drop_orphans(new)?;
            offline_format::refused_rows(&Contents::read(new)?)
                .try_for_each(|(_, removal)| removal.to_record().apply(new))?;
            drop_orphans(new)?;
            Contents::read(new)
        })
    }

    /// Gives a queue's row, with its arguments and bindings, the id that the store has for it.
    pub(super) fn renumber_queue(&self, from: u64, to: u64) -> Result<(), Error> {
        let ids = [from.cast_signed(), to.cast_signed()];
        self.run(|new| {
            new.execute("UPDATE queues SET id = ?2 WHERE id = ?1", ids)?;
            new.execute("UPDATE bindings SET queue_id = ?2 WHERE queue_id = ?1", ids)
                .map(drop)
        })
    }

    /// Makes row `id` the queue of this name, unless another row has the name. Returns whether it did.
    pub(super) fn name_queue(&self, id: u64, vhost: &str, name: &str) -> Result<bool, Error> {
        self.ensure_vhost(vhost)?;
        self.run(|new| {
            let rename = "UPDATE OR IGNORE queues SET vhost_id = (SELECT id FROM vhosts WHERE name = ?2), name = ?3 WHERE id = ?1";
            let row = QueueDefinition::durable(vhost, name, Table::new());
            Ok(new.execute(rename, params![id.cast_signed(), vhost, name])? > 0 || unless_refused(Change::AddQueue(id, row).to_record().apply(new))?)
        })
    }

    /// Adds a virtual host and its built-in exchanges, where they are missing.
    pub(super) fn ensure_vhost(&self, vhost: &str) -> Result<(), Error> {
        let mut exchanges = offline_format::builtin_exchanges().map(|(name, kind)| {
            Change::AddExchange(ExchangeDefinition::durable(
                vhost,
                name,
                &kind,
                Table::new(),
            ))
        });
        self.run(|new| {
            new.execute("INSERT OR IGNORE INTO vhosts (name) VALUES (?1)", [vhost])?;
            exchanges.try_for_each(|change| unless_refused(change.to_record().apply(new)).map(drop))
        })
    }

    /// Closes the catalog, and returns the directory that holds it as one file.
    pub(super) fn finish(self) -> Result<TempDir, Error> {
        self.run(|new| new.execute_batch("COMMIT; PRAGMA wal_checkpoint(TRUNCATE)"))?;
        Ok(self.directory)
    }

    fn run<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T, Error> {
        work(self.catalog.connection()).map_err(|error| self.catalog.write_error(error))
    }
}

/// Copies the intact rows that the schema accepts, also those behind a damaged page.
fn copy_table(old: &Connection, new: &Connection, table: &CatalogTable) -> Result<()> {
    let name = &table.name;
    let columns = table.columns.len();
    let mut insert = new.prepare(&format!(
        "INSERT INTO {name} VALUES ({})",
        vec!["?"; columns].join(", ")
    ))?;
    let query = format!(
        "SELECT rowid, {}, {} FROM {name} NOT INDEXED WHERE rowid > ?1 ORDER BY rowid",
        table.columns.join(", "),
        table.is_intact()
    );
    let Ok(mut select) = old.prepare(&query) else {
        return Ok(());
    };
    let mut after = 0_i64;
    let mut misses = 0;
    loop {
        let mut cursor = select.query([after])?;
        loop {
            let row = match cursor.next() {
                Ok(Some(row)) => row,
                Ok(None) => return Ok(()),
                Err(_) => break,
            };
            if let Some(id) = row.get(0).ok().filter(|&id: &i64| id > after) {
                after = id;
                misses = 0;
            }
            if let Some(values) = (1..=columns)
                .map(|column| value(row, column))
                .collect::<Option<Vec<_>>>()
            {
                let copied = match row.get(columns + 1) {
                    Ok(true) => insert.execute(params_from_iter(values)),
                    // A damaged queue row is kept without arguments, for the sake of its bindings.
                    // The store has the queue's name.
                    _ if name == "queues" => {
                        new.execute(BARE_QUEUE, params_from_iter(&values[..3]))
                    }
                    _ => continue,
                };
                unless_refused(copied.map(drop))?;
            }
        }
        misses += 1;
        let step = 2_i64.checked_pow(misses / LINEAR_PROBES * 4);
        match step.and_then(|step| after.checked_add(step)) {
            Some(next) => after = next,
            None => return Ok(()),
        }
    }
}

/// `None` for text that is not UTF-8.
fn value(row: &Row<'_>, column: usize) -> Option<Value> {
    row.get_ref(column).ok()?.try_into().ok()
}

/// Drops the rows that refer to lost ones.
fn drop_orphans(new: &Connection) -> Result<()> {
    let orphan = |row: &Row<'_>| Ok((row.get::<_, String>(0)?, row.get::<_, i64>(1)?));
    while let orphans @ [_, ..] = &rows(new, "PRAGMA foreign_key_check", orphan)?[..] {
        for (table, id) in orphans {
            new.execute(&format!("DELETE FROM {table} WHERE rowid = ?1"), [id])?;
        }
    }
    Ok(())
}

/// Whether a statement took effect. A violation of the schema gives false, and is no error.
fn unless_refused(outcome: Result<()>) -> Result<bool> {
    match outcome {
        Err(error) if is_rejection(&error) => Ok(false),
        _ => outcome.map(|()| true),
    }
}
