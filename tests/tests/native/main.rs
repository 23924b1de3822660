//! The native protocol, its client and `mqctl`, against the real broker; a module per topic.
//!
//! Where a test compares bodies as one line, a `*` marks a redelivered message.
#![cfg(test)]

mod arguments;
mod bad_frames;
mod calls;
mod crossing;
mod exchange_bindings;
mod keys;
mod mechanisms;
mod mqctl;
mod pulls;
mod recovery;
mod requests;
mod scenarios;
mod tls;
mod transactions;
mod vhosts;
mod wire;
