//! Redriving: moves ready messages back to the queues that they died in, or to a named one.
//!
//! A request does one page. Each message is appended and removed in one batch, so a crash anywhere
//! loses and doubles nothing, and there is no job to resume or to cancel. A message that does not fit
//! into its target stays, so a redrive pushes nothing out.

use bytes::Bytes;
use mq_proto::amqp::{Properties, ReplyCode, Table, Value};
use mq_storage::{Admission, Error, Store};

use super::cursor::{Cursor, Planned};
use super::listed::{self, Found, Listed};
use crate::core::api::{BrokerError, EnvelopeRef, QueueKey, Redrive, Redriven, Result};
use crate::core::queues::death::Origin;
use crate::core::queues::{Depth, Exit, Publisher, Queues};
use crate::core::routing::headers::same_value;
use crate::core::step::{BatchId, Context};

/// A message that matches the filter.
struct Candidate {
    envelope: Bytes,
    origin: Option<Origin>,
}

/// The messages that one request of a redrive looks at.
pub(crate) struct RedrivePage {
    source: QueueKey,
    to: Option<String>,
    limit: u64,
    dry_run: bool,
    cursor: Cursor,
    /// What a dry run would have moved into the queues that have limits.
    planned: Planned,
    found: Vec<(Found, Option<Candidate>)>,
}

/// Finds the queue of a name.
type Lookup<'a> = &'a dyn Fn(&str) -> Result<QueueKey>;

/// Text also matches a number or a truth value that prints so, since a command line has only text.
fn matches(wanted: &Value, value: &Value) -> bool {
    let printed = || {
        let number = value.as_i64().map(|number| number.to_string());
        number
            .or(value.as_f64().map(|number| number.to_string()))
            .or(value.as_bool().map(|truth| truth.to_string()))
    };
    let text = wanted.as_str();
    same_value(wanted, value) || (text.is_some() && printed().as_deref() == text)
}

fn candidate(envelope: Bytes, filter: &Table) -> Option<Candidate> {
    let properties = Properties::decode(EnvelopeRef(&envelope).message().properties);
    let headers = properties.ok().and_then(|all| all.headers?.decode().ok());
    let headers = headers.unwrap_or_default();
    let is_met = |(name, wanted)| headers.get(name).is_some_and(|has| matches(wanted, has));
    filter.iter().all(is_met).then(|| Candidate {
        origin: Origin::of(&headers),
        envelope,
    })
}

impl Queues {
    /// The read for the next page of a redrive. It blocks.
    pub(crate) fn redrive(
        &self,
        source: QueueKey,
        redrive: &Redrive<'_>,
        cx: &Context,
    ) -> Result<impl FnOnce(&Store) -> Result<RedrivePage, Error> + use<>> {
        let backlog = &self[source].backlog;
        let count = cx.tuning.redrive_batch_messages;
        let (planned, cursor) = Planned::parse(redrive.cursor)?;
        let mut page = RedrivePage {
            source,
            to: redrive.to.map(Into::into),
            limit: redrive.limit.unwrap_or(u64::MAX),
            dry_run: redrive.dry_run,
            cursor: Cursor::parse(cursor, backlog)?,
            planned,
            found: Vec::new(),
        };
        let list = |lane| Listed::new(&lane, lane.ready, &page.cursor, count);
        let lanes = backlog.lane_views().map(list).collect();
        let filter = redrive.filter.clone();
        Ok(move |store: &Store| {
            for mut one in listed::read(store, lanes, count)? {
                let envelope = one.envelope.take();
                let matching = envelope.and_then(|bytes| candidate(bytes, &filter));
                page.found.push((one, matching));
            }
            Ok(page)
        })
    }

    /// Moves the messages of a page. Also returns the last batch with a durable change.
    pub(crate) fn move_page(
        &mut self,
        mut page: RedrivePage,
        lookup: Lookup<'_>,
        cx: &mut Context,
    ) -> Result<(Redriven, BatchId)> {
        let mut report = Redriven::default();
        let mut written = BatchId::default();
        for (place, candidate) in std::mem::take(&mut page.found) {
            if report.moved == page.limit {
                break;
            }
            if let Some(candidate) = candidate {
                match cx.atomically(|cx| {
                    self.move_one(&mut page, (&place, &candidate), lookup, &mut report, cx)
                }) {
                    Ok(Some(batch)) => written = written.max(batch),
                    Err(error) if report.examined == 0 => return Err(error),
                    // The next request meets it again, after this one has reported its part.
                    Ok(None) | Err(_) => break,
                }
            }
            report.examined += 1;
            page.cursor.pass(place.lane, place.position);
        }
        let lanes = self[page.source].backlog.lane_views();
        report.left = lanes
            .map(|lane| lane.ready.count(page.cursor.rest_of(lane.id)))
            .sum();
        report.cursor = (report.left > 0 && report.moved < page.limit)
            .then(|| page.planned.before(page.cursor.to_text()));
        self.mark_dirty(page.source);
        Ok((report, written))
    }

    /// Returns the batch if that is a durable change, or `None` if the store has to catch up first.
    fn move_one(
        &mut self,
        page: &mut RedrivePage,
        (place, Candidate { envelope, origin }): (&Found, &Candidate),
        lookup: Lookup<'_>,
        report: &mut Redriven,
        cx: &mut Context,
    ) -> Result<Option<BatchId>> {
        let unchanged = Ok(Some(BatchId::default()));
        let mut message = self[page.source].outgoing(EnvelopeRef(envelope));
        let backlog = &self[page.source].backlog;
        let Some(taken) = backlog.find_ready(place.lane, place.position, message.body.len()) else {
            return unchanged;
        };
        let target = match (&page.to, origin) {
            (Some(name), _) => Some(lookup(name)?),
            (None, Some(origin)) => lookup(&origin.queue).ok(),
            (None, None) => None,
        };
        let Some(target) = target else {
            report.skipped += 1;
            return unchanged;
        };
        let number = self[target].backlog.number();
        let depth = Depth::of(&message);
        let is_limited = self[target].features.limits.is_some() && target != page.source;
        if is_limited && !self.has_room_for(target, page.planned.of(number) + depth, cx) {
            report.skipped += 1;
            report.full += 1;
            return unchanged;
        }
        if page.dry_run {
            if is_limited {
                page.planned.add(number, depth);
            }
            report.moved += 1;
            return unchanged;
        }
        let mut flags = EnvelopeRef(envelope).all_flags();
        if let Some(origin) = origin {
            (message.exchange, message.routing_key) = (&origin.exchange, &origin.routing_key);
            flags.rekeyed = false;
        }
        match cx.batcher.admit(message.envelope_bytes(), 1) {
            Admission::Open => {}
            Admission::Busy => return Ok(None),
            Admission::DiskFull => {
                let code = ReplyCode::ResourceError;
                return Err(BrokerError::new(code, "the disk is full"));
            }
        }
        let from = Publisher::Redrive(self[page.source].name.clone());
        self.count_arrival(&[target], &from, cx);
        let appended = self
            .append_now(&[target], (&message, flags), cx)
            .then(|| cx.batcher.open_batch());
        self.all[page.source].backlog.take_out(&taken);
        report.moved += 1;
        let removed = self.remove_messages(page.source, taken, Exit::Redriven, cx);
        Ok(Some(appended.or(removed).unwrap_or_default()))
    }
}
