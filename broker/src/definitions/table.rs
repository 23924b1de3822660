//! AMQP field tables as JSON objects, the way RabbitMQ's HTTP API shows them. Widths are not kept.

use base64::prelude::{BASE64_STANDARD, Engine};
use mq_proto::amqp::{RawTable, SHORT_STR_MAX, Table, Value};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value as Json;

pub(crate) fn serialize<S: Serializer>(table: &Table, serializer: S) -> Result<S::Ok, S::Error> {
    to_json(table).serialize(serializer)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Table, D::Error> {
    from_json(Json::deserialize(deserializer)?).map_err(D::Error::custom)
}

pub(crate) fn to_json(table: &Table) -> Json {
    table
        .iter()
        .map(|(name, value)| (text(name), value_to_json(value)))
        .collect()
}

/// Bytes that are no text are shown in the words that RabbitMQ's API has for them.
pub(crate) fn text(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(
        |_| format!("Not UTF-8, base64 is: {}", BASE64_STANDARD.encode(bytes)),
        str::to_owned,
    )
}

fn value_to_json(value: &Value) -> Json {
    match value {
        Value::Bool(truth) => (*truth).into(),
        Value::F32(number) => (*number).into(),
        Value::F64(number) => (*number).into(),
        Value::Decimal { scale, value } => {
            (f64::from(*value) / 10_f64.powi((*scale).into())).into()
        }
        Value::LongStr(bytes) | Value::Binary(bytes) => text(bytes).into(),
        Value::Timestamp(seconds) => (*seconds).into(),
        Value::Array(items) => items.iter().map(value_to_json).collect(),
        Value::Table(table) => to_json(table),
        integer_or_void => integer_or_void.as_i64().into(),
    }
}

pub(crate) fn from_json(json: Json) -> Result<Table, String> {
    let table = match value_from_json(json)? {
        Value::Table(table) => table,
        // Erlang writes an empty table as an empty list.
        Value::Array(items) if items.is_empty() => Table::new(),
        Value::Void => Table::new(),
        _ => return Err("expected an object".to_owned()),
    };
    RawTable::new(&table.to_bytes())
        .validate()
        .map_err(|error| error.to_string())?;
    Ok(table)
}

fn value_from_json(json: Json) -> Result<Value, String> {
    let field = |(name, value): (String, Json)| match name.len() {
        ..=SHORT_STR_MAX => Ok((name, value_from_json(value)?)),
        _ => Err(format!("a field's name is over {SHORT_STR_MAX} bytes")),
    };
    Ok(match json {
        Json::Null => Value::Void,
        Json::Bool(truth) => Value::Bool(truth),
        Json::Number(number) if number.is_u64() && !number.is_i64() => {
            return Err(format!("{number} does not fit a signed 64-bit integer"));
        }
        Json::Number(number) => number
            .as_i64()
            .map(Value::I64)
            .or(number.as_f64().map(Value::F64))
            .unwrap_or(Value::Void),
        Json::String(text) => Value::LongStr(text.into()),
        Json::Array(items) => Value::Array(
            items
                .into_iter()
                .map(value_from_json)
                .collect::<Result<_, _>>()?,
        ),
        Json::Object(fields) => Value::Table(
            fields
                .into_iter()
                .map(field)
                .collect::<Result<_, String>>()?,
        ),
    })
}
