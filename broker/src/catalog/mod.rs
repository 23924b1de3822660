//! The catalog: users, permissions, virtual hosts, policies, and the durable exchanges, queues and
//! bindings, in SQLite.

mod backup;
mod change;
pub(crate) mod checksum;
mod contents;
#[cfg(any(test, feature = "fuzzing"))]
mod in_memory;
mod space;
mod writer;

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, Transaction, ffi};

pub(crate) use backup::Backup;
pub(crate) use change::{BindingRow, Change, ChangeNumber, DestinationRow, row_bytes};
pub(crate) use contents::{Contents, rows};
pub(crate) use writer::CatalogWriter;

use crate::error::{Error, file_error};
use space::Space;

pub(crate) const FILE_NAME: &str = "catalog.sqlite";
pub(crate) const LOG_NAME: &str = "catalog.sqlite-wal";

/// An empty marker file. It distinguishes a broker's directory whose catalog is lost from a bare
/// store, which never had a catalog.
pub(crate) const BROKER_MARKER: &str = "broker";

/// "mqct", in SQLite's `application_id`.
const APPLICATION_ID: u32 = 0x6d71_6374;

/// The catalog's format version, in SQLite's `user_version`. The store's own version covers the
/// format of the messages, since a catalog can be lost.
const FORMAT_VERSION: u32 = 1;

pub(crate) struct Catalog {
    connection: Connection,
    path: PathBuf,
    /// Present only in a catalog that a broker writes to. It must be dropped after the connection.
    space: Option<Space>,
    /// Set while the disk is too full to preallocate the files' spare space.
    is_short: Arc<AtomicBool>,
}

impl Catalog {
    fn new(connection: Connection, path: PathBuf) -> Self {
        Self {
            connection,
            path,
            space: None,
            is_short: Arc::default(),
        }
    }

    /// Opens and reads the catalog. It creates one only if the directory has no store, since an
    /// empty catalog would orphan every message in a store.
    pub(crate) fn open(directory: &Path, has_store: bool) -> Result<(Self, Contents), Error> {
        let path = directory.join(FILE_NAME);
        let unusable = |problem: String| Error::Catalog {
            directory: directory.to_owned(),
            path: path.clone(),
            problem,
        };
        let failed = |error: rusqlite::Error| match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => mq_storage::Error::Locked(directory.to_owned()).into(),
            _ => system_failure(&path, &error).unwrap_or_else(|| unusable(error.to_string())),
        };
        match writable_length(&path)? {
            None if has_store => return Err(unusable("it is missing".to_owned())),
            // SQLite would take an empty file for a new database, and delete its log.
            Some(0) if has_store => return Err(unusable("it is empty".to_owned())),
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
            (APPLICATION_ID, FORMAT_VERSION) => false,
            (APPLICATION_ID, version) => {
                return Err(mq_storage::Error::UnknownVersion { path, version }.into());
            }
            _ => return Err(unusable("it is not a catalog of this broker".to_owned())),
        };
        connection
            .execute_batch(include_str!("settings.sql"))
            .map_err(failed)?;
        if is_new {
            let stamp = format!(
                "PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION};"
            );
            // The stamp must be in the main file, for the check above to mean anything without the log.
            let script = format!(
                "BEGIN; {} {stamp} COMMIT; PRAGMA wal_checkpoint(TRUNCATE);",
                include_str!("schema.sql")
            );
            connection.execute_batch(&script).map_err(failed)?;
            mark_directory(directory)?;
        }
        if let Some(damage) = checksum::first_damage(&connection).map_err(failed)? {
            return Err(unusable(damage));
        }
        let contents = Contents::read(&connection).map_err(failed)?;
        if !has_store && !contents.queues.is_empty() {
            return Err(unusable(
                "it lists queues, but the store beside it is gone".to_owned(),
            ));
        }
        Ok((Self::new(connection, path), contents))
    }

    pub(crate) fn connection(&self) -> &Connection {
        &self.connection
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// A flag that is set while the files cannot grow.
    pub(crate) fn shortage(&self) -> Arc<AtomicBool> {
        self.is_short.clone()
    }

    /// From now on the files have preallocated space, which they keep after the broker stops.
    fn keep_space(&mut self) -> Result<(), Error> {
        // A catalog in memory has no file.
        if self.connection.path() != Some("") {
            self.space = Some(Space::open(&self.path, self.shortage())?);
        }
        // SQLite would delete its log when the connection closes.
        self.connection
            .set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)
            .map(drop)
            .map_err(|cause| self.write_error(cause))
    }

    /// Grows the files as far as the disk allows, and returns whether they have room for every page.
    fn reserve(&self) -> Result<bool, Error> {
        let reserve = |space: &Space| space.reserve(&self.connection);
        let fits = self.space.as_ref().map_or(Ok(true), reserve);
        fits.map_err(|cause| self.write_error(cause))
    }

    /// Makes all of the changes durable, or none. Returns false if the disk has no room for them.
    fn store(&self, changes: &[Change]) -> Result<bool, Error> {
        let attempt = || {
            let transaction = self.connection.unchecked_transaction()?;
            for change in changes {
                change.apply(&transaction)?;
            }
            Ok(transaction)
        };
        // Earlier changes may be what takes up the room in SQLite's log, hence the second attempt.
        for _ in 0..2 {
            let committed = match attempt() {
                // Pages that the database cannot take would stay in the log, and use up its room.
                Ok(_) if !self.reserve()? => return Ok(false),
                applied => applied.and_then(Transaction::commit),
            };
            match committed {
                Ok(()) => return Ok(true),
                Err(error) if self.lacked_space(&error) => self.empty_log()?,
                Err(error) => return Err(self.write_error(error)),
            }
        }
        Ok(false)
    }

    /// Syncs SQLite's log and, if the disk has room, empties it into the main file.
    ///
    /// After a kill, the end of the log may be in the page cache alone. And SQLite takes damage to its
    /// log for the end of it, so changes should not stay there for long.
    fn empty_log(&self) -> Result<(), Error> {
        self.reserve()?;
        let checkpoint = "PRAGMA wal_checkpoint(RESTART)";
        let is_unfinished = self
            .connection
            .query_row(checkpoint, [], |row| row.get::<_, bool>(0));
        match (is_unfinished, &self.space) {
            (Ok(false), Some(space)) => space.clear_log().map_err(|cause| self.write_error(cause)),
            (Err(error), _) if !self.lacked_space(&error) => Err(self.write_error(error)),
            _ => Ok(()),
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

    pub(crate) fn write_error(&self, cause: impl ToString) -> Error {
        Error::CatalogWrite {
            path: self.path.clone(),
            cause: cause.to_string(),
        }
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
pub(crate) fn system_failure(path: &Path, error: &rusqlite::Error) -> Option<Error> {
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
