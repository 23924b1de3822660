//! Every type that a field table can hold passes through the broker.

use lapin::types::{AMQPValue, DecimalValue, FieldTable};
use mq_tests::{Client, Field, across_restart, header, ok, persistent, table};

fn every_type() -> FieldTable {
    table! {
        "t" => true,
        "b" => AMQPValue::ShortShortInt(i8::MIN),
        "B" => AMQPValue::ShortShortUInt(u8::MAX),
        "s" => AMQPValue::ShortInt(i16::MIN),
        "u" => AMQPValue::ShortUInt(u16::MAX),
        "I" => i32::MIN,
        "i" => AMQPValue::LongUInt(u32::MAX),
        "l" => i64::MIN,
        "f" => AMQPValue::Float(1.5),
        "d" => -2.25,
        "D" => AMQPValue::DecimalValue(DecimalValue { scale: 2, value: 314 }),
        "S" => "text",
        "x" => AMQPValue::ByteArray(vec![0, 255].into()),
        "T" => AMQPValue::Timestamp(1_700_000_000),
        "A" => [[1, 2], [3, 4]],
        "F" => table! { "inner" => table! {} },
        "V" => AMQPValue::Void,
    }
}

#[tokio::test]
async fn every_type_serves_in_arguments_and_bindings_and_outlives_dead_lettering() {
    let before = async |client: &Client| {
        ok(client.try_exchange_with("x", "headers", every_type())).await;
        client.q_and_dead(every_type()).await;
        let mut wanted = every_type();
        wanted.insert("x-match".into(), "any".field());
        ok(client.try_bind_with("q", "x", "", wanted)).await;
    };
    let after = async |client: &Client| {
        assert!(client.is_returned("x", "").await);
        client
            .publish_with("x", "", "body", persistent().with_headers(every_type()))
            .await;
        client.reject_next("q").await;
        let dead = client.await_one("dead").await;
        for (name, value) in every_type().inner() {
            assert_eq!(header(&dead, name.as_str()), Some(value), "{name}");
        }
    };
    across_restart(before, after).await;
}
