//! The catalog: users, permissions, virtual hosts, policies, and the durable exchanges, queues and
//! bindings, in SQLite.
//!
//! The catalog is a projection of the store's log. A change is durable as an attachment of its commit,
//! and reaches SQLite some time later.

mod backup;
mod change;
pub(crate) mod checksum;
mod contents;
#[cfg(any(test, feature = "fuzzing"))]
mod in_memory;
pub(crate) mod migration;
pub(crate) mod projection;
mod projector;
mod record;
mod schema;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, ffi};

pub(crate) use backup::{Backup, export};
pub(crate) use change::{BindingRow, Change, DestinationRow, row_bytes};
pub(crate) use contents::{Contents, rows};
pub(crate) use projector::Projector;
pub(crate) use record::{is_rejection, members_in, members_record};

use crate::error::{Error, file_error};
use schema::{APPLICATION_ID, FORMAT_VERSION};

pub(crate) const FILE_NAME: &str = "catalog.sqlite";
pub(crate) const LOG_NAME: &str = "catalog.sqlite-wal";

/// An empty marker file. It distinguishes a broker's directory whose catalog is lost from a bare
/// store, which never had a catalog.
pub(crate) const BROKER_MARKER: &str = "broker";

pub(crate) struct Catalog {
    connection: Connection,
    path: PathBuf,
    /// Whether a change that SQLite rejects is logged and skipped. Otherwise it is an error.
    skips_rejected: bool,
}

impl Catalog {
    /// Opens the catalog, and verifies its rows. It creates one only if the directory has no store, since
    /// an empty catalog would orphan every message in a store.
    pub(crate) fn open(directory: &Path, has_store: bool) -> Result<Self, Error> {
        let path = directory.join(FILE_NAME);
        let failed = |error| read_error(&path, &error);
        match writable_length(&path)? {
            None if has_store => return Err(unusable(&path, "it is missing")),
            // SQLite would take an empty file for a new database, and delete its log.
            Some(0) if has_store => return Err(unusable(&path, "it is empty")),
            _ => {}
        }
        let has_log = writable_length(&directory.join(LOG_NAME))?.is_some();
        let connection =
            Connection::open_with_flags(&path, OpenFlags::default() - OpenFlags::SQLITE_OPEN_URI)
                .map_err(failed)?;
        // A start that is refused leaves the log of a killed broker as it is.
        connection
            .set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_log)
            .map_err(failed)?;
        // With an exclusive lock, write-ahead logging needs no shared-memory file, and so no free space.
        connection
            .pragma_update(None, "locking_mode", "EXCLUSIVE")
            .map_err(failed)?;
        connection
            .busy_timeout(std::time::Duration::ZERO)
            .map_err(failed)?;
        checksum::define(&connection).map_err(failed)?;
        let number = |pragma| {
            connection
                .pragma_query_value(None, pragma, |row| row.get::<_, u32>(0))
                .map_err(failed)
        };
        let is_new = match (number("application_id")?, number("user_version")?) {
            (0, 0) if !has_store && number("schema_version")? == 0 => true,
            (APPLICATION_ID, FORMAT_VERSION | migration::OLD_VERSION) => false,
            (APPLICATION_ID, version) => {
                return Err(mq_storage::Error::UnknownVersion { path, version }.into());
            }
            _ => return Err(unusable(&path, "it is not a catalog of this broker")),
        };
        connection
            .execute_batch(include_str!("settings.sql"))
            .map_err(failed)?;
        if is_new {
            // The stamp must be in the main file, for the check above to mean anything without the log.
            connection
                .execute_batch("BEGIN")
                .and_then(|()| schema::create(&connection))
                .and_then(|()| connection.execute_batch("COMMIT; PRAGMA wal_checkpoint(TRUNCATE)"))
                .map_err(failed)?;
            mark_directory(directory)?;
        }
        if let Some(damage) = checksum::first_damage(&connection).map_err(failed)? {
            return Err(unusable(&path, damage));
        }
        if !has_store && needs_store(&connection).map_err(failed)? {
            return Err(unusable(&path, "the store beside it is gone"));
        }
        Ok(Self {
            connection,
            path,
            skips_rejected: true,
        })
    }

    pub(crate) fn connection(&self) -> &Connection {
        &self.connection
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// SQLite would delete its log when the connection closes, and a full disk may have no room for
    /// another file at the next start.
    fn keep_log_file(&self) -> Result<(), Error> {
        self.connection
            .set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)
            .map(drop)
            .map_err(|cause| self.write_error(cause))
    }

    /// The error that advises a repair.
    pub(crate) fn unusable(&self, problem: impl ToString) -> Error {
        unusable(&self.path, problem)
    }

    pub(crate) fn read_error(&self, error: &rusqlite::Error) -> Error {
        read_error(&self.path, error)
    }

    pub(crate) fn write_error(&self, cause: impl ToString) -> Error {
        Error::CatalogWrite {
            path: self.path.clone(),
            cause: cause.to_string(),
        }
    }
}

/// Whether the catalog refers to a store's queues or commits.
fn needs_store(catalog: &Connection) -> rusqlite::Result<bool> {
    let has_queues = catalog.prepare("SELECT 1 FROM queues")?.exists([])?;
    Ok(has_queues || projection::applied(catalog)?.get() > 0)
}

fn directory_of(path: &Path) -> PathBuf {
    path.parent().unwrap_or(path).to_owned()
}

fn unusable(path: &Path, problem: impl ToString) -> Error {
    Error::Catalog {
        directory: directory_of(path),
        path: path.to_owned(),
        problem: problem.to_string(),
    }
}

fn read_error(path: &Path, error: &rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy) => mq_storage::Error::Locked(directory_of(path)).into(),
        _ => system_failure(path, error).unwrap_or_else(|| unusable(path, error)),
    }
}

/// The length of a file; `None` if it is missing. It fails on a read-only file, which SQLite would
/// open silently, and then report like a damaged header.
fn writable_length(path: &Path) -> Result<Option<u64>, Error> {
    let file = File::options().read(true).write(true).open(path);
    match file.and_then(|file| file.metadata()) {
        Ok(metadata) => Ok(Some(metadata.len())),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(file_error("open", path)(cause)),
    }
}

/// The error to report if a system call has failed under SQLite. Such a failure does not mean that
/// the catalog is damaged.
fn system_failure(path: &Path, error: &rusqlite::Error) -> Option<Error> {
    let failure = error.sqlite_error()?;
    let cause = match failure.code {
        _ if failure.extended_code.get() == ffi::SQLITE_READONLY_DIRECTORY => {
            ErrorKind::PermissionDenied.into()
        }
        ErrorCode::CannotOpen
        | ErrorCode::DiskFull
        | ErrorCode::OutOfMemory
        | ErrorCode::PermissionDenied
        | ErrorCode::SystemIoFailure => io::Error::other(error.to_string()),
        _ => return None,
    };
    Some(file_error("use", path)(cause))
}

pub(crate) fn mark_directory(directory: &Path) -> Result<(), Error> {
    let path = directory.join(BROKER_MARKER);
    File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(&path)
        .map(drop)
        .map_err(file_error("create", &path))
}
