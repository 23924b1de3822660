//! A deterministic simulator: the real engine without its threads, on a seeded disk that crashes.
//!
//! A failure prints its seed. With `MQ_SEED` set to that seed, the same test runs only that seed.
//!
//! This module needs the `simulation` feature. It serves the tests of programs that are built on
//! the store, and is not part of the stable interface.
#![cfg_attr(not(test), allow(dead_code))]

#[cfg(test)]
mod crashes;
#[cfg(test)]
mod damage;
mod disk;
#[cfg(test)]
mod driver;
#[cfg(test)]
mod fault_scenarios;
#[cfg(test)]
mod format_1;
#[cfg(test)]
mod inspection;
mod media;
#[cfg(test)]
mod model;
#[cfg(test)]
mod mutation;
#[cfg(test)]
mod oracle;
#[cfg(test)]
mod repairs;
#[cfg(test)]
mod replica;
mod rig;
#[cfg(test)]
mod workload;

use std::collections::BTreeMap;

pub use rig::{Rig, pick};

/// Counts how often each event happened to each subject, to show what a simulation has covered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EventCounts(BTreeMap<(&'static str, &'static str), u64>);

impl EventCounts {
    /// Counts one occurrence.
    pub fn note(&mut self, event: &'static str, subject: &'static str) {
        *self.0.entry((event, subject)).or_default() += 1;
    }

    /// Whether the event has happened to the subject.
    pub fn has(&self, event: &'static str, subject: &'static str) -> bool {
        self.0.contains_key(&(event, subject))
    }

    fn add(&mut self, other: &Self) {
        for (&key, count) in &other.0 {
            *self.0.entry(key).or_default() += count;
        }
    }

    fn total(&self, event: &str) -> u64 {
        let matching = self.0.iter().filter(|(key, _)| key.0 == event);
        matching.map(|(_, count)| count).sum()
    }

    /// Asserts that every expected event happened. A simulation proves nothing about a case that it
    /// never covers.
    fn assert_covered(&self, expected: &[(&'static str, &[&'static str])]) {
        let missed: Vec<_> = expected
            .iter()
            .flat_map(|&(event, subjects)| subjects.iter().map(move |&subject| (event, subject)))
            .filter(|&(event, subject)| !self.has(event, subject))
            .collect();
        assert!(missed.is_empty(), "never reached: {missed:?}");
    }
}

/// Prints the seed if it is dropped during a panic.
struct SeedReporter(u64);

impl Drop for SeedReporter {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("replay this failure with MQ_SEED={}", self.0);
        }
    }
}

/// Runs `scenario` with seeds from 0 until `event` has happened `times` times. Then asserts that
/// every `expected` event has happened to each of its subjects.
pub fn explore(
    scenario: impl Fn(u64) -> EventCounts,
    (event, times): (&str, u64),
    expected: &[(&'static str, &[&'static str])],
) {
    let run = |seed| {
        let _reporter = SeedReporter(seed);
        scenario(seed)
    };
    if let Ok(seed) = std::env::var("MQ_SEED") {
        run(seed.parse().expect("MQ_SEED is a number"));
        return;
    }
    let mut events = EventCounts::default();
    let mut seeds = 0;
    while events.total(event) < times {
        events.add(&run(seeds));
        seeds += 1;
    }
    for ((event, subject), count) in &events.0 {
        println!("{count:>9} {event}: {subject}");
    }
    println!("{:>9} {event}, in {seeds} seeds", events.total(event));
    events.assert_covered(expected);
}
