//! The ways in which a command can fail, worded for the person who ran it.

use std::io;
use std::path::{Path, PathBuf};

use ureq::http::StatusCode;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}{hint}", hint = hint(.0))]
    Client(#[from] mq_client::Error),
    #[error("cannot read {name}: {cause}")]
    Input { name: String, cause: io::Error },
    #[error("cannot write to standard output: {0}")]
    Output(io::Error),
    #[error(transparent)]
    Record(#[from] mq_tools::record::BadRecord),
    #[error("no queue is named {0:?}; create it with: mqctl declare queue {0:?}")]
    NoQueue(String),
    #[error(
        "exchange {exchange:?} has no binding that matches {key:?}; \
         add one with: mqctl bind {exchange:?} QUEUE {key:?}"
    )]
    NoBinding { exchange: String, key: String },
    #[error("{place}: {cause}\n{stored} of the {sent} messages sent are known to be stored")]
    Publish {
        place: String,
        cause: Box<Error>,
        stored: u64,
        sent: u64,
    },
    #[error("the message would reach no queue")]
    Unroutable,
    #[error("interrupted")]
    Interrupted,
    #[error("{0}")]
    Usage(&'static str),
    #[error("cannot {action} {}: {cause}", path.display())]
    File {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error("cannot use the API at {url}: {cause}")]
    Api { url: String, cause: String },
    #[error("{reason} ({status})")]
    Refused { status: StatusCode, reason: String },
    #[error("the broker is not healthy: {0}")]
    Unhealthy(String),
    #[error("node {0} has stopped answering; it stays a learner until it is back or removed")]
    NodeLost(String),
    #[error("user {0:?} exists; change it with: mqctl set user {0:?}")]
    UserExists(String),
    #[error("{0}")]
    Migration(String),
    #[error("nothing was saved, because the backup did not arrive whole: {0}")]
    BrokenBackup(String),
}

impl Error {
    pub(crate) fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File {
            action,
            path: path.to_owned(),
            cause,
        }
    }
}

fn hint(error: &mq_client::Error) -> &'static str {
    match error {
        mq_client::Error::Connect { .. } => "\nstart the broker, or name it with --url or MQ_URL",
        _ => "",
    }
}
