//! Writes methods and messages as lines, which are both compared and shown.

use std::fmt::Debug;

use mq_proto::amqp::{Method, Properties, RawTable, Table, Value};

use super::layout::PREFIX;
use super::tolerance;

pub(super) fn method(mut method: Method<'_>) -> String {
    if let Method::ChannelClose { reply_text, .. } | Method::ConnectionClose { reply_text, .. } =
        &mut method
    {
        *reply_text = tolerance::start_of(reply_text);
    }
    fields(&method)
}

pub(super) fn message(carrier: Method<'_>, properties: &[u8], body: &[u8]) -> String {
    let properties = Properties::decode(properties).expect("the properties decode");
    format!(
        "{} {} {}",
        method(carrier),
        fields(&properties),
        string(body)
    )
}

/// The name and fields of a flat struct, less those that are false, absent or an empty table. It
/// works on the `Debug` form, which spares a second list of every method's fields.
fn fields(record: &impl Debug) -> String {
    let debug = format!("{record:?}");
    let Some((name, mut rest)) = debug.split_once(" { ") else {
        return debug;
    };
    let mut shown = Vec::new();
    while let Some((field, tail)) = rest.split_once(": ") {
        // A value runs up to the space before the next field's name, or before the closing brace.
        let next = tail.find(": ").unwrap_or(tail.len());
        let end = tail[..next].rfind(' ').unwrap_or(next);
        match tail[..end].trim_end_matches(',') {
            "false" | "None" | "RawTable([])" => {}
            "true" => shown.push(field.trim().to_owned()),
            debug => shown.push(format!("{}={}", field.trim(), field_value(debug))),
        }
        rest = &tail[end..];
    }
    format!("{name}({})", shown.join(" "))
}

fn field_value(debug: &str) -> String {
    let debug = debug.trim_start_matches("Some(").trim_end_matches(')');
    let Some((wrapper, list)) = debug.split_once('[') else {
        return debug.to_owned();
    };
    let numbers = list.trim_end_matches(']').split(", ");
    let bytes: Vec<u8> = numbers.filter_map(|number| number.parse().ok()).collect();
    match wrapper {
        "" => string(&bytes),
        _ => table(&RawTable::new(&bytes).decode().expect("the table decodes")),
    }
}

fn table(table: &Table) -> String {
    let entries = tolerance::entries(table)
        .into_iter()
        .map(|(name, entry)| format!("{}: {}", String::from_utf8_lossy(name), value(&entry)));
    format!("{{{}}}", Vec::from_iter(entries).join(", "))
}

fn value(entry: &Value) -> String {
    match entry {
        Value::LongStr(bytes) => string(bytes),
        Value::Table(inner) => table(inner),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(value)).join(", ")),
        other => format!("{other:?}"),
    }
}

fn string(bytes: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(bytes).replace(PREFIX, ""))
}
