//! The mq message broker, as a library. The `mq-broker` binary is a thin shell around [`Broker`].
//!
//! It serves that binary, the tools and the tests. Its interface may change in any release.
//!
//! ```no_run
//! use mq_broker::{Broker, Config, Protocol};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let listeners = vec![(Protocol::Amqp, "127.0.0.1:5672".parse()?)];
//! let config = Config { listeners, ..Config::default() };
//! Broker::open(&config)?.run(async { _ = tokio::signal::ctrl_c().await }).await?;
//! # Ok(())
//! # }
//! ```

mod acceptor;
mod alarms;
mod amqp;
mod blocking;
mod catalog;
mod clock;
mod cluster;
pub mod command_line;
mod config;
mod connection_task;
mod core;
mod data_directory;
mod definitions;
mod driver;
mod error;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod history;
mod http;
mod limits;
mod listener;
mod login;
mod member;
mod native;
pub mod offline;
mod scrub;
mod server;
mod tls;
mod upstream;

pub use config::{Administrator, ClusterConfig, Config};
pub use error::Error;
pub use limits::{Limits, size_within};
pub use listener::Protocol;
pub use scrub::ScrubPace;
pub use server::Broker;
pub use tls::Tls;
