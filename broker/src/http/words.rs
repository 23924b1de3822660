//! Writes names, counts and times for the sentences that explain the broker to a person.

use std::fmt::Display;
use std::time::Duration;

pub(super) fn quoted(names: &[impl Display]) -> String {
    Vec::from_iter(names.iter().map(|name| format!("'{name}'"))).join(", ")
}

pub(super) fn messages(count: u64) -> String {
    format!("{count} message{}", if count == 1 { "" } else { "s" })
}

/// In whole seconds, unless it is under one.
pub(super) fn period(ms: u64) -> String {
    let ms = if ms < 1000 { ms } else { ms - ms % 1000 };
    humantime::format_duration(Duration::from_millis(ms)).to_string()
}
