//! What a session does between a socket and the core, with no socket and no task.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::{Buf, BufMut, BytesMut};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::sync::Notify;

use crate::core::{Client, ConnectionKey, Core, Event, EventKind, Unsent};
use crate::session::{Decoder, Encoder, Output};

/// The reading half, which ends when the client has answered the broker's last word.
type Reading = LocalBoxFuture<'static, ()>;

/// What the reading half waits for.
#[derive(Default)]
pub(super) struct Line {
    input: RefCell<Vec<u8>>,
    arrived: Notify,
    /// The core may take the requests that it has put off.
    pub resumed: Notify,
}

impl Line {
    pub(super) fn feed(&self, bytes: &[u8]) {
        self.input.borrow_mut().extend_from_slice(bytes);
        self.arrived.notify_one();
    }
}

type Start = Box<dyn FnOnce(Rc<RefCell<Core>>, ConnectionKey) -> Reading>;
type Encode = Box<dyn FnMut(Event, &mut Output)>;

/// A connection after its handshake.
pub(crate) struct Greeted {
    pub(super) line: Rc<Line>,
    client: Client,
    start: Start,
    encode: Encode,
}

impl Greeted {
    pub(crate) fn new(
        client: Client,
        input: BytesMut,
        (decoder, mut encoder): (impl Decoder + 'static, impl Encoder + 'static),
    ) -> Self {
        let line = Rc::<Line>::default();
        let shared = line.clone();
        Self {
            line,
            client,
            start: Box::new(|core, key| read(core, key, shared, input, decoder).boxed_local()),
            encode: Box::new(move |event, out| encoder.encode(event, out)),
        }
    }

    pub(super) fn connect(self, core: &Rc<RefCell<Core>>) -> Connected {
        let key = core.borrow_mut().connect(self.client);
        Connected {
            key,
            line: self.line,
            reading: Some((self.start)(core.clone(), key)),
            encode: Some(self.encode),
            output: Output::default(),
            unsent: Unsent::default(),
        }
    }
}

/// It is a future because requests borrow from the decoder for as long as the core puts them off.
async fn read(
    core: Rc<RefCell<Core>>,
    key: ConnectionKey,
    line: Rc<Line>,
    mut input: BytesMut,
    mut decoder: impl Decoder,
) {
    loop {
        input.extend_from_slice(&line.input.take());
        let decoded = decoder.decode(&mut input);
        let mut requests = &decoded.requests[..];
        while !requests.is_empty() {
            let done = core.borrow_mut().handle(key, requests, decoded.bytes);
            core.borrow_mut().finish_step();
            requests = &requests[done..];
            if !requests.is_empty() {
                line.resumed.notified().await;
            }
        }
        let (consumed, finished) = (decoded.consumed, decoded.finished);
        drop(decoded);
        if finished {
            return;
        }
        input.advance(consumed);
        line.arrived.notified().await;
    }
}

pub(super) struct Connected {
    pub key: ConnectionKey,
    pub line: Rc<Line>,
    reading: Option<Reading>,
    /// `None` after the connection's last event.
    encode: Option<Encode>,
    output: Output,
    /// The events that are in `output`.
    unsent: Unsent,
}

impl Connected {
    /// Offers the core what it can be offered.
    pub(super) fn read(&mut self) {
        self.reading
            .take_if(|reading| reading.now_or_never().is_some());
    }

    pub(super) fn encode_events(&mut self, core: &mut Core) {
        let mut events = Vec::new();
        self.unsent.add(core.take_events(self.key, &mut events));
        for event in events {
            let is_last = matches!(
                event.kind,
                EventKind::ConnectionAborted(..) | EventKind::ConnectionClosed(_)
            );
            if let Some(encode) = &mut self.encode {
                encode(event, &mut self.output);
            }
            self.encode.take_if(|_| is_last);
        }
    }

    /// Moves the output to `out`, and tells the core that it is written.
    pub(super) fn write(&mut self, core: &mut Core, out: &mut Vec<u8>) {
        out.put(&mut self.output);
        core.note_written(self.key, std::mem::take(&mut self.unsent));
    }
}
