//! The broker from bytes to bytes, for the fuzz targets: the real handshakes, decoders, core, encoders,
//! catalog and store, stepped by hand in virtual time on a simulated disk.
//!
//! Whatever would stop a real broker, such as a store that fails or a change that the catalog refuses,
//! is a panic here.

mod connection;
mod handshake;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::LazyLock;

use mq_storage::simulation::Rig;
use mq_storage::{Commit, Store};

pub use handshake::prepare;

pub use crate::cluster::fuzzing::{decode_link, sample_link};

use crate::Limits;
use crate::catalog::Catalog;
use crate::core::{Core, Millis, offline_format};
use crate::definitions::Password;
use crate::driver::manual::{Alarm, ManualDriver};
use crate::login::GUEST;
use connection::Connection;

/// Limits that are low enough for a short input to reach.
static LIMITS: LazyLock<Limits> = LazyLock::new(|| Limits {
    max_channels: 3,
    max_message_size: 32 << 10,
    receive_memory: Some(1 << 30),
    ..Limits::default()
});

const START: Millis = Millis(1_800_000_000_000);

/// More rounds of work than this without time passing count as a livelock.
const MAX_ROUNDS: usize = 10_000;

/// A protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wire {
    /// AMQP 0-9-1.
    Amqp,
    /// The native protocol.
    Native,
}

/// Names a connection.
#[derive(Clone, Copy, Debug)]
pub struct ConnectionId(usize);

/// A broker in which nothing happens unless it is stepped. Its only user is `guest`.
pub struct Stage {
    rig: Rig,
    catalog: Catalog,
    now: Millis,
    process: Process,
}

/// The state that a restart discards.
struct Process {
    driver: Rc<RefCell<ManualDriver>>,
    store: Store,
    alarm: Alarm,
    connections: Vec<Option<Connection>>,
}

fn restore(store: &Store, catalog: &Catalog, now: Millis) -> Core {
    let contents = catalog.verified_contents(store);
    let mut core = Core::restore(
        Default::default(),
        store.clone(),
        std::sync::Arc::new(store.clone()),
        contents,
        now,
    )
    .expect("the catalog makes sense");
    core.set_limits(*LIMITS);
    if core.users().next().is_none() {
        core.add_administrator(GUEST, Password::public(GUEST.as_bytes()))
            .expect("guest is a valid user");
    }
    core
}

impl Stage {
    /// A new broker on this disk.
    pub fn new(rig: Rig) -> Self {
        let catalog = Catalog::in_memory().expect("a catalog is made");
        let store = rig.open().expect("a store is made");
        let alarm = Alarm::watch(&store);
        Self::start(rig, catalog, store, alarm, START)
    }

    fn start(rig: Rig, catalog: Catalog, store: Store, alarm: Alarm, now: Millis) -> Self {
        let driver = ManualDriver::new(restore(&store, &catalog, now), alarm.clone());
        let process = Process {
            driver: Rc::new(driver.into()),
            store,
            alarm,
            connections: Vec::new(),
        };
        let mut stage = Self {
            rig,
            catalog,
            now,
            process,
        };
        stage.step(|_| {});
        stage
    }

    /// Returns the connection, if `greeting` has completed its handshake, and the broker's answers.
    pub fn connect(&mut self, wire: Wire, greeting: &[u8]) -> (Option<ConnectionId>, Vec<u8>) {
        let (connection, answers) = handshake::run(wire, greeting, &self.process.driver);
        let id = connection.map(|connection| {
            let connections = &mut self.process.connections;
            connections.push(Some(connection));
            ConnectionId(connections.len() - 1)
        });
        self.step(|_| {});
        (id, answers)
    }

    /// Has bytes arrive in one read.
    pub fn send(&mut self, ConnectionId(index): ConnectionId, bytes: &[u8]) {
        if let Some(connection) = &self.process.connections[index] {
            connection.feed(bytes);
        }
        self.step(|_| {});
    }

    /// Takes all that the broker has for a client.
    pub fn receive(&mut self, ConnectionId(index): ConnectionId) -> Vec<u8> {
        let mut bytes = Vec::new();
        if let Some(connection) = &mut self.process.connections[index] {
            let write = |core: &mut Core| connection.write(core, &mut bytes);
            self.process.driver.borrow_mut().step(self.now, write);
        }
        self.step(|_| {});
        bytes
    }

