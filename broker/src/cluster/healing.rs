//! Fetches the records that this node has found damaged from its peers, and answers their requests.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use mq_storage::replication::DamagedSegment;
use mq_storage::{Budget, Position, QueueId, Record, Sequence};
use tokio::time::sleep;

use super::link::{self, Link, within};
use super::local::Local;
use super::status::INTERVAL;
use super::wire::{Copies, Fetch, Purpose, RecordCopy, Status};

const ANSWER_TIME: Duration = Duration::from_secs(30);
const BUDGET: Budget = Budget {
    records: 4096,
    bytes: 1 << 20,
};

/// Heals each segment that the store suspects. It never returns.
pub(super) async fn run(local: &Arc<Local>) -> std::convert::Infallible {
    loop {
        if !local.log.suspects_damage() {
            sleep(INTERVAL).await;
        } else if let Err(error) = heal_next(local).await {
            tracing::error!(%error, "cannot heal a segment");
        }
    }
}

async fn heal_next(local: &Arc<Local>) -> mq_storage::Result<()> {
    let Some(damage) = local.blocking(|local| local.log.next_damage()).await? else {
        return Ok(());
    };
    let mut copies = BTreeMap::new();
    let mut unanswered = Vec::new();
    let peers = local.peers.borrow().names();
    for peer in peers {
        if fetch(local, &peer, &damage, &mut copies).await.is_err() {
            unanswered.push(peer);
        }
    }
    let queue = damage.lane.queue.number();
    let healed = copies.len() as u64;
    let missing = damage.lost.len() - healed;
    let gives_up = unanswered.is_empty();
    local
        .blocking(move |local| local.log.heal(&damage, copies, gives_up))
        .await?;
    if healed > 0 {
        tracing::warn!(
            queue,
            records = healed,
            "healed damaged records from a peer"
        );
    }
    if missing > 0 && !gives_up {
        tracing::warn!(queue, records = missing, peers = ?unanswered, "damaged records wait for a peer");
    }
    Ok(())
}

/// Adds the lost records that a peer has. It fails if the peer may have more of them later.
async fn fetch(
    local: &Local,
    peer: &str,
    damage: &DamagedSegment,
    copies: &mut BTreeMap<Position, Record>,
) -> io::Result<()> {
    let is_empty = |status: &Status| status.cluster == 0;
    if copies.len() as u64 == damage.lost.len()
        || local.peers.borrow().status(peer).is_some_and(is_empty)
    {
        return Ok(());
    }
    let mut link = local.dial(peer, None, Purpose::Fetch, None).await?;
    let lost: Vec<_> = damage.lost.ranges(Position::MIN..Position::MAX).collect();
    for from in lost
        .into_iter()
        .flat_map(|range| range.start.0..range.end.0)
    {
        if copies.contains_key(&Position(from)) {
            continue;
        }
        let request = Fetch {
            queue: damage.lane.queue.number(),
            lane: damage.lane.number.into(),
            from,
        };
        let answer: Copies = link::call(&mut link, &request, ANSWER_TIME).await?;
        if !answer.is_known {
            // A peer that needs a snapshot will get no better copy than the others have.
            let purged = local.log.bounds().purged.index.get();
            let needs_snapshot = |status: &Status| status.last.index < purged;
            let is_final = local
                .peers
                .borrow()
                .status(peer)
                .is_some_and(needs_snapshot);
            return is_final.then_some(()).ok_or(io::ErrorKind::NotFound.into());
        }
        let records = answer.records.into_iter().map(|copy| {
            Record::new(
                Position(copy.position),
                Sequence(copy.sequence),
                copy.payload,
            )
        });
        let wanted = records.filter(|record| damage.lost.contains(record.position));
        copies.extend(wanted.map(|record| (record.position, record)));
    }
    Ok(())
}

pub(super) async fn serve(local: &Arc<Local>, mut link: Link) -> io::Result<()> {
    loop {
        let Fetch { queue, lane, from } = within(ANSWER_TIME, link::receive(&mut link)).await?;
        let queue = i64::try_from(queue)
            .map_err(link::malformed)?
            .cast_unsigned();
        let lane = QueueId::durable(queue).lane(lane.try_into().map_err(link::malformed)?);
        let records = local.blocking(move |local| local.log.copies(lane, Position(from), BUDGET));
        let records = records.await.map_err(io::Error::other)?;
        let copy = |record: Record| RecordCopy {
            position: record.position.0,
            sequence: record.sequence.0,
            payload: record.payload,
        };
        let answer = Copies {
            is_known: records.is_some(),
            records: records.into_iter().flatten().map(copy).collect(),
        };
        link::send(&mut link, &answer).await?;
    }
}
