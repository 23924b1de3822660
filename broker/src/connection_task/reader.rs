//! The reading half of a connection: decodes what arrives, and has the core carry it out.

use std::io::{self, ErrorKind};
use std::mem::take;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::{Instant, sleep, timeout};

use super::codec::{Decoded, Decoder};
use super::heartbeat::{IDLE, silence_limit};
use super::submitter::submit;
use crate::core::{BrokerError, Command, Token};
use crate::driver::{ConnectionHandle, Usage};

/// The size of a read starts at the minimum, and grows while the socket keeps filling it.
const MIN_READ_BYTES: usize = 4 << 10;
const MAX_READ_BYTES: usize = 256 << 10;

/// A buffer that has held this much is freed, since the budget does not count its unused capacity.
const KEPT_BYTES: usize = 4 << 20;

/// A client that overcommits the memory budget must send this many bytes of its message in this
/// time, since other clients wait for it.
const MIN_PROGRESS_BYTES: usize = 64 << 10;
const PROGRESS_TIME: Duration = Duration::from_secs(30);

/// What a client does after the core has ended its connection.
pub(super) enum CloseStep {
    /// The client has answered the broker's close, or has hung up.
    Done,
    /// The client has sent a close of its own.
    Close(Token),
}

pub(super) struct Reader<S> {
    socket: S,
    input: BytesMut,
    /// How much of `input` has been decoded. The requests that are being carried out borrow from it.
    consumed: usize,
    read_bytes: usize,
}

impl<S: AsyncRead + Unpin> Reader<S> {
    pub(super) fn new(socket: S, input: BytesMut) -> Self {
        Self {
            socket,
            input,
            consumed: 0,
            read_bytes: MIN_READ_BYTES,
        }
    }

    /// Returns when the client sends no more, though it may still read.
    pub(super) async fn run(
        &mut self,
        connection: &ConnectionHandle,
        heartbeat: Option<Duration>,
        received_input: &AtomicBool,
        decoder: &mut impl Decoder,
    ) -> io::Result<()> {
        let driver = connection.driver();
        let mut share = driver.node().budget().share();
        let mut decoded = driver.node().budget().charge(Usage::Incoming);
        // While the connection overcommits: when it last made progress, and the bytes that it held
        // then.
        let mut progress = None::<(Instant, usize)>;
        loop {
            let Decoded {
                mut requests,
                consumed,
                bytes,
                scratch_bytes,
                ..
            } = decoder.decode(&mut self.input);
            self.consumed = consumed;
            decoded.set_for_connection(size_of_val(&requests[..]) + scratch_bytes);
            for request in &mut requests {
                if let Command::UpdateSecret(token) = request.command {
                    request.command = Box::pin(renewal(connection, token)).await;
                }
            }
            let started = progress.map(|_| Instant::now());
            tokio::select! {
                biased;
                () = submit(connection, &requests, bytes) => {}
                error = output_stalled(connection), if share.may_overcommit() => return Err(error),
            }
            if let Some(((since, _), started)) = progress.as_mut().zip(started) {
                // The time that the broker has taken does not count against the client.
                *since += started.elapsed();
            }
            drop(requests);
            decoder.finish_pass();
            decoded.set(0);
            self.input.advance(take(&mut self.consumed));
            if consumed > KEPT_BYTES {
                self.shrink_input();
            }

            let held = self.input.len() + decoder.held_bytes();
            if !share.hold(held) {
                driver.step(|core| core.report_memory_wait(connection.key(), true));
                share.wait().await;
                driver.step(|core| core.report_memory_wait(connection.key(), false));
                progress = None;
            }
            // Heartbeats and other small frames do not count as progress, or a client could
            // overcommit for ever.
            progress.take_if(|(_, then)| {
                !share.may_overcommit() || held.abs_diff(*then) >= MIN_PROGRESS_BYTES
            });
            let progress_limit = share.may_overcommit().then(|| {
                let (since, _) = progress.get_or_insert_with(|| (Instant::now(), held));
                let left = PROGRESS_TIME.saturating_sub(since.elapsed());
                (left, "stalled in a message (receive-memory)")
            });
            let heartbeat_limit =
                heartbeat.map(|interval| (silence_limit(interval), "missed heartbeats"));
            let silence = progress_limit.into_iter().chain(heartbeat_limit).min();
            let received = self.fill(silence).await?;
            if received == 0 {
                return Ok(());
            }
            received_input.store(true, Relaxed);
            if received >= self.read_bytes {
                self.read_bytes = (self.read_bytes * 4).min(MAX_READ_BYTES);
                // A socket that always has more would keep the writer and other connections waiting.
                tokio::task::yield_now().await;
            }
        }
    }

