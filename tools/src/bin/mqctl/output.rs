//! Prints lines and tables for people.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use comfy_table::{Table, presets};
use mq_tools::terminal::escape;
use serde_json::Value;

use crate::error::{Error, Result};

pub(crate) fn print(text: impl Display) -> Result<()> {
    writeln!(io::stdout(), "{text}").map_err(Error::Output)
}

pub(crate) fn print_table(rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    print(table.trim_fmt())
}

/// A value on one line, without JSON's quotes and brackets.
pub(crate) fn cell(value: &Value) -> String {
    let field = |(name, value): (&String, &Value)| format!("{}={}", escape(name), cell(value));
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) if text.is_empty() => "\"\"".to_owned(),
        Value::String(text) => escape(text),
        Value::Array(items) => join(items.iter().map(cell)),
        Value::Object(fields) => join(fields.iter().map(field)),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}

fn join(items: impl Iterator<Item = String>) -> String {
    let joined = items.reduce(|all, item| all + "," + &item);
    joined.unwrap_or_else(|| cell(&Value::Null))
}

/// The items of a JSON array.
pub(crate) fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// Milliseconds in a JSON number, in whole seconds unless they are under one.
pub(crate) fn period(ms: &Value) -> String {
    let rounded = |ms| Duration::from_millis(if ms < 1000 { ms } else { ms - ms % 1000 });
    ms.as_u64().map_or(cell(&Value::Null), |ms| {
        humantime::format_duration(rounded(ms)).to_string()
    })
}

/// Prints a table with headings.
pub(crate) fn print_titled(
    headings: &[&str],
    rows: impl IntoIterator<Item = Vec<String>>,
) -> Result<()> {
    let headings = headings.iter().map(|&heading| heading.to_owned()).collect();
    print_table([headings].into_iter().chain(rows))
}
