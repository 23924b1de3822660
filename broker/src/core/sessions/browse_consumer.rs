//! Browsing and redriving for AMQP, which has no method for either.
//!
//! For a consumer with the argument `x-browse` or `x-redrive`, the broker makes those requests on the
//! client's behalf, sends their results as deliveries, and cancels the consumer at the end.

use std::sync::Arc;

use mq_proto::amqp::{ReplyCode, Table, Value};

use super::Sessions;
use crate::core::api::{
    Answer, BrokerError, Browse, Browsed, ChannelKey, Consume, Delivery, EventKind,
    MAX_PAGE_MESSAGES, Message, Redrive, Result, Target, ensure,
};
use crate::core::definitions::arguments::number;
use crate::core::step::{BatchId, Context};

#[derive(Clone)]
pub(crate) struct BrowseConsumer {
    tag: Arc<str>,
    /// Tells it from an earlier one of its channel, whose read may still be under way.
    number: u64,
    source: Arc<str>,
    arguments: Arc<Table>,
    cursor: String,
    /// How many more messages it may show or move.
    left: u64,
    /// Examined, moved, skipped and full.
    totals: [u64; 4],
}

pub(crate) enum BrowseRequest<'a> {
    Browse(Browse<'a>),
    Redrive(Redrive<'a>),
}

fn is_set(arguments: &Table, name: &str) -> bool {
    arguments.get(name).and_then(Value::as_bool) == Some(true)
}

/// A copy of a message, with its due time in a header.
fn copy(browsed: Browsed) -> Delivery {
    let mut delivery = browsed.delivery;
    if let Some(due) = browsed.due {
        delivery.envelope = delivery.message().to_edited_delivery(|headers| {
            headers.insert("x-due", Value::I64(due.0.cast_signed()));
        });
    }
    delivery
}

/// An empty message whose headers tell how far a redrive has got.
fn progress(totals: [u64; 4], left: u64) -> Delivery {
    let names = ["examined", "moved", "skipped", "full", "left"];
    let counts = totals.into_iter().chain([left]);
    let values = counts.map(|count| Value::I64(count.cast_signed()));
    let table: Table = names.into_iter().zip(values).collect();
    Delivery {
        tag: 0,
        redelivered: false,
        envelope: Message::default().to_edited_delivery(|headers| *headers = table),
    }
}

impl BrowseConsumer {
    pub(super) fn tag(&self) -> &str {
        &self.tag
    }

    pub(crate) fn number(&self) -> u64 {
        self.number
    }

    pub(crate) fn next_request(&self) -> Result<BrowseRequest<'_>> {
        let arguments = &*self.arguments;
        let Some(state) = arguments.get("x-browse").and_then(Value::as_str) else {
            let filter = arguments.get("x-redrive-filter").and_then(Value::as_table);
            return Ok(BrowseRequest::Redrive(Redrive {
                queue: &self.source,
                to: arguments.get("x-redrive-to").and_then(Value::as_str),
                limit: Some(self.left),
                filter: filter.cloned().unwrap_or_default(),
                dry_run: is_set(arguments, "x-redrive-dry-run"),
                cursor: &self.cursor,
            }));
        };
        let source = if is_set(arguments, "x-browse-exchange") {
            Target::Exchange
        } else {
            Target::Queue
        };
        Ok(BrowseRequest::Browse(Browse {
            source: source(&self.source),
            state: state.parse()?,
            cursor: &self.cursor,
            count: self.left.min(MAX_PAGE_MESSAGES.into()) as u32,
        }))
    }
}

impl Sessions {
    /// A consumer that starts with [`set_browse_consumer`](Self::set_browse_consumer).
    pub(crate) fn new_browse_consumer(
        &mut self,
        key: ChannelKey,
        consume: &Consume<'_>,
        source: &str,
        tag: Arc<str>,
    ) -> Result<BrowseConsumer> {
        let given = &consume.arguments;
        let check = |holds, fault| {
            let reason = format_args!("a consumer that browses or redrives {fault}");
            ensure(holds, reason)
        };
        check(consume.auto_ack, "cannot acknowledge: set no-ack")?;
        let is_first = self.channels[key].browse_consumer.is_none();
        check(is_first, "is running on this channel already")?;
        let has_one = given.get("x-browse").is_some() != is_set(given, "x-redrive");
        check(has_one, "needs exactly one of x-browse and x-redrive=true")?;
        self.serial += 1;
        let count = number(given, "x-browse-count").or(number(given, "x-redrive-count"));
        Ok(BrowseConsumer {
            tag,
            number: self.serial,
            source: source.into(),
            arguments: given.clone().into(),
            cursor: String::new(),
            left: count.unwrap_or(u64::MAX),
            totals: [0; 4],
        })
    }

    pub(crate) fn set_browse_consumer(&mut self, key: ChannelKey, consumer: BrowseConsumer) {
        self.channels[key].browse_consumer = Some(consumer.into());
    }

    /// A channel's browse consumer, if it is still the one with this number.
    pub(crate) fn browse_consumer(&self, key: ChannelKey, number: u64) -> Option<&BrowseConsumer> {
        let consumer = self.channels.get(key)?.browse_consumer.as_deref();
        consumer.filter(|consumer| consumer.number == number)
    }

    /// Whether a channel's client has read enough to be sent more deliveries.
    pub(crate) fn has_credit(&self, key: ChannelKey) -> bool {
        let connection = &self.connections[self.channels[key].connection];
        connection.outbox.credit() > 0
    }

    /// Passes the answer to a browse consumer's request on, and cancels the consumer after the last.
    pub(crate) fn deliver_browsed(
        &mut self,
        key: ChannelKey,
        answer: Answer,
        gate: BatchId,
        cx: &mut Context,
    ) {
        let channel = &mut self.channels[key];
        let to = channel.address();
        let Some(browser) = &mut channel.browse_consumer else {
            return;
        };
        let (mut deliveries, cursor) = match answer {
            Answer::Page(page) => {
                browser.left -= page.messages.len() as u64;
                (page.messages.into_iter().map(copy).collect(), page.cursor)
            }
            Answer::Redriven(report) => {
                let counts = [report.examined, report.moved, report.skipped, report.full];
                for (total, more) in browser.totals.iter_mut().zip(counts) {
                    *total += more;
                }
                browser.left -= report.moved;
                (vec![progress(browser.totals, report.left)], report.cursor)
            }
            _ => return,
        };
        for delivery in &mut deliveries {
            delivery.tag = channel.unacked.use_tags(1);
        }
        browser.cursor = cursor.filter(|_| browser.left > 0).unwrap_or_default();
        let consumer = browser.tag.clone();
        let ended = channel.browse_consumer.take_if(|one| one.cursor.is_empty());
        if !deliveries.is_empty() {
            let delivered = EventKind::Delivered {
                consumer,
                deliveries,
            };
            self.emit_after(gate, to, delivered, cx);
        }
        if let Some(ended) = ended {
            let end = BrokerError::new(ReplyCode::Success, "there are no more messages");
            self.emit(to, EventKind::ConsumerCancelled(ended.tag, end), cx);
        }
    }
}
