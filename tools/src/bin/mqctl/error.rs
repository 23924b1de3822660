//! The ways in which a command can fail, worded for the person who ran it.

use std::io;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}{hint}", hint = hint(.0))]
    Client(#[from] mq_client::Error),
    #[error("cannot read {name}: {cause}")]
    Input { name: String, cause: io::Error },
    #[error("cannot write to standard output: {0}")]
    Output(io::Error),
    #[error("{0}")]
    Json(String),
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
    #[error("interrupted")]
    Interrupted,
}

fn hint(error: &mq_client::Error) -> &'static str {
    match error {
        mq_client::Error::Connect { .. } => "\nstart the broker, or name it with --url or MQ_URL",
        _ => "",
    }
}

impl From<mq_tools::record::BadRecord> for Error {
    fn from(bad: mq_tools::record::BadRecord) -> Self {
        Self::Json(bad.to_string())
    }
}
