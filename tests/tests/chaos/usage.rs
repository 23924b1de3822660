//! Prints what the broker uses of the machine, for a reader to judge.

use std::fs;
use std::path::PathBuf;

use mq_tests::bytes_under;

use crate::subject::Subject;
use crate::world::World;

pub(crate) fn report(when: &str, subject: &Subject, world: &World) {
    let process = PathBuf::from(format!("/proc/{}", subject.broker().process_id()));
    let status = fs::read_to_string(process.join("status")).unwrap();
    let [rss_kib, heap_kib, threads] = ["VmRSS:", "RssAnon:", "Threads:"].map(|name| {
        let value = status.lines().find_map(|line| line.strip_prefix(name));
        value.unwrap().split_whitespace().next().unwrap()
    });
    let descriptors = fs::read_dir(process.join("fd")).unwrap().count();
    let directory_kib = bytes_under(subject.broker().data_dir()) >> 10;
    let metrics = subject.metrics();
    let model = world.model.borrow();
    println!(
        "{when:>7}: restarts={} sessions={} sent={} delivered={} ready={} connections={} \
         rss_kib={rss_kib} anonymous_kib={heap_kib} descriptors={descriptors} threads={threads} \
         directory_kib={directory_kib} queue_files_kib={}",
        world.run.get(),
        world.sessions.get(),
        model.messages(),
        model.deliveries,
        metrics.total("mq_queue_messages_ready"),
        metrics.total("mq_connections"),
        metrics.total("mq_queue_file_bytes") >> 10,
    );
}
