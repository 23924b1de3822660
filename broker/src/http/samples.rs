//! Adds the history of its figures to an answer, in the form that RabbitMQ's API has.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::figures::rounded;
use super::{ApiError, Caller, Result};
use crate::core::{Core, Subject};
use crate::history::{self, Grid};

/// For each kind of figures, how many seconds back to go, and how many there are between samples.
#[derive(Clone, Copy, Default, Deserialize)]
pub(super) struct Window {
    lengths_age: Option<u64>,
    lengths_incr: Option<u64>,
    msg_rates_age: Option<u64>,
    msg_rates_incr: Option<u64>,
    node_stats_age: Option<u64>,
    node_stats_incr: Option<u64>,
}

fn grid(caller: &Caller, age: Option<u64>, step: Option<u64>) -> Result<Option<Grid>> {
    let (Some(age), Some(step)) = (age, step) else {
        return Ok(None);
    };
    if step == 0 {
        return Err(ApiError::bad_request("samples are at least a second apart"));
    }
    Ok(Some(Grid {
        now_ms: caller.app.driver.view(Core::now).0,
        span: Duration::from_secs(age).min(history::SPAN),
        step: Duration::from_secs(step).min(history::SPAN),
    }))
}

/// Fills in the details of the field `name`.
fn describe<T>(object: &mut Value, name: &str, points: &[(u64, T)], pick: impl Fn(&T) -> u64) {
    let details = &mut object[format!("{name}_details")];
    let samples = points
        .iter()
        .map(|(at, all)| json!({ "sample": pick(all), "timestamp": at }));
    details["samples"] = samples.collect();
    if let [(end, last), .., (start, first)] = points {
        let change = pick(last) as f64 - pick(first) as f64;
        let sum: f64 = points.iter().map(|(_, all)| pick(all) as f64).sum();
        details["avg_rate"] = rounded(change * 1000.0 / (end - start) as f64).into();
        details["avg"] = rounded(sum / points.len() as f64).into();
    }
}

impl Window {
    /// `depth` points to the part of the answer that has the depth.
    pub(super) fn add(
        self,
        caller: &Caller,
        subjects: &[Subject],
        answer: &mut Value,
        depth: &str,
    ) -> Result<()> {
        let history = caller.app.driver.history();
        if let Some(grid) = grid(caller, self.lengths_age, self.lengths_incr)?
            && let Some(depth) = answer.pointer_mut(depth)
        {
            let points = history.of(subjects, grid);
            describe(depth, "messages", &points, |all| all[..2].iter().sum());
            let names = [
                "messages_ready",
                "messages_unacknowledged",
                "messages_delayed",
            ];
            for (index, name) in names.into_iter().enumerate() {
                describe(depth, name, &points, |all| all[index]);
            }
        }
        if let Some(grid) = grid(caller, self.msg_rates_age, self.msg_rates_incr)? {
            let points = history.of(subjects, grid);
            for (index, name) in (3..).zip(["publish", "deliver_get", "ack", "redeliver"]) {
                describe(&mut answer["message_stats"], name, &points, |all| {
                    all[index]
                });
            }
        }
        Ok(())
    }

    pub(super) fn add_of_store(self, caller: &Caller, answer: &mut Value) -> Result<()> {
        if let Some(grid) = grid(caller, self.node_stats_age, self.node_stats_incr)? {
            let points = caller.app.driver.history().of_store(grid);
            let names = ["log_written_bytes", "syncs", "sync_microseconds"];
            for (index, name) in names.into_iter().enumerate() {
                describe(answer, name, &points, |all| all[index]);
            }
        }
        Ok(())
    }
}
