//! Scripted faults, each with what must follow from it. The times are virtual.

use std::time::Duration;

use super::ledger::body_of;
use super::world::World;
use super::{FOUNDERS, simulate};

/// Runs a scenario with a few seeds. It gets a whole cluster, and the leader before the two followers.
pub(super) fn scenario(script: impl AsyncFn(&mut World, [usize; FOUNDERS])) {
    for seed in 0..3 {
        println!("seed {seed}");
        simulate(async {
            let mut world = World::new(seed, None).await;
            world.run_for(300).await;
            let leader = world.leader().unwrap();
            script(&mut world, [0, 1, 2].map(|step| (leader + step) % FOUNDERS)).await;
            world.audit().await;
        });
    }
}

impl World {
    async fn assert_nothing_is_confirmed_for(&mut self, millis: u64) {
        self.run_for(50).await;
        let confirmed = self.ledger.confirmed.len();
        self.run_for(millis).await;
        assert_eq!(self.ledger.confirmed.len(), confirmed);
    }

    async fn await_blocked(&mut self, leader: usize, is_blocked: bool) {
        self.run_until("the publishers know whether they are blocked", |world| {
            let core = world.process(leader).core.as_ref();
            core.is_some_and(|core| core.is_blocked == is_blocked)
        })
        .await;
    }

    async fn await_leader_other_than(&mut self, old: usize) -> Duration {
        self.run_until("another node leads", |world| {
            world.leader().is_some_and(|new| new != old)
        })
        .await
    }
}

#[test]
fn a_killed_or_stopped_leader_is_replaced_without_a_timeout() {
    scenario(async |world, [leader, ..]| {
        world.nodes[leader].kill(false);
        assert!(world.await_leader_other_than(leader).await < Duration::from_millis(200));
        world.heal().await;
        let leader = world.leader().unwrap();
        world.stop(leader).await;
        assert!(world.await_leader_other_than(leader).await < Duration::from_millis(100));
    });
}

#[test]
fn no_fault_of_one_follower_costs_an_election() {
    scenario(async |world, [leader, follower, _]| {
        let terms = world.leaders.len();
        world.isolate(follower);
        world.run_for(3000).await;
        world.heal().await;
        world.drop_packets(&[(leader, follower), (follower, leader)]);
        world.run_for(3000).await;
        world.heal().await;
        world.nodes[follower].disk_hangs = true;
        world.run_for(4000).await;
        world.await_confirm().await;
        world.wipe(follower);
        world.heal().await;
        assert_eq!(world.leaders.len(), terms);
    });
}

#[test]
fn a_deposed_leader_confirms_nothing_that_is_overwritten() {
    scenario(async |world, [leader, ..]| {
        world.isolate(leader);
        world.assert_nothing_is_confirmed_for(500).await;
        let bounds = world.process(leader).cluster.local.log.bounds();
        assert!(bounds.last.index > bounds.applied.index);
        assert!(world.await_leader_other_than(leader).await < Duration::from_secs(2));
        world.await_confirm().await;
    });
}

#[test]
fn a_power_cut_after_an_acknowledgement_loses_nothing_while_another_node_is_away() {
    scenario(async |world, [leader, follower, away]| {
        world.isolate(away);
        world.await_confirm().await;
        world.nodes[follower].kill(true);
        world.nodes[leader].kill(true);
        world.network.lock().drops = Default::default();
        world.start(follower);
        world.run_for(2000).await;
        assert_ne!(world.leader(), Some(away));
    });
}

#[test]
fn a_node_that_may_have_lost_its_last_entries_waits_for_the_one_that_has_them() {
    scenario(async |world, [leader, follower, lagging]| {
        world.isolate(lagging);
        world.await_confirm().await;
        let identity = &world.process(follower).cluster.local.identity;
        identity
            .update(|identity| identity.may_lack_entries = true)
            .unwrap();
        world.nodes[leader].kill(false);
        world.run_for(0).await;
        world.network.lock().drops = Default::default();
        world.assert_nothing_is_confirmed_for(4000).await;
        assert!(
            world
                .process(follower)
                .cluster
                .outage()
                .contains("may have lost its last entries")
        );
    });
}

#[test]
fn a_leader_whose_disk_hangs_hands_over() {
    scenario(async |world, [leader, ..]| {
        world.nodes[leader].disk_hangs = true;
        assert!(world.await_leader_other_than(leader).await < Duration::from_secs(5));
        world.await_confirm().await;
    });
}

#[test]
fn a_leader_whose_clock_is_wrong_hands_over() {
    scenario(async |world, [leader, ..]| {
        world.network.lock().skew_ms[leader] = 10_000;
        assert!(world.await_leader_other_than(leader).await < Duration::from_secs(2));
    });
}

#[test]
fn one_full_disk_costs_a_handover_and_two_block_the_publishers() {
    scenario(async |world, [leader, ..]| {
        world.fill_disk(leader);
        world.await_leader_other_than(leader).await;
        world.await_confirm().await;
        let successor = world.leader().unwrap();
        world.fill_disk(FOUNDERS - leader - successor);
        world.await_blocked(successor, true).await;
    });
}

#[test]
fn a_publisher_that_only_waits_for_its_confirms_learns_that_a_majority_is_full() {
    scenario(async |world, [leader, followers @ ..]| {
        // Its confirms are outstanding before any follower reports that its disk is full.
        followers
            .into_iter()
            .for_each(|node| world.nodes[node].disk_hangs = true);
        world.run_for(1000).await;
        for node in followers {
            world.fill_disk(node);
            // The simulator holds up the node's own measurement together with its disk.
            world.process(node).cluster.local.log.room_bytes(u64::MAX);
        }
        world.await_blocked(leader, true).await;
        followers
            .into_iter()
            .for_each(|node| world.nodes[node].free_disk());
        world.await_blocked(leader, false).await;
    });
}

#[test]
fn different_damage_on_every_node_loses_nothing() {
    scenario(async |world, nodes| {
        world.run_for(500).await;
        for node in nodes {
            let store = world.process(node).replica.store.clone();
            world.nodes[node].rig.catch_up(&store).unwrap();
            store.checkpoint().unwrap();
            // Each node keeps one of the first three messages intact.
            for number in (0..FOUNDERS).filter(|number| *number != node) {
                assert!(world.nodes[node].rig.damage(&body_of((0, number as u32))));
            }
        }
    });
}

#[test]
fn a_snapshot_survives_the_end_of_either_side() {
    scenario(async |world, [leader, follower, _]| {
        world.run_for(2000).await;
        world.network.lock().max_delay_ms = 20;
        world.wipe(follower);
        for victim in [follower, leader] {
            world.start(follower);
            let is_learner = |world: &World| {
                world.process(leader).cluster.local.members().nodes.len() > FOUNDERS
            };
            world.run_until("it is a learner", is_learner).await;
            world.run_for(250).await;
            world.nodes[victim].kill(true);
        }
    });
}

#[test]
fn a_record_that_no_node_has_keeps_no_majority_from_forming() {
    scenario(async |world, [leader, wiped, lagging]| {
        world.nodes[lagging].kill(false);
        let lost = (0, world.ledger.sent[0]);
        let log = world.process(leader).cluster.local.log.clone();
        world
            .run_until("it is confirmed", |world| {
                world.ledger.confirmed.contains(&lost)
            })
            .await;
        let entry = log.bounds().last.index;
        world
            .run_until("the log has moved on", |_| {
                log.bounds().purged.index > entry
            })
            .await;
        assert!(world.nodes[leader].rig.damage(&body_of(lost)));
        world.ledger.lost = Some(lost);
        world.wipe(wiped);
    });
}
