//! A connection's state, and the rules by which it admits requests. No socket is touched here.

use std::collections::BTreeMap;
use std::time::Duration;

use mq_proto::native::{
    CancelPull, CloseConnection, LoginOk, MAX_METADATA_BYTES, MessageRef, Received, Request,
};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::channels::{self, ChannelState};
use super::outbox::Settlement;
use super::topology::Topology;
use super::wire::{Caller, Pending, Unconfirmed, Wire};
use crate::uuids::Uuids;
use crate::{Confirm, Error, Options, Result, Status};

/// Leaves room for the ids and the exchange name that are added later.
const METADATA_BYTES: usize = MAX_METADATA_BYTES - 1024;

#[derive(Default)]
pub(super) enum Stage {
    Offline,
    /// Logged in again, and repeating declarations.
    Declaring,
    /// Restoring channels and consumers.
    Resuming,
    #[default]
    Online,
    /// Waiting, until this time, for the answer to `CloseConnection`.
    Closing(Instant),
    Closed(Result<()>),
}

type Answer = oneshot::Receiver<Result<Received>>;

#[derive(Default)]
pub(crate) struct State {
    pub(super) stage: Stage,
    pub(super) negotiated: LoginOk,
    pub(super) wire: Wire,
    /// The batches of a lost socket that wait to be sent again, oldest first.
    pub(super) held: Vec<Unconfirmed>,
    pub(super) channels: BTreeMap<u32, ChannelState>,
    /// `None` if reconnecting is off.
    pub(super) topology: Option<Topology>,
    pub(super) blocked: Option<String>,
    /// Why the connection was last lost, or could not be made again.
    pub(super) last_fault: String,
    pub(super) unanswered_restores: usize,
    /// Until this time, a restore that is refused because of an exclusive lock causes another
    /// reconnect.
    pub(super) lock_retry_deadline: Option<Instant>,
    pub(super) last_channel_id: u32,
    pub(super) last_consumer_number: u64,
    pub(super) unread_bytes: usize,
    pub(super) buffer_bytes: usize,
    pub(super) wake_wanted: bool,
    /// Whether the driver has been woken since it last took the frames.
    woken: bool,
    /// The channels that may have something in their outboxes.
    pub(super) dirty: Vec<u32>,
    timeout: Duration,
    uuids: Uuids,
}

impl State {
    pub(super) fn new(options: &Options, negotiated: LoginOk) -> Self {
        Self {
            negotiated,
            wire: Wire::new(options.resend_unconfirmed),
            topology: options.reconnect.then(Topology::default),
            buffer_bytes: options.buffer_bytes,
            timeout: options.timeout,
            ..Self::default()
        }
    }

    pub(crate) fn is_relayed(&self) -> bool {
        self.negotiated.relayed
    }

    /// Adds a message to its channel's batch, or gives `None` if it must wait.
    #[inline(always)]
    pub(crate) fn publish(
        &mut self,
        id: u32,
        exchange: &str,
        message: &MessageRef<'_>,
    ) -> Result<Option<Confirm>> {
        let online = self.is_online()?;
        let channel = channels::usable(&mut self.channels, id)?;
        if let Some(transactions) = &mut channel.transactions {
            transactions.check()?;
        }
        // Holding publishes back while the broker is blocked keeps it reading this connection's acks.
        if !online || self.blocked.is_some() || !self.wire.may_publish(self.buffer_bytes) {
            return Ok(None);
        }
        let message_id = message.message_id.unwrap_or_else(|| self.uuids.generate());
        let content = MessageRef {
            message_id: Some(message_id),
            ..*message
        };
        let bytes = content.encoded_len();
        let body_bytes = content.body.len();
        let max_body_bytes = self.negotiated.max_message_bytes as usize;
        Error::check_limit("bytes in a body", body_bytes, max_body_bytes)?;
        Error::check_limit("bytes of properties", bytes - body_bytes, METADATA_BYTES)?;
        channel.mark_dirty(id, &mut self.dirty);
        let outbox = &mut channel.outbox;
        let confirm = outbox.publish(&mut self.wire, exchange, &content, bytes, self.timeout);
        if let Some(transactions) = &mut channel.transactions {
            transactions.note_publish(&confirm);
        }
        Ok(Some(confirm))
    }

    #[inline]
    pub(crate) fn settle(&mut self, id: u32, epoch: u64, tag: u64, how: Settlement) -> Result<()> {
        let channel = self.channels.get_mut(&id);
        let Some(channel) = channel.filter(|channel| channel.epoch.get() == epoch) else {
            // What was published for this delivery must not be committed without its ack.
            if let Some(transactions) = self.transactions(id) {
                transactions.lose(Error::StaleDelivery.to_string());
            }
            return Err(Error::StaleDelivery);
        };
        if let Some(transactions) = &mut channel.transactions {
            transactions.note_settlement(tag);
        }
        channel.mark_dirty(id, &mut self.dirty);
        channel.outbox.settle(&mut self.wire, tag, how);
        Ok(())
    }

