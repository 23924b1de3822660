//! Runs the real broker under mixed work on both protocols, cuts its clients off and kills it at
//! random, and accounts for every message.
//!
//! `MQ_SEED` fixes what each client chooses, but not how the clients interleave, so a failure may
//! take several runs to reproduce. The long run also prints the broker's resource use, as Linux
//! reports it:
//!
//! ```sh
//! MQ_CHAOS_SECONDS=1200 cargo test --workspace --test chaos -- --ignored --nocapture
//! ```
#![cfg(test)]

mod amqp;
mod churner;
mod consumer;
mod ending;
mod events;
mod faults;
mod message;
mod model;
mod native;
mod operations;
mod order;
mod proxy;
mod publisher;
mod subject;
mod topology;
mod transport;
mod usage;
mod worker;
mod world;

use std::time::Duration;

use fastrand::Rng;

use faults::Plan;
use subject::Subject;
use world::World;

fn number_from(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    Some(text.parse().expect(variable))
}

/// Two runs at once would starve each other.
static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

async fn run(plan: Plan, is_cluster: bool) {
    let _turn = ONE_AT_A_TIME.lock().await;
    let seed = number_from("MQ_SEED").unwrap_or_else(|| fastrand::u64(..));
    // The test runner shows this if the test fails.
    println!("MQ_SEED={seed}");
    let mut rng = Rng::with_seed(seed);
    let subject = Subject::start(is_cluster).await;
    topology::declare(&subject.channel().await).await;
    let world = World::new(subject.addresses(), plan.longest_session);
    let subject = faults::run(subject, &world, &plan, &mut rng).await;
    ending::wind_up(subject, &world, &plan, &mut rng).await;
    world.events.print();
}

fn short_plan() -> Plan {
    Plan {
        length: Duration::from_secs(8),
        lifetime_ms: 300..2000,
        quiet_periods: Vec::new(),
        longest_session: Duration::from_secs(2),
        report_every: None,
    }
}

#[tokio::test]
async fn every_message_is_accounted_for_while_clients_and_the_broker_are_killed() {
    run(short_plan(), false).await;
}

#[tokio::test]
async fn every_message_is_accounted_for_while_clients_and_the_nodes_of_a_cluster_are_killed() {
    run(short_plan(), true).await;
}

#[tokio::test]
#[ignore = "takes MQ_CHAOS_SECONDS, or 20 minutes"]
async fn every_message_is_accounted_for_through_a_long_run_with_calm_stretches() {
    let length = Duration::from_secs(number_from("MQ_CHAOS_SECONDS").unwrap_or(1200));
    let part = |percent: u32| length * percent / 100;
    run(
        Plan {
            length,
            lifetime_ms: 100..6000,
            quiet_periods: vec![part(15)..part(50), part(65)..Duration::MAX],
            longest_session: Duration::from_secs(30),
            report_every: Some(length / 40),
        },
        number_from("MQ_CHAOS_NODES") == Some(3),
    )
    .await;
}
