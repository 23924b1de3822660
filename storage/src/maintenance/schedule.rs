//! The maintenance thread, and the rules by which it picks its next job.
//!
//! | when | job |
//! | --- | --- |
//! | The WAL is short of files | Add a file if this happens often, or else checkpoint |
//! | Memory is short | Checkpoint all but the newest records |
//! | Nothing was submitted for a second | Checkpoint everything, and shrink the WAL |
//! | Records in segments were removed | Once a second, a checkpoint that flushes no record |
//! | Removals from a segment have stopped | Sweep that segment |

use std::time::{Duration, Instant};

use super::{MIN_WAL_FILES, Maintenance, Scope, Sweep};
use crate::engine::{Engine, State};
use crate::{CommitNumber, Result, wal};

const TICK: Duration = Duration::from_millis(200);
const PERIOD: Duration = Duration::from_secs(1);

/// A busy WAL shrinks after this long without running low on files. Any write rate that made the
/// ring grow makes even a full ring run low well within this time.
const SHRINK_DELAY: Duration = Duration::from_secs(20);

/// The pause after a job that freed nothing, because the commits that fill memory or the WAL were
/// not applied yet.
const RETRY_DELAY: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
enum Job {
    ReplenishWal { grow: bool },
    FlushMemory,
    Idle,
    Reclaim { trim_wal: bool },
    Sweep,
    Measure,
}

struct Schedule {
    /// No job starts before this.
    paused_until: Instant,
    next_tick: Instant,
    next_sweep: Option<Instant>,
    last_replenish: Option<Instant>,
    last_reclaim: Instant,
    /// The last seen value of the state's `activity`, and when that value was first seen.
    activity: (u64, Instant),
    /// The value of `activity` at which an idle checkpoint last found nothing to flush.
    idle_at: Option<u64>,
}

impl Engine {
    /// The maintenance thread's main loop. It ends when the store closes or is poisoned.
    pub(crate) fn run_maintenance(&self) -> Result<()> {
        let now = Instant::now();
        let mut schedule = Schedule {
            paused_until: now,
            next_tick: now + TICK,
            next_sweep: None,
            last_replenish: None,
            last_reclaim: now,
            activity: (0, now),
            idle_at: None,
        };
        loop {
            let job = schedule.wait_for_job(self)?;
            let outcome = self.maintain(|maintenance, engine| {
                let outcome = maintenance.run(engine, job);
                schedule.next_sweep = maintenance.next_sweep();
                outcome
            });
            match (job, outcome) {
                (_, Err(error)) => {
                    tracing::debug!(%error, "maintenance will try again");
                    schedule.paused_until = Instant::now() + TICK;
                }
                (Job::Idle, Ok(false)) => schedule.idle_at = Some(schedule.activity.0),
                (Job::ReplenishWal { .. } | Job::FlushMemory, Ok(false)) => {
                    schedule.paused_until = Instant::now() + RETRY_DELAY
                }
                _ => {}
            }
        }
    }
}

impl Schedule {
    fn wait_for_job(&mut self, engine: &Engine) -> Result<Job> {
        let mut state = engine.state.lock();
        loop {
            state.check_open()?;
            let now = Instant::now();
            if state.activity != self.activity.0
                || (state.index.is_reclaimable() && self.idle_at.is_some())
            {
                self.activity = (state.activity, now);
                self.idle_at = None;
            }
            let paused = now < self.paused_until;
            if !paused && let Some(job) = self.due(engine, &state, now) {
                return Ok(job);
            }
            state.maintenance_asleep = self.idle_at.is_some();
            let tick = self.idle_at.is_none().then_some(self.next_tick);
            let until = if paused {
                Some(self.paused_until)
            } else {
                tick.into_iter().chain(self.next_sweep).min()
            };
            match until {
                Some(until) => drop(engine.maintenance_wakeup.wait_until(&mut state, until)),
                None => engine.maintenance_wakeup.wait(&mut state),
            }
            state.maintenance_asleep = false;
        }
    }

