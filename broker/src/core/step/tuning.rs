//! The sizes and limits that tests shrink, so that a few messages reach every limit.

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    /// The units of work that a step may spend on requests or timers, and again on its queues'
    /// turns.
    pub step_work: u64,
    /// The fewest units of work that one job in a queue's turn may spend.
    pub min_slice_work: u64,
    /// New definitions wait while the catalog lacks this many bytes of changes.
    pub max_catalog_lag_bytes: u64,
    /// How many messages one redrive request examines.
    pub redrive_batch_messages: usize,
    /// How many keys of one map of bindings are in a hash table. Further keys go into a B-tree.
    pub max_hashed_keys: usize,
    /// The budget for the memtables of all schedules together. Beyond it, the larger ones are
    /// flushed.
    pub memtable_bytes: usize,
    /// A schedule entry that fits no sorted run starts a new one while fewer runs than this are
    /// open to appends. So entries with a few fixed delays are written only once.
    pub open_runs: usize,
    /// With more sorted runs than this, the shortest are merged.
    pub max_runs: usize,
    /// How many runs such a merge combines.
    pub merge_fan_in: usize,
    /// How many entries a merge moves before it yields to other work.
    pub merge_slice_entries: usize,
    /// The smallest read from a sorted run.
    pub min_run_chunk_bytes: usize,
    /// The largest read from a sorted run.
    pub max_run_chunk_bytes: usize,
    /// All runs of a schedule are merged when its stale entries outnumber the others by more than
    /// this.
    pub max_stale_entries: u64,
    /// The budget for the deduplication ids that all queues keep in hash tables. Beyond it, the
    /// larger tables are flushed to pages.
    pub recent_ids: usize,
    /// The mean number of ids on a page.
    pub ids_per_page: usize,
    /// The most ids under one Bloom filter. A match costs a read in each of the filter's
    /// generations.
    pub max_ids_per_filter: usize,
    /// With 20 bits, a full filter has about one false positive in 4000 lookups.
    pub bloom_bits_per_id: usize,
    /// How many bits of each 64-bit word of a Bloom filter are used. Fewer make false positives
    /// common.
    pub bloom_word_bits: u8,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            step_work: 20_000,
            min_slice_work: 200,
            max_catalog_lag_bytes: 4 << 20,
            redrive_batch_messages: 2048,
            max_hashed_keys: 200_000,
            memtable_bytes: 4 << 20,
            open_runs: 4,
            max_runs: 512,
            merge_fan_in: 64,
            merge_slice_entries: 2048,
            min_run_chunk_bytes: 4 << 10,
            max_run_chunk_bytes: 256 << 10,
            max_stale_entries: 16 << 10,
            recent_ids: 110_000,
            ids_per_page: 512,
            max_ids_per_filter: 1 << 21,
            bloom_bits_per_id: 20,
            bloom_word_bits: 64,
        }
    }
}

#[cfg(test)]
impl Tuning {
    /// For the simulator and unit tests.
    pub(crate) const SMALL: Self = Self {
        step_work: 200,
        min_slice_work: 60,
        max_catalog_lag_bytes: 500,
        redrive_batch_messages: 5,
        max_hashed_keys: 2,
        memtable_bytes: 1500,
        open_runs: 1,
        max_runs: 6,
        merge_fan_in: 3,
        merge_slice_entries: 5,
        min_run_chunk_bytes: 64,
        max_run_chunk_bytes: 512,
        max_stale_entries: 4,
        recent_ids: 12,
        ids_per_page: 2,
        max_ids_per_filter: 40,
        bloom_bits_per_id: 1,
        bloom_word_bits: 10,
    };
}
