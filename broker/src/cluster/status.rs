//! Each node keeps a link to each peer, over which the peer sends its [`Status`]. So a peer is whoever
//! answers at its address. The link's end is also the first sign of the peer's.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::link::{self, Link, within};
use super::local::{Exit, FENCED, Local};
use super::peers::SILENCE;
use super::wire::{Counter, Purpose, Status};
use crate::Error;

pub(super) const INTERVAL: Duration = Duration::from_millis(100);
const ANSWER_TIME: Duration = Duration::from_secs(10);
const RESOLVE_TIME: Duration = Duration::from_secs(15);
/// The pause before the second attempt to reconnect. It doubles up to `INTERVAL`.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
/// How often the counters go up while the log grows, and how often verified logins are shared.
const SLOW_INTERVAL: Duration = Duration::from_secs(2);

/// Keeps one link to each peer of the roster. It never returns.
pub(super) async fn listen_to_all(local: &Arc<Local>) -> Infallible {
    let mut changes = local.peers.subscribe();
    // Dropping a set ends its task.
    let mut tasks = BTreeMap::<String, JoinSet<Infallible>>::new();
    loop {
        let names = changes.borrow_and_update().names();
        tasks.retain(|name, _| names.contains(name));
        for name in names {
            tasks.entry(name).or_insert_with_key(|name| {
                JoinSet::from_iter([listen(local.clone(), name.clone())])
            });
        }
        _ = changes.changed().await;
    }
}

/// Records a peer's statuses, for ever.
async fn listen(local: Arc<Local>, peer: String) -> Infallible {
    let mut pause = Duration::ZERO;
    loop {
        match connect(&local, &peer).await {
            Ok(mut link) => {
                tracing::info!(peer, "connected to a peer");
                pause = Duration::ZERO;
                let Err(error) = record_all(&local, &peer, &mut link).await;
                local.peers.send_modify(|peers| peers.unlink(&peer));
                tracing::debug!(peer, %error, "lost a link");
            }
            Err(reason) if local.peers.borrow().problem(&peer) == Some(&reason) => {}
            Err(reason) => {
                tracing::warn!(peer, reason, "cannot reach a peer");
                local
                    .peers
                    .send_modify(|peers| peers.set_problem(&peer, &reason));
            }
        }
        sleep(pause).await;
        pause = (2 * pause).clamp(FIRST_PAUSE, INTERVAL);
    }
}

/// Tries the address at which the peer has last answered, so that it needs no name service, and then all
/// that its addresses stand for now. The error says what went wrong at each.
async fn connect(local: &Local, peer: &str) -> Result<Link, String> {
    let last = local.peers.borrow().address(peer).map(str::to_owned);
    let is_refusal = |error: &io::Error| error.kind() == ErrorKind::ConnectionRefused;
    let mark_down = || local.peers.send_modify(|peers| peers.mark_down(peer));
    let mut failures = Vec::new();
    if let Some(address) = last.clone() {
        let error = match connect_at(local, peer, &address, false).await {
            Ok(link) => return Ok(link),
            Err(error) => error,
        };
        if is_refusal(&error) {
            mark_down();
        }
        failures.push((address, error));
    }
    let names = local.peers.borrow().roster().addresses_of(peer);
    for (rank, name) in names.into_iter().enumerate() {
        let found = within(RESOLVE_TIME, local.platform.resolve(&name)).await;
        for address in found
            .map_err(|error| failures.push((name, error)))
            .unwrap_or_default()
        {
            if failures.iter().all(|(tried, _)| *tried != address) {
                match connect_at(local, peer, &address, rank > 0).await {
                    Ok(link) => return Ok(link),
                    Err(error) => failures.push((address, error)),
                }
            }
        }
    }
    if last.is_none() && failures.iter().all(|(_, error)| is_refusal(error)) {
        mark_down();
    }
    let failures = failures
        .iter()
        .map(|(address, error)| format!("{address}: {error}"));
    Err(failures.collect::<Vec<_>>().join("; "))
}