    fn due(&mut self, engine: &Engine, state: &State, now: Instant) -> Option<Job> {
        let busy = self.last_replenish.is_some_and(|last| now < last + PERIOD);
        if state.ring.runs_low() {
            self.last_replenish = Some(now);
            return Some(Job::ReplenishWal { grow: busy });
        }
        if state.pressure.wants_flush() {
            return Some(Job::FlushMemory);
        }
        let may_shrink = self
            .last_replenish
            .is_none_or(|last| now >= last + SHRINK_DELAY);
        let idle_bytes = MIN_WAL_FILES as u64 * wal::idle_file_bytes(engine.options.wal_file_bytes);
        let trim_wal = may_shrink && state.ring.bytes() > idle_bytes;
        if (state.index.is_reclaimable() || trim_wal) && now >= self.last_reclaim + PERIOD {
            self.last_reclaim = now;
            return Some(Job::Reclaim { trim_wal });
        }
        if self.next_sweep.is_some_and(|due| due <= now) {
            return Some(Job::Sweep);
        }
        if self.idle_at.is_some() {
            return None;
        }
        if now >= self.activity.1 + PERIOD {
            return Some(Job::Idle);
        }
        (now >= self.next_tick).then(|| {
            self.next_tick = now + TICK;
            Job::Measure
        })
    }
}

impl Maintenance {
    /// Returns whether the job freed memory or WAL space.
    fn run(&mut self, engine: &Engine, job: Job) -> Result<bool> {
        self.unlinking.allow_deferral();
        match job {
            Job::ReplenishWal { grow } => self.replenish_wal(engine, grow),
            Job::FlushMemory => self.flush_memory(engine),
            Job::Idle => {
                engine.state.lock().pressure.reset_limit();
                let scope = Scope {
                    trim_wal: true,
                    ..Scope::sliced(CommitNumber::MAX)
                };
                Ok(self.checkpoint(engine, scope)? > 0)
            }
            Job::Reclaim { trim_wal } => {
                let scope = Scope {
                    trim_wal,
                    ..Scope::default()
                };
                self.checkpoint(engine, scope).map(|_| false)
            }
            Job::Sweep => self
                .sweep(engine, Sweep::Due(Instant::now()))
                .map(|()| false),
            Job::Measure => Ok(false),
        }
    }

    pub(crate) fn replenish_wal(&mut self, engine: &Engine, grow: bool) -> Result<bool> {
        if grow {
            match self.grow_wal(engine) {
                Ok(true) => return Ok(true),
                Err(error) if !error.is_shortage() => return Err(error),
                _ => {}
            }
        }
        // First try to free a file while leaving the newest records in memory, since most of them
        // will be removed soon.
        let state = engine.state.lock();
        let before = state.ring.behind_head(state.ring.used_bytes() / 4).next;
        drop(state);
        for before in [before, CommitNumber::MAX] {
            let flushed = self.checkpoint(engine, Scope::sliced(before))?;
            if flushed > 0 || !engine.state.lock().ring.runs_low() {
                return Ok(true);
            }
        }
        // Uncommitted entries can fill the ring, and may only be committed by a later entry.
        let state = engine.state.lock();
        let is_stuck = !state.ring.has_spare() && state.commits.is_behind_uncommitted();
        drop(state);
        if is_stuck {
            self.add_wal_file(engine)?;
        }
        Ok(is_stuck)
    }

    fn flush_memory(&mut self, engine: &Engine) -> Result<bool> {
        let state = engine.state.lock();
        let durable = state.pressure.memory_of(true);
        let transient = state.pressure.memory_of(false);
        let mostly_transient = durable < transient / 4;
        let before = if mostly_transient {
            CommitNumber::default()
        } else {
            state.ring.behind_head(durable / 4).next
        };
        drop(state);
        let older = Scope {
            spill: transient > durable / 4,
            ..Scope::sliced(before)
        };
        let flushed = self.checkpoint(engine, older)? > 0
            || self.checkpoint(engine, Scope::sliced(CommitNumber::MAX))? > 0;
        engine.state.lock().pressure.decay_limit();
        Ok(flushed)
    }
}
