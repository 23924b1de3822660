//! A catalog with no file, for the fuzz targets and the simulator.

use mq_storage::Store;
use rusqlite::{Connection, Result};

use super::{Catalog, Contents, checksum, schema};

impl Catalog {
    /// It fails on a change that SQLite rejects, since a correct core makes none.
    pub(crate) fn in_memory() -> Result<Self> {
        let connection = Connection::open_in_memory()?;
        checksum::define(&connection)?;
        connection.execute_batch(include_str!("settings.sql"))?;
        schema::create(&connection)?;
        Ok(Self {
            connection,
            path: ":memory:".into(),
            skips_rejected: false,
        })
    }

    /// What a start would read, after the checks that it would make.
    pub(crate) fn verified_contents(&self, store: &Store) -> Contents {
        assert_eq!(checksum::first_damage(&self.connection), Ok(None));
        self.pair_with(store)
            .expect("the catalog belongs to the store");
        self.contents(store).expect("the catalog is readable")
    }
}
