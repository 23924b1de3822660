//! Connections: whether one may make its next request, and what a failed request costs it.

use std::sync::Arc;

use mq_storage::Admission;

use super::{Connection, Sessions};
use crate::core::api::{
    BrokerError, ChannelAddress, ChannelKey, ChannelNumber, Client, ConnectionKey, Dialect,
    EventKind, Identity, QueueKey, Token,
};
use crate::core::definitions::Definitions;
use crate::core::queues::{Publisher, Queues};
use crate::core::step::{BatchId, Context, Timer, wait_ms};
use crate::definitions::Grant;

/// What a channel number means on its connection.
#[derive(Clone, Copy)]
pub(crate) enum ChannelState {
    Open(ChannelKey),
    /// The broker has closed it, and the client has not acknowledged that yet.
    Aborted,
    /// The client has closed it, and may not have been answered yet.
    Closing,
    /// The client has closed it, and has been answered.
    Closed,
    Unused,
}

impl Connection {
    pub(crate) fn client(&self) -> &Client {
        &self.client
    }

    pub(crate) fn identity(&self) -> &Arc<Identity> {
        &self.identity
    }

    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Whether its next request has to wait until the connection is woken.
    #[inline]
    pub(crate) fn is_paused(&self) -> bool {
        self.awaits_answer || self.closing_channels > 0 || self.is_clogged()
    }

    /// Whether the client has left too many answers unread.
    #[inline]
    pub(crate) fn is_clogged(&self) -> bool {
        self.outbox.is_clogged()
    }

    pub(super) fn waits_for_disk(&self) -> bool {
        self.is_blocked || self.has_held_publishes
    }

    /// The last batch with a durable publish by this connection.
    pub(crate) fn published(&self) -> BatchId {
        self.published
    }

    #[inline]
    pub(crate) fn channel(&self, number: ChannelNumber) -> ChannelState {
        match self.channels.get(&number) {
            Some(&key) => ChannelState::Open(key),
            None if self.aborted.contains(&number) => ChannelState::Aborted,
            None if self.outbox.is_closing(number) => ChannelState::Closing,
            None if self.closed.contains(&number) => ChannelState::Closed,
            None => ChannelState::Unused,
        }
    }

    pub(crate) fn channels(&self) -> impl Iterator<Item = ChannelKey> {
        self.channels.values().copied()
    }
}

impl Sessions {
    pub(crate) fn connect(
        &mut self,
        client: Client,
        definitions: &Definitions,
        queues: &mut Queues,
        cx: &mut Context,
    ) -> ConnectionKey {
        let admitted = self.admit(&client, definitions);
        let identity = Arc::new(client.identity());
        let key = self.connections.insert(Connection {
            expiry: None,
            counted_in: None,
            publisher: Publisher::client(identity.clone()),
            identity,
            meter: Default::default(),
            client: client.into(),
            connected_at: cx.now,
            channels: Default::default(),
            aborted: Default::default(),
            closed: Default::default(),
            exclusive_queues: Default::default(),
            outbox: Default::default(),
            starved: Default::default(),
            written: BatchId::default(),
            published: BatchId::default(),
            transaction_bytes: 0,
            checked_by: None,
            awaits_answer: false,
            is_blocked: false,
            has_held_publishes: false,
            waits_for_memory: false,
            has_ended: cx.is_stopping,
            closing_channels: 0,
            is_disconnected: false,
        });
        self.watch_expiry(key, cx);
        match admitted {
            Ok(vhost) => self.count_connection(key, vhost),
            Err(error) => self.abort(key, Token::default(), error, queues, cx),
        }
        key
    }

    /// The caller must refresh the `Access` of the connection's channels.
    pub(crate) fn set_grant(
        &mut self,
        key: ConnectionKey,
        grant: Option<Arc<Grant>>,
        cx: &mut Context,
    ) {
        Arc::make_mut(&mut self.connections[key].client).grant = grant;
        self.watch_expiry(key, cx);
    }

    /// Sets the timer of a connection's token, or clears it once the connection has ended.
    pub(super) fn watch_expiry(&mut self, key: ConnectionKey, cx: &mut Context) {
        let connection = &mut self.connections[key];
        let expires = connection
            .client
            .expires()
            .filter(|_| !connection.has_ended);
        let at = expires.map(|expires| cx.uptime + expires.saturating_sub(cx.now.0));
        cx.timers
            .reset(&mut connection.expiry, at, Timer::Expiry(key));
    }

    pub(crate) fn connection(&self, key: ConnectionKey) -> Option<&Connection> {
        self.connections.get(key)
    }

    /// Each with its name.
    pub(crate) fn connections(&self) -> impl Iterator<Item = (ConnectionKey, &Arc<str>, &Client)> {
        let all = self.connections.iter();
        all.map(|(key, connection)| (key, &connection.identity.connection, &*connection.client))
    }

