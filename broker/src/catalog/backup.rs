//! Copies the catalog and the store of a running broker, so that the two agree.
//!
//! No attachment is released between the copy of the catalog and the store's snapshot. So the snapshot
//! carries every change that the copy lacks.

use std::io::{self, Read};

use mq_storage::replication::Export;
use mq_storage::{Snapshot, Store};
use rusqlite::MAIN_DB;

use super::record::{Kind, Record, members_record};
use super::{BROKER_MARKER, FILE_NAME, Projector};
use crate::Error;

/// The files of a data directory as of one moment.
pub(crate) struct Backup {
    catalog: Vec<u8>,
    store: Snapshot,
}

impl Backup {
    /// It blocks for one checkpoint.
    pub(crate) fn take(projector: &Projector, store: &Store) -> Result<Self, Error> {
        projector.with_catalog(|catalog| {
            let image = catalog
                .connection
                .serialize(MAIN_DB)
                .map(|image| image.to_vec());
            Ok(Self {
                catalog: image.map_err(|error| catalog.read_error(&error))?,
                store: store.snapshot()?,
            })
        })
    }

    /// Hands each file's path, length and contents to `copy`. The catalog comes last, since no broker
    /// starts on a store without one.
    pub(crate) fn each_file(
        self,
        mut copy: impl FnMut(&str, u64, &mut dyn Read) -> io::Result<()>,
    ) -> io::Result<()> {
        // The marker comes first, so that `mq-fsck` reports the missing catalog of a truncated
        // backup.
        copy(BROKER_MARKER, 0, &mut io::empty())?;
        for file in self.store.files() {
            let mut file = file.map_err(io::Error::other)?;
            copy(&file.path.clone(), file.length, &mut file)?;
        }
        copy(FILE_NAME, self.catalog.len() as u64, &mut &*self.catalog)
    }
}

/// A snapshot of the store for another node. Its attachment replaces that node's definitions and members.
/// It blocks for one checkpoint.
pub(crate) fn export(projector: &Projector, store: &Store) -> Result<Export, Error> {
    projector.with_catalog(|catalog| {
        let snapshot = store.snapshot()?;
        let contents = catalog.contents_with(&snapshot.attachments()?)?;
        let mut attachment = members_record(contents.members.clone());
        attachment.extend(Record::new(Kind::Clear, []).encode());
        attachment.extend(
            contents
                .changes()
                .flat_map(|change| change.to_record().encode()),
        );
        Ok(snapshot.export(attachment.into())?)
    })
}
