//! Wire formats of the mq message broker.
//!
//! The formats are stable. This Rust interface is not: it serves the broker and `mq-client`.

pub mod amqp;
pub mod native;