    /// Records whether a connection owns an exclusive queue.
    pub(crate) fn set_owner(&mut self, key: ConnectionKey, queue: QueueKey, owns: bool) {
        if let Some(connection) = self.connections.get_mut(key) {
            if owns {
                connection.exclusive_queues.insert(queue);
            } else {
                connection.exclusive_queues.remove(&queue);
            }
        }
    }

    /// The queue that has checked a message id for a connection since the last call.
    #[inline]
    pub(crate) fn take_checked_by(&mut self, key: ConnectionKey) -> Option<QueueKey> {
        self.connections[key].checked_by.take()
    }

    /// The client has acknowledged that the broker closed a channel.
    pub(crate) fn forget_channel(&mut self, key: ConnectionKey, number: ChannelNumber) {
        self.connections[key].aborted.remove(&number);
    }

    /// Has a connection's later requests wait for [`answer_later`](Self::answer_later).
    pub(crate) fn await_answer(&mut self, key: ConnectionKey) {
        self.connections[key].awaits_answer = true;
    }

    pub(crate) fn answer_later(
        &mut self,
        (key, number): ChannelAddress,
        gate: BatchId,
        answer: EventKind,
        cx: &mut Context,
    ) {
        if let Some(connection) = self.connections.get_mut(key) {
            connection.awaits_answer = false;
            cx.effects.input.push(key);
            self.emit_after(gate, (key, number), answer, cx);
        }
    }

    /// Reports a failed request. In AMQP that closes its channel or its connection.
    pub(crate) fn refuse(
        &mut self,
        (key, number): ChannelAddress,
        token: Token,
        error: BrokerError,
        queues: &mut Queues,
        cx: &mut Context,
    ) {
        let connection = &self.connections[key];
        match (connection.client.dialect, connection.channels.get(&number)) {
            (Dialect::Native | Dialect::Http, _) => {
                self.emit((key, number), EventKind::Refused(token, error), cx);
            }
            (Dialect::Amqp, Some(&channel)) if !error.code.closes_connection() => {
                self.abort_channel(channel, token, error, queues, cx);
            }
            (Dialect::Amqp, _) => self.abort(key, token, error, queues, cx),
        }
    }

    /// Tells a client that its connection waits for memory, or no longer does.
    pub(crate) fn report_memory_wait(&mut self, key: ConnectionKey, waits: bool, cx: &mut Context) {
        self.connections[key].waits_for_memory = waits;
        let event = if waits {
            EventKind::Blocked("low on memory (receive-memory)")
        } else {
            EventKind::Unblocked
        };
        self.emit((key, 0), event, cx);
    }

    /// How many connections wait for disk space, and how many for memory.
    pub(crate) fn blocked(&self) -> (usize, usize) {
        let count =
            |is_meant: fn(&&Connection) -> bool| self.connections.values().filter(is_meant).count();
        (
            count(|one| one.waits_for_disk()),
            count(|one| one.waits_for_memory),
        )
    }

    /// Returns whether a publisher may go on. If not, its connection is woken to try again.
    #[inline]
    pub(crate) fn apply_back_pressure(
        &mut self,
        key: ConnectionKey,
        admission: Admission,
        cx: &mut Context,
    ) -> bool {
        match admission {
            Admission::Open if self.connections[key].is_blocked => {
                self.change_disk_wait(key, cx, |connection| connection.is_blocked = false);
            }
            Admission::Open => {}
            Admission::Busy => cx.stall(key),
            Admission::DiskFull => {
                cx.set_timer(wait_ms(admission), Timer::Retry(key));
                self.change_disk_wait(key, cx, |connection| connection.is_blocked = true);
            }
        }
        admission == Admission::Open
    }

    /// Tells publishers why their confirms are held up while a cluster's majority has no disk space. They may
    /// send nothing more before those confirms.
    pub(crate) fn follow_majority_space(&mut self, cx: &mut Context) {
        let is_full = cx.batcher.is_majority_full();
        if std::mem::replace(&mut self.is_majority_full, is_full) == is_full {
            return;
        }
        let keys: Vec<_> = self.connections.iter().map(|(key, _)| key).collect();
        for key in keys {
            let is_held = is_full && !cx.batcher.is_applied(self.connections[key].published);
            self.change_disk_wait(key, cx, |connection| {
                connection.has_held_publishes = is_held
            });
        }
    }

    /// Tells the client if the change starts or ends its wait for disk space.
    fn change_disk_wait(
        &mut self,
        key: ConnectionKey,
        cx: &mut Context,
        change: impl FnOnce(&mut Connection),
    ) {
        let connection = &mut self.connections[key];
        let waited = connection.waits_for_disk();
        change(connection);
        match (waited, connection.waits_for_disk()) {
            (false, true) => self.emit((key, 0), EventKind::Blocked("low on disk space"), cx),
            (true, false) => self.emit((key, 0), EventKind::Unblocked, cx),
            _ => {}
        }
    }
}
