//! The writing half of a connection: takes events from the core, and sends them.

use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Buf;
use mq_proto::amqp::ReplyCode;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::sleep;

use super::codec::Encoder;
use super::heartbeat::HeartbeatTimer;
use super::output::Output;
use super::spill::Spill;
use crate::core::{Event, EventKind, Token, Unsent};
use crate::driver::{ConnectionHandle, Driver};

/// What follows the connection's last event.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    /// The socket stays open for the rest of the close handshake.
    Handshake(Closer),
    HangUp,
}

/// Which side has closed the connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Closer {
    Broker,
    Client,
}

pub(super) struct Writer<S, E> {
    socket: S,
    encoder: E,
    output: Output,
    spill: Spill,
    /// TLS may still hold bytes that have left `output`.
    unflushed: bool,
    /// Whether anything has been written since the timer's last tick.
    wrote: bool,
    /// The client has been told that it is not being read.
    blocked: bool,
    ending: Option<Ending>,
}

impl<S: AsyncWrite + Unpin, E: Encoder> Writer<S, E> {
    pub(super) fn new(driver: &Arc<Driver>, socket: S, encoder: E) -> Self {
        Self {
            socket,
            encoder,
            output: Output::default(),
            spill: Spill::new(driver),
            unflushed: false,
            wrote: false,
            blocked: false,
            ending: None,
        }
    }

    /// Returns when the connection's last event has been written. The reading half sets `received_input`.
    pub(super) async fn run(
        &mut self,
        connection: &ConnectionHandle,
        heartbeat: Option<Duration>,
        received_input: &AtomicBool,
    ) -> io::Result<Ending> {
        let mut events = Vec::new();
        // `encoded` counts the events in `output`, and `written` those sent since the last report
        // to the core.
        let mut encoded = Unsent::default();
        let mut written = Unsent::default();
        let timer = pin!(sleep(Duration::ZERO));
        let mut timer = HeartbeatTimer::new(heartbeat, timer);
        // Whether there were events since the last tick. A heartbeat is written too, but must not
        // delay the next heartbeat.
        let mut had_events = false;
        loop {
            // Events are encoded at once, also when the socket is full, since they pin the store's buffers.
            let report = std::mem::take(&mut written);
            connection.driver().step_then(
                |core| core.note_written(connection.key(), report),
                |core, ()| {
                    let taken = core.take_events(connection.key(), &mut events);
                    encoded.add(taken);
                    // Counted within the step, so that the budget covers the events at every
                    // moment.
                    self.spill.add(taken.bytes());
                },
            );
            if !events.is_empty() {
                timer.start();
                had_events = true;
            }
            events.drain(..).for_each(|event| self.encode(event));

            loop {
                if !self.output.has_remaining() {
                    self.spill.release(&mut self.output);
                }
                let has_output = self.has_unsent() || self.unflushed;
                match self.ending {
                    _ if has_output => {}
                    Some(Ending::HangUp) => return self.hang_up().await.map(|()| Ending::HangUp),
                    Some(ending) => return Ok(ending),
                    None if encoded.is_worth_reporting() => {
                        break written = std::mem::take(&mut encoded);
                    }
                    None => {}
                }
                let spill_due = self.spill.due();
                tokio::select! {
                    biased;
                    sent = self.send(), if has_output => sent?,
                    () = spill_due => Box::pin(self.spill.free_memory(&mut self.output)).await?,
                    () = connection.output_ready() => break,
                    () = timer.tick() => {
                        let wrote = std::mem::take(&mut self.wrote);
                        let moved = received_input.swap(false, Relaxed) || wrote;
                        timer.check_progress(has_output && !moved)?;
                        let was_busy = std::mem::take(&mut had_events) && wrote;
                        if !has_output && !was_busy {
                            events = Vec::new();
                            self.idle(&mut timer, heartbeat.is_some());
                        }
                    }
                }
            }
        }
    }

    /// Answers a close that came after the core had ended the connection.
    pub(super) async fn answer_close(&mut self, token: Token) -> io::Result<()> {
        let kind = EventKind::ConnectionClosed(token);
        self.encoder
            .encode(Event { channel: 0, kind }, &mut self.output);
        self.socket.write_all_buf(&mut self.output).await?;
        self.socket.flush().await
    }

    pub(super) async fn hang_up(&mut self) -> io::Result<()> {
        self.socket.shutdown().await
    }

    fn end(&mut self, closer: Closer) {
        self.ending = Some(if E::AWAITS_ANSWER {
            Ending::Handshake(closer)
        } else {
            Ending::HangUp
        });
    }

    fn encode(&mut self, event: Event) {
        match &event.kind {
            _ if self.ending.is_some() => return,
            // The reading half asked for this, since the client has hung up.
            EventKind::ConnectionAborted(_, error) if error.code == ReplyCode::Success => {
                return self.ending = Some(Ending::HangUp);
            }
            EventKind::ConnectionAborted(_, error) => {
                tracing::info!(reason = error.to_string(), "closing the connection");
                self.end(Closer::Broker);
            }
            EventKind::ConnectionClosed(_) => self.end(Closer::Client),
            EventKind::Blocked(_) => self.blocked = true,
            EventKind::Unblocked => self.blocked = false,
            _ => {}
        }
        self.encoder.encode(event, &mut self.output);
    }

    fn has_unsent(&self) -> bool {
        self.output.has_remaining() || !self.spill.is_empty()
    }

    /// Sends some of the output. It may be cancelled at any point.
    async fn send(&mut self) -> io::Result<()> {
        if self.has_unsent() {
            let sent = match self.output.in_one_piece() {
                // Boxed, like the spilling, so that it adds nothing to the size of every task.
                _ if !self.spill.is_empty() => Box::pin(self.spill.send(&mut self.socket)).await?,
                // A plain write costs the kernel less than a vectored one.
                Some(bytes) => self
                    .socket
                    .write(bytes)
                    .await
                    .inspect(|&sent| self.output.advance(sent))?,
                None => self.socket.write_buf(&mut self.output).await?,
            };
            if sent == 0 {
                return Err(ErrorKind::WriteZero.into());
            }
            self.wrote = true;
            self.unflushed = true;
        }
        if !self.has_unsent() {
            self.socket.flush().await?;
            self.unflushed = false;
        }
        Ok(())
    }

    /// A blocked client gets heartbeats even if it wants none. It is not being read, so only a
    /// failing write can show that it has hung up.
    fn idle(&mut self, timer: &mut HeartbeatTimer<'_>, wants_heartbeats: bool) {
        self.output = Output::default();
        if wants_heartbeats || self.blocked {
            self.encoder.heartbeat(&mut self.output)
        } else {
            timer.stop()
        }
    }
}
