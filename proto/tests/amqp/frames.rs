//! Finding frames in a stream, and refusing bad ones early.

use amq_protocol::frame::AMQPFrame;
use bytes::BytesMut;
use mq_proto::amqp::{Error, FRAME_END, FRAME_MIN_SIZE, Frame, FrameKind};

use crate::oracle::their_bytes;

fn body_head(payload_len: u32) -> BytesMut {
    let mut wire = BytesMut::new();
    Frame::encode_head(FrameKind::Body, 1, payload_len as usize, &mut wire);
    wire
}

#[test]
fn bodies_and_heartbeats_agree_with_amq_protocol() {
    let body = Frame {
        kind: FrameKind::Body,
        channel: 513,
        payload: b"abc",
    };
    for (ours, theirs) in [
        (body, AMQPFrame::Body(513, b"abc".to_vec())),
        (Frame::HEARTBEAT, AMQPFrame::Heartbeat),
    ] {
        let mut wire = BytesMut::new();
        ours.encode(&mut wire);
        assert_eq!(wire, their_bytes(&theirs));
        assert_eq!(Frame::parse(&wire, FRAME_MIN_SIZE), Ok(Some(ours)));
    }
}

#[test]
fn a_frame_is_incomplete_until_its_last_byte() {
    let mut wire = body_head(2);
    wire.extend_from_slice(&[FRAME_END; 4]);
    for len in 0..=wire.len() {
        let frame = Frame::parse(&wire[..len], FRAME_MIN_SIZE).unwrap();
        assert_eq!(
            frame.map(|frame| frame.wire_len()),
            (len >= 10).then_some(10)
        );
    }
}

#[test]
fn a_payload_over_frame_max_is_refused_from_the_head() {
    let (size, frame_max) = (4097, 4096);
    assert_eq!(Frame::parse(&body_head(frame_max), frame_max), Ok(None));
    assert_eq!(
        Frame::parse(&body_head(size), frame_max),
        Err(Error::FrameTooLarge { size, frame_max })
    );
    assert_eq!(Frame::parse(&body_head(u32::MAX), 0), Ok(None));
}

#[test]
fn an_unknown_type_is_refused_from_the_head() {
    let mut wire = body_head(100);
    wire[0] = 9;
    assert_eq!(Frame::parse(&wire, 0), Err(Error::UnknownFrameType(9)));
}

#[test]
fn a_wrong_end_marker_is_refused() {
    let mut wire = body_head(1);
    wire.extend_from_slice(b"ab");
    assert_eq!(Frame::parse(&wire, 0), Err(Error::BadFrameEnd(b'b')));
}
