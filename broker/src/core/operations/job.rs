//! Work that is too much for one step, done in slices with other steps between.
//!
//! A job is a list of tasks. A task may add further tasks, which run before the rest of the list. The
//! first slice runs in the step that starts the job, so a small job is done at once. Anything may change
//! between two tasks, so a task checks that what it works on still exists.

use std::collections::VecDeque;

use super::Core;
use crate::core::api::{ChannelNumber, ConnectionKey, Result, Token};
use crate::core::definitions::SLICE_WORK;
use crate::core::step::{BatchId, Batcher};

/// A slice ends at [`SLICE_WORK`], or at this many changes to the definitions. The next slice waits until
/// they are applied. These are too few changes to make other clients' declares wait.
const SLICE_CHANGES: u64 = 200;

/// What a task is taken to cost, beyond the work that it counts.
const TASK_WORK: u64 = 10;

/// While so many jobs are unfinished, administrative requests wait.
const MAX_JOBS: usize = 16;

/// Runs the next task of a series, and returns whether there was one.
type Tasks = Box<dyn FnMut(&mut Core, &mut Job) -> Result<bool> + Send>;

/// The request that is answered when a job ends. Its connection's later requests wait for that.
pub(crate) type JobReply = (ConnectionKey, ChannelNumber, Token);

#[derive(Default)]
pub(crate) struct Job {
    /// A stack: the last series runs next.
    pending: Vec<Tasks>,
    /// The tasks that the running task has added, in order.
    added: Vec<Tasks>,
    /// The batch of its last change to the definitions.
    last_change: BatchId,
    adds_definitions: bool,
}

/// The unfinished jobs. They run round robin, and one slice at a time is scheduled.
#[derive(Default)]
pub(crate) struct Jobs {
    waiting: VecDeque<(Job, Option<JobReply>)>,
    is_scheduled: bool,
}

impl Jobs {
    pub(crate) fn is_full(&self) -> bool {
        self.waiting.len() >= MAX_JOBS
    }

    pub(super) fn push(&mut self, job: Job, reply: Option<JobReply>) {
        self.waiting.push_back((job, reply));
    }

    /// Picks a job whose changes are applied, unless a slice is already scheduled. `must_wait` tells
    /// whether new definitions have to wait.
    pub(super) fn schedule(
        &mut self,
        batcher: &Batcher,
        must_wait: impl Fn() -> bool,
    ) -> Option<usize> {
        if self.is_scheduled {
            return None;
        }
        let is_ready = |(job, _): &(Job, _)| {
            batcher.is_applied(job.last_change) && !(job.adds_definitions && must_wait())
        };
        let index = self.waiting.iter().position(is_ready)?;
        self.is_scheduled = true;
        Some(index)
    }

    pub(super) fn take(&mut self, index: usize) -> Option<(Job, Option<JobReply>)> {
        self.waiting.remove(index)
    }

    /// The scheduled slice has run, so that another may be scheduled.
    pub(super) fn finish_slice(&mut self) {
        self.is_scheduled = false;
    }
}

impl Job {
    /// The job's slices are subject to the same back-pressure as declares.
    pub(super) fn mark_as_adding_definitions(&mut self) {
        self.adds_definitions = true;
    }

    /// Adds a task for each item. A task that fails ends the job.
    pub(crate) fn each<T>(
        &mut self,
        items: impl IntoIterator<Item = T, IntoIter: Send + 'static>,
        mut task: impl FnMut(&mut Core, &mut Self, T) -> Result + Send + 'static,
    ) {
        let mut items = items.into_iter();
        self.added
            .push(Box::new(move |core, job| match items.next() {
                Some(item) => task(core, job, item).map(|()| true),
                None => Ok(false),
            }));
    }

    pub(crate) fn then(
        &mut self,
        task: impl FnOnce(&mut Core, &mut Self) -> Result + Send + 'static,
    ) {
        self.each([task], |core, job, task| task(core, job));
    }

    /// Runs one slice, and returns whether the job is done.
    pub(crate) fn run(&mut self, core: &mut Core) -> Result<bool> {
        let end = core.cx.work.done() + SLICE_WORK;
        let before = core.cx.batcher.attached();
        loop {
            self.pending.extend(self.added.drain(..).rev());
            let changes = core.cx.batcher.attached() - before;
            if changes > 0 {
                self.last_change = core.cx.batcher.last_attached();
            }
            if core.cx.work.done() >= end || changes >= SLICE_CHANGES {
                return Ok(false);
            }
            let Some(mut tasks) = self.pending.pop() else {
                return Ok(true);
            };
            core.cx.work.add(TASK_WORK);
            if tasks(core, self)? {
                self.pending.push(tasks);
            }
        }
    }
}
