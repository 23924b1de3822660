//! `mqctl`'s administration and backup, against the real broker; a module per topic.
#![cfg(test)]

mod access;
mod backup;
mod backup_streams;
mod definitions;
mod failures;
mod incidents;
mod listing;
mod migrate;
mod relay;
mod tls;
