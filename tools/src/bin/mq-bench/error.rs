//! The ways in which a run can fail, and the exit status of each.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use humantime::format_duration;

use crate::verify::Faults;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    Usage(String),
    #[error("cannot connect to {address}: {cause}")]
    Connect { address: String, cause: Box<Error> },
    #[error(transparent)]
    Amqp(#[from] mq_broker::amqp_client::Error),
    #[error("the broker {0}")]
    Unexpected(String),

    #[error("the broker did not answer for {} (see --timeout)", format_duration(*.0))]
    Silent(Duration),
    #[error(transparent)]
    Native(#[from] mq_client::Error),
    #[error(transparent)]
    Socket(io::Error),
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("cannot {action}: {cause}")]
    System {
        action: &'static str,
        cause: io::Error,
    },
    #[error("the queues and exchange named {name}* may be left on the broker: {cause}")]
    LeftBehind { name: String, cause: Box<Error> },
    #[error("verification failed: {0}")]
    Faulty(Faults),
    #[error("interrupted")]
    Interrupted,
}

impl From<mq_proto::amqp::Error> for Error {
    fn from(error: mq_proto::amqp::Error) -> Self {
        Self::Amqp(error.into())
    }
}

impl Error {
    pub(crate) fn system<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> Self {
        move |cause| Self::System {
            action,
            cause: cause.into(),
        }
    }

    pub(crate) fn file<E: Into<io::Error>>(path: impl Into<PathBuf>) -> impl FnOnce(E) -> Self {
        move |cause| Self::File {
            path: path.into(),
            cause: cause.into(),
        }
    }

    pub(crate) fn exit_status(&self) -> i32 {
        match self {
            Self::Usage(_) => 2,
            Self::Faulty(_) => 3,
            Self::Interrupted => 130,
            _ => 1,
        }
    }
}

/// Gives up on `work` if the broker keeps it waiting for longer than `timeout`.
pub(crate) async fn within<T, E: Into<Error>>(
    timeout: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    let outcome = tokio::time::timeout(timeout, work).await;
    outcome
        .map_err(|_| Error::Silent(timeout))?
        .map_err(Into::into)
}
