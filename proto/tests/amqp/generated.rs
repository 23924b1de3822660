//! Round trips and hostile bytes, generated from a fixed seed.

use bytes::BytesMut;
use mq_proto::amqp::{
    ContentHeader, Frame, FrameKind, Method, MethodId, Properties, RawTable, Table, Value,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::oracle::our_payload;

fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        any::<bool>().prop_map(Value::Bool),
        any::<i8>().prop_map(Value::I8),
        any::<u16>().prop_map(Value::U16),
        any::<i32>().prop_map(Value::I32),
        any::<i64>().prop_map(Value::I64),
        any::<i64>().prop_map(Value::SpecI64),
        (-1e9..1e9).prop_map(Value::F64),
        any::<(u8, u32)>().prop_map(|(scale, value)| Value::Decimal { scale, value }),
        bytes(8).prop_map(Value::LongStr),
        Just(Value::Void),
    ];
    leaf.prop_recursive(3, 16, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::Array),
            table(inner).prop_map(Value::Table)
        ]
    })
}

fn table(value: impl Strategy<Value = Value>) -> impl Strategy<Value = Table> {
    vec((bytes(3), value), 0..4).prop_map(Table::from_iter)
}

/// Mostly small bytes, since uniform ones read as lengths that fail at once.
fn bytes(max_len: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(
        prop_oneof![6 => Just(0), 3 => 1..4u8, 1 => any::<u8>()],
        0..=max_len,
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(91),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn tables_round_trip(table in table(value())) {
        let wire = table.to_bytes();
        let raw = RawTable::new(&wire);
        for (name, _) in table.iter() {
            prop_assert_eq!(raw.get(name), Ok(table.get(name).cloned()));
        }
        prop_assert_eq!(raw.decode(), Ok(table));
    }

    #[test]
    fn validating_and_decoding_agree_on_damaged_tables(
        table in table(value()),
        at in any::<Index>(),
        byte in any::<u8>(),
    ) {
        let mut wire = table.to_bytes();
        prop_assume!(!wire.is_empty());
        *at.get_mut(&mut wire) = byte;
        let raw = RawTable::new(&wire);
        prop_assert_eq!(raw.validate(), raw.decode().map(drop));
    }

    #[test]
    fn deliveries_round_trip(
        (consumer_tag, exchange, routing_key) in (bytes(4), bytes(4), bytes(255)),
        (channel, delivery_tag, redelivered) in any::<(u16, u64, bool)>(),
    ) {
        let deliver = Method::BasicDeliver {
            consumer_tag: &consumer_tag,
            delivery_tag,
            redelivered,
            exchange: &exchange,
            routing_key: &routing_key,
        };
        let mut wire = BytesMut::from(&b"earlier"[..]);
        deliver.encode(channel, &mut wire);
        prop_assert_eq!(Method::decode(our_payload(&wire[7..], FrameKind::Method)), Ok(deliver));
    }

    #[test]
    fn arbitrary_arguments_are_refused_or_round_trip(
        class in select(&[10, 20, 30, 40, 50, 60, 85, 90]),
        arguments in bytes(16),
    ) {
        for method in (0..=120).filter(|&method| MethodId { class, method }.name().is_some()) {
            let payload = [&class.to_be_bytes(), &method.to_be_bytes(), &arguments[..]].concat();
            if let Ok(decoded) = Method::decode(&payload) {
                let mut wire = BytesMut::new();
                decoded.encode(1, &mut wire);
                prop_assert_eq!(Method::decode(our_payload(&wire, FrameKind::Method)), Ok(decoded));
            }
        }
    }

    #[test]
    fn arbitrary_bytes_are_refused_or_read_faithfully(input in bytes(24)) {
        if let Ok(Some(frame)) = Frame::parse(&input, 0) {
            prop_assert!(frame.wire_len() <= input.len());
        }
        if let Ok(header) = ContentHeader::decode(&[&[0, 60], &input[..]].concat()) {
            prop_assert!(input.ends_with(header.properties));
        }
        if let Ok(properties) = Properties::decode(&input) {
            let mut again = Vec::new();
            properties.encode(&mut again);
            prop_assert_eq!(&again, &input);
        }
        let raw = RawTable::new(&input);
        prop_assert_eq!(raw.validate(), raw.decode().map(drop));
    }
}
