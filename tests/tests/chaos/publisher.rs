//! The roles that publish: in batches with confirms, in transactions, and with repeated ids.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;

use crate::deeds::Deed;
use crate::letter::Letter;
use crate::port::{Confirm, Mode, Port, Result};
use crate::topology::{DEDUPLICATION_WINDOW, Queue, Route};
use crate::worker::{Role, Session};
use crate::world::World;

const ROUTES: [Route; 8] = [
    Route::FanOut,
    Route::FanOut,
    Route::Later,
    Route::To(Queue::Backlog),
    Route::To(Queue::Ranked),
    Route::To(Queue::Picky),
    Route::To(Queue::Jobs),
    Route::To(Queue::Perishable),
];

/// Keeps the load to some hundred messages a second.
async fn pace(session: &Session<'_>, rng: &mut Rng) {
    let length = Duration::from_millis(rng.u64(..200));
    session.world.pause(length).await;
}

async fn await_confirm(session: &Session<'_>, deed: Deed, confirm: Confirm) -> Result {
    let answer = confirm.await;
    let deeds = &mut session.world.ledger.borrow_mut().deeds;
    session.note_if(answer.is_ok(), "confirmed");
    deeds.note_answer(deed, "publish", answer)
}

/// Awaits them all, since even after a failure each has an answer for the ledger.
async fn await_confirms(session: &Session<'_>, confirms: Vec<(Deed, Confirm)>) -> Result {
    let mut outcome = Ok(());
    for (deed, confirm) in confirms {
        outcome = outcome.and(await_confirm(session, deed, confirm).await);
    }
    outcome
}

/// Publishes along all routes.
pub(crate) struct Publisher(pub Mode);

impl Role for Publisher {
    async fn prepare(&mut self, _: &World, _: &mut Rng) -> Mode {
        self.0
    }

    async fn play(&mut self, port: &mut impl Port, session: &Session<'_>, rng: &mut Rng) -> Result {
        let ledger = &session.world.ledger;
        while session.goes_on() {
            let count = rng.u8(1..=20);
            let routes: Vec<_> = (0..count).filter_map(|_| rng.choice(ROUTES)).collect();
            if session.is_transactional() {
                let deed = ledger.borrow_mut().deeds.begin();
                for route in routes {
                    let _only_taken = session.send(port, (route, deed), rng).await?;
                }
                let committed = session.conclude(port, deed, rng).await?;
                session.note_if(committed, "committed publishes");
                session.note_if(!committed, "rolled back publishes");
            } else {
                let mut confirms = Vec::new();
                for route in routes {
                    let deed = ledger.borrow_mut().deeds.begin_submitted();
                    confirms.push((deed, session.send(port, (route, deed), rng).await?.1));
                }
                await_confirms(session, confirms).await?;
            }
            pace(session, rng).await;
        }
        port.close().await
    }
}

/// Publishes to the deduplicating queue, and sends its latest letters again, confirmed or not.
#[derive(Default)]
pub(crate) struct Repeater {
    latest: VecDeque<(Letter, Deed)>,
}

impl Role for Repeater {
    async fn prepare(&mut self, _: &World, _: &mut Rng) -> Mode {
        Mode::Resending
    }

    async fn play(&mut self, port: &mut impl Port, session: &Session<'_>, rng: &mut Rng) -> Result {
        let route = Route::To(Queue::Deduplicating);
        while session.goes_on() {
            let mut confirms = Vec::new();
            for _ in 0..rng.u8(1..6) {
                let deed = session.world.ledger.borrow_mut().deeds.begin_submitted();
                let (letter, confirm) = session.send(port, (route, deed), rng).await?;
                self.latest.push_front((letter, deed));
                confirms.push((deed, confirm));
            }
            self.latest.truncate(100);
            // The rest of the window is more than a repeat can take to reach the broker.
            let is_recent = |letter: &Letter| letter.sent.at.elapsed() < DEDUPLICATION_WINDOW / 4;
            for (letter, deed) in &self.latest {
                if rng.u8(..20) == 0 && is_recent(letter) {
                    confirms.push((*deed, port.publish(letter).await?));
                    session.note_if(true, "repeated an id");
                }
            }
            await_confirms(session, confirms).await?;
            session.note_if(!session.is_intact(), "confirmed across a break");
            pace(session, rng).await;
        }
        port.close().await
    }
}
