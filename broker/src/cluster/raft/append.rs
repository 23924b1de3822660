//! Raft's AppendEntries on a link, pipelined: the leader sends without waiting for the replies.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use mq_storage::replication::Batch;
use openraft::raft::{AppendEntriesRequest, AppendError, AppendResult};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};

use super::Raft;
use super::log::Storage;
use super::types::{Memory, Types, to_batch, to_entry};
use crate::cluster::link::{self, Link, malformed, within};
use crate::cluster::wire::{Append, EntryId, Reply};

/// How long a follower waits for memory or disk space, before it has the leader try again.
const ADMISSION_TIME: Duration = Duration::from_secs(2);

/// A follower whose last reply came after the commit is a spare. It gets small requests this far apart,
/// so that their entries share its syncs. If it is needed after all, one commit is late by this much.
const SPARE_INTERVAL: Duration = Duration::from_millis(4);
const SMALL_REQUEST_BYTES: u32 = 512 << 10;

type Request = AppendEntriesRequest<Types>;

/// Sends the requests, and yields a result for each that was sent. `time` is the limit for one reply.
pub(super) fn exchange<'a>(
    storage: &'a Storage,
    link: &'a mut Link,
    requests: impl Stream<Item = Request> + Send + Unpin + 'a,
    time: Duration,
) -> impl Stream<Item = io::Result<AppendResult<Types>>> + Send + 'a {
    let (reader, writer) = tokio::io::split(link);
    let (sent, awaited) = mpsc::unbounded_channel();
    let (was_late, is_spare) = watch::channel(false);
    let sending = stream::once(send_all(storage, writer, requests, sent, is_spare));
    let replies = stream::unfold(
        (reader, awaited),
        move |(mut reader, mut awaited)| async move {
            awaited.recv().await?;
            let reply = within(time, link::receive(&mut reader)).await;
            Some((reply.and_then(from_reply), (reader, awaited)))
        },
    );
    let replies = replies.inspect(move |reply| {
        if let Ok(Ok(Some(matched))) = reply {
            was_late.send_replace(matched.index <= storage.committed());
        }
    });
    stream::select(
        sending.filter_map(async |sent| sent.err().map(Err)),
        replies,
    )
}

async fn send_all(
    storage: &Storage,
    mut writer: impl AsyncWrite + Unpin,
    mut requests: impl Stream<Item = Request> + Unpin,
    sent: mpsc::UnboundedSender<()>,
    is_spare: watch::Receiver<bool>,
) -> io::Result<()> {
    let mut is_first = true;
    while let Some(request) = requests.next().await {
        if request.entries.is_empty() && !std::mem::take(&mut is_first) {
            if request
                .prev_log_id
                .is_some_and(|previous| previous.index < storage.purged())
            {
                return Err(io::Error::other("the log no longer holds the entries"));
            }
            // It only moves the commit index, which the next request or heartbeat does too.
            continue;
        }
        is_first = false;
        let batches: Vec<_> = request
            .entries
            .iter()
            .map(|entry| to_batch(entry, &storage.local))
            .collect();
        let append = Append {
            ballot: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            committed: request.leader_commit.map(Into::into),
            terms: request
                .entries
                .iter()
                .map(|entry| entry.log_id.leader_id.term)
                .collect(),
            lengths: batches
                .iter()
                .map(|batch| batch.encoded_bytes() as u32)
                .collect(),
            retain_from: storage.retained_from(),
        };
        let parts: Vec<_> = [link::encode(&append)]
            .into_iter()
            .chain(batches.iter().flat_map(|batch| batch.encode()))
            .collect();
        link::send_parts(&mut writer, &parts).await?;
        _ = sent.send(());
        let bytes: u32 = append.lengths.iter().sum();
        if *is_spare.borrow() && bytes < SMALL_REQUEST_BYTES {
            sleep(SPARE_INTERVAL).await;
        }
    }
    Ok(())
}

fn from_reply(reply: Reply) -> io::Result<AppendResult<Types>> {
    Ok(match (reply.is_accepted, reply.ballot, reply.entry) {
        (true, _, matched) => Ok(matched.map(Into::into)),
        (_, Some(higher), _) => Err(AppendError::HigherVote(higher.into())),
        (_, _, Some(conflict)) => Err(AppendError::Conflict {
            log_id: conflict.into(),
            hint: None,
        }),
        _ => return Err(malformed("a refusal without a reason")),
    })
}

fn to_reply(result: AppendResult<Types>) -> Reply {
    let (is_accepted, ballot, entry) = match result {
        Ok(matched) => (true, None, matched),
        Err(AppendError::HigherVote(higher)) => (false, Some(higher.into()), None),
        Err(AppendError::Conflict { log_id, .. }) => (false, None, Some(log_id)),
    };
    Reply {
        is_accepted,
        ballot,
        entry: entry.map(Into::into),
        ..Reply::default()
    }
}

/// The follower's side.
pub(super) async fn serve(raft: &Raft, storage: Arc<Storage>, link: Link) -> io::Result<()> {
    let (reader, mut writer) = tokio::io::split(link);
    // Raft may never answer, if the disk hangs. The link then ends with its requests.
    let (open, ended) = oneshot::channel::<()>();
    let requests = stream::unfold(
        (reader, storage, open),
        |(mut reader, storage, open)| async move {
            let request = receive(&storage, &mut reader).await.ok()?;
            Some((request, (reader, storage, open)))
        },
    );
    let mut results = pin!(
        raft.stream_append(requests)
            .take_until(ended)
            .ready_chunks(64)
    );
    while let Some(results) = results.next().await {
        let replies = results.into_iter().map_while(Result::ok);
        let replies: Vec<_> = replies
            .map(|result| link::encode(&to_reply(result)))
            .collect();
        link::send_parts(&mut writer, &replies).await?;
    }
    Ok(())
}

async fn receive(storage: &Storage, reader: &mut (impl AsyncRead + Unpin)) -> io::Result<Request> {
    let (request, retain_from) = decode(reader, |batch| storage.admit(batch)).await?;
    if retain_from > storage.retained_from() {
        storage.retain_from(retain_from, false);
    }
    Ok(request)
}

/// Reads a request, and its [`Append::retain_from`].
pub(in crate::cluster) async fn decode<F: Future<Output = (Batch, Option<Memory>)>>(
    reader: &mut (impl AsyncRead + Unpin),
    admit: impl Fn(Batch) -> F,
) -> io::Result<(Request, u64)> {
    let append: Append = link::receive(reader).await?;
    let mut entries = Vec::new();
    let mut index = append.previous.map_or(0, |previous| previous.index);
    for (term, length) in append.terms.into_iter().zip(append.lengths) {
        let batch = Batch::decode(link::receive_bytes(reader, length).await?).map_err(malformed)?;
        index = index
            .checked_add(1)
            .ok_or_else(|| malformed("an index is too large"))?;
        let (batch, memory) = timeout(ADMISSION_TIME, admit(batch)).await?;
        entries.push(to_entry(EntryId { term, index }, batch, memory)?);
    }
    let request = Request {
        vote: append.ballot.into(),
        prev_log_id: append.previous.map(Into::into),
        entries,
        leader_commit: append.committed.map(Into::into),
    };
    Ok((request, append.retain_from))
}
