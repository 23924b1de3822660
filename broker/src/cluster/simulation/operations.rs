//! An operator's orders and upgrades, and what must follow from them.

use std::time::Duration;

use super::clients::USER;
use super::scenarios::scenario;
use super::world::World;
use super::{FOUNDERS, NAMES, NODES, note};
use crate::cluster::wire::{Order, Versions};
use crate::cluster::{Action, OrderError, orders};

impl World {
    pub(super) fn has_orders(&self) -> bool {
        self.processes()
            .any(|(_, process)| !process.orders.is_empty())
    }

    /// Gives `node` a random order, which later faults may hit. Returns false if none applies now.
    pub(super) fn operate(&mut self, kind: &str, node: usize) -> bool {
        let members = self.members();
        if members.is_empty() || self.has_orders() {
            return false;
        }
        let member = members[self.random.usize(..members.len())];
        let outsider = (0..NODES).find(|node| !members.contains(node));
        match (kind, outsider) {
            ("add", Some(new)) => {
                // A node that was removed comes back empty, or with its old data.
                if new < self.in_use && self.is_whole() && self.random.bool() {
                    self.wipe(new);
                }
                self.set_up(new);
                self.give(node, Action::Add, new);
            }
            ("remove", _) if members.len() > FOUNDERS && self.is_whole() => {
                self.give(node, Action::Remove, member)
            }
            ("transfer", _) => self.give(node, Action::Transfer, member),
            _ => return false,
        }
        true
    }

    fn set_up(&mut self, node: usize) {
        self.in_use = self.in_use.max(node + 1);
        self.start(node);
    }

    fn give(&mut self, taker: usize, action: Action, subject: usize) {
        let order = Order {
            action: action.into(),
            name: NAMES[subject].into(),
            address: subject.to_string(),
            user: USER.into(),
            ..Order::default()
        };
        let process = self.nodes[taker].process.as_mut().expect("the node runs");
        let cluster = process.cluster.clone();
        process.orders.spawn(async move {
            orders::give(&cluster.local, &cluster.supervisor, order).await?;
            note(
                "carried out",
                match action {
                    Action::Add => "add",
                    Action::Remove => "remove",
                    Action::Transfer => "transfer",
                },
            );
            Ok(())
        });
    }

    async fn order(
        &mut self,
        taker: usize,
        action: Action,
        subject: usize,
    ) -> Result<(), OrderError> {
        self.give(taker, action, subject);
        self.run_until("the order has ended", |world| !world.has_orders())
            .await;
        self.last_outcome.take().unwrap()
    }

    async fn assert_refused(&mut self, taker: usize, action: Action, subject: usize, reason: &str) {
        match self.order(taker, action, subject).await {
            Err(OrderError::Refused(given)) if given.contains(reason) => {}
            other => panic!("{other:?} is no refusal for {reason:?}"),
        }
    }

    async fn add(&mut self, taker: usize, node: usize) {
        self.set_up(node);
        self.order(taker, Action::Add, node).await.unwrap();
        self.heal().await;
    }

    async fn upgrade(&mut self, node: usize, oldest: u32, newest: u32) {
        self.stop(node).await;
        self.network.lock().versions[node] = Versions { oldest, newest };
        self.heal().await;
        self.run_for(500).await;
    }

    fn version(&self, node: usize) -> u32 {
        self.process(node).cluster.report().protocol_version
    }
}

#[test]
fn five_nodes_tolerate_two_failures_and_outlive_their_founders() {
    scenario(async |world, [leader, first, second]| {
        world.add(first, 3).await;
        world.add(second, 4).await;
        assert_eq!(world.leaders.len(), 1);
        world.nodes[leader].kill(true);
        world.nodes[first].kill(true);
        world.await_confirm().await;
        for founder in [leader, first, second] {
            world.order(3, Action::Remove, founder).await.unwrap();
        }
        world.heal().await;
        assert_eq!(world.members(), [3, 4]);
    });
}

#[test]
fn a_removed_leader_hands_over_and_disturbs_nobody() {
    scenario(async |world, [leader, follower, _]| {
        world.order(leader, Action::Remove, leader).await.unwrap();
        assert!(world.await_confirm().await < Duration::from_millis(500));
        let terms = world.leaders.len();
        world.run_for(5000).await;
        assert_eq!(world.leaders.len(), terms);
        assert!(
            world
                .process(leader)
                .cluster
                .outage()
                .contains("is not a member")
        );
        world.add(follower, leader).await;
    });
}

#[test]
fn a_node_that_was_away_finds_a_leader_that_has_joined_since() {
    scenario(async |world, [leader, follower, away]| {
        world.nodes[away].kill(false);
        world.set_up(3);
        world.order(leader, Action::Add, 3).await.unwrap();
        let is_ready = |world: &World| world.process(3).cluster.report().own().ready;
        world.run_until("the new node votes", is_ready).await;
        world.run_for(300).await;
        world.order(follower, Action::Transfer, 3).await.unwrap();
        world.heal().await;
        assert_eq!(world.leader(), Some(3));
    });
}

#[test]
fn an_unsafe_order_is_refused_with_its_reason() {
    scenario(async |world, [leader, follower, dead]| {
        world.nodes[dead].kill(true);
        world.run_for(1200).await;
        world
            .assert_refused(
                follower,
                Action::Remove,
                follower,
                "no majority would be left",
            )
            .await;
        world
            .assert_refused(
                follower,
                Action::Remove,
                leader,
                "no majority would be left",
            )
            .await;
        world
            .assert_refused(leader, Action::Transfer, dead, "it is not reachable")
            .await;
        world
            .assert_refused(leader, Action::Remove, 4, "has no node named")
            .await;
        world
            .assert_refused(leader, Action::Add, 4, "it must be running")
            .await;
        assert_eq!((world.members().len(), world.leaders.len()), (FOUNDERS, 1));
    });
}

#[test]
fn every_node_may_move_to_another_address() {
    scenario(async |world, nodes| {
        for node in nodes {
            world.move_to_new_address(node);
            world.heal().await;
        }
    });
}

#[test]
fn a_new_version_is_used_once_all_have_it_and_then_keeps_older_nodes_out() {
    scenario(async |world, [leader, first, second]| {
        world.network.lock().versions[3] = Versions {
            oldest: 2,
            newest: 3,
        };
        world.set_up(3);
        world
            .assert_refused(leader, Action::Add, 3, "node d is too new")
            .await;
        for node in [first, leader] {
            world.upgrade(node, 1, 2).await;
            assert_eq!(world.version(node), 1);
        }
        world.upgrade(second, 1, 2).await;
        assert_eq!(
            [leader, first, second].map(|node| world.version(node)),
            [2; 3]
        );
        world.add(leader, 3).await;
        assert_eq!(world.version(3), 2);
        world.set_up(4);
        world
            .assert_refused(leader, Action::Add, 4, "node e is too old")
            .await;
    });
}
