//! Writes lapin's field tables briefly, and reads headers back.

use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::types::{AMQPValue, FieldTable};

use crate::PERSISTENT;

/// A `FieldTable`, as in `table! { "x-max-length" => 2, "x-overflow" => "drop-head" }`.
#[macro_export]
macro_rules! table {
    ($($name:expr => $value:expr),* $(,)?) => {
        lapin::types::FieldTable::from(std::collections::BTreeMap::from([
            $(($name.into(), $crate::Field::field($value))),*
        ]))
    };
}

/// What [`table!`] takes as a value.
pub trait Field {
    /// The value, in the type that clients usually send for it.
    fn field(self) -> AMQPValue;
}

macro_rules! fields {
    ($($source:ty),*) => {
        $(impl Field for $source {
            fn field(self) -> AMQPValue {
                self.into()
            }
        })*
    };
}

fields!(bool, i32, i64, f64, FieldTable, AMQPValue);

impl Field for &str {
    fn field(self) -> AMQPValue {
        AMQPValue::LongString(self.into())
    }
}

impl<T: Field, const N: usize> Field for [T; N] {
    fn field(self) -> AMQPValue {
        AMQPValue::FieldArray(Vec::from(self.map(Field::field)).into())
    }
}

/// The properties of a persistent message.
pub fn persistent() -> BasicProperties {
    BasicProperties::default().with_delivery_mode(PERSISTENT)
}

/// The header called `name`.
pub fn header<'a>(delivery: &'a Delivery, name: &str) -> Option<&'a AMQPValue> {
    delivery.properties.headers().as_ref()?.inner().get(name)
}

/// The entries of the `x-death` header, newest first.
pub fn death_entries(delivery: &Delivery) -> Vec<&FieldTable> {
    let entries = header(delivery, "x-death").and_then(AMQPValue::as_array);
    let entries = entries.expect("x-death is an array").as_slice().iter();
    let tables = entries.map(|entry| entry.as_field_table().expect("a death is a table"));
    tables.collect()
}

/// The `x-death` header as one line, newest first: `expired in b x1, rejected in a x2`.
pub fn deaths(delivery: &Delivery) -> String {
    let describe = |entry: &FieldTable| {
        let [reason, queue] = ["reason", "queue"].map(|name| entry.inner()[name].as_long_string());
        let count = entry.inner()["count"].as_long_long_int();
        Some(format!("{} in {} x{}", reason?, queue?, count?))
    };
    let lines: Option<Vec<_>> = death_entries(delivery).into_iter().map(describe).collect();
    lines
        .expect("each death's fields have their types")
        .join(", ")
}

/// Adds to a queue's arguments, so that its dead letters go straight to the queue `target`.
pub fn dead_letters_to(target: &str, mut arguments: FieldTable) -> FieldTable {
    arguments.insert("x-dead-letter-exchange".into(), "".field());
    arguments.insert("x-dead-letter-routing-key".into(), target.field());
    arguments
}
