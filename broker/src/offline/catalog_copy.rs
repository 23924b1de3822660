//! Examines a directory's catalog through a private copy, and puts a new catalog in its place.
//!
//! SQLite cannot read the changes in a `-wal` file without writing beside it, hence the copy.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use mq_storage::Attachment;
use mq_storage::CommitNumber;
use mq_storage::offline::{CheckedStore, Cost};
use rusqlite::OptionalExtension;
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use tempfile::TempDir;

use super::salvage::Salvage;
use crate::catalog::{
    BROKER_MARKER, Catalog, Contents, FILE_NAME, LOG_NAME, mark_directory, migration,
};
use crate::core::offline_format;
use crate::error::{Error, file_error};

/// A complete new catalog. It is used in place of the catalog if a repair is killed after moving
/// the old catalog away, and before renaming the new one.
const SUCCESSOR_NAME: &str = "catalog.new";
const UNFINISHED_NAME: &str = "catalog.tmp";

/// What is wrong with a catalog, and what a repair cannot bring back.
pub(super) type Fault = (String, Cost);

pub(super) struct CatalogCopy {
    directory: PathBuf,
    /// The open copy, unless it is damaged.
    opened: Option<(Catalog, TempDir)>,
    contents: Result<Contents, Fault>,
}

impl CatalogCopy {
    /// Fails if the catalog is in use, cannot be copied, or is of an unknown version.
    pub(super) fn take(directory: &Path) -> Result<Self, Error> {
        check_unused(directory)?;
        let copy = private_copy(directory, FILE_NAME)?;
        let read = Catalog::open(copy.path(), true).and_then(|catalog| {
            catalog.check_integrity()?;
            Ok((catalog.usable_contents(&[])?, catalog))
        });
        let (contents, opened) = match read {
            Ok((contents, catalog)) => (Ok(contents), Some((catalog, copy))),
            Err(Error::Storage(mq_storage::Error::UnknownVersion { version, .. })) => {
                let path = directory.join(FILE_NAME);
                return Err(mq_storage::Error::UnknownVersion { path, version }.into());
            }
            Err(error) => (Err(as_damage(error)?), None),
        };
        Ok(Self {
            directory: directory.to_owned(),
            opened,
            contents,
        })
    }

    /// Adds the changes that only the log holds to the contents, as a start would.
    pub(super) fn catch_up(&mut self, store: &CheckedStore<'_>) -> Result<(), Error> {
        let Some((catalog, _)) = &self.opened else {
            return Ok(());
        };
        let last_entry = CommitNumber::new(store.last_commit().get() + store.uncommitted());
        let mismatch = catalog.mismatch(store.last_released_attachment(), last_entry)?;
        self.contents = match (mismatch, catalog.usable_contents(store.attachments())) {
            (_, Err(error)) => Err(as_damage(error)?),
            (Some(problem), _) => {
                let cost = "the changes to the definitions that neither the catalog nor the log holds; no message";
                Err((unusable(&problem), Cost::Other(cost)))
            }
            (None, Ok(contents)) => Ok(contents),
        };
        Ok(())
    }

    /// The catalog's contents, or else why the broker must not use the catalog.
    pub(super) fn contents(&self) -> Result<&Contents, &Fault> {
        self.contents.as_ref()
    }

    /// The ids of the deleted queues that a store of format 1 may still hold.
    pub(super) fn tombstones(&self) -> Result<BTreeSet<u64>, Error> {
        match &self.opened {
            Some((catalog, _)) => migration::tombstones(catalog.connection())
                .map_err(|error| catalog.read_error(&error)),
            None => Ok(self.salvage()?.into_tombstones()),
        }
    }

    /// Whether a broker has made a catalog here, whatever became of it.
    pub(super) fn is_expected(&self) -> bool {
        let mark = self.directory.join(BROKER_MARKER).metadata();
        mark.is_ok_and(|mark| mark.is_file() && mark.len() == 0)
    }

    pub(super) fn is_present(&self) -> bool {
        self.directory.join(FILE_NAME).exists()
    }

    /// Starts a new catalog with every row that can still be read.
    pub(super) fn salvage(&self) -> Result<Salvage, Error> {
        let name = if self.is_present() {
            FILE_NAME
        } else {
            SUCCESSOR_NAME
        };
        let copy = private_copy(&self.directory, name)?;
        Salvage::new(&copy.path().join(FILE_NAME), private_directory()?)
    }

