//! A connection after its handshake, whatever its protocol: one task with a reading and a writing half.
//!
//! Back-pressure is the socket's. While the core takes no more requests nothing is read, and while the
//! client reads nothing the core hands out nothing more.

mod output;

use std::future::pending;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::time::{Instant, sleep_until, timeout};

pub(crate) use output::Output;

use crate::core::{Event, EventKind, Request, Unsent};
use crate::hub::Link;

/// How long a client has to log in.
pub(crate) const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

/// How long a client has to hang up after the broker's last word. Closing a socket with unread input
/// resets it, which could cost the client that last word.
pub(crate) const LINGER: Duration = Duration::from_secs(1);

/// A read asks for the least until the socket keeps filling it.
const MIN_READ_BYTES: usize = 4 << 10;
const MAX_READ_BYTES: usize = 256 << 10;

/// A connection that has been quiet for this long gives its buffers back.
const IDLE: Duration = Duration::from_secs(2);

/// Turns a protocol's bytes into requests.
pub(crate) trait Decoder {
    /// Decodes what is complete at the front of `input`.
    fn decode<'a>(&'a mut self, input: &'a mut BytesMut) -> Decoded<'a>;
}

pub(crate) struct Decoded<'a> {
    pub requests: Vec<Request<'a>>,
    /// How much of the input is to be dropped, once the requests have been carried out.
    pub consumed: usize,
    /// How many bytes the requests came in.
    pub bytes: usize,
    /// The client has answered the broker's last word, and waits for it to hang up.
    pub finished: bool,
}

/// Turns events into a protocol's bytes.
pub(crate) trait Encoder {
    /// Whether the client answers when the broker ends the connection.
    const AWAITS_ANSWER: bool;

    fn encode(&mut self, event: Event, out: &mut Output);

    fn heartbeat(&mut self, out: &mut Output);
}

pub(crate) struct Session<D, E> {
    pub link: Link,
    /// What the handshake read beyond its end.
    pub input: BytesMut,
    pub heartbeat: Option<Duration>,
    pub decoder: D,
    pub encoder: E,
}

impl<D: Decoder, E: Encoder> Session<D, E> {
    pub(crate) async fn run(self, socket: &mut TcpStream) -> io::Result<()> {
        let Self {
            link,
            input,
            heartbeat,
            decoder,
            encoder,
        } = self;
        let (reader, writer) = socket.split();
        let mut reading = pin!(read(&link, reader, input, heartbeat, decoder));
        let mut writing = pin!(write(&link, writer, heartbeat, encoder));
        // The reader goes first, so that the writer sends in the same poll what the requests led to.
        let written = tokio::select! {
            biased;
            read = &mut reading => return read,
            written = &mut writing => written,
        };
        // After a failed write too: the client's last requests may still be in the socket.
        let _ = timeout(LINGER, reading).await;
        written
    }
}

async fn read(
    link: &Link,
    mut socket: ReadHalf<'_>,
    mut input: BytesMut,
    heartbeat: Option<Duration>,
    mut decoder: impl Decoder,
) -> io::Result<()> {
    let mut read_bytes = MIN_READ_BYTES;
    loop {
        let Decoded {
            requests,
            consumed,
            bytes,
            finished,
        } = decoder.decode(&mut input);
        let mut done = 0;
        while done < requests.len() {
            done += link
                .hub
                .step(|core| core.handle(link.key, &requests[done..], bytes));
            if done < requests.len() {
                link.signals.input.notified().await;
            }
        }
        drop(requests);
        if finished {
            return Ok(());
        }
        input.advance(consumed);

        // Any byte counts as a heartbeat, and two missed ones end the connection.
        let mut silence = heartbeat.map(|interval| interval * 2 + interval / 2);
        let received = loop {
            input.reserve(read_bytes);
            let idle = (read_bytes > MIN_READ_BYTES
                || input.is_empty() && input.capacity() > 2 * MIN_READ_BYTES)
                .then_some(IDLE);
            let Some(patience) = silence.into_iter().chain(idle).min() else {
                break socket.read_buf(&mut input).await?;
            };
            if let Ok(received) = timeout(patience, socket.read_buf(&mut input)).await {
                break received?;
            }
            silence = silence.map(|left| left - patience);
            if silence == Some(Duration::ZERO) {
                return Err(io::Error::new(ErrorKind::TimedOut, "missed heartbeats"));
            }
            (input, read_bytes) = (BytesMut::from(&input[..]), MIN_READ_BYTES);
        };
        if received == 0 {
            return Ok(());
        }
        if received >= read_bytes {
            read_bytes = (read_bytes * 4).min(MAX_READ_BYTES);
            // A socket that always has more would keep the writer and other connections waiting.
            tokio::task::yield_now().await;
        }
    }
}

/// Returns when the connection's last event has been written.
async fn write<E: Encoder>(
    link: &Link,
    mut socket: WriteHalf<'_>,
    heartbeat: Option<Duration>,
    mut encoder: E,
) -> io::Result<()> {
    let (mut output, mut events) = (Output::default(), Vec::new());
    // The events that are in `output`, and those that have left it since the core was last told.
    let (mut encoded, mut written) = (Unsent::default(), Unsent::default());
    let (mut last_event, mut spoke) = (None, false);
    let beat = heartbeat.map(|interval| interval / 2);
    let mut tick = beat.map(|beat| Instant::now() + beat);
    let mut timer = pin!(sleep_until(tick.unwrap_or_else(Instant::now)));
    loop {
        // Events are encoded at once, also when the socket is full, since they pin the store's buffers.
        let report = std::mem::take(&mut written);
        encoded.add(link.hub.step_then(
            |core| core.note_written(link.key, report),
            |core, ()| core.take_events(link.key, &mut events),
        ));
        for event in events.drain(..) {
            match &event.kind {
                _ if last_event.is_some() => continue,
                EventKind::ConnectionAborted(_, refusal) => {
                    tracing::info!(reason = ?refusal.to_string(), "closing the connection");
                    last_event = Some(E::AWAITS_ANSWER);
                }
                EventKind::ConnectionClosed(_) => last_event = Some(false),
                _ => {}
            }
            encoder.encode(event, &mut output);
        }

        loop {
            if !output.has_remaining() {
                match last_event {
                    Some(true) => return Ok(()),
                    Some(false) => return socket.shutdown().await,
                    None if encoded != Unsent::default() => {
                        break written = std::mem::take(&mut encoded);
                    }
                    None => {}
                }
            }
            tokio::select! {
                biased;
                sent = socket.write_buf(&mut output), if output.has_remaining() => {
                    sent?;
                    spoke = true;
                    if tick.is_none() {
                        timer.as_mut().reset(*tick.insert(Instant::now() + IDLE));
                    }
                }
                () = link.signals.output.notified() => break,
                () = async { if tick.is_some() { timer.as_mut().await } else { pending().await } } => {
                    if !std::mem::take(&mut spoke) && !output.has_remaining() {
                        (output, events) = (Output::default(), Vec::new());
                        tick = None;
                        beat.inspect(|_| encoder.heartbeat(&mut output));
                    }
                    tick = beat.or(tick.map(|_| IDLE)).map(|wait| Instant::now() + wait);
                    tick.inspect(|&tick| timer.as_mut().reset(tick));
                }
            }
        }
    }
}
