//! Moves the messages. This broker runs a shovel for each queue, which deletes itself once it has moved
//! what the queue held. So the work goes on across a restart of either broker, or of this command.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use ureq::http::{Method, StatusCode};

use super::{Api, Source, print_list, text};
use crate::error::{Error, Result};
use crate::output::print;

const AT_ONCE: usize = 16;
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How often the progress is printed where there is no terminal.
const LINE_INTERVAL: Duration = Duration::from_secs(5);

struct Move {
    vhost: String,
    queue: String,
    shovel: String,
    /// The shovel's own count, which starts again with the broker.
    forwarded: u64,
    last_progress: Instant,
}

impl Move {
    fn new(queue: &Value) -> Self {
        let name = text(queue, "name");
        // A queue's name may be as long as a shovel's.
        let hash = xxhash_rust::xxh3::xxh3_64(name.as_bytes());
        Self {
            vhost: text(queue, "vhost").to_owned(),
            queue: name.to_owned(),
            shovel: format!(
                "migrate-{}-{hash:016x}",
                &name[..name.floor_char_boundary(200)]
            ),
            forwarded: 0,
            last_progress: Instant::now(),
        }
    }

    fn path(&self) -> [&str; 4] {
        ["parameters", "shovel", &self.vhost, &self.shovel]
    }

    fn definition(&self, source: &Source) -> Value {
        json!({ "value": {
            "src-uri": source.uri(&self.vhost),
            "src-queue": self.queue,
            "src-predeclared": true,
            "src-delete-after": "queue-length",
            "dest-uri": format!("amqp:///{}", utf8_percent_encode(&self.vhost, NON_ALPHANUMERIC)),
            "dest-queue": self.queue,
            "dest-predeclared": true,
            "dest-keep-route": true,
        } })
    }

    fn failure(&self, reason: &str) -> String {
        format!("'{}' in '{}': {reason}", self.queue, self.vhost)
    }
}

/// Repeats a request while the broker is away.
fn patiently<T>(
    api: &mut Api,
    patience: Duration,
    request: impl Fn(&Api) -> Result<T>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        match request(api) {
            Err(
                Error::Api { .. }
                | Error::Refused {
                    status: StatusCode::SERVICE_UNAVAILABLE,
                    ..
                },
            ) if start.elapsed() < patience => {
                sleep(POLL_INTERVAL);
                *api = api.at_best_node();
            }
            outcome => return outcome,
        }
    }
}

pub(super) fn move_all(
    api: &Api,
    source: &Source,
    mut queues: Vec<Value>,
    patience: Duration,
) -> Result<()> {
    let api = &mut api.clone();
    let here: Vec<Value> = patiently(api, patience, |api| {
        api.query(&["queues"], "?columns=vhost,name")
    })?;
    let here: BTreeSet<_> = here
        .iter()
        .map(|queue| (text(queue, "vhost"), text(queue, "name")))
        .collect();
    let absent = queues.extract_if(.., |queue| {
        !here.contains(&(text(queue, "vhost"), text(queue, "name")))
    });
    let absent: Vec<_> = absent
        .map(|queue| Move::new(&queue).failure("this broker has no such queue"))
        .collect();
    print_list("Left on the old broker", &absent)?;

    let bar = ProgressBar::new(
        queues
            .iter()
            .filter_map(|queue| queue["messages"].as_u64())
            .sum(),
    )
    .with_finish(ProgressFinish::AndClear);
    bar.set_style(
        ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} messages, {msg}")
            .unwrap_or_else(|_| ProgressStyle::default_bar()),
    );
    let mut waiting = queues.iter();
    let (mut moves, mut failures, mut last_line) = (Vec::<Move>::new(), Vec::new(), Instant::now());
    while waiting.len() + moves.len() > 0 {
        for next in waiting.by_ref().take(AT_ONCE - moves.len()).map(Move::new) {
            patiently(api, patience, |api| {
                api.change(Method::PUT, &next.path(), next.definition(source))
            })?;
            moves.push(next);
        }
        sleep(POLL_INTERVAL);
        let shovels: Vec<Value> = patiently(api, patience, |api| api.get(&["shovels"]))?;
        let mut trouble = "";
        for mut one in std::mem::take(&mut moves) {
            let Some(status) = shovels
                .iter()
                .find(|status| status["vhost"] == one.vhost && status["name"] == one.shovel)
            else {
                continue;
            };
            let forwarded = status["forwarded"].as_u64().unwrap_or(0);
            if forwarded != one.forwarded {
                bar.inc(forwarded.checked_sub(one.forwarded).unwrap_or(forwarded));
                (one.forwarded, one.last_progress) = (forwarded, Instant::now());
            }
            let reason = status["reason"].as_str();
            trouble = reason.unwrap_or(trouble);
            // Waiting does not mend a missing permission.
            let is_refused = reason.is_some_and(|reason| {
                reason.ends_with("(code 403)") || reason.ends_with("(code 530)")
            });
            if is_refused || one.last_progress.elapsed() > patience {
                failures.push(one.failure(
                    reason.unwrap_or("nothing is delivered; a single active consumer may hold it"),
                ));
                _ = api.change(Method::DELETE, &one.path(), "");
            } else {
                moves.push(one);
            }
        }
        let left = format!(
            "{} queues to go{}{}",
            waiting.len() + moves.len(),
            if trouble.is_empty() { "" } else { "; " },
            mq_tools::terminal::escape(trouble)
        );
        if bar.is_hidden() && last_line.elapsed() > LINE_INTERVAL {
            print(format_args!(
                "{} messages moved, {}",
                bar.position(),
                left.trim_end()
            ))?;
            last_line = Instant::now();
        }
        bar.set_message(left);
    }
    drop(bar);

    print_list("Not moved", &failures)?;
    if !failures.is_empty() {
        return Err(Error::Migration(format!(
            "{} queues still have their messages on the old broker",
            failures.len()
        )));
    }
    let overview: Value = patiently(api, patience, |api| api.get(&["overview"]))?;
    print(format_args!(
        "Moved the messages of {} queues; this broker now holds {}. Run this again for any that have come since.",
        queues.len(),
        overview["queue_totals"]["messages"]
    ))
}
