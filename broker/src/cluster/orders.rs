//! An operator's changes: adding a node, removing one, and transferring the leadership.
//!
//! Any node takes an order, and passes it to the leader, which refuses one that is unsafe.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::elections;
use super::link::{self, Link, within};
use super::local::Local;
use super::raft::Consensus;
use super::supervisor::Supervisor;
use super::wire::{Action, Member, Members, NodeId, Order, Outcome, Purpose, Status};
use crate::config::MAX_NODES;
use crate::core::Role;

/// How long an order is given again while no leader takes it.
const ORDER_TIME: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(50);

/// Why an order has not been carried out.
#[derive(Debug, PartialEq)]
pub(crate) enum OrderError {
    /// It is wrong or unsafe, and nothing has changed.
    Refused(String),
    /// It may succeed later, and may have taken effect.
    Hindered(String),
}

use OrderError::{Hindered, Refused};

/// Has the leader carry out an order.
pub(super) async fn give(
    local: &Arc<Local>,
    supervisor: &Supervisor,
    mut order: Order,
) -> Result<(), OrderError> {
    let deadline = Instant::now() + ORDER_TIME;
    let mut obstacle = "the leader has not answered".to_owned();
    loop {
        let leader = supervisor.upstream().borrow().clone();
        let has_leader = leader.is_some() || supervisor.serving_term().is_some();
        let attempt = async {
            match leader {
                Some((leader, _)) => forward(local, &leader, &order).await,
                None => carry_out(local, supervisor, &order).await,
            }
        };
        match timeout_at(deadline, attempt).await {
            Ok(Err(Hindered(reason))) if Instant::now() < deadline => obstacle = reason,
            Ok(outcome) => return outcome,
            Err(_) => return Err(Hindered(obstacle)),
        }
        order.is_repeated |= has_leader;
        sleep(RETRY).await;
    }
}

async fn forward(local: &Local, leader: &str, order: &Order) -> Result<(), OrderError> {
    let call = async {
        let mut link = local.dial(leader, None, Purpose::Order, None).await?;
        link::call::<Outcome>(&mut link, order, ORDER_TIME).await
    };
    let outcome = call
        .await
        .map_err(|error| Hindered(format!("cannot ask node {leader}: {error}")))?;
    let error = outcome
        .refusal
        .map(Refused)
        .or(outcome.obstacle.map(Hindered));
    error.map_or(Ok(()), Err)
}

/// The leader's side of a link.
pub(super) async fn serve(
    local: &Arc<Local>,
    supervisor: &Supervisor,
    mut link: Link,
) -> io::Result<()> {
    within(ORDER_TIME, async {
        let order = link::receive(&mut link).await?;
        let mut outcome = Outcome::default();
        match carry_out(local, supervisor, &order).await {
            Ok(()) => {}
            Err(Refused(reason)) => outcome.refusal = Some(reason),
            Err(Hindered(reason)) => outcome.obstacle = Some(reason),
        }
        link::send(&mut link, &outcome).await
    })
    .await
}

async fn carry_out(
    local: &Arc<Local>,
    supervisor: &Supervisor,
    order: &Order,
) -> Result<(), OrderError> {
    let consensus = supervisor
        .consensus()
        .filter(|_| supervisor.serving_term().is_some());
    let consensus = consensus.ok_or_else(|| Hindered(supervisor.outage()))?;
    authorize(local, order).await?;
    let old = consensus.view().members;
    if !old.outgoing_voters.is_empty() {
        return Err(Hindered("another change of voters is under way".into()));
    }
    let Order { name, user, .. } = order;
    let action = order.action();
    let is_member = old.names().contains(&name[..]);
    let new = match action {
        Action::Add => add(local, &old, order).await?,
        Action::Remove if !is_member && order.is_repeated => return Ok(()),
        Action::Transfer if *name == local.name => return Ok(()),
        Action::Transfer if is_member || name.is_empty() => {
            tracing::info!(user, to = name, "transferring the leadership");
            return transfer(local, supervisor, consensus, name).await;
        }
        Action::Remove if is_member => remove(local, &old, name)?,
        _ => return Err(Refused(format!("the cluster has no node named {name:?}"))),
    };
    if !new.nodes.contains_key(&local.id) {
        transfer(local, supervisor, consensus, "").await?;
        return Err(Hindered(format!(
            "node {name} has only just stopped leading"
        )));
    }
    if new != old {
        consensus
            .change_members(&old, new)
            .await
            .map_err(Hindered)?;
        tracing::info!(user, ?action, node = name, "changed the members");
    }
    Ok(())
}

