//! Reads a queue's live messages out of a closed folder.

use mq_proto::native::StoredDelivery;
use mq_storage::Record;

use super::{Inspection, Queue};
use crate::core::{Message, at_rest};
use crate::native::stored_delivery;

impl Inspection<'_> {
    /// Hands `visit` a queue's intact live messages, in the order in which they were published. A bare
    /// store's records come as bodies, routed to the queue's name.
    pub fn for_each_message<E: From<mq_storage::Error>>(
        &self,
        queue: &Queue,
        mut visit: impl FnMut(StoredDelivery<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let ids = queue
            .stored
            .lanes
            .iter()
            .map(|&number| queue.stored.id.lane(number));
        let mut lanes: Vec<_> = ids
            .map(|id| {
                (
                    self.survey.delivery_mark(id),
                    self.survey.records(id).peekable(),
                )
            })
            .collect();
        loop {
            // A failure sorts first.
            let heads = lanes.iter_mut().filter_map(|(mark, records)| {
                let sequence = records.peek()?.as_ref().ok().map(|record| record.sequence);
                Some((sequence, *mark, records))
            });
            let earliest = heads.min_by_key(|(sequence, ..)| *sequence);
            let Some((mark, record)) =
                earliest.and_then(|(_, mark, records)| Some((mark, records.next()?)))
            else {
                return Ok(());
            };
            let Record {
                position, payload, ..
            } = record?;
            if self.has_catalog() {
                let envelope = at_rest::as_delivered(payload);
                visit(stored_delivery(
                    Message::from_envelope(&envelope),
                    0,
                    position < mark,
                ))?;
            } else {
                let routing_key = queue.name.as_bytes();
                visit(StoredDelivery {
                    routing_key,
                    body: &payload,
                    ..StoredDelivery::default()
                })?;
            }
        }
    }
}
