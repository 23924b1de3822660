//! The right of one core to propose its batches. It ends for good at the first doubt.
//!
//! A batch holds positions that follow from every batch before it. So none is proposed before Raft has
//! appended the previous ones, none is retried, and any refusal ends the core.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use mq_storage::replication::Batch;
use mq_storage::{Admission, Commit, CommitNumber, Error};
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};
use tokio::time::{Instant, sleep, sleep_until};

use super::local::Local;
use super::raft::{Consensus, Proposer};
use crate::core::{CommitLog, Submitted};

/// Batches that only remove records wait this long for another, with which they can share the syncs.
const REMOVAL_DELAY: Duration = Duration::from_millis(20);
/// The core adds to its open batch while an earlier one is being replicated, but only until its first step
/// after this time, which a renewal causes at the latest. So nodes that are far apart have several batches
/// under way.
const GROUP_TIME: Duration = Duration::from_millis(5);
/// Appends wait while this much has not reached the log.
const MAX_QUEUED_BYTES: usize = 8 << 20;
const RENEWAL: Duration = Duration::from_millis(25);
/// A follower's report of its disk space includes the entries of this many renewals ago.
const REPORT_RENEWALS: usize = 10;
/// Publishers leave this much of a majority's disk space unused, since one batch is admitted as a whole.
const SPARE_BYTES: u64 = 2 << 20;
const NO_MAJORITY: &str = "a majority has not answered in this term";

pub(crate) struct Leadership {
    local: Arc<Local>,
    term: u64,
    state: Mutex<State>,
    /// Wakes the task that proposes.
    work: Notify,
    ended: SetOnce<()>,
}

struct State {
    queue: Vec<Batch>,
    queued_bytes: usize,
    /// When the queue is proposed at the latest.
    due: Option<Instant>,
    /// How many batches have been submitted, and applied.
    submitted: u64,
    applied: u64,
    /// The index of each batch that is in the log and not applied.
    appended: VecDeque<CommitNumber>,
    last_proposal: Instant,
    /// The core has been told to wait with its open batch.
    is_holding_back: bool,
    /// No other node can be elected before this.
    lease: Instant,
    /// The disk space that a majority has reported, and what was submitted in each recent renewal.
    room_bytes: u64,
    recent_bytes: [u64; REPORT_RENEWALS],
    is_serving: bool,
}

impl Leadership {
    /// Its first batch is empty. Once that is applied, so is everything of any earlier core.
    pub(super) fn new(local: Arc<Local>, term: u64, lease: Instant) -> Arc<Self> {
        let state = State {
            queue: vec![Batch::default()],
            queued_bytes: 0,
            due: Some(Instant::now()),
            submitted: 1,
            applied: 0,
            appended: VecDeque::new(),
            last_proposal: Instant::now(),
            is_holding_back: false,
            lease,
            room_bytes: u64::MAX,
            recent_bytes: Default::default(),
            is_serving: false,
        };
        Arc::new(Self {
            local,
            term,
            state: Mutex::new(state),
            work: Notify::new(),
            ended: SetOnce::new(),
        })
    }

    pub(super) fn term(&self) -> u64 {
        self.term
    }

    pub(super) fn is_serving(&self) -> bool {
        self.state.lock().is_serving && self.is_current()
    }

    pub(super) fn start_serving(&self) {
        self.state.lock().is_serving = true;
    }

    /// How many batches there have been, with one that the core is waiting to submit.
    pub(super) fn submitted(&self) -> u64 {
        let state = self.state.lock();
        state.submitted + u64::from(state.is_holding_back)
    }

    /// Whether every batch so far is applied.
    pub(super) fn is_settled(&self) -> bool {
        self.applied()
            .is_ok_and(|applied| applied.get() == self.submitted())
    }

    pub(crate) fn end(&self) {
        // No batch is being prepared while this is held.
        let mut state = self.state.lock();
        if self.ended.set(()).is_ok() {
            state.queue.clear();
            self.local.log.abandon_prepared();
        }
    }

    pub(crate) async fn ended(&self) {
        self.ended.wait().await;
    }

    /// Proposes the batches and renews the lease, until the leadership ends.
    pub(super) async fn run(self: Arc<Self>, consensus: Consensus) {
        let reason = tokio::select! {
            biased;
            // The core may be the first to notice that the lease is over.
            () = self.ended() => if self.has_lease() { return } else { NO_MAJORITY },
            () = self.propose_all(&consensus) => "the log has refused a batch",
            () = self.renew(&consensus) => NO_MAJORITY,
        };
        tracing::warn!(term = self.term, reason, "no longer leading");
        self.end();
    }

