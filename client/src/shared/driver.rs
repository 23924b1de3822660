//! The task that moves frames between the state and the socket, keeps time, and reconnects.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mq_proto::native::code;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, MissedTickBehavior};

use super::input::Input;
use super::socket::{self, Socket};
use super::state::{Stage, State};
use super::{Shared, runtime_stopped};
use crate::{Error, Options, Result};

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// After a connection that has lasted this long, the back-off starts anew.
const STABLE_TIME: Duration = Duration::from_millis(500);
/// The most that the back-off is after a shorter one. Failovers may follow each other closely.
const UNSTABLE_BACKOFF: Duration = Duration::from_millis(200);
/// After a read of this size the driver yields. Consumers then process the bytes while they are in
/// the CPU cache, and their acks are sent while the rest is read.
const YIELD_BYTES: usize = 64 << 10;
/// A buffer that a large message has grown beyond this is not kept.
const KEPT_BYTES: usize = 2 << 20;

/// Connects and spawns the driver. The receiver learns how the connection ended.
pub(crate) async fn start(
    options: Options,
) -> Result<(Arc<Shared>, watch::Receiver<Option<Result<()>>>)> {
    let socket = socket::open(&options).await?;
    let state = Mutex::new(State::new(&options, socket.negotiated.clone()));
    let shared = Arc::new(Shared {
        options,
        secret: Mutex::default(),
        state,
        work: Notify::new(),
        room: Notify::new(),
    });
    let (ended, outcome) = watch::channel(None);
    let driver = Driver {
        shared: shared.clone(),
        ended,
        backoff: FIRST_BACKOFF,
    };
    tokio::spawn(driver.run(socket));
    Ok((shared, outcome))
}

struct Driver {
    shared: Arc<Shared>,
    ended: watch::Sender<Option<Result<()>>>,
    backoff: Duration,
}

impl Driver {
    async fn run(mut self, mut socket: Socket) {
        loop {
            let since = Instant::now();
            let Err(cause) = serve(&self.shared, socket).await else {
                return;
            };
            tracing::warn!(%cause, address = self.shared.options.addresses(), "connection lost");
            self.shared.update(|state| state.lose(&cause));
            // A commit that waits for its publishes can now report the loss.
            self.shared.room.notify_waiters();
            // A broker that accepts logins and then drops them must not be retried in a tight loop.
            self.backoff = if since.elapsed() > STABLE_TIME {
                FIRST_BACKOFF
            } else {
                self.backoff.min(UNSTABLE_BACKOFF)
            };
            socket = tokio::select! {
                biased;
                () = closed(&self.shared) => return,
                reconnected = reconnect(&self.shared, &mut self.backoff) => match reconnected {
                    Ok(socket) => socket,
                    Err(error) => return self.shared.update(|state| state.finish(Err(error))),
                },
            };
            self.shared
                .update(|state| state.restore(socket.negotiated.clone()));
        }
    }
}

/// Also runs when the runtime drops the task, so that nothing is left waiting for it.
impl Drop for Driver {
    fn drop(&mut self) {
        self.shared.update(|state| {
            state.finish(Err(runtime_stopped()));
            if let Stage::Closed(outcome) = &state.stage {
                self.ended.send_replace(Some(outcome.clone()));
            }
        });
        self.shared.room.notify_waiters();
    }
}

/// Waits for the connection to be closed while there is no socket. Batches that await a resend time
/// out meanwhile.
async fn closed(shared: &Shared) {
    while !shared.update(|state| matches!(state.stage, Stage::Closed(_))) {
        let work = shared.work.notified();
        match shared.update(|state| state.expire_held(Instant::now())) {
            Some(deadline) => drop(tokio::time::timeout_at(deadline, work).await),
            None => work.await,
        }
    }
}

