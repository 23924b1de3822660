//! Nearly well-formed inputs for the targets that take a protocol's bytes as they are.

use mq_proto::native::{Deliver, Delivery};
use prost::Message as _;

use super::words::QUEUE_ARGUMENTS;
use super::{amqp_requests, native_requests};
use crate::input::{Input, Scribble};

pub(crate) fn amqp(random: &[u8]) -> Vec<u8> {
    let input = &mut Input(random);
    let bytes = match input.one_in(4) {
        true => input.table(QUEUE_ARGUMENTS).to_bytes(),
        false => amqp_requests::request(input).concat(),
    };
    spoil(bytes, input)
}

/// The first byte is as [`crate::native`] reads it.
pub(crate) fn native(random: &[u8]) -> Vec<u8> {
    let input = &mut Input(random);
    let bytes = if input.one_in(4) {
        let delivery = Delivery {
            tag: input.number(),
            message: Some(native_requests::message(input)),
            ..Delivery::default()
        };
        let deliveries = vec![delivery; 2];
        [
            &[1],
            &Deliver {
                deliveries,
                ..Deliver::default()
            }
            .encode_to_vec()[..],
        ]
        .concat()
    } else {
        let frame = native_requests::draw(input, "");
        [&[254], &frame[4..frame.len() - 4]].concat()
    };
    spoil(bytes, input)
}

fn spoil(mut bytes: Vec<u8>, input: &mut Input<'_>) -> Vec<u8> {
    if input.flag() {
        Scribble::new(input).apply(&mut bytes);
    }
    bytes
}