    async fn propose_all(self: &Arc<Self>, consensus: &Consensus) {
        loop {
            let due = self.state.lock().due;
            match due {
                None => self.work.notified().await,
                Some(due) if due > Instant::now() => {
                    tokio::select! {
                        biased;
                        () = self.work.notified() => {}
                        () = sleep_until(due) => {}
                    }
                }
                Some(_) => {
                    let (batches, count) = self.take_queue();
                    let appended = async {
                        while !self.has_appended(count) {
                            self.work.notified().await;
                        }
                    };
                    tokio::select! {
                        biased;
                        () = appended => {}
                        () = consensus.propose(self.term, batches, self.clone()) => return,
                    }
                }
            }
        }
    }

    /// Also returns how many batches there have been.
    fn take_queue(&self) -> (Vec<Batch>, u64) {
        let mut state = self.state.lock();
        state.due = None;
        state.last_proposal = Instant::now();
        (std::mem::take(&mut state.queue), state.submitted)
    }

    fn has_lease(&self) -> bool {
        Instant::now() < self.state.lock().lease
    }

    fn has_appended(&self, count: u64) -> bool {
        let state = self.state.lock();
        state.applied + state.appended.len() as u64 >= count
    }

    async fn renew(&self, consensus: &Consensus) {
        while let Some(lease) = consensus.lease(self.term).filter(|_| self.is_current()) {
            let room_bytes = self.local.peers.borrow().majority_room();
            let was_limited = {
                let mut state = self.state.lock();
                let was_limited = state.admission(0) != Admission::Open || state.is_holding_back;
                state.lease = lease;
                state.room_bytes = room_bytes;
                state.recent_bytes.rotate_right(1);
                was_limited | (std::mem::take(&mut state.recent_bytes[0]) > 0)
            };
            if was_limited {
                (self.local.replica.wake_core)();
            }
            sleep(RENEWAL).await;
        }
    }

    fn set_due(&self, state: &mut State, due: Instant) {
        if state.due.is_none_or(|earlier| due < earlier) {
            state.due = Some(due);
            self.work.notify_one();
        }
    }
}

impl State {
    fn admission(&self, footprint: u64) -> Admission {
        let needed = footprint + SPARE_BYTES;
        if self.room_bytes < needed {
            Admission::DiskFull
        } else if self.room_bytes < needed + self.recent_bytes.iter().sum::<u64>()
            || self.queued_bytes > MAX_QUEUED_BYTES
        {
            Admission::Busy
        } else {
            Admission::Open
        }
    }
}

impl Proposer for Leadership {
    fn appended(&self, index: CommitNumber, batch: &Batch) {
        let mut state = self.state.lock();
        state.queued_bytes = state.queued_bytes.saturating_sub(batch.encoded_bytes());
        state.appended.push_back(index);
        self.work.notify_one();
    }
}

impl CommitLog for Leadership {
    fn submit(&self, commit: Commit, _: bool) -> Result<Submitted, Error> {
        let mut state = self.state.lock();
        if self.ended.initialized() {
            return Err(Error::Closed);
        }
        state.is_holding_back = false;
        let Some(batch) = self.local.log.prepare(commit)? else {
            return Ok(Submitted::default());
        };
        let delay = if batch.only_removes() {
            REMOVAL_DELAY
        } else {
            Duration::ZERO
        };
        self.set_due(&mut state, Instant::now() + delay);
        state.queued_bytes += batch.encoded_bytes();
        state.recent_bytes[0] += batch.footprint();
        state.queue.push(batch);
        state.submitted += 1;
        Ok(Submitted {
            number: CommitNumber::new(state.submitted),
            is_left_to_caller: false,
        })
    }

    /// An index counts only while the last applied entry is of this term. A later leader may have put
    /// another entry there.
    fn applied(&self) -> Result<CommitNumber, Error> {
        self.local.replica.store.progress()?;
        let applied = self.local.log.bounds().applied;
        if applied.term > self.term || !self.is_current() {
            return Err(Error::Closed);
        }
        let mut state = self.state.lock();
        while state
            .appended
            .pop_front_if(|index| *index <= applied.index)
            .is_some()
        {
            state.applied += 1;
        }
        Ok(CommitNumber::new(state.applied))
    }

    fn request_flush(&self) {
        let mut state = self.state.lock();
        if !state.queue.is_empty() {
            self.set_due(&mut state, Instant::now());
        }
    }

    fn admission(&self, footprint: u64) -> Admission {
        self.state.lock().admission(footprint)
    }

    fn holds_back(&self) -> bool {
        let (mut state, now) = (self.state.lock(), Instant::now());
        let is_replicating = state.submitted > state.applied + state.queue.len() as u64;
        state.is_holding_back = state.due.is_some_and(|due| due <= now)
            || (is_replicating && now < state.last_proposal + GROUP_TIME);
        state.is_holding_back
    }

    fn is_current(&self) -> bool {
        !self.ended.initialized() && self.has_lease()
    }
}
