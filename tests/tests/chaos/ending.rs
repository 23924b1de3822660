//! The end of a run: all queues are drained, every message is accounted for, and nothing is left in
//! memory or on disk.

use std::process::Command;
use std::time::{Duration, Instant};

use fastrand::Rng;
use mq_client::DeleteIf;
use mq_tests::{Broker, TIMEOUT, bytes_under, eventually, mq_fsck};
use serde_json::Value;

use crate::consumer::Consumer;
use crate::faults::{Plan, alongside, start_workers};
use crate::subject::{LOG_FILE_BYTES, Subject};
use crate::topology::Queue;
use crate::usage;
use crate::world::{Phase, World};

const MESSAGES: [&str; 4] = [
    "mq_queue_messages_ready",
    "mq_queue_messages_unacked",
    "mq_queue_messages_delayed",
    "mq_exchange_messages_delayed",
];

const SPACE: [&str; 3] = [
    "mq_queue_message_bytes",
    "mq_store_memory_bytes",
    "mq_queue_file_bytes",
];

pub(crate) async fn wind_up(mut subject: Subject, world: &World, plan: &Plan, rng: &mut Rng) {
    // Until the broker has seen the end of a connection, a publish may still be on its way.
    await_zero(&subject, &["mq_connections"]).await;
    delete(&subject, world.strays.take()).await;
    drain(&Queue::ALL, await_zero(&subject, &MESSAGES), world, rng).await;

    check_account(&subject, Queue::Deduplicating, world);
    // The deduplicating queue's ids take up space.
    delete(&subject, [Queue::Deduplicating.name()]).await;
    // A dead letter that is between its queues is counted only as space.
    let everything = [&MESSAGES[..], &SPACE].concat();
    drain(
        &[Queue::Dead],
        await_zero(&subject, &everything),
        world,
        rng,
    )
    .await;
    world.model.borrow_mut().audit(world.run.get());
    for queue in Queue::ALL
        .into_iter()
        .filter(|&queue| queue != Queue::Deduplicating)
    {
        check_account(&subject, queue, world);
    }

    await_zero(&subject, &["mq_connections", "mq_channels"]).await;
    let metrics = subject.metrics();
    let queues = metrics.series("mq_queue_consumers");
    assert_eq!(queues.len(), Queue::ALL.len() - 1, "{queues:?}");
    assert_eq!(metrics.total("mq_queue_consumers"), 0, "{queues:?}");
    let bytes_in = |directory| {
        subject
            .brokers()
            .into_iter()
            .map(|node| bytes_under(&node.data_dir().join(directory)))
            .max()
            .unwrap()
    };
    let is_gone = async || bytes_in("queues") + bytes_in("scratch") == 0;
    eventually("the queue files are gone", is_gone).await;
    let has_shrunk = async || bytes_in("wal") <= 3 * LOG_FILE_BYTES;
    eventually("the log is back to three files", has_shrunk).await;
    if plan.report_every.is_some() {
        usage::report("drained", &subject, world);
    }
    subject.stop();
    subject.brokers().into_iter().for_each(check_directory);
}

/// Compares the account of a drained queue, which began with the broker's last run, with the ledger.
fn check_account(subject: &Subject, queue: Queue, world: &World) {
    let metrics = subject.metrics();
    let sum = |name, labels: &[&str]| -> u64 {
        let series = metrics.series(name).into_iter();
        series
            .filter(|(line, _)| labels.iter().all(|label| line.contains(label)))
            .map(|(_, value)| value)
            .sum()
    };
    let own = &format!("queue=\"{}\"", queue.name());
    let came = sum("mq_queue_restored_total", &[own]) + sum("mq_queue_published_total", &[own]);
    let [acked, died] =
        ["reason=\"acked\"", "dead_lettered"].map(|how| sum("mq_queue_left_total", &[own, how]));
    assert_eq!(
        came,
        acked + died,
        "the account of {queue:?} does not balance"
    );
    assert_eq!(
        acked,
        world.model.borrow().acked_in(queue, world.run.get()),
        "acks of {queue:?}"
    );
    if queue == Queue::Dead {
        assert_eq!(
            sum("mq_queue_published_total", &[own]),
            sum("mq_queue_left_total", &["dead_lettered"])
        );
    }
}

async fn delete(subject: &Subject, queues: impl IntoIterator<Item = String>) {
    let channel = subject.channel().await;
    for name in queues {
        channel.delete_queue(&name, DeleteIf::Always).await.unwrap();
    }
}

async fn drain(queues: &[Queue], until: impl Future, world: &World, rng: &mut Rng) {
    let workers = start_workers(queues.iter().copied().map(Consumer::of), world, rng);
    alongside(workers, (world, Phase::Drain), until).await;
}

/// Waits until these metrics are all 0 at once, for as long as they keep falling.
async fn await_zero(subject: &Subject, names: &[&str]) {
    let mut lowest = u64::MAX;
    let mut since = Instant::now();
    while lowest > 0 {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let metrics = subject.metrics();
        let all = names.iter().flat_map(|name| metrics.series(name));
        let left: Vec<_> = all.filter(|&(_, value)| value > 0).collect();
        let total = left.iter().map(|(_, value)| value).sum();
        if total < lowest {
            (lowest, since) = (total, Instant::now());
        }
        assert!(since.elapsed() < TIMEOUT, "stuck with {left:?}");
    }
}

fn check_directory(broker: &Broker) {
    let mut check = Command::new(mq_fsck());
    check.args(["check", "--json"]).arg(broker.data_dir());
    let output = check.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["status"], "healthy", "{report}");
    let queues = report["queues"].as_array().unwrap();
    // The delayed exchange is listed, and the deduplicating queue is not.
    assert_eq!(queues.len(), Queue::ALL.len(), "{report}");
    for queue in queues {
        let counts = ["live", "delayed", "dead", "lost"].map(|name| queue[name].as_u64());
        assert_eq!(counts, [Some(0); 4], "{queue}");
    }
}
