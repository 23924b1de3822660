//! Makes data directories, damages them, and runs the program on them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use lapin::ExchangeKind;
use mq_tests::{Broker, Signal, eventually};
use serde_json::Value;

/// A stopped broker. `jobs` holds `job-3` to `job-9`, and is bound to `news`; `idle` is empty.
pub(crate) async fn left_by(signal: Signal) -> Broker {
    let (mut broker, client) = Broker::start_with_client().await;
    client.exchange("news", ExchangeKind::Fanout).await;
    client.bound_queue("jobs", "news", "").await;
    client.queue("idle").await;
    let catalog = broker.data_dir().join("catalog.sqlite");
    let is_projected =
        async || String::from_utf8_lossy(&fs::read(&catalog).unwrap()).contains("idle");
    eventually("the catalog has every definition", is_projected).await;
    client.publish("news", "", jobs(0..10)).await;
    if signal != Signal::KILL {
        // Moves all ten to a file.
        broker.restart(signal);
    }
    let client = broker.client().await;
    client.hold("jobs", 3).await;
    client.ack_through(3).await;
    client.close_channel().await;
    broker.stop(signal);
    broker
}

pub(crate) fn jobs(numbers: impl IntoIterator<Item = u32>) -> Vec<String> {
    numbers.into_iter().map(|n| format!("job-{n}")).collect()
}

/// Starts the broker, and takes what a queue holds.
pub(crate) async fn served(broker: &mut Broker, queue: &str) -> Vec<String> {
    broker.start_again(Broker::ANY_PORT);
    let drained = broker.client().await.drain(queue).await.into_iter();
    drained
        .map(|delivery| String::from_utf8(delivery.data).unwrap())
        .collect()
}

pub(crate) fn run(arguments: &[&str], directory: &Path) -> Output {
    Command::new(mq_tests::mq_fsck())
        .args(arguments)
        .arg(directory)
        .output()
        .unwrap()
}

/// What the program printed, having ended with `status`.
#[track_caller]
pub(crate) fn text(arguments: &[&str], directory: &Path, status: i32) -> String {
    let output = run(arguments, directory);
    assert_eq!(output.status.code(), Some(status), "{output:?}");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[track_caller]
pub(crate) fn report(command: &str, directory: &Path, status: i32) -> Value {
    serde_json::from_str(&text(&[command, "--json"], directory, status)).unwrap()
}

/// Requires that the directory is damaged, and healthy after a repair. Returns the repair's report.
#[track_caller]
pub(crate) fn assert_repairs(directory: &Path) -> Value {
    assert_eq!(report("check", directory, 1)["status"], "damaged");
    let repaired = report("repair", directory, 0);
    assert_eq!(repaired["status"], "repaired");
    assert_eq!(report("check", directory, 0)["status"], "healthy");
    repaired
}

pub(crate) fn files_in(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect()
}

pub(crate) fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// Flips a bit in the first place under `directory` that says `text`, and returns the file.
pub(crate) fn flip_text(directory: &Path, text: &str) -> PathBuf {
    flip_bytes(directory, text.as_bytes())
}

pub(crate) fn flip_bytes(directory: &Path, wanted: &[u8]) -> PathBuf {
    let place = files_in(directory).into_iter().find_map(|path| {
        let at = fs::read(&path)
            .ok()?
            .windows(wanted.len())
            .position(|bytes| bytes == wanted)?;
        Some((path, at))
    });
    let (path, at) = place.unwrap();
    edit(&path, |bytes| bytes[at] ^= 1);
    path
}

pub(crate) fn remove(directory: &Path, names: &[&str]) {
    for path in names.iter().map(|name| directory.join(name)) {
        fs::remove_file(&path)
            .or_else(|_| fs::remove_dir_all(&path))
            .unwrap();
    }
}
