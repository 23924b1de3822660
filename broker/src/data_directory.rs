//! Opens the data directory and keeps it private, and sets a replica's data aside.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use mq_storage::Store;

use crate::catalog::{Catalog, LOG_NAME};
use crate::driver::Node;
use crate::error::file_error;
use crate::{Config, Error, cluster};

const OTHERS_BITS: u32 = 0o077;
const STICKY_BIT: u32 = 0o1000;

const SET_ASIDE: &str = "set-aside";
/// What the names of the broker's and the store's own files start with, up to a dot.
const OWN_NAMES: [&str; 10] = [
    "manifest",
    "vote",
    "catalog",
    "wal",
    "queues",
    "scratch",
    "quarantine",
    "reserve",
    "stopped",
    "broker",
];

/// The catalog is verified first, so that a directory with an unusable catalog stays untouched.
pub(crate) fn open(config: &Config, login_key: [u8; 16]) -> Result<Arc<Node>, Error> {
    let directory = Store::lock(&config.data_dir, config.storage.clone())?;
    let catalog = Catalog::open(directory.path(), directory.holds_store()?)?;
    // The store makes its own files private. SQLite gives a log that it creates later the mode of
    // its database.
    let log = directory.path().join(LOG_NAME);
    for path in [directory.path(), catalog.path(), &log] {
        if let Err(error) = make_private(path)
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!(path = %path.display(), %error, "cannot make this private to its owner");
        }
    }
    let path = std::path::absolute(directory.path()).unwrap_or_default();
    tracing::info!(version = env!("CARGO_PKG_VERSION"), directory = %path.display(), "starting");
    Node::new(directory.open()?, catalog, config, login_key)
}

/// Lets a directory start alone again, if it was started with peers and has joined no cluster.
pub(crate) fn detach_if_unclustered(config: &Config) -> Result<(), Error> {
    let mut options = config.storage.clone();
    options.replicated = true;
    let directory = Store::lock(&config.data_dir, options)?;
    match directory.vote()? {
        Some(vote) if cluster::is_unclustered(&vote)? => Ok(directory.open()?.log()?.detach()?),
        _ => Ok(()),
    }
}

fn make_private(path: &Path) -> io::Result<()> {
    match fs::metadata(path)?.permissions().mode() {
        mode if mode & OTHERS_BITS == 0 => Ok(()),
        mode if mode & STICKY_BIT != 0 => Err(io::Error::other("other programs share it")),
        mode => fs::set_permissions(path, PermissionsExt::from_mode(mode & !OTHERS_BITS)),
    }
}

/// Whether the directory has been a cluster's, so that other nodes have its data too.
pub(crate) fn is_replica(directory: &Path) -> bool {
    ["vote.0", "vote.1", SET_ASIDE]
        .iter()
        .any(|name| directory.join(name).exists())
}

pub(crate) fn has_set_aside(directory: &Path) -> bool {
    directory.join(SET_ASIDE).exists()
}

/// Moves the data into a new subdirectory, and returns that. What a crash leaves behind does not open,
/// and is set aside by the next start.
pub(crate) fn set_aside(config: &Config) -> Result<PathBuf, Error> {
    let directory = &config.data_dir;
    let _lock = Store::lock(directory, config.storage.clone())?;
    let numbered = (1..).map(|number: u64| directory.join(SET_ASIDE).join(number.to_string()));
    let target = numbered
        .into_iter()
        .find(|path| !path.exists())
        .expect("some number is free");
    let move_all = || {
        fs::create_dir_all(&target)?;
        fs::File::open(directory)?.sync_all()?;
        for entry in fs::read_dir(directory)? {
            let name = entry?.file_name();
            if OWN_NAMES.contains(&name.to_string_lossy().split('.').next().unwrap_or_default()) {
                fs::rename(directory.join(&name), target.join(&name))?;
            }
        }
        fs::File::open(directory)?.sync_all()
    };
    move_all().map_err(file_error("set aside the data in", directory))?;
    Ok(target)
}

/// Deletes the segments that were set aside, if the disk could not hold as many again.
pub(crate) fn make_room(store: &Store) {
    let list = |path: &Path| fs::read_dir(path).into_iter().flatten().flatten();
    let copies = list(&store.path().join(SET_ASIDE)).map(|copy| copy.path().join("queues"));
    for segments in copies {
        let bytes: u64 = list(&segments)
            .filter_map(|file| Some(file.metadata().ok()?.len()))
            .sum();
        if store.disk_free_bytes().is_ok_and(|free| free < 2 * bytes) {
            remove(&segments);
        }
    }
}

pub(crate) fn remove_set_aside(directory: &Path) {
    remove(&directory.join(SET_ASIDE));
}

fn remove(path: &Path) {
    match fs::remove_dir_all(path) {
        Ok(()) => tracing::info!(path = %path.display(), "deleted data that was set aside"),
        Err(error) => {
            tracing::warn!(path = %path.display(), %error, "cannot delete data that was set aside")
        }
    }
}
