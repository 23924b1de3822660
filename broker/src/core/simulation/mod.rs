//! A deterministic simulator: the real core on the real store, both stepped by hand, in virtual time,
//! on a seeded disk that fills up and crashes.
//!
//! A failure prints its seed. With `MQ_SEED` set to it, the same test runs that seed alone.

mod audit;
mod churn;
mod client;
mod damage;
mod delivery_checks;
mod layout;
mod message;
mod model;
mod probe;
mod restart;
mod workload;
mod world;

use std::cell::RefCell;

use mq_storage::simulation::{EventCounts, explore};

use crate::core::step::REACHED_PATHS;
use world::World;

thread_local! {
    static TALLY: RefCell<EventCounts> = RefCell::default();
}

pub(crate) fn note(event: &'static str, subject: &'static str) {
    TALLY.with_borrow_mut(|tally| tally.note(event, subject));
}

/// Takes what has been noted, with the rare paths that the core has reached.
fn take_tally() -> EventCounts {
    for path in REACHED_PATHS.take() {
        note("reached", path);
    }
    TALLY.take()
}

fn crashes(seed: u64) -> EventCounts {
    let mut world = World::new(seed);
    world.mix.has_churn = true;
    for _ in 0..8 {
        world.work();
        world.crash();
        if world.random.u8(..3) == 0 {
            world.audit();
        }
    }
    world.work();
    world.audit();
    world.drain();
    take_tally()
}

const REACHED: &[(&str, &[&str])] = &[
    ("crash", &["kill", "power cut", "in I/O", "in recovery"]),
    ("started", &["with unreleased changes"]),
    ("undone", &["change"]),
    (
        "reached",
        &[
            "sort",
            "merge",
            "slice",
            "blocked",
            "parked",
            "slow deletion",
            "catalog lag",
            "schedule read",
            "stale deadlines",
            "unstored wait",
            "paging",
            "look-up",
            "false match",
        ],
    ),
    (
        "delivered",
        &[
            "at once",
            "delayed",
            "held by the exchange",
            "retried",
            "dead",
        ],
    ),
    ("died", &["expired", "rejected", "maxlen", "delivery_limit"]),
    (
        "publish",
        &["duplicate", "resent after its window", "refused", "blocked"],
    ),
    (
        "did",
        &[
            "commit",
            "purge",
            "redrive",
            "audit",
            "clean stop",
            "new core",
            "delete",
            "policy",
        ],
    ),
];

#[test]
fn the_core_keeps_its_promises_through_crashes() {
    explore(crashes, ("crash", 500), REACHED);
}

#[test]
#[ignore = "takes minutes"]
fn the_core_keeps_its_promises_through_20_000_crashes() {
    explore(crashes, ("crash", 20_000), REACHED);
}

#[test]
fn a_seed_always_takes_the_same_course() {
    assert_eq!(crashes(3), crashes(3));
}
