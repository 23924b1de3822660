//! Runs the real `mq-broker` binary for end-to-end tests, and talks to it.
//!
//! Each test starts a [`Broker`] of its own, on a free port and a temporary directory. It speaks
//! through lapin with a [`Client`], or frame by frame with a [`RawClient`] where a library would
//! hide or refuse what the test is about. Whatever goes wrong here panics, and so fails the test.
//!
//! The binary is built on first use. Set `MQ_BROKER_BIN` to test another one.

mod binary;
mod broker;
mod client;
mod cluster;
mod deliveries;
pub mod differential;
mod disk;
mod fields;
pub mod operator;
mod process;
mod raw_client;
pub mod request;
mod restart;
mod waits;

pub use binary::{mq_bench, mq_broker, mq_fsck, mqctl, wall_clock_library};
pub use broker::Broker;
pub use client::{Client, NO_ACK, PERSISTENT, TRANSIENT};
pub use cluster::Cluster;
pub use deliveries::{next, numbers, summary, take};
pub use disk::bytes_under;
pub use fields::{Field, dead_letters_to, death_entries, deaths, header, persistent};
pub use process::{Process, Signal};
pub use raw_client::{RawClient, RawMessage};
pub use restart::across_restart;
pub use waits::{TIMEOUT, eventually, ok, soon};
