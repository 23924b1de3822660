//! The mq message broker, as a library. The `mq-broker` binary is a thin shell around [`Broker`].
//!
//! [`Embedded`] starts a broker for a test, and is a stable interface. All else serves that binary and
//! the tools, and may change in any release.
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
#[doc(hidden)]
pub mod amqp_client;
mod blocking;
mod bootstrap;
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
mod embedded;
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
mod shovel;
mod startup_file;
mod tls;
mod upstream;

pub use bootstrap::{Administrator, Bootstrap};
pub use config::{ClusterConfig, Config};
pub use embedded::Embedded;
pub use error::Error;
pub use limits::{Limits, size_within};
pub use listener::Protocol;
pub use login::OAuth;
pub use scrub::ScrubPace;
pub use server::Broker;
pub use tls::{ClientCertificates, LoginName, Tls, client_config};