async fn reconnect(shared: &Shared, backoff: &mut Duration) -> Result<Socket> {
    loop {
        // Jitter keeps the clients of a restarted broker from all coming back at once.
        tokio::time::sleep(backoff.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        *backoff = (*backoff * 2).min(MAX_BACKOFF);
        match socket::open(&shared.options_for_reconnect()).await {
            Err(error) if error.code() != Some(code::ACCESS_REFUSED) => {
                tracing::debug!(%error, "not reconnected yet");
                shared.update(|state| state.last_fault = error.to_string());
            }
            outcome => return outcome,
        }
    }
}

/// Serves one socket until the connection is closed, or the socket fails.
async fn serve(shared: &Shared, socket: Socket) -> io::Result<()> {
    let mut input = Input::new(&socket.input);
    let mut read = 0;
    let (mut reader, mut writer) = tokio::io::split(socket.stream);
    let mut clock = Clock::new(socket.negotiated.heartbeat_ms);
    let mut ticks = tokio::time::interval(clock.tick_period(shared.options.timeout));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut output = Vec::new();
    let mut written = 0;
    let mut flushed = true;
    loop {
        // Decoding is outside the lock, so that publishers and consumers are not held up by it.
        while let Some(received) = input.next_frame()? {
            shared.update(|state| state.receive(received))?;
        }
        if read >= YIELD_BYTES {
            read = 0;
            tokio::task::yield_now().await;
        }
        let (closed, may_read) = shared.update(|state| {
            if written == output.len() {
                output.clear();
                output.shrink_to(KEPT_BYTES);
                written = 0;
                state.take_frames(&mut output);
            }
            (matches!(state.stage, Stage::Closed(_)), state.may_read())
        });
        if closed {
            return Ok(());
        }
        shared.room.notify_waiters();
        // Reading continues while a write is blocked, or client and broker could deadlock.
        tokio::select! {
            count = transmit(&mut writer, &output[written..]), if written < output.len() || !flushed => {
                flushed = written == output.len();
                written += count?;
                clock.has_sent = true;
            }
            count = reader.read_buf(input.room()), if may_read => {
                read = count?;
                if read == 0 {
                    return Err(io::Error::other("the broker hung up"));
                }
                clock.has_received = true;
            }
            () = shared.work.notified() => {}
            _ = ticks.tick() => {
                // Heartbeats cannot be seen while reading is paused, so that time does not count as
                // silence.
                clock.has_received |= !may_read;
                input.drop_spares();
                shared.update(|state| clock.tick(state))?;
            }
        }
    }
}

/// Writes some of `bytes`, or flushes if there are none. It is cancel-safe.
async fn transmit(writer: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<usize> {
    match bytes {
        [] => writer.flush().await.map(|()| 0),
        _ => writer.write(bytes).await,
    }
}

/// Checks heartbeats and deadlines once per tick, so that sending and receiving never read the
/// clock.
struct Clock {
    heartbeat: Option<Duration>,
    has_received: bool,
    has_sent: bool,
    last_received: Instant,
}

impl Clock {
    fn new(heartbeat_ms: u32) -> Self {
        let heartbeat = (heartbeat_ms > 0).then(|| Duration::from_millis(heartbeat_ms.into()));
        Self {
            heartbeat,
            has_received: false,
            has_sent: false,
            last_received: Instant::now(),
        }
    }

    fn tick_period(&self, timeout: Duration) -> Duration {
        let for_heartbeats = self
            .heartbeat
            .map_or(Duration::MAX, |interval| interval / 4);
        (timeout / 10)
            .min(for_heartbeats)
            .max(Duration::from_millis(1))
    }

    fn tick(&mut self, state: &mut State) -> io::Result<()> {
        let now = Instant::now();
        // A blocked write leaves batches unsealed, and those must time out too.
        state.seal_all();
        state.wire.expire(now);
        state.expire_held(now);
        if matches!(state.stage, Stage::Closing(deadline) if deadline <= now) {
            state.finish(Err(Error::timed_out()));
        }
        let Some(interval) = self.heartbeat else {
            return Ok(());
        };
        if !std::mem::take(&mut self.has_sent) && !state.wire.has_frames() {
            state.wire.send_heartbeat();
        }
        if std::mem::take(&mut self.has_received) {
            self.last_received = now;
        } else if now - self.last_received > 2 * interval {
            return Err(io::Error::other("the broker's heartbeats stopped"));
        }
        Ok(())
    }
}