/// At an address that `is_fallback`, the machine that the peer has replaced may answer.
async fn connect_at(
    local: &Local,
    peer: &str,
    address: &str,
    is_fallback: bool,
) -> io::Result<Link> {
    let (link, hello) = local.dial_at(address, peer, Purpose::Status, None).await?;
    let is_replaced = {
        let peers = local.peers.borrow();
        let members = peers.roster().members();
        hello.cluster == members.cluster
            && hello.cluster != 0
            && !members.nodes.contains_key(&hello.id)
    };
    if is_fallback && is_replaced {
        return Err(io::Error::other("it has been replaced"));
    }
    local
        .peers
        .send_modify(|peers| peers.link(peer, address, hello.run));
    Ok(link)
}

async fn record_all(local: &Local, peer: &str, link: &mut Link) -> io::Result<Infallible> {
    loop {
        let mut status: Status = within(SILENCE, link::receive(link)).await?;
        let logins = std::mem::take(&mut status.logins);
        local.replica.logins.import(&logins);
        local.learn(&status.members);
        let clock_ms = local.platform.clock_ms();
        local
            .peers
            .send_modify(|peers| peers.record(peer, status, clock_ms));
        link::send(link, &()).await?;
    }
}

/// Sends this node's status to a peer. A change that `status` announces is sent at once.
pub(super) async fn serve(
    local: &Local,
    peer: &str,
    mut status: watch::Receiver<Status>,
    mut link: Link,
) -> io::Result<()> {
    let mut logins_version = 0;
    let mut logins_due = Instant::now();
    // The node has no status to tell until it has looked at itself once.
    status
        .wait_for(|status| status.id != 0)
        .await
        .map(drop)
        .map_err(io::Error::other)?;
    loop {
        let mut message = status.borrow_and_update().clone();
        message.clock_ms = local.platform.clock_ms();
        message.counter = local.identity.counters(peer).own;
        if logins_due <= Instant::now()
            && let Some(logins) = local.replica.logins.export(&mut logins_version)
        {
            message.logins = logins;
            logins_due = Instant::now() + SLOW_INTERVAL;
        }
        link::call::<()>(&mut link, &message, ANSWER_TIME).await?;
        tokio::select! {
            biased;
            _ = link.read_u8() => return Ok(()),
            Ok(()) = status.changed() => {}
            () = sleep(INTERVAL) => {}
        }
    }
}

/// Counts up for each peer when it is first heard, and regularly while the log grows, and saves how far
/// the peers have counted. See [`identity`](super::identity). It also ends the doubt after a torn
/// write, and ends a node that is fenced.
pub(super) async fn keep_identity(local: &Arc<Local>) -> Exit {
    let mut greeted = BTreeSet::new();
    let mut counted = (local.last_entry(), Instant::now());
    loop {
        if timeout(INTERVAL, local.fenced.wait()).await.is_ok() {
            let fence = |local: &Local| local.identity.update(|identity| identity.is_fenced = true);
            let saved = local.blocking(fence).await;
            return saved
                .map_or_else(Error::from, |()| Error::Cluster(FENCED.into()))
                .into();
        }
        let last = local.last_entry();
        let has_grown = last != counted.0 && counted.1.elapsed() >= SLOW_INTERVAL;
        if has_grown {
            counted = (last, Instant::now());
        }
        let mut changed = Vec::new();
        for (name, status) in local.peers.borrow().heard() {
            let before = local.identity.counters(name);
            let mut counters = before;
            counters.own += u64::from(greeted.insert(name.to_owned()) || has_grown);
            if status.id != counters.seen.id || status.counter > counters.seen.value {
                counters.seen = Counter {
                    id: status.id,
                    value: status.counter,
                };
            }
            changed.extend((counters != before).then(|| (name.to_owned(), counters)));
        }
        let is_complete =
            local.identity.read(|identity| identity.may_lack_entries) && local.may_vote_for(last);
        if changed.is_empty() && !is_complete {
            continue;
        }
        let saved = local.blocking(move |local| {
            if is_complete {
                local.replica.store.sync()?;
            }
            let peers = local.peers.borrow().names();
            local.identity.update(|identity| {
                identity.counters.extend(changed);
                identity.keep_counters(&peers);
                identity.may_lack_entries &= !is_complete;
            })
        });
        if let Err(error) = saved.await {
            return error.into();
        }
    }
}
