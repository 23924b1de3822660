//! Data that a release has stored opens, whole, in every later one.
//!
//! Each directory in `data` was left by a killed broker, and must never be changed. `write` shows how
//! they were made, and is the start of the directory for a later version.
#![cfg(test)]

mod fixture;
mod read;
mod write;
