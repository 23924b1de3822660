//! The `amq-protocol` crate, as a second opinion on what the bytes should be.

use amq_protocol::frame::{AMQPFrame, gen_frame, parse_frame};
use amq_protocol::types::{AMQPValue, FieldTable};
use mq_proto::amqp::{Frame, FrameKind, RawTable};

/// Their encoding of `frame`.
pub(crate) fn their_bytes(frame: &AMQPFrame) -> Vec<u8> {
    let written = gen_frame(frame)(Vec::new().into());
    written.expect("the frame is valid").write
}

/// Their reading of `wire`, which must be exactly one frame.
pub(crate) fn their_frame(wire: &[u8]) -> AMQPFrame {
    let (rest, frame) = parse_frame(wire).expect("they can read our frame");
    assert!(rest.is_empty());
    frame
}

/// Our reading of `wire`, which must be exactly one frame of this kind.
pub(crate) fn our_payload(wire: &[u8], kind: FrameKind) -> &[u8] {
    let frame = Frame::parse(wire, 0).expect("valid").expect("whole");
    assert_eq!((frame.kind, frame.wire_len()), (kind, wire.len()));
    frame.payload
}

/// The same entry as in [`their_table`].
pub(crate) const OUR_TABLE: RawTable<'static> = RawTable::new(b"\x01kt\x01");

pub(crate) fn their_table() -> FieldTable {
    let mut table = FieldTable::default();
    table.insert("k".into(), AMQPValue::Boolean(true));
    table
}
