//! Metrics of a running store, for operators.

use std::time::Duration;

use crate::{Result, Store};

/// A store's state, and what it has done since it was opened.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Statistics {
    /// The time from submitting a commit to applying it. Commits that only remove records are not
    /// counted.
    pub commits: Latencies,
    /// The durations of the WAL's syncs.
    pub syncs: Latencies,
    /// The bytes written to the WAL.
    pub log_written_bytes: u64,
    /// How many checkpoints there have been.
    pub checkpoints: u64,
    /// How many segments garbage collection has written.
    pub rewrites: u64,
    /// How many records reads have found damaged.
    pub damaged_records: u64,
    /// How many damaged records a replica has replaced with copies from others.
    pub healed_records: u64,
    /// How many [scrubs](Store::scrub) have been completed.
    pub scrubs: u64,
    /// The size of the records that scrubs have verified.
    pub scrubbed_bytes: u64,
    /// How many damaged records the last complete scrub has found, or the current one if that is more.
    pub scrub_damaged_records: u64,

    /// The memory that records take.
    pub memory_bytes: u64,
    /// The size of the WAL's ring of files, without those that are retained for followers.
    pub log_bytes: u64,
    /// How many segments there are, including those of transient queues.
    pub queue_files: u64,
    /// The total size of the segments.
    pub queue_file_bytes: u64,
    /// The free space that the file system reports.
    pub disk_free_bytes: u64,
    /// The disk space that new records may use.
    pub room_bytes: u64,
}

/// A histogram of durations. The buckets' upper bounds double from 32 µs to 17 s.
#[derive(Clone, Debug, Default)]
pub struct Latencies {
    /// The last bucket has no upper bound.
    counts: [u64; 21],
    total: Duration,
}

impl Latencies {
    const FIRST_MICROS: u64 = 32;

    pub(crate) fn add(&mut self, duration: Duration) {
        let steps = (duration.as_micros() as u64)
            .div_ceil(Self::FIRST_MICROS)
            .max(1);
        let bucket = steps.next_power_of_two().ilog2() as usize;
        self.counts[bucket.min(self.counts.len() - 1)] += 1;
        self.total += duration;
    }

    /// How many durations there are.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The sum of all durations.
    pub fn total(&self) -> Duration {
        self.total
    }

    /// Each bucket's upper bound and count. The last bucket has no bound.
    pub fn buckets(&self) -> impl Iterator<Item = (Option<Duration>, u64)> {
        let bound = |bucket: usize| {
            (bucket + 1 < self.counts.len())
                .then(|| Duration::from_micros(Self::FIRST_MICROS << bucket))
        };
        self.counts
            .iter()
            .enumerate()
            .map(move |(bucket, &count)| (bound(bucket), count))
    }
}

impl Store {
    /// [`Statistics::room_bytes`] alone. This queries the file system's free space.
    pub fn room_bytes(&self) -> Result<u64> {
        let disk_free_bytes = self.disk_free_bytes()?;
        let mut state = self.engine.state.lock();
        self.engine.update_usable_bytes(&mut state, disk_free_bytes);
        Ok(state.pressure.usable_bytes())
    }

    /// How many damaged ranges of segments have a file in the folder `quarantine`. The files outlast a
    /// restart, and may be deleted at any time.
    pub fn quarantined_ranges(&self) -> Result<usize> {
        let names = self.engine.layout.quarantine.list()?;
        Ok(names.iter().filter(|name| name.contains(".seg.")).count())
    }

    /// The store's metrics. This queries the file system's free space, and visits every queue.
    pub fn statistics(&self) -> Result<Statistics> {
        let disk_free_bytes = self.disk_free_bytes()?;
        let mut state = self.engine.state.lock();
        self.engine.update_usable_bytes(&mut state, disk_free_bytes);
        let lanes = state.index.queues().flat_map(|(_, queue)| &queue.lanes);
        let segments = lanes.flat_map(|lane| &lane.segments);
        let (queue_files, queue_file_bytes) = segments.fold((0, 0), |(files, bytes), segment| {
            (files + 1, bytes + segment.bytes.end)
        });
        Ok(Statistics {
            memory_bytes: state.pressure.memory(),
            log_bytes: state.ring.bytes(),
            queue_files,
            queue_file_bytes,
            disk_free_bytes,
            room_bytes: state.pressure.usable_bytes(),
            ..state.statistics.clone()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_counts_in_the_first_bucket_that_reaches_it() {
        for (micros, bound) in [
            (0, Some(32)),
            (32, Some(32)),
            (33, Some(64)),
            (1000, Some(1024)),
            (60_000_000, None),
        ] {
            let mut latencies = Latencies::default();
            latencies.add(Duration::from_micros(micros));
            let counted: Vec<_> = latencies
                .buckets()
                .filter(|(_, count)| *count > 0)
                .collect();
            assert_eq!(counted, [(bound.map(Duration::from_micros), 1)]);
        }
    }
}
