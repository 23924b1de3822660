//! A seeded simulator of three to five nodes: the real core, store and Raft, on simulated disks and a simulated
//! network, in virtual time.
//!
//! A failure prints its seed. With `MQ_SEED` set to it, the same test runs that seed alone. The seed
//! fixes the settings, the faults and the pauses between them. It does not fix Raft's election
//! timeouts, or the order in which tokio wakes the receivers of one channel. So a failure that depends on
//! timing may take a few runs to come back. `MQ_LOG=debug` adds the log of all nodes, and of Raft.

mod breaks;
mod clients;
mod faults;
mod ledger;
mod network;
mod node;
mod operations;
mod scenarios;
mod world;

use std::cell::RefCell;
use std::panic::catch_unwind;

use mq_storage::simulation::{EventCounts, explore};

use breaks::Break;
use faults::FAULTS;
use world::World;

const NODES: usize = 5;
const NAMES: [&str; NODES] = ["a", "b", "c", "d", "e"];
/// The first nodes found the cluster, and it never has fewer members.
const FOUNDERS: usize = 3;

thread_local! {
    static TALLY: RefCell<EventCounts> = RefCell::default();
}

fn note(event: &'static str, subject: &'static str) {
    TALLY.with_borrow_mut(|tally| tally.note(event, subject));
}

fn simulate(run: impl Future<Output = ()>) -> EventCounts {
    let level = std::env::var("MQ_LOG")
        .ok()
        .and_then(|level| level.parse::<tracing::Level>().ok());
    let _log = level.map(|level| {
        let log = tracing_subscriber::fmt()
            .with_max_level(level)
            .without_time()
            .with_test_writer();
        tracing::subscriber::set_default(log.finish())
    });
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build();
    runtime.unwrap().block_on(run);
    TALLY.take()
}

fn faults(seed: u64, broken: Option<Break>) -> EventCounts {
    simulate(async {
        let mut world = World::new(seed, broken).await;
        world.run_faults(fastrand::Rng::with_seed(!seed), 25).await;
        world.audit().await;
    })
}

const REACHED: &[(&str, &[&str])] = &[
    ("fault", &FAULTS),
    ("delivered", &["again"]),
    ("carried out", &["add", "remove", "transfer"]),
];

#[test]
fn the_cluster_keeps_its_promises_through_faults() {
    explore(|seed| faults(seed, None), ("fault", 250), REACHED);
}

#[test]
#[ignore = "takes minutes"]
fn the_cluster_keeps_its_promises_through_20_000_faults() {
    explore(|seed| faults(seed, None), ("fault", 20_000), REACHED);
}

#[test]
fn the_simulator_catches_each_deliberate_break() {
    for broken in [
        Break::ConfirmOnLocalSync,
        Break::ForgetVote,
        Break::ReplayUncommitted,
        Break::AcceptDeposedBatch,
    ] {
        let is_caught = |seed| catch_unwind(|| faults(seed, Some(broken))).is_err();
        assert!((0..12).any(is_caught), "{broken:?} went unnoticed");
    }
}
