//! Field tables: type letters, order, lookups and limits.

use amq_protocol::types::generation::gen_field_table;
use amq_protocol::types::{AMQPValue, DecimalValue, FieldTable};
use mq_proto::amqp::{Error, MAX_NESTING, RawTable, Table, Value};

use crate::oracle::{OUR_TABLE, their_table};

#[test]
fn every_value_type_agrees_with_amq_protocol() {
    let (scale, value) = (2, 314);
    for (ours, theirs) in [
        (true.into(), AMQPValue::Boolean(true)),
        ((-2i8).into(), AMQPValue::ShortShortInt(-2)),
        (200u8.into(), AMQPValue::ShortShortUInt(200)),
        ((-300i16).into(), AMQPValue::ShortInt(-300)),
        (300u16.into(), AMQPValue::ShortUInt(300)),
        ((-70_000i32).into(), AMQPValue::LongInt(-70_000)),
        (70_000u32.into(), AMQPValue::LongUInt(70_000)),
        (i64::MIN.into(), AMQPValue::LongLongInt(i64::MIN)),
        (1.5f32.into(), AMQPValue::Float(1.5)),
        (2.5f64.into(), AMQPValue::Double(2.5)),
        (
            Value::Decimal { scale, value },
            AMQPValue::DecimalValue(DecimalValue { scale, value }),
        ),
        ("text".into(), AMQPValue::LongString("text".into())),
        (
            Value::Binary(vec![0xff]),
            AMQPValue::ByteArray(vec![0xff].into()),
        ),
        (Value::Timestamp(9), AMQPValue::Timestamp(9)),
        (
            vec![Value::Void, 1u8.into()].into(),
            AMQPValue::FieldArray(vec![AMQPValue::Void, AMQPValue::ShortShortUInt(1)].into()),
        ),
        (
            OUR_TABLE.decode().unwrap().into(),
            AMQPValue::FieldTable(their_table()),
        ),
        (Value::Void, AMQPValue::Void),
    ] {
        let ours = Table::from_iter([("name", ours)]);
        let mut table = FieldTable::default();
        table.insert("name".into(), theirs);
        let wire = gen_field_table(&table)(Vec::new().into()).unwrap().write;
        assert_eq!(ours.to_bytes(), wire[4..]);
        assert_eq!(RawTable::new(&wire[4..]).decode(), Ok(ours));
    }
}

#[test]
fn integers_of_every_width_compare_by_value() {
    use Value::{I8, I16, I32, I64, SpecI64, U8, U16, U32};
    for value in [
        I8(5),
        U8(5),
        I16(5),
        U16(5),
        I32(5),
        U32(5),
        I64(5),
        SpecI64(5),
    ] {
        assert_eq!(value.as_i64(), Some(5));
    }
    assert_eq!(Value::from("5").as_i64(), None);
}

#[test]
fn edits_keep_the_order_and_a_repeated_name_reads_as_its_first() {
    let mut table = Table::from_iter([("z", 1), ("a", 2), ("m", 3), ("a", 4)]);
    assert_eq!(table.get("a"), Some(&2.into()));
    assert_eq!(table.insert("z", 5), Some(1.into()));
    assert_eq!(table.insert("b", 6), None);
    assert_eq!(table.remove("a"), Some(2.into()));
    assert_eq!(table, Table::from_iter([("z", 5), ("m", 3), ("b", 6)]));
}

#[test]
fn a_lookup_reads_no_further_than_its_entry() {
    let table = RawTable::new(b"\x01aV\x01bB\x07\x01c?");
    assert_eq!(table.get(b"b"), Ok(Some(Value::U8(7))));
    assert_eq!(table.get(b"c"), Err(Error::UnknownFieldType(b'?')));
    assert_eq!(OUR_TABLE.get(b"absent"), Ok(None));
}

#[test]
fn nesting_is_limited() {
    for (levels, expected) in [
        (MAX_NESTING, Ok(())),
        (MAX_NESTING + 1, Err(Error::NestedTooDeeply)),
    ] {
        let value = (1..levels).fold(Value::Void, |inner, _| vec![inner].into());
        let wire = Table::from_iter([("deep", value)]).to_bytes();
        assert_eq!(RawTable::new(&wire).validate(), expected);
        assert_eq!(RawTable::new(&wire).decode().map(drop), expected);
    }
}