/// The node that was asked may lack the latest changes to the users.
async fn authorize(local: &Arc<Local>, order: &Order) -> Result<(), OrderError> {
    if order.has_token {
        return Ok(());
    }
    let name = order.user.clone();
    let user = local.blocking(move |local| {
        let replica = &local.replica;
        replica
            .projector
            .with_catalog(|catalog| catalog.user(&replica.store, &name))
    });
    let user = user.await.map_err(|error| Hindered(error.to_string()))?;
    user.filter(|user| {
        user.password.password_hash == order.password_hash && Role::Administrator.is_held_by(user)
    })
    .map(drop)
    .ok_or_else(|| {
        Refused(format!(
            "the leader knows no administrator {:?} with that password",
            order.user
        ))
    })
}

async fn add(
    local: &Local,
    members: &Members,
    Order { name, address, .. }: &Order,
) -> Result<Members, OrderError> {
    if *name == local.name {
        return Err(Refused(format!("node {name} is the leader")));
    }
    if members.newest(name).is_none() && members.names().len() >= MAX_NODES {
        return Err(Refused(format!("a cluster has at most {MAX_NODES} nodes")));
    }
    let greet = async {
        let (mut link, _) = local.dial_at(address, name, Purpose::Status, None).await?;
        link::receive::<Status>(&mut link).await
    };
    let status = greet.await.map_err(|error| {
        Refused(format!("cannot add node {name} at {address}: {error}; it must be running, with this cluster's secret"))
    })?;
    if status.has_own_data {
        return Err(Refused(format!(
            "node {name} has data of its own; move that away, and start it again"
        )));
    }
    let node = Member {
        name: name.clone(),
        address: address.clone(),
        version: members.version(),
    };
    Ok(members.clone().put(status.id, node))
}

fn remove(local: &Local, members: &Members, name: &str) -> Result<Members, OrderError> {
    let rest = members.clone().retain(|id| members.nodes[&id].name != name);
    if rest.voters.is_empty() {
        return Err(Refused(format!("node {name} is the only voter")));
    }
    let peers = local.peers.borrow();
    let is_ready =
        |id: NodeId| id == local.id || peers.with_id(id).is_some_and(|status| status.is_caught_up);
    let missing = rest.voters.iter().filter(|id| !is_ready(**id));
    let missing: Vec<_> = missing.map(|id| &rest.nodes[id].name[..]).collect();
    if rest.voters.len() - missing.len() < rest.majority() {
        return Err(Refused(format!(
            "without node {name} no majority would be left, since {} is down or behind",
            missing.join(", ")
        )));
    }
    Ok(rest)
}

/// An empty name stands for the best voter.
async fn transfer(
    local: &Local,
    supervisor: &Supervisor,
    consensus: &Consensus,
    name: &str,
) -> Result<(), OrderError> {
    let members = consensus.view().members;
    let suits = |status: &Status, _| {
        let is_named = name.is_empty() || members.ids_of(name).any(|id| id == status.id);
        is_named && status.is_caught_up && status.unfit.is_none()
    };
    let Some(successor) = elections::successor(local, consensus, suits) else {
        let peers = local.peers.borrow();
        let reason = match peers.status(name) {
            _ if name.is_empty() => {
                return Err(Refused(
                    "no other voter is running, caught up and fit to lead".into(),
                ));
            }
            None => "it is not reachable",
            Some(status) if !members.is_voter(status.id) => "it is not a voter yet",
            Some(status) => status.unfit.as_deref().unwrap_or("it is behind"),
        };
        return Err(Refused(format!("node {name} cannot lead: {reason}")));
    };
    supervisor.transfer(consensus, successor).await;
    if consensus.view().leader != Some(successor) {
        return Err(Hindered("the successor has not won its election".into()));
    }
    Ok(())
}
