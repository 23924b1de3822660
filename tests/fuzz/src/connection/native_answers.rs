//! Checks all that the broker sends to a native client.

use bytes::BytesMut;
use mq_proto::native::{MAX_FRAME_BYTES, Response, code};

use crate::native::split;
use crate::reached;

pub(super) fn decode(wire: &[u8]) -> Vec<Response> {
    let mut wire = BytesMut::from(wire);
    let next = || Response::decode(&mut wire, MAX_FRAME_BYTES).expect("a valid frame");
    let responses = std::iter::from_fn(next).collect();
    assert!(wire.is_empty(), "a frame is cut short");
    responses
}

#[derive(Default)]
pub(super) struct Listener {
    /// From the last page of a browse or a redrive.
    pub cursor: String,
    pub has_ended: bool,
}

impl Listener {
    pub(super) fn hear(&mut self, wire: &[u8]) {
        for response in decode(wire) {
            assert!(!self.has_ended, "a frame follows the connection's last");
            reached(response.type_name());
            let (head, mut deliveries) = split(response);
            match head {
                Response::BrowseOk(page) => {
                    deliveries.extend(
                        page.messages
                            .into_iter()
                            .flat_map(|browsed| browsed.delivery),
                    );
                    self.note_cursor(page.cursor);
                }
                Response::RedriveOk(batch) => self.note_cursor(batch.cursor),
                Response::Failure(failure) => {
                    assert_ne!(failure.code, code::INTERNAL_ERROR, "{failure:?}")
                }
                Response::ConnectionClosing(_) => self.has_ended = true,
                _ => {}
            }
            for delivery in deliveries {
                let message = delivery.message.expect("a delivery has a message");
                assert_eq!(
                    message.as_message_ref().and_then(|message| message.check()),
                    Ok(())
                );
            }
        }
    }

    fn note_cursor(&mut self, cursor: Option<String>) {
        if let Some(cursor) = cursor {
            reached("cursor");
            self.cursor = cursor;
        }
    }
}
