//! Converts a catalog of format 1.
//!
//! Format 1 was written ahead of the store. So its store may lack the queue of a row, which the core
//! creates when it starts, and may still hold a deleted queue, whose id is in the table `tombstones`.
//! The store drops those queues first. The conversion itself is part of the next transaction, so a full
//! disk only postpones it.

use std::collections::BTreeSet;

use mq_storage::{Commit, Store};
use rusqlite::{Connection, Result};

use super::contents::rows;
use super::schema;

pub(super) const OLD_VERSION: u32 = 1;

/// The ids of the deleted queues that the store may still hold. Format 2 has none.
pub(crate) fn tombstones(catalog: &Connection) -> Result<BTreeSet<u64>> {
    if !catalog.table_exists(None, "tombstones")? {
        return Ok(BTreeSet::new());
    }
    let query = "SELECT queue_id FROM tombstones WHERE checksum IS row_checksum(queue_id)";
    let ids = rows(catalog, query, |row| row.get(0).map(i64::cast_unsigned))?;
    Ok(BTreeSet::from_iter(ids))
}

/// Drops the queues that have tombstones, durably.
pub(super) fn drop_queues(store: &Store, tombstones: &BTreeSet<u64>) -> mq_storage::Result<()> {
    if tombstones.is_empty() {
        return Ok(());
    }
    let mut commit = Commit::new();
    for queue in store.queues() {
        if tombstones.contains(&queue.id.number()) {
            commit.drop_queue(queue.id);
        }
    }
    store.submit(commit)?;
    store.sync()
}

/// Converts the catalog within the open transaction, unless that has been done.
pub(super) fn convert(catalog: &Connection) -> Result<()> {
    if schema::version(catalog)? != OLD_VERSION {
        return Ok(());
    }
    catalog.execute_batch("DROP TABLE tombstones")?;
    schema::create(catalog)
}