    /// Reads on after [`Decoder::begin_close`]. It may be cancelled at any point.
    pub(super) async fn next_close_step(
        &mut self,
        decoder: &mut impl Decoder,
    ) -> io::Result<CloseStep> {
        self.input.advance(take(&mut self.consumed));
        loop {
            let Decoded {
                requests,
                consumed,
                finished,
                ..
            } = decoder.decode(&mut self.input);
            let close = requests
                .into_iter()
                .find(|request| matches!(request.command, Command::CloseConnection))
                .map(|request| request.token);
            self.input.advance(consumed);
            if let Some(token) = close {
                return Ok(CloseStep::Close(token));
            }
            if finished || self.fill(None).await? == 0 {
                return Ok(CloseStep::Done);
            }
        }
    }

    /// Reads once, and returns 0 at the end of the input. `silence` is the timeout, with the reason
    /// that its error gives.
    async fn fill(&mut self, mut silence: Option<(Duration, &'static str)>) -> io::Result<usize> {
        loop {
            self.input.reserve(self.read_bytes);
            let is_oversized = self.read_bytes > MIN_READ_BYTES
                || self.input.is_empty() && self.input.capacity() > 2 * MIN_READ_BYTES;
            let waits = [silence.map(|(left, _)| left), is_oversized.then_some(IDLE)];
            let reading = async {
                match self.socket.read_buf(&mut self.input).await {
                    // Many clients end TLS without its closing alert, and frames show a truncation anyway.
                    Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(0),
                    received => received,
                }
            };
            let Some(max_wait) = waits.into_iter().flatten().min() else {
                return reading.await;
            };
            if let Ok(received) = timeout(max_wait, reading).await {
                return received;
            }
            silence = silence.map(|(left, reason)| (left - max_wait, reason));
            if let Some((Duration::ZERO, reason)) = silence {
                return Err(io::Error::new(ErrorKind::TimedOut, reason));
            }
            self.shrink_input();
            self.read_bytes = MIN_READ_BYTES;
        }
    }

    fn shrink_input(&mut self) {
        self.input = BytesMut::from(&self.input[..]);
    }
}

/// What the core is to do about a connection's new token.
async fn renewal(connection: &ConnectionHandle, token: &[u8]) -> Command<'static> {
    let driver = connection.driver();
    let Some(address) = driver.view(|core| core.token_holder(connection.key())) else {
        return Command::UpdateSecret(&[]);
    };
    match driver.node().logins().verify_token(token, address).await {
        Ok(user) => Command::Renew(user.into()),
        Err(error) => Command::Abort(BrokerError::not_allowed(error.reason)),
    }
}

/// Returns only if the core defers the connection's requests for long because the client does not
/// read.
async fn output_stalled(connection: &ConnectionHandle) -> io::Error {
    loop {
        sleep(PROGRESS_TIME).await;
        if connection
            .driver()
            .view(|core| core.is_clogged(connection.key()))
        {
            let reason = "takes no output while others wait for its memory (receive-memory)";
            return io::Error::new(ErrorKind::TimedOut, reason);
        }
    }
}
