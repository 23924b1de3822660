//! Each node keeps a link to each peer, and sends its [`Status`] over it. The link's end is also the
//! first sign of the peer's.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::link::{self, Link, within};
use super::local::{Exit, Local};
use super::wire::{Counter, Purpose, Status};

pub(super) const INTERVAL: Duration = Duration::from_millis(100);
const ANSWER_TIME: Duration = Duration::from_secs(1);
/// The pause before the second attempt to reconnect. It doubles up to `INTERVAL`.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
/// How often the counters go up while the log grows, and how often verified logins are shared.
const SLOW_INTERVAL: Duration = Duration::from_secs(2);

/// Sends this node's status to a peer, for ever. A change that `status` announces is sent at once.
pub(super) async fn report(local: &Local, peer: &str, mut status: watch::Receiver<Status>) {
    let mut pause = Duration::ZERO;
    let mut logged = None;
    loop {
        match local.dial(peer, None, Purpose::Status, None).await {
            Ok(mut link) => {
                tracing::info!(peer, "connected to a peer");
                (pause, logged) = (Duration::ZERO, None);
                let Err(error) = send_all(local, peer, &mut status, &mut link).await;
                tracing::debug!(peer, %error, "lost a link");
            }
            Err(error) => {
                if error.kind() == ErrorKind::ConnectionRefused {
                    local.peers.send_modify(|peers| peers.mark_down(peer));
                }
                if logged.replace(error.kind()) != Some(error.kind()) {
                    tracing::warn!(peer, reason = %error, "cannot reach a peer");
                }
            }
        }
        sleep(pause).await;
        pause = (2 * pause).clamp(FIRST_PAUSE, INTERVAL);
    }
}

async fn send_all(
    local: &Local,
    peer: &str,
    status: &mut watch::Receiver<Status>,
    link: &mut Link,
) -> io::Result<std::convert::Infallible> {
    let mut logins_version = 0;
    let mut logins_due = Instant::now();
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
        link::call::<()>(link, &message, ANSWER_TIME).await?;
        tokio::select! {
            biased;
            byte = link.read_u8() => return Err(byte.err().unwrap_or(ErrorKind::InvalidData.into())),
            Ok(()) = status.changed() => {}
            () = sleep(INTERVAL) => {}
        }
    }
}

/// Records the statuses that a peer sends.
pub(super) async fn listen(local: &Local, peer: &str, mut link: Link) -> io::Result<()> {
    let mut number = 0;
    local
        .peers
        .send_modify(|peers| number = peers.add_link(peer));
    loop {
        let mut status: Status = within(10 * ANSWER_TIME, link::receive(&mut link)).await?;
        local
            .replica
            .logins
            .import(&std::mem::take(&mut status.logins));
        let clock_ms = local.platform.clock_ms();
        if !local
            .peers
            .send_if_modified(|peers| peers.record(peer, number, status, clock_ms))
        {
            return Ok(());
        }
        link::send(&mut link, &()).await?;
    }
}

/// Counts up for each peer when it is first heard, and regularly while the log grows, and saves how far
/// the peers have counted. See [`identity`](super::identity). It also ends the doubt after a torn write.
pub(super) async fn keep_identity(local: &Arc<Local>) -> Exit {
    let mut greeted = BTreeSet::new();
    let mut counted = (local.last_entry(), Instant::now());
    loop {
        sleep(INTERVAL).await;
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
            local.identity.update(|identity| {
                identity.counters.extend(changed);
                identity.may_lack_entries &= !is_complete;
            })
        });
        if let Err(error) = saved.await {
            return error.into();
        }
    }
}
