//! Back-pressure: accounts for the memory and disk space that records use, and decides when appends
//! must wait.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::batch::Batch;
use crate::changes::{Changes, Slot};
use crate::payloads::Payloads;

/// The memory that one record batch takes, not counting its slots and payloads.
const BATCH_OVERHEAD_BYTES: usize = 192;

/// The most that one admission grants beyond the requested footprint.
const GRANT_BYTES: u64 = 4 << 20;

/// The answer to [`Store::admit`](crate::Store::admit).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// The append may proceed. The commit will not be refused for lack of space.
    Open,
    /// Memory is full. The store is flushing records to segments, and calls its
    /// [watcher](crate::Store::watch) when memory is free.
    Busy,
    /// The disk has no space until records are removed or another program frees some.
    DiskFull,
}

/// The total memory and footprint of the commits in memory.
#[derive(Default)]
struct Totals {
    /// Transient, then durable.
    memory: [AtomicU64; 2],
    footprint: AtomicU64,
}

/// One commit's payload buffer. It counts towards the totals until the last batch that refers to it
/// is dropped.
pub(crate) struct ChargedPayloads {
    bytes: Payloads,
    durable: bool,
    memory: u64,
    footprint: u64,
    totals: Arc<Totals>,
}

impl ChargedPayloads {
    #[inline]
    pub(crate) fn bytes(&self) -> &Payloads {
        &self.bytes
    }
}

impl Drop for ChargedPayloads {
    fn drop(&mut self) {
        self.totals.memory[usize::from(self.durable)].fetch_sub(self.memory, Relaxed);
        self.totals.footprint.fetch_sub(self.footprint, Relaxed);
    }
}

#[derive(Default)]
pub(crate) struct Pressure {
    totals: Arc<Totals>,
    memory_bytes: u64,
    /// How far the memory limit has grown above `memory_bytes`. It grows by the size of the records
    /// that are removed before they have to be flushed. So the limit rises while consumers keep up,
    /// and not for a backlog.
    growth_bytes: u64,
    /// Enough memory for three of the largest recent commits: one being written to the WAL, one
    /// being read, and one being removed.
    headroom_bytes: u64,
    /// The memory of the commits that are not applied yet. No checkpoint can free it.
    unapplied_bytes: u64,
    /// The disk space that new records may use: the last measurement, less the footprint submitted
    /// since.
    usable_bytes: u64,
    /// The size of the reserve file. The file system does not report this space as free.
    reserve_file_bytes: u64,
}

impl Pressure {
    pub(crate) fn new(memory_bytes: u64) -> Self {
        Self {
            memory_bytes,
            ..Self::default()
        }
    }

    /// Adds a batch to the totals.
    pub(crate) fn charge(
        &mut self,
        batch: Batch,
        durable: bool,
    ) -> (Changes, Arc<ChargedPayloads>) {
        let Batch {
            changes,
            payloads: bytes,
            footprint,
            ..
        } = batch;
        let lanes = changes.lanes.iter();
        let slots: usize = lanes.map(|change| change.slots.capacity()).sum();
        let memory = (bytes.capacity()
            + slots * size_of::<Slot>()
            + (changes.lanes.len() + 1) * BATCH_OVERHEAD_BYTES) as u64;
        self.totals.memory[usize::from(durable)].fetch_add(memory, Relaxed);
        if memory > self.memory_bytes / 2 {
            self.headroom_bytes = self.headroom_bytes.max(memory.saturating_mul(3));
        }
        self.unapplied_bytes += memory;
        self.totals.footprint.fetch_add(footprint, Relaxed);
        self.usable_bytes = self.usable_bytes.saturating_sub(footprint);
        let payloads = ChargedPayloads {
            bytes,
            durable,
            memory,
            footprint,
            totals: self.totals.clone(),
        };
        (changes, Arc::new(payloads))
    }

    /// Accounts for a commit that will never be applied.
    pub(crate) fn cancel(&mut self, payloads: &ChargedPayloads) {
        self.unapplied_bytes -= payloads.memory;
    }

    pub(crate) fn memory_of(&self, durable: bool) -> u64 {
        self.totals.memory[usize::from(durable)].load(Relaxed)
    }

    pub(crate) fn memory(&self) -> u64 {
        self.memory_of(false) + self.memory_of(true)
    }

    pub(crate) fn usable_bytes(&self) -> u64 {
        self.usable_bytes
    }

    /// Sets the usable space from a measurement: all that is free or in the reserve file, less what
    /// the records in memory will take in segments, less `withheld_bytes`.
    pub(crate) fn update_usable_bytes(&mut self, free_bytes: u64, withheld_bytes: u64) {
        let available = free_bytes.saturating_add(self.reserve_file_bytes);
        let unflushed = self.totals.footprint.load(Relaxed);
        self.usable_bytes = available.saturating_sub(unflushed + withheld_bytes);
    }

    pub(crate) fn reserve_file_bytes(&self) -> u64 {
        self.reserve_file_bytes
    }

    pub(crate) fn set_reserve_file_bytes(&mut self, bytes: u64) {
        self.reserve_file_bytes = bytes;
    }

