//! openraft's clients, each of which talks to one node over links of its own, and the answers to elections.

use std::future::ready;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, stream};
use openraft::RaftNetworkFactory;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{
    Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption,
};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use tokio::time::sleep;

use super::log::Storage;
use super::state_machine::{Snapshot, SnapshotData};
use super::types::{Types, Vote};
use super::{Raft, append, snapshot};
use crate::cluster::link::{self, Link, malformed, within};
use crate::cluster::local::Local;
use crate::cluster::wire::{Election, Member, NodeId, Purpose, Reply};

/// How long the reply to a heartbeat or an election may take, and the reply to entries.
const SHORT_TIME: Duration = Duration::from_secs(1);
const LONG_TIME: Duration = Duration::from_secs(5);
/// The pause after a snapshot has failed, since each costs a checkpoint.
const SNAPSHOT_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Network(pub Arc<Storage>);

pub(super) struct Client {
    storage: Arc<Storage>,
    id: NodeId,
    name: String,
    reply_time: Duration,
    link: Option<Link>,
    /// Every request on `link` has had its reply.
    is_link_idle: bool,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, id: NodeId, node: &Member) -> Client {
        Client {
            storage: self.0.clone(),
            id,
            name: node.name.clone(),
            reply_time: LONG_TIME,
            link: None,
            is_link_idle: false,
        }
    }

    async fn new_heartbeat_client(&mut self, id: NodeId, node: &Member) -> Client {
        Client {
            reply_time: SHORT_TIME,
            ..self.new_client(id, node).await
        }
    }
}

fn unreachable(error: io::Error) -> RPCError<Types> {
    Unreachable::new(&error).into()
}

impl Client {
    async fn dial(&mut self, purpose: Purpose) -> Result<Link, RPCError<Types>> {
        let dialled = self
            .storage
            .local
            .dial(&self.name, Some(self.id), purpose, None);
        dialled.await.map_err(unreachable)
    }

    async fn call(&mut self, election: Election) -> Result<Reply, RPCError<Types>> {
        let mut link = self.dial(Purpose::Election).await?;
        link::call(&mut link, &election, SHORT_TIME)
            .await
            .map_err(unreachable)
    }

    async fn ask(
        &mut self,
        request: VoteRequest<Types>,
        is_pre_vote: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let last = request.last_log_id.map(Into::into);
        if !self.storage.local.may_vote_for(last.unwrap_or_default()) {
            return Err(unreachable(io::Error::other("this node may lack entries")));
        }
        let reply = self
            .call(Election {
                ballot: request.vote.into(),
                last,
                is_pre_vote,
                transferred_from: request.leadership_transfer_from.map(Into::into),
                successor: None,
            })
            .await?;
        let vote = Vote::from(
            reply
                .ballot
                .ok_or_else(|| unreachable(malformed("it abstains")))?,
        );
        Ok(VoteResponse::new(
            vote,
            reply.entry.map(Into::into),
            reply.is_accepted,
        ))
    }
}

impl NetBackoff<Types> for Client {
    fn backoff(&self) -> Option<Backoff> {
        None
    }
}

impl NetStreamAppend<Types> for Client {
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<
        's,
        Result<BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>, RPCError<Types>>,
    >
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        Box::pin(async move {
            let link = match self.link.take().filter(|_| self.is_link_idle) {
                Some(link) => link,
                None => self.dial(Purpose::Append).await?,
            };
            let is_link_idle = &mut self.is_link_idle;
            *is_link_idle = false;
            let results = append::exchange(
                &self.storage,
                self.link.insert(link),
                requests,
                self.reply_time,
            );
            let end = stream::once(async { *is_link_idle = true }).filter_map(|()| ready(None));
            // The follower closes the link after a refusal.
            let results = stream::unfold(Some(results.chain(end).boxed()), |results| async {
                let mut results = results?;
                let result = results.next().await?;
                let rest = matches!(result, Ok(Ok(_))).then_some(results);
                Some((result.map_err(unreachable), rest))
            });
            Ok(results.boxed())
        })
    }
}

impl NetVote<Types> for Client {
    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask(request, true).await
    }
}

impl NetTransferLeader<Types> for Client {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let election = Election {
            ballot: (*request.from_leader()).into(),
            last: request.last_log_id().copied().map(Into::into),
            successor: Some(*request.to_node_id()),
            ..Election::default()
        };
        self.call(election).await.map(|_| Ok(()))
    }
}

impl NetSnapshot<Types> for Client {
    type SnapshotData = SnapshotData;

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        _: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let link = self.dial(Purpose::Snapshot).await?;
        self.storage.rebuilding.lock().insert(self.id);
        tracing::info!(peer = self.name, "sending a snapshot");
        let sent = tokio::select! {
            biased;
            closed = cancel => return Err(closed.into()),
            sent = snapshot::send(&self.storage.local, link, vote) => sent,
        };
        if let Err(error) = &sent {
            tracing::warn!(peer = self.name, reason = %error, "a snapshot has failed");
            self.storage.rebuilding.lock().remove(&self.id);
            sleep(SNAPSHOT_PAUSE).await;
        }
        Ok(SnapshotResponse::new(sent.map_err(unreachable)?))
    }
}

/// Answers one request for a vote, or one transfer of leadership.
pub(super) async fn serve_election(raft: &Raft, local: &Local, mut link: Link) -> io::Result<()> {
    let election: Election = within(SHORT_TIME, link::receive(&mut link)).await?;
    let vote = election.ballot.into();
    let last_log_id = election.last.map(Into::into);
    let mut reply = Reply::default();
    if let Some(successor) = election.successor {
        _ = raft
            .handle_transfer_leader(TransferLeaderRequest::new(vote, successor, last_log_id))
            .await;
    } else if local.may_vote_for(election.last.unwrap_or_default()) {
        let request = VoteRequest {
            vote,
            last_log_id,
            leadership_transfer_from: election.transferred_from.map(Into::into),
        };
        let response = if election.is_pre_vote {
            raft.pre_vote(request).await
        } else {
            raft.vote(request).await
        };
        let response = response.map_err(io::Error::other)?;
        reply.is_accepted = response.vote_granted;
        reply.ballot = Some(response.vote.into());
        reply.entry = response.last_log_id.map(Into::into);
    }
    link::send(&mut link, &reply).await
}
