//! Runs one timed workload: starts the clients together, monitors them, and collects the results.

mod churn;
mod consumer;
mod meter;
mod pacer;
mod publisher;
mod round_trip;
mod schedule;
mod shared_stats;
#[cfg_attr(not(target_os = "linux"), path = "coarse_timer.rs")]
mod timer;
mod window;
mod workers;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use tokio::time::{sleep, timeout};

pub(crate) use meter::Second;

use crate::cli::Operation;
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::transport::Transport;
use crate::verify::{Faults, Timing};
use crate::{interrupt, progress, topology};
use meter::Meter;
use shared_stats::SharedStats;
use workers::Workers;

/// How often the counters are read. No result depends on this, because the clients record their own
/// times.
const TICK: Duration = Duration::from_millis(20);
/// How long an interrupted client may take to finish a declaration, which must not arrive after the
/// queues are deleted.
const LAST_OPERATION: Duration = Duration::from_secs(2);

pub(crate) struct Outcome {
    /// From the start to the last confirm, delivery or operation.
    pub(crate) elapsed_us: u64,
    pub(crate) sent: u64,
    pub(crate) unsent: u64,
    pub(crate) answered: u64,
    pub(crate) received: u64,
    pub(crate) requeued: u64,
    pub(crate) answer_latency: Histogram<u64>,
    pub(crate) timing: Timing,
    pub(crate) faults: Faults,
    pub(crate) each_second: Vec<Second>,
    /// What the queues hold now, as [`Plan::backlog`].
    pub(crate) backlog: Vec<Range<u64>>,
}

pub(crate) async fn run<L: Transport>(plan: &Plan) -> Result<Outcome> {
    let shared = Arc::new(SharedStats::new(plan));
    let load = &plan.load;
    let mut senders = Workers::start("publishers", &shared, load.publishers, send::<L>)?;
    let mut receivers = Workers::start("consumers", &shared, load.consumers, receive::<L>)?;
    let watched = watch(&shared, &mut senders, &mut receivers).await;
    if watched.is_err() && load.operation == Operation::Declare {
        let _ = timeout(LAST_OPERATION, senders.join()).await;
    }
    let _ = shared.abandoned.set(());
    senders.join().await;
    receivers.join().await;

    let mut outcome = summarize(&shared, watched?);
    if load.operation == Operation::Publish && outcome.faults.into_result().is_ok() {
        interrupt::or(audit::<L>(&shared, &mut outcome.faults)).await?;
    }
    Ok(outcome)
}

async fn send<L: Transport>(shared: &SharedStats, id: u16) -> Result<()> {
    match shared.plan.load.operation {
        Operation::Publish => publisher::run::<L>(shared, id).await,
        Operation::Request => round_trip::ask::<L>(shared, id).await,
        Operation::Connect => churn::connections::<L>(shared, id).await,
        Operation::Declare => churn::queues::<L>(shared, id).await,
        Operation::Bind => churn::bindings::<L>(shared, id).await,
    }
}

async fn receive<L: Transport>(shared: &SharedStats, id: u16) -> Result<()> {
    match shared.plan.load.operation {
        Operation::Request => round_trip::answer::<L>(shared, id).await,
        _ => consumer::run::<L>(shared, id).await,
    }
}

/// Returns when all expected deliveries have arrived, or when the rest must be counted as missing.
async fn watch(
    shared: &SharedStats,
    senders: &mut Workers,
    receivers: &mut Workers,
) -> Result<Vec<Second>> {
    let plan = &shared.plan;
    let count = &shared.count;
    let mut look = async || {
        sleep(TICK).await;
        interrupt::check()?;
        Ok::<_, Error>((senders.has_ended()?, receivers.has_ended()?))
    };

    let clients = u64::from(plan.load.publishers) + u64::from(plan.load.consumers);
    let line = progress::line("connecting");
    while count.ready.get() < clients {
        line.set_message(format!("{} of {clients}", count.ready.get()));
        look().await?;
    }
    drop(line);

    shared.start();
    let mut meter = Meter::new(shared);
    loop {
        let (all_sent, all_closed) = look().await?;
        let still = meter.read();
        if all_sent && all_closed {
            return Ok(meter.into_rates());
        } else if all_sent && count.received.get() >= shared.due() {
            // Closing has a time-out of its own.
            let _ = shared.complete.set(());
        } else if still > plan.stall_limit() {
            return if all_sent || plan.load.operation == Operation::Request {
                Ok(meter.into_rates())
            } else {
                Err(Error::Silent(plan.target.timeout))
            };
        }
    }
}

fn summarize(shared: &SharedStats, each_second: Vec<Second>) -> Outcome {
    let plan = &shared.plan;
    let count = &shared.count;
    let (faults, timing) = shared.checker.lock().results();
    let consumed = plan.load.consumers > 0;
    let due = match plan.load.operation {
        Operation::Request => count.sent.get(),
        _ => shared.due() * u64::from(consumed),
    };
    let left = plan.backlog.iter().zip(&shared.sent_by).map(|(old, sent)| {
        let end = old.end + sent.get();
        (if consumed { end } else { old.start })..end
    });
    Outcome {
        elapsed_us: count.last_event_us.get(),
        sent: count.sent.get(),
        unsent: count.unsent.get(),
        answered: count.answered.get(),
        received: count.received.get(),
        requeued: count.requeued.get(),
        answer_latency: shared.answer_latency.lock().clone(),
        timing,
        faults: Faults {
            missing: due.saturating_sub(count.received.get()),
            nacked: count.nacked.get(),
            ..faults
        },
        each_second,
        backlog: left.collect(),
    }
}

/// Compares what the queues hold with what they should: everything after a fill, or else nothing.
async fn audit<L: Transport>(shared: &SharedStats, faults: &mut Faults) -> Result<()> {
    let plan = &shared.plan;
    let expected = shared.due() * u64::from(plan.load.consumers == 0);
    if expected > 0 && plan.shape.delay_ms.is_some() {
        // A queue does not count the messages that are still delayed.
        return Ok(());
    }
    let mut transport = L::open(&plan.target).await?;
    let start = Instant::now();
    let mut depth = topology::depth(&mut transport, plan).await?;
    // A broker's count may lag behind its confirms.
    while depth < expected && start.elapsed() < plan.target.timeout {
        sleep(TICK).await;
        depth = topology::depth(&mut transport, plan).await?;
    }
    faults.missing = expected.saturating_sub(depth);
    faults.duplicated = depth.saturating_sub(expected);
    transport.close().await
}
