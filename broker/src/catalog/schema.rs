//! The catalog's tables, and the stamp that says which format they have.

use rusqlite::{Connection, Result};

/// "mqct", in SQLite's `application_id`.
pub(super) const APPLICATION_ID: u32 = 0x6d71_6374;

/// The catalog's format version, in SQLite's `user_version`. The store's own version covers the
/// format of the messages, since a catalog can be lost.
pub(super) const FORMAT_VERSION: u32 = 2;

/// Creates the tables that are missing, and stamps the catalog.
pub(super) fn create(catalog: &Connection) -> Result<()> {
    catalog.execute_batch(include_str!("schema.sql"))?;
    catalog.pragma_update(None, "application_id", APPLICATION_ID)?;
    catalog.pragma_update(None, "user_version", FORMAT_VERSION)
}

pub(super) fn version(catalog: &Connection) -> Result<u32> {
    catalog.pragma_query_value(None, "user_version", |row| row.get(0))
}
