//! Leaves out the lines that repeat many times, and says how often they did.
//!
//! Two lines are the same if their fields are, and the user, virtual host and client of their connections.
//! So a client that reconnects in a loop repeats itself, though its port changes.

use std::fmt::{Debug, Write};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tracing::field::{Field, Visit};
use tracing::span::{Id, Record};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

const WINDOW: Duration = Duration::from_secs(10);

/// How often a line is written in one window.
const MAX_REPEATS: u64 = 10;

/// Further lines in one window, and longer ones, are always written.
const MAX_LINES: usize = 1000;
const MAX_LINE_BYTES: usize = 4096;

/// Logins have a limit for each peer, and the programs that ban peers count those lines.
const EXEMPT: [&str; 2] = ["mq_broker::login", module_path!()];

/// How often each line has come in this window.
#[derive(Clone, Default)]
pub(super) struct Repeats(Arc<Mutex<HashMap<String, u64>>>);

/// The fields of an event, or those that a span has learnt.
#[derive(Default)]
struct Fields(String);

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        _ = match field.name() {
            "message" => write!(self.0, "{value:?}"),
            name => write!(self.0, " {name}={value:?}"),
        };
    }
}

impl Repeats {
    pub(super) async fn report_regularly(self) {
        loop {
            tokio::time::sleep(WINDOW).await;
            self.report();
        }
    }

    /// Ends the window.
    pub(super) fn report(&self) {
        let counts = std::mem::take(&mut *self.0.lock());
        for (event, count) in counts.into_iter().filter(|(_, count)| *count > MAX_REPEATS) {
            let count = count - MAX_REPEATS;
            tracing::warn!(event, count, "left repeated lines out of the log");
        }
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Repeats {
    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        let mut fields = Fields::default();
        values.record(&mut fields);
        context
            .span(id)
            .map(|span| span.extensions_mut().replace(fields));
    }

    fn event_enabled(&self, event: &Event<'_>, context: Context<'_, S>) -> bool {
        let metadata = event.metadata();
        if *metadata.level() > Level::INFO
            || EXEMPT
                .iter()
                .any(|target| metadata.target().starts_with(target))
        {
            return true;
        }
        let mut line = Fields::default();
        event.record(&mut line);
        if let Some(span) = context.event_span(event)
            && let Some(Fields(connection)) = span.extensions().get()
        {
            line.0.push_str(connection);
        }
        let mut counts = self.0.lock();
        if let Some(count) = counts.get_mut(&line.0) {
            *count += 1;
            return *count <= MAX_REPEATS;
        }
        if counts.len() < MAX_LINES && line.0.len() <= MAX_LINE_BYTES {
            counts.insert(line.0, 1);
        }
        true
    }
}
