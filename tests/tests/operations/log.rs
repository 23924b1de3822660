//! A log that cannot be written, or that nobody reads.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStderr, Command, Stdio};

use mq_proto::amqp::{Method, MethodId};
use mq_tests::{RawClient, Signal, eventually, mq_broker, request};
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

/// Their lines are more than a pipe and the broker's buffer hold together.
const ERRORS: usize = 4000;

type Log = Lines<BufReader<ChildStderr>>;

/// A broker whose stderr is a pipe.
struct Piped {
    child: Child,
    address: String,
    _directory: TempDir,
}

impl Piped {
    fn start() -> (Self, Log) {
        let directory = TempDir::new().unwrap();
        let mut child = Command::new(mq_broker())
            .args(["--amqp=127.0.0.1:0", "--native=off", "--http=off"])
            .current_dir(&directory)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
        let address = log.find_map(|line| Some(line.unwrap().split_once("address=")?.1.to_owned()));
        let broker = Self {
            child,
            address: address.unwrap(),
            _directory: directory,
        };
        (broker, log)
    }

    fn cause_errors(&self) {
        let mut client = RawClient::open(&self.address, RawClient::FRAME_MAX, 0);
        for number in 0..ERRORS {
            let missing = format!("{number:0255}");
            client.call(1, request::get(&missing), MethodId::CHANNEL_CLOSE);
            client.send(1, Method::ChannelCloseOk {});
            client.open_channel(1);
        }
        client.close();
    }

    fn terminate(&self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
    }

    async fn expect_success(&mut self) {
        let child = &mut self.child;
        eventually("the broker exits", async || {
            child.try_wait().unwrap().is_some()
        })
        .await;
        assert_eq!(child.wait().unwrap().code(), Some(0));
    }
}

impl Drop for Piped {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

#[tokio::test]
async fn the_broker_stops_cleanly_when_the_reader_of_its_log_has_gone() {
    let (mut broker, log) = Piped::start();
    drop(log);
    broker.terminate();
    broker.expect_success().await;
}

#[tokio::test]
async fn the_broker_serves_and_stops_while_nobody_reads_its_log() {
    let (mut broker, _unread) = Piped::start();
    broker.cause_errors();
    broker.terminate();
    broker.expect_success().await;
}

#[test]
fn dropped_lines_are_counted_once_the_log_is_read_again() {
    let (broker, log) = Piped::start();
    broker.cause_errors();
    let mut written = 0;
    let mut lines = log.map(Result::unwrap).inspect(|line| {
        written += usize::from(line.contains("NOT_FOUND"));
    });
    let report = lines
        .find(|line| line.contains("dropped log lines"))
        .unwrap();
    broker.terminate();
    assert!(lines.any(|line| line.contains("stopping")));
    let dropped: usize = report.split_once("count=").unwrap().1.parse().unwrap();
    assert!(written < ERRORS && written + dropped >= ERRORS);
}
