//! Ends the simulated broker, in each way that it can end, and starts it again.

use mq_storage::Store;
use mq_storage::simulation::pick;

use super::note;
use super::world::{Process, World};
use crate::core::Core;
use crate::driver::manual::Alarm;

impl World {
    pub(super) fn stop_cleanly(&mut self) {
        note("did", "clean stop");
        self.rig.die_after(None);
        self.rig.limit_free_bytes(None);
        self.process.driver.step(self.model.now, Core::stop);
        self.rig.catch_up(&self.process.store).unwrap();
        self.project();
        self.process.store.close().unwrap();
    }

    /// Ends the core alone. The store stays open, and keeps every commit that was submitted.
    fn replace_core(&mut self) {
        note("did", "new core");
        self.rig.die_after(None);
        self.rig.limit_free_bytes(None);
        self.rig.catch_up(&self.process.store).unwrap();
        self.process.store.reset_volatile_state().unwrap();
        self.start_core(self.process.store.clone(), self.process.alarm.clone());
    }

    pub(super) fn crash(&mut self) {
        let progress = self.process.store.progress();
        let must_be_synced = progress.map(|progress| progress.synced);
        let has_died = self.rig.has_died();
        if !has_died && self.random.u8(..8) == 0 {
            self.stop_cleanly();
            return self.start_again();
        }
        if !has_died && self.random.u8(..6) == 0 {
            return self.replace_core();
        }
        if !has_died && self.random.u8(..4) > 0 {
            let outcome = self.rig.write_some(&self.process.store);
            self.check_outcome(outcome);
        }
        self.rig.die_after(Some(0));
        // The store does its last writes as it closes, and they must all fail.
        drop(self.process.store.close());
        self.rig.kill(());
        let cuts_power = self.random.bool();
        let kind = if cuts_power { "power cut" } else { "kill" };
        note("crash", if has_died { "in I/O" } else { kind });
        if cuts_power {
            self.rig.cut_power();
        }
        while self.random.u8(..6) == 0 {
            note("crash", "in recovery");
            self.rig.die_after(Some(self.random.u32(..60)));
            self.rig.kill(self.rig.open());
            self.rig.cut_power();
        }
        self.start_again();
        assert!(
            must_be_synced.unwrap_or_default() <= self.process.store.progress().unwrap().reached
        );
    }

    pub(super) fn start_again(&mut self) {
        self.model.now = self.model.now + pick(&mut self.random, &[0, 0, 5, 5, 2000, 100_000]);
        let store = self.rig.open().unwrap_or_else(|error| {
            assert!(self.model.disk_may_be_full, "{error}");
            self.rig.limit_free_bytes(None);
            self.rig.open().unwrap()
        });
        let alarm = Alarm::watch(&store);
        self.start_core(store, alarm);
    }

    fn start_core(&mut self, store: Store, alarm: Alarm) {
        self.process = Process::start(
            store,
            alarm,
            &self.catalog,
            &mut self.model,
            &mut self.random,
        );
        self.step(|_, _, _| {});
    }
}
