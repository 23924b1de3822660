//! Opens the data directory, and keeps it private.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use mq_storage::Store;

use crate::catalog::{Catalog, LOG_NAME};
use crate::driver::Node;
use crate::{Config, Error};

const OTHERS_BITS: u32 = 0o077;
const STICKY_BIT: u32 = 0o1000;

/// The catalog is verified first, so that a directory with an unusable catalog stays untouched.
pub(crate) fn open(config: &Config) -> Result<Arc<Node>, Error> {
    let directory = Store::lock(&config.data_dir, config.storage.clone())?;
    let catalog = Catalog::open(directory.path(), directory.holds_store()?)?;
    // The store makes its own files private. SQLite gives a log that it creates later the mode of
    // its database.
    let log = directory.path().join(LOG_NAME);
    for path in [directory.path(), catalog.path(), &log] {
        if let Err(error) = make_private(path)
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!(?path, %error, "cannot make this private to its owner");
        }
    }
    let administrator = config.administrator.clone();
    Node::new(directory.open()?, catalog, config.limits, administrator)
}

fn make_private(path: &Path) -> io::Result<()> {
    match fs::metadata(path)?.permissions().mode() {
        mode if mode & OTHERS_BITS == 0 => Ok(()),
        mode if mode & STICKY_BIT != 0 => Err(io::Error::other("other programs share it")),
        mode => fs::set_permissions(path, PermissionsExt::from_mode(mode & !OTHERS_BITS)),
    }
}
