//! What an operator sets up and relies on: settings, TLS, limits, and the end of connections.
#![cfg(test)]

mod catalog;
mod certificates;
mod clock;
mod containers;
mod endings;
mod fixture;
mod limits;
mod log;
mod memory;
mod programs;
mod settings;
mod signals;
mod tls;
