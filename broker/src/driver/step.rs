//! One step of the core and its effects, for the broker, the fuzz targets and the simulator alike.

use crate::core::{ConnectionKey, Core, Millis, ReadTask};

/// Carries out the effects of a step. No method may block, since the core is locked meanwhile.
pub(super) trait Host {
    /// Has the task run outside the core. Its completion is the work of a later step.
    fn start_read(&mut self, task: ReadTask);

    /// The connection has events to take.
    fn wake_output(&mut self, key: ConnectionKey);

    /// The connection may again offer the requests that the core has deferred.
    fn wake_input(&mut self, key: ConnectionKey);

    /// [`Core::advance`] has to be called by this time.
    fn set_deadline(&mut self, deadline: Option<Millis>);

    /// The store has failed, so the broker has to stop.
    fn fail(&mut self, failure: &mq_storage::Error);
}

/// Runs `work` at the time `now`, finishes the step, and hands its effects to `host`.
///
/// `collect` runs on the finished step before any connection is woken, so a connection that takes
/// its own events there needs no wake-up.
#[inline]
pub(super) fn step<T, U>(
    core: &mut Core,
    now: Millis,
    host: &mut impl Host,
    work: impl FnOnce(&mut Core) -> T,
    collect: impl FnOnce(&mut Core, T) -> U,
) -> U {
    core.set_time(now);
    let result = work(core);
    core.finish_step();
    let result = collect(core, result);
    dispatch_effects(core, host);
    result
}

fn dispatch_effects(core: &mut Core, host: &mut impl Host) {
    core.read_tasks()
        .drain(..)
        .for_each(|task| host.start_read(task));
    let effects = core.effects();
    effects
        .output
        .drain(..)
        .for_each(|key| host.wake_output(key));
    effects.input.drain(..).for_each(|key| host.wake_input(key));
    host.set_deadline(core.next_deadline());
    if let Some(failure) = core.failure() {
        host.fail(failure);
    }
}