    /// Sends a request, or gives `None` if it must wait. Also gives its id and the channel's epoch.
    pub(super) fn call(
        &mut self,
        id: u32,
        request: &Request,
    ) -> Result<Option<(Answer, u64, u64)>> {
        let online = self.is_online()?;
        let epoch = match id {
            0 => 0,
            _ => channels::usable(&mut self.channels, id)?.epoch.get(),
        };
        Error::check_limit("bytes in a request", request.payload_len(), METADATA_BYTES)?;
        if let Some(topology) = &self.topology {
            topology.check_room(request)?;
        }
        let early = matches!(request, Request::Commit(_)) && !self.may_commit(id)?;
        if early || !online || !self.wire.may_call() {
            return Ok(None);
        }
        let (caller, answer) = oneshot::channel();
        let request_id = self.send(id, request.clone(), Some(caller));
        self.note_transaction_step(id, request);
        if let Request::CloseChannel(_) = request {
            self.end_channel(id, None);
        }
        Ok(Some((answer, request_id, epoch)))
    }

    /// Cancels a pull whose caller is gone. Otherwise each message that the pull took would count
    /// as requeued.
    pub(super) fn cancel_pull(&mut self, id: u32, pull_id: u64) {
        if let Some(Pending::Call(request, Some(caller))) = self.wire.pending(pull_id)
            && matches!(**request, Request::Pull(_))
            && caller.is_closed()
            && channels::usable(&mut self.channels, id).is_ok()
        {
            let cancel = CancelPull {
                pull_id,
                ..CancelPull::default()
            };
            self.send(id, cancel.into(), None);
        }
    }

    /// Sends a request after its channel's batched publishes and settlements, and returns its id.
    pub(super) fn send(&mut self, id: u32, request: Request, caller: Option<Caller>) -> u64 {
        if let Some(channel) = self.channels.get_mut(&id) {
            channel.outbox.seal(&mut self.wire);
        }
        let pending = Pending::Call(request.clone().into(), caller);
        self.wire.send(id, request, pending)
    }

    pub(super) fn seal_all(&mut self) {
        for id in self.dirty.drain(..) {
            if let Some(channel) = self.channels.get_mut(&id) {
                channel.dirty = false;
                channel.outbox.seal(&mut self.wire);
            }
        }
    }

    /// Swaps the frames that are ready into `empty`.
    pub(super) fn take_frames(&mut self, empty: &mut Vec<u8>) {
        self.seal_all();
        self.wire.take_frames(empty);
        self.woken = false;
    }

    /// Whether the driver must be woken. New frames cause one wake-up until the driver takes them.
    #[inline]
    pub(super) fn claim_wake(&mut self) -> bool {
        let idle = self.dirty.is_empty() && !self.wire.has_frames();
        let first_frames = !self.woken && !idle;
        self.woken |= first_frames;
        std::mem::take(&mut self.wake_wanted) || first_frames
    }

    pub(super) fn begin_close(&mut self) {
        match self.stage {
            Stage::Closing(_) | Stage::Closed(_) => {}
            Stage::Online => {
                self.seal_all();
                self.send(0, CloseConnection::default().into(), None);
                self.stage = Stage::Closing(Instant::now() + self.timeout);
                self.end_channels(None);
            }
            _ => {
                self.end_channels(None);
                self.finish(Err(Error::Unknown(self.last_fault.clone())));
            }
        }
    }

    #[inline]
    fn is_online(&self) -> Result<bool> {
        match &self.stage {
            Stage::Online => Ok(true),
            Stage::Offline | Stage::Declaring | Stage::Resuming => Ok(false),
            Stage::Closed(Err(error)) => Err(Error::Closed(error.to_string())),
            _ => Err(Error::Closed("the connection is closed".into())),
        }
    }

    pub(crate) fn status(&self) -> Status {
        match (self.is_online(), &self.blocked) {
            (Ok(true), None) => Status::Connected,
            (Ok(true), Some(reason)) => Status::Blocked(reason.clone()),
            (Ok(false), _) => Status::Reconnecting(self.last_fault.clone()),
            (Err(_), _) => Status::Closed,
        }
    }

    /// Why a request is not being admitted.
    pub(super) fn wait_reason(&self) -> String {
        match self.status() {
            Status::Blocked(reason) => format!("the broker is blocked: {reason}"),
            Status::Reconnecting(reason) => format!("still reconnecting: {reason}"),
            _ => "the broker has not answered earlier requests".into(),
        }
    }
}
