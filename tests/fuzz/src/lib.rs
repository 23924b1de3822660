//! The fuzz targets. Each takes any bytes, and panics only if the code under test is at fault.

mod allocation;
mod amqp;
mod cluster;
mod connection;
mod input;
mod native;
#[cfg(test)]
mod replay;
mod store;

use std::cell::RefCell;

use mq_storage::simulation::EventCounts;

pub use amqp::amqp;
pub use cluster::cluster;
pub use connection::{connection, records};
pub use native::native;
pub use store::{batch, manifest, segment, snapshot, wal};

thread_local! {
    static TALLY: RefCell<EventCounts> = RefCell::default();
}

/// Marks a place that inputs have to reach, for the tests to prove that they do.
fn reached(place: &'static str) {
    if cfg!(test) {
        TALLY.with_borrow_mut(|tally| tally.note("reached", place));
    }
}
