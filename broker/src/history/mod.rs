//! An hour of each queue's and each virtual host's depth and counts, and of the store's writes. It is
//! kept in memory, for as long as its core runs.

mod series;

use std::time::{Duration, Instant};

use foldhash::HashMap;
use mq_storage::Statistics;
use parking_lot::Mutex;
use tokio::task::yield_now;

use crate::blocking::blocking;
use crate::core::{Core, Counted, Sample, Subject};
use crate::driver::Driver;
use series::Series;

pub(crate) const SPAN: Duration = Duration::from_secs(3600);
const INTERVAL: Duration = Duration::from_secs(5);

/// The subjects whose figures change share this many points, of 64 bytes. Each gets a few at least.
const POINTS: usize = 1 << 17;
const MIN_POINTS: usize = 4;

/// How many queues are sampled under the core's lock at a time.
const SLICE_QUEUES: usize = 1000;

/// The counts that follow a subject's ready, unacknowledged and delayed messages.
const COUNTED: [Counted; 4] = [
    Counted::Publish,
    Counted::Deliver,
    Counted::Ack,
    Counted::Redeliver,
];

type Figures = [u64; 7];

/// The bytes written to the WAL, its syncs, and their microseconds.
type StoreFigures = [u64; 3];

pub(crate) struct History {
    began: Instant,
    recorded: Mutex<Recorded>,
}

#[derive(Default)]
struct Recorded {
    subjects: HashMap<Subject, Series<7>>,
    /// Its last point is at the time of the last complete round.
    store: Series<3>,
}

/// The times to read, back from now, at the multiples of `step` on the wall clock.
#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub now_ms: u64,
    pub span: Duration,
    pub step: Duration,
}

impl Default for History {
    fn default() -> Self {
        Self {
            began: Instant::now(),
            recorded: Mutex::default(),
        }
    }
}

impl History {
    fn elapsed_ms(&self) -> u64 {
        self.began.elapsed().as_millis() as u64
    }

    /// The sums of some subjects' figures, with their times, the latest first.
    pub(crate) fn of(&self, subjects: &[Subject], grid: Grid) -> Vec<(u64, Figures)> {
        let mut sums = self.read(grid, |_, time| (time, Figures::default()));
        for subject in subjects {
            if let Some(series) = self.recorded.lock().subjects.get(subject) {
                sums.iter_mut()
                    .for_each(|(_, (time, sum))| add(sum, series.at(*time)));
            }
        }
        sums.into_iter().map(|(at, (_, sum))| (at, sum)).collect()
    }

    pub(crate) fn of_store(&self, grid: Grid) -> Vec<(u64, StoreFigures)> {
        self.read(grid, |recorded, time| recorded.store.at(time))
    }

    fn read<T>(&self, grid: Grid, at: impl Fn(&Recorded, u64) -> T) -> Vec<(u64, T)> {
        let recorded = self.recorded.lock();
        let Some(last) = recorded.store.last_time() else {
            return Vec::new();
        };
        let began_ms = grid.now_ms.saturating_sub(self.elapsed_ms());
        let step = grid.step.as_millis() as u64;
        let end = (began_ms + last) / step * step;
        let start = began_ms.max(end.saturating_sub(grid.span.as_millis() as u64));
        let times = (start..=end).rev().step_by(step as usize);
        times
            .map(|time| (time, at(&recorded, time - began_ms)))
            .collect()
    }

    /// Samples a driver's core and store. It never returns.
    pub(crate) async fn record(&self, driver: &Driver) -> std::convert::Infallible {
        let mut changing = 0;
        let mut time = 0;
        loop {
            let max_points = (POINTS / changing.max(1)).max(MIN_POINTS);
            changing = self.record_round(driver, time, max_points).await;
            tokio::time::sleep(INTERVAL).await;
            time = self.elapsed_ms();
        }
    }

    /// Returns how many subjects' figures have changed within the hour.
    async fn record_round(&self, driver: &Driver, time: u64, max_points: usize) -> usize {
        let start = time.saturating_sub((SPAN + INTERVAL).as_millis() as u64);
        let mut scan = driver.view(Core::scan_samples);
        let mut vhosts = HashMap::<_, [u64; 3]>::default();
        let mut samples = Vec::new();
        let (mut has_more, mut seen, mut changing) = (true, 0, 0);
        while has_more {
            has_more = driver.view(|core| (0..SLICE_QUEUES).all(|_| scan(core, &mut samples)));
            seen += samples.len();
            for Sample {
                subject,
                vhost,
                mut depth,
                meter,
            } in samples.drain(..)
            {
                match subject {
                    Subject::Queue(_) => add(vhosts.entry(vhost).or_default(), depth),
                    Subject::Vhost(_) => depth = vhosts.remove(&vhost).unwrap_or_default(),
                }
                let mut figures = Figures::default();
                figures[..3].copy_from_slice(&depth);
                figures[3..].copy_from_slice(&COUNTED.map(|what| meter.total(what)));
                let subjects = &mut self.recorded.lock().subjects;
                let series = subjects.entry(subject).or_default();
                series.push(time, figures, start, max_points);
                changing += usize::from(!series.is_flat());
            }
            yield_now().await;
        }
        let store = driver.node().store().clone();
        let statistics = blocking(move || store.statistics()).await;
        let recorded = &mut *self.recorded.lock();
        if recorded.subjects.len() > seen {
            recorded
                .subjects
                .retain(|_, series| series.last_time() == Some(time));
        }
        if let Ok(Statistics {
            log_written_bytes,
            syncs,
            ..
        }) = statistics
        {
            let figures = [
                log_written_bytes,
                syncs.count(),
                syncs.total().as_micros() as u64,
            ];
            recorded.store.push(time, figures, start, usize::MAX);
        }
        changing
    }
}

fn add<const N: usize>(sum: &mut [u64; N], values: [u64; N]) {
    sum.iter_mut()
        .zip(values)
        .for_each(|(sum, value)| *sum += value);
}