    /// Moves the catalog to `quarantine`, and puts `new` in its place.
    pub(super) fn replace(&self, new: Salvage, quarantine: &Path) -> Result<(), Error> {
        let built = new.finish()?;
        let at = |name| self.directory.join(name);
        let unfinished = at(UNFINISHED_NAME);
        let built = built.path().join(FILE_NAME);
        // The copy takes its mode from the original.
        fs::set_permissions(&built, PermissionsExt::from_mode(0o600))
            .and_then(|()| fs::copy(&built, &unfinished))
            .map_err(file_error("write", &unfinished))?;
        sync(&unfinished)?;
        mark_directory(&self.directory)?;
        fs::create_dir_all(quarantine).map_err(file_error("create", quarantine))?;
        move_file(&unfinished, &at(SUCCESSOR_NAME))?;
        // The catalog is moved before its log, so that no broker can start on the catalog without
        // its log.
        let stamp = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_millis();
        for name in [FILE_NAME, LOG_NAME] {
            if at(name).exists() {
                move_file(&at(name), &quarantine.join(format!("{stamp}.{name}")))?;
            }
        }
        move_file(&at(SUCCESSOR_NAME), &at(FILE_NAME))
    }
}

fn unusable(problem: &str) -> String {
    format!("the catalog is unusable: {problem}")
}

/// Passes on any error that is not the catalog's own damage.
fn as_damage(error: Error) -> Result<Fault, Error> {
    let Error::Catalog { problem, .. } = error else {
        return Err(error);
    };
    let cost = "the users, permissions, policies, exchanges, bindings and queue arguments that SQLite cannot read, and that the log no longer holds; no message";
    Ok((unusable(&problem), Cost::Other(cost)))
}

impl Catalog {
    /// Looks for the damage that opening does not notice.
    fn check_integrity(&self) -> Result<(), Error> {
        let first = |query| {
            let answer = self
                .connection()
                .query_row(query, [], |row| row.get::<_, String>(0));
            answer.optional().map_err(|error| self.read_error(&error))
        };
        if let Some(problem) = first("PRAGMA integrity_check(1)")?.filter(|answer| answer != "ok") {
            return Err(self.unusable(problem));
        }
        if let Some(table) = first("PRAGMA foreign_key_check")? {
            return Err(self.unusable(format!("a row of {table} refers to one that is gone")));
        }
        Ok(())
    }

    /// Fails if the broker would refuse a row.
    fn usable_contents(&self, attachments: &[Attachment]) -> Result<Contents, Error> {
        let contents = self.contents_with(attachments)?;
        let refused = offline_format::refused_rows(&contents).next();
        refused.map_or(Ok(contents), |(error, _)| Err(self.unusable(error.reason)))
    }
}

/// A broker of version 0.1 does not lock the manifests, so another host sees only SQLite's lock.
fn check_unused(directory: &Path) -> Result<(), Error> {
    let lock = |file| fcntl_lock(file, FlockOperation::NonBlockingLockShared);
    match File::open(directory.join(FILE_NAME)).map(lock) {
        Ok(Err(Errno::AGAIN | Errno::ACCESS)) => {
            Err(mq_storage::Error::Locked(directory.to_owned()).into())
        }
        // Copying the file reports any failure to open it.
        _ => Ok(()),
    }
}

fn private_directory() -> Result<TempDir, Error> {
    let directory = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(0o700))
        .tempdir();
    directory.map_err(|cause| Error::system("create a temporary directory", cause))
}

/// A directory in which the file `name`, if there is one, is the catalog.
fn private_copy(directory: &Path, name: &str) -> Result<TempDir, Error> {
    let copy = private_directory()?;
    let log = (name == FILE_NAME).then_some((LOG_NAME, LOG_NAME));
    for (from, to) in [(name, FILE_NAME)].into_iter().chain(log) {
        let from = directory.join(from);
        // Not `fs::copy`, which would make the copy of a read-only file read-only.
        let copied = match File::open(&from) {
            Err(error) if error.kind() == ErrorKind::NotFound => break,
            opened => opened
                .and_then(|mut file| io::copy(&mut file, &mut File::create(copy.path().join(to))?)),
        };
        copied.map_err(file_error("make a temporary copy of", &from))?;
    }
    Ok(copy)
}

fn move_file(from: &Path, to: &Path) -> Result<(), Error> {
    fs::rename(from, to).map_err(file_error("move", from))?;
    [to, from]
        .into_iter()
        .filter_map(Path::parent)
        .try_for_each(sync)
}

fn sync(path: &Path) -> Result<(), Error> {
    File::open(path)
        .and_then(|file| file.sync_all())
        .map_err(file_error("sync", path))
}