    /// Closes a socket.
    pub fn hang_up(&mut self, ConnectionId(index): ConnectionId) {
        if let Some(connection) = self.process.connections[index].take() {
            self.step(|core| core.disconnect(connection.key()));
        }
    }

    /// Does one of the things that the store's threads might do next.
    pub fn step_store(&mut self) {
        self.rig.step(&self.process.store).expect("the store works");
        self.advance();
    }

    /// Brings the catalog up to date with the applied commits.
    pub fn step_catalog(&mut self) {
        let driver = self.process.driver.borrow();
        driver.project(&self.catalog, &self.process.store);
    }

    /// Lets time pass.
    pub fn wait(&mut self, millis: u64) {
        self.now = self.now + millis;
        self.advance();
    }

    /// Does all that can be done without time passing, or a client sending or receiving. The catalog
    /// goes on lagging.
    pub fn settle(&mut self) {
        for _ in 0..MAX_ROUNDS {
            self.rig
                .catch_up(&self.process.store)
                .expect("the store works");
            let task = self.process.driver.borrow_mut().pop_read_task();
            if let Some(task) = task {
                let completion = task.run(&self.process.store);
                self.step(completion);
            } else if !self.advance() {
                return;
            }
        }
        panic!("the core is busy without end");
    }

    /// Cuts the power, and starts again with no connection.
    pub fn crash(self) -> Self {
        self.rig.kill(self.process);
        self.rig.cut_power();
        Self::resume(self.rig, self.catalog, self.now, |_| {})
    }

    /// Drops the core and its connections, and starts a new core on the same store.
    pub fn replace_core(self) -> Self {
        let Process { store, alarm, .. } = self.process;
        self.rig.catch_up(&store).expect("the store works");
        store.reset_volatile_state().expect("the store works");
        Self::start(self.rig, self.catalog, store, alarm, self.now)
    }

    /// Stops cleanly, and starts again with these records at the ends of these lanes of the newest queue.
    pub fn restart(mut self, records: &[(u16, Vec<u8>)]) -> Self {
        self.step(Core::stop);
        self.rig
            .catch_up(&self.process.store)
            .expect("the store works");
        self.step_catalog();
        self.process.store.close().expect("the store closes");
        Self::resume(self.rig, self.catalog, self.now, |store| {
            append_records(store, records)
        })
    }

    fn resume(rig: Rig, catalog: Catalog, now: Millis, prepare: impl FnOnce(&Store)) -> Self {
        let store = rig.open().expect("the store opens");
        prepare(&store);
        rig.catch_up(&store).expect("the store works");
        let alarm = Alarm::watch(&store);
        Self::start(rig, catalog, store, alarm, now)
    }

    /// Advances the core if the real driver would, and returns whether it has.
    fn advance(&mut self) -> bool {
        let is_due = self.process.driver.borrow_mut().poll_advance(self.now);
        if is_due {
            self.step(Core::advance);
        }
        is_due
    }

    /// One step of the core, and those of the connections that it wakes.
    fn step(&mut self, work: impl FnOnce(&mut Core)) {
        let driver = &self.process.driver;
        let connections = &mut self.process.connections;
        driver.borrow_mut().step(self.now, work);
        for _ in 0..MAX_ROUNDS {
            connections.iter_mut().flatten().for_each(Connection::read);
            let mut driver = driver.borrow_mut();
            let Some(woken) = driver.take_wake_ups() else {
                return;
            };
            for connection in connections.iter_mut().flatten() {
                if woken.output.contains(&connection.key()) {
                    driver.step(self.now, |core| connection.encode_events(core));
                }
                if woken.input.contains(&connection.key()) {
                    connection.resume();
                }
            }
        }
        panic!("a connection is woken without end");
    }
}

/// Appends records to the newest queue, and keeps the lanes' byte counters right, as a repair
/// would.
fn append_records(store: &Store, records: &[(u16, Vec<u8>)]) {
    for (number, record) in records {
        let (Some(queue), mut commit) = (store.queues().pop(), Commit::new()) else {
            return;
        };
        commit.append(&[queue.id.lane(*number)], &[record]);
        for (number, weight) in offline_format::counter_increments(*number, record, 0) {
            let mut lanes = queue.lanes.iter();
            let lane = lanes.find(|status| status.lane.number == number);
            let before = lane.map_or(0, |lane| lane.tally);
            commit.set_tally(queue.id.lane(number), before + weight);
        }
        store.commit(commit).expect("the store takes the record");
    }
}
