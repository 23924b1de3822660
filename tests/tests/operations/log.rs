//! A log that cannot be written.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use mq_tests::{Signal, mq_broker};
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

#[test]
fn the_broker_stops_cleanly_when_the_reader_of_its_log_has_gone() {
    let folder = TempDir::new().unwrap();
    let mut broker = Command::new(mq_broker())
        .args(["--amqp=127.0.0.1:0", "--native=off", "--http=off"])
        .current_dir(&folder)
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut log = BufReader::new(broker.stderr.take().unwrap()).lines();
    assert!(log.any(|line| line.unwrap().contains("listening")));
    drop(log);
    kill_process(Pid::from_child(&broker), Signal::TERM).unwrap();
    assert_eq!(broker.wait().unwrap().code(), Some(0));
}
