//! Why the broker could not start or had to stop, or a data directory could not be worked on.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Why the broker could not start or had to stop, or a data directory could not be worked on.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store could not be opened, or its disk has failed.
    #[error(transparent)]
    Storage(#[from] mq_storage::Error),

    /// Nothing in the directory was written by a broker or a store. It is untouched.
    #[error("{} is not a data directory of mq", .0.display())]
    NotOurs(PathBuf),

    /// A setting is wrong.
    #[error("{0}")]
    Config(String),

    /// The node cannot take part in its cluster.
    #[error("{0}")]
    Cluster(String),

    /// The catalog is missing or damaged, or does not belong to the store. It is untouched.
    #[error("cannot use the catalog {}: {problem}; run `mq-fsck repair {}`", path.display(), directory.display())]
    Catalog {
        /// The data directory.
        directory: PathBuf,
        /// The catalog's file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },

    /// The commit with this number changes the definitions in a way that this release does not know.
    #[error(
        "commit {0} of the log holds definitions in an unknown format; a newer release wrote it"
    )]
    UnknownChange(u64),

    /// A change to the catalog could not be stored.
    #[error("cannot write to the catalog {}: {cause}", path.display())]
    CatalogWrite {
        /// The catalog's file.
        path: PathBuf,
        /// What SQLite answered.
        cause: String,
    },

    /// The operating system refused something, such as a port.
    #[error("cannot {action}: {cause}")]
    System {
        /// What was tried.
        action: String,
        /// What the operating system answered.
        cause: Arc<io::Error>,
    },
}

impl Error {
    /// An [`Error::System`].
    pub fn system(action: impl ToString, cause: io::Error) -> Self {
        Self::System {
            action: action.to_string(),
            cause: Arc::new(cause),
        }
    }
}

pub(crate) fn file_error(action: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::system(format_args!("{action} {}", path.display()), cause)
}
