//! Counts a connection's output against the budget, and spills it to the spool if its client is slow
//! while memory is short. So a client that never reads holds no memory that others wait for.

use std::collections::VecDeque;
use std::future::pending;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep_until};

use super::output::{Output, SHARED_BYTES};
use crate::core::FREE_BYTES;
use crate::driver::{Charge, Driver, Extent, Usage};

/// Output that has waited for this long has a slow client.
const SLOW: Duration = Duration::from_millis(200);

/// How long a client has to take output that could not be spilled.
const GRACE: Duration = Duration::from_secs(10);

/// The most that one connection may have in the spool.
const MAX_SPILLED_BYTES: usize = 1 << 30;

/// Slow output up to this size is copied, so that it pins no larger buffer. Larger output fills a
/// good part of any buffer that it lies in.
const MAX_COPIED_BYTES: usize = 32 << 20;

/// A buffer that has held this much is freed, since the budget does not count its unused capacity.
const KEPT_BYTES: usize = 2 << 20;

pub(super) struct Spill {
    driver: Arc<Driver>,
    /// The bytes added to the output since it was last empty. Writing only a part of them frees no
    /// memory.
    held: usize,
    charge: Charge,
    age: OutputAge,
    /// Bytes that have been read back from the spool. They are sent first, then `extents`, and then
    /// the output in memory.
    loaded: Bytes,
    extents: VecDeque<Extent>,
}

/// How long the output has waited for the socket.
#[derive(Clone, Copy)]
enum OutputAge {
    Fresh,
    SlowAt(Instant),
    /// The output is spilled as soon as memory is short.
    Slow,
    /// A spill has failed. The next failure ends the connection.
    RetryAt(Instant),
}

impl Spill {
    pub(super) fn new(driver: &Arc<Driver>) -> Self {
        Self {
            driver: driver.clone(),
            held: 0,
            charge: driver.node().budget().charge(Usage::Output),
            age: OutputAge::Fresh,
            loaded: Bytes::new(),
            extents: VecDeque::new(),
        }
    }

    /// Notes that about this many bytes are added to the output.
    #[inline]
    pub(super) fn add(&mut self, bytes: usize) {
        self.held += bytes;
        self.charge.set_for_connection(self.held);
        if bytes >= SHARED_BYTES && matches!(self.age, OutputAge::Slow) {
            self.age = OutputAge::Fresh;
        }
    }

    /// Notes that all of the output has been written.
    #[inline]
    pub(super) fn release(&mut self, output: &mut Output) {
        if std::mem::take(&mut self.held) > KEPT_BYTES || matches!(self.age, OutputAge::Slow) {
            *output = Output::default();
        }
        self.charge.set(0);
        self.age = OutputAge::Fresh;
    }

    /// Whether nothing is in the spool or has been read back from it.
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.loaded.is_empty() && self.extents.is_empty()
    }

    /// Returns when [`free_memory`](Self::free_memory) is due. The future does not borrow `self`,
    /// so that it can run beside [`send`](Self::send).
    pub(super) fn due(&mut self) -> impl Future<Output = ()> + use<> {
        if self.held >= SHARED_BYTES && matches!(self.age, OutputAge::Fresh) {
            self.age = OutputAge::SlowAt(Instant::now() + SLOW);
        }
        let deadline = match self.age {
            OutputAge::SlowAt(at) | OutputAge::RetryAt(at) => Some(at),
            OutputAge::Fresh | OutputAge::Slow => None,
        };
        let may_spill = matches!(self.age, OutputAge::Slow | OutputAge::RetryAt(_));
        let driver = (may_spill && self.held > FREE_BYTES).then(|| self.driver.clone());
        async move {
            if let Some(deadline) = deadline {
                sleep_until(deadline).await;
            }
            match driver {
                Some(driver) => driver.node().budget().shortage().await,
                None if deadline.is_none() => pending().await,
                None => {}
            }
        }
    }

    /// Frees the memory of output that has waited. A failure ends the connection.
    pub(super) async fn free_memory(&mut self, output: &mut Output) -> io::Result<()> {
        if let OutputAge::SlowAt(_) = self.age {
            if self.held <= MAX_COPIED_BYTES {
                output.unshare();
            }
            self.age = OutputAge::Slow;
            return Ok(());
        }
        let spilled: usize = self.extents.iter().map(Extent::len).sum();
        let extent = if spilled + output.remaining() > MAX_SPILLED_BYTES {
            Err(ErrorKind::QuotaExceeded.into())
        } else {
            self.driver.node().spool().write(output.freeze()).await
        };
        match (extent, self.age) {
            (Ok(extent), _) => {
                self.extents.extend((extent.len() > 0).then_some(extent));
                *output = Output::default();
                self.release(output);
            }
            (Err(error), OutputAge::RetryAt(_)) => {
                let reason = format!(
                    "the client is slow, and its output cannot be spilled (receive-memory): {error}"
                );
                return Err(io::Error::new(ErrorKind::TimedOut, reason));
            }
            (Err(_), _) => self.age = OutputAge::RetryAt(Instant::now() + GRACE),
        }
        Ok(())
    }

    /// Sends some of what has been spilled, and returns how much. It may be cancelled at any point.
    pub(super) async fn send(
        &mut self,
        socket: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<usize> {
        if self.loaded.is_empty()
            && let Some(extent) = self.extents.front_mut()
        {
            self.loaded = self.driver.node().spool().read(extent).await?;
            self.extents.pop_front_if(|extent| extent.len() == 0);
        }
        let sent = socket.write(&self.loaded).await?;
        // Unlike `advance`, this lets go of the memory when nothing is left.
        self.loaded = self.loaded.slice(sent..);
        Ok(sent)
    }
}