    /// Calls `apply` to apply a commit, and grows the memory limit by what the commit's removals
    /// free.
    pub(crate) fn apply_and_grow<T>(
        &mut self,
        payloads: Arc<ChargedPayloads>,
        apply: impl FnOnce(&Arc<ChargedPayloads>) -> T,
    ) -> T {
        let before = self.memory();
        let appended = payloads.bytes.len() as u64;
        self.unapplied_bytes -= payloads.memory;
        let result = apply(&payloads);
        drop(payloads);
        let freed = before.saturating_sub(self.memory());
        // A commit that appends much of what it removes only moves records, which may still be a
        // backlog. Such a commit grows the limit less.
        let most = if appended < freed / 4 {
            // A handful of large records in flight take more than a multitude of small ones.
            let [usual, most] = [3, 7].map(|times| self.memory_bytes.saturating_mul(times));
            self.headroom_bytes.saturating_mul(3).clamp(usual, most)
        } else {
            self.growth_bytes.max(self.memory_bytes / 2)
        };
        self.growth_bytes = (self.growth_bytes + freed).min(most);
        result
    }

    /// Halves the extra memory, because records had to be flushed in spite of it.
    pub(crate) fn decay_limit(&mut self) {
        self.growth_bytes /= 2;
        self.headroom_bytes /= 2;
    }

    /// Returns the memory limit to its base value, because the traffic has stopped.
    pub(crate) fn reset_limit(&mut self) {
        (self.growth_bytes, self.headroom_bytes) = (0, 0);
    }

    /// Whether so much memory is in use that removals, which free some, should be written without
    /// delay.
    pub(crate) fn is_over_base_limit(&self) -> bool {
        self.memory() > self.memory_bytes
    }

    fn extra_bytes(&self) -> u64 {
        let most = self.memory_bytes.saturating_mul(3);
        self.growth_bytes.max(self.headroom_bytes.min(most))
    }

    /// Whether a flush should start now, so that appends will not have to wait.
    pub(crate) fn wants_flush(&self) -> bool {
        self.memory() > self.unapplied_bytes + self.memory_bytes / 2 + self.extra_bytes()
    }

    /// Whether appends must wait for a flush.
    pub(crate) fn is_over_memory(&self) -> bool {
        self.memory() > self.memory_bytes.saturating_add(self.extra_bytes())
    }

    /// Whether the applied records alone exceed the limit.
    pub(crate) fn is_over_memory_when_applied(&self) -> bool {
        self.memory().saturating_sub(self.unapplied_bytes)
            > self.memory_bytes.saturating_add(self.extra_bytes())
    }

    /// The footprint to grant to a commit; `None` if less than `wanted` is available.
    pub(crate) fn grant(&self, wanted: u64, wal_file_bytes: u64) -> Option<u64> {
        // A commit that is larger than a WAL file also needs new space in the WAL, so it may use
        // only half of the usable space.
        let most = wal_file_bytes.clamp(self.usable_bytes / 2, self.usable_bytes);
        Some(most.min(wanted + GRANT_BYTES)).filter(|&grant| grant >= wanted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: u64 = 1 << 20;

    fn charge(pressure: &mut Pressure, bytes: u64) -> Arc<ChargedPayloads> {
        let payloads = crate::Bytes::from(vec![0; bytes as usize]).into();
        pressure
            .charge(Batch::new(Changes::default(), payloads), true)
            .1
    }

    /// Charges and applies a commit, and returns the payloads that its lane would hold.
    fn append(pressure: &mut Pressure, bytes: u64) -> Arc<ChargedPayloads> {
        let payloads = charge(pressure, bytes);
        pressure.apply_and_grow(payloads.clone(), |_| ());
        payloads
    }

    /// How much is appended, with nothing removed, before appends have to wait.
    fn taken_in_commits_of(bytes: u64) -> u64 {
        let mut pressure = Pressure::new(LIMIT);
        let mut held = Vec::new();
        while !pressure.is_over_memory() {
            held.push(append(&mut pressure, bytes));
        }
        held.len() as u64 * bytes
    }

    #[test]
    fn large_commits_get_up_to_four_times_the_limit() {
        assert_eq!(taken_in_commits_of(LIMIT / 4), LIMIT);
        assert_eq!(taken_in_commits_of(LIMIT), 4 * LIMIT);
        assert_eq!(taken_in_commits_of(2 * LIMIT), 4 * LIMIT);
    }

    #[test]
    fn the_headroom_for_large_commits_decays_when_they_are_flushed() {
        let mut pressure = Pressure::new(LIMIT);
        let _held = append(&mut pressure, LIMIT);
        assert!(!pressure.wants_flush());
        (0..3).for_each(|_| pressure.decay_limit());
        assert!(pressure.wants_flush());
    }

    #[test]
    fn no_flush_is_wanted_for_commits_that_are_not_applied() {
        let mut pressure = Pressure::new(LIMIT);
        let waiting = [(); 2].map(|()| charge(&mut pressure, 400 << 10));
        assert!(!pressure.wants_flush());
        for payloads in &waiting {
            pressure.apply_and_grow(payloads.clone(), |_| ());
        }
        assert!(pressure.wants_flush());
    }
}
