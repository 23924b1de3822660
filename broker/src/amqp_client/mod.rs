//! The client's side of AMQP 0-9-1, frame by frame, for shovels and `mq-bench`.

mod login;
mod uri;
mod wire;

pub use login::{Login, Terms};
pub(crate) use uri::Uri;
pub use wire::{Wire, check_open};

/// The one channel that a login opens.
pub const CHANNEL: u16 = 1;

/// Why a connection is of no further use.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The socket has failed, or the broker has hung up.
    #[error("the connection to the broker was lost: {0}")]
    Lost(#[from] std::io::Error),
    /// The broker has closed the connection or the channel.
    #[error("the broker refused: {reason} (code {code})")]
    Refused {
        /// AMQP's reply code.
        code: u16,
        /// The broker's words.
        reason: String,
    },
    /// The broker has done this, which ends the client's work.
    #[error("the broker {0}")]
    Unexpected(&'static str),
    /// The broker does not speak the protocol.
    #[error("the answer is not valid AMQP 0-9-1: {0}")]
    Malformed(#[from] mq_proto::amqp::Error),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;
