//! One run of the broker's binary: its log, its signals and its end.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::Instant;

pub use rustix::process::Signal;
use rustix::process::{Pid, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::NamedTempFile;

use crate::binary;
use crate::waits::{POLL_INTERVAL, TIMEOUT, eventually};

/// A child that is killed when dropped.
pub struct Process {
    child: Child,
    /// A file rather than a pipe, which would need a thread to keep it from filling.
    stderr: NamedTempFile,
}

impl Process {
    /// Starts the binary with only its AMQP listener on, and does not wait for it.
    pub fn spawn(data_dir: &Path, address: &str, extra_args: &[String]) -> Self {
        Self::spawn_with_native(data_dir, address, "off", extra_args)
    }

    pub(crate) fn spawn_with_native(
        data_dir: &Path,
        address: &str,
        native: &str,
        extra_args: &[String],
    ) -> Self {
        let has_http = extra_args.iter().any(|argument| argument == "--http");
        Self::spawn_as(|command| {
            command
                .arg("--data-dir")
                .arg(data_dir)
                .args(["--amqp", address, "--native", native])
                .args((!has_http).then_some("--http=off"))
                .args(extra_args)
                .env("MQ_CLUSTER_SECRET", crate::cluster::SECRET)
        })
    }

    /// Starts the binary with only the arguments and `MQ_*` variables that `prepare` gives it.
    pub fn spawn_as(prepare: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let stderr = NamedTempFile::new().expect("a log file");
        let mut command = Command::new(binary::mq_broker());
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"MQ_") {
                command.env_remove(name);
            }
        }
        let child = prepare(&mut command)
            .stdin(Stdio::null())
            .stderr(stderr.reopen().expect("the log file opens"))
            .spawn()
            .expect("the broker's binary runs");
        Self { child, stderr }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that has been written to stderr.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap_or_default()).into_owned()
    }

    /// Waits until the log holds `text`.
    pub async fn await_log(&self, text: &str) {
        let what = format!("the log holds {text:?}");
        eventually(&what, async || self.log().contains(text)).await;
    }

    /// Waits for the process to end.
    pub fn wait(&mut self) -> ExitStatus {
        self.poll("the broker exits", Self::exit_status)
    }

    /// Sends `signal`, and does not wait.
    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_child(&self.child);
        kill_process(pid, signal).expect("the signal is sent");
        if signal == Signal::STOP {
            // Its threads run on until one of them has taken the signal.
            let stopped = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            waitid(WaitId::Pid(pid), stopped).expect("the process stops");
        }
    }

    /// Sends `signal`, and waits for the process to end.
    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        if let Some(status) = self.exit_status() {
            panic!("the broker had already ended, with {status}");
        }
        self.signal(signal);
        self.wait()
    }

    /// Waits until the log says where a protocol's listener is.
    pub fn address_of(&mut self, protocol: &str) -> String {
        let protocol = format!("protocol={protocol:?}");
        self.poll("the broker listens", |process| {
            if let Some(status) = process.exit_status() {
                panic!("the broker ended with {status} as it started");
            }
            process
                .log()
                // This makes a line of JSON look like one of text.
                .replace(r#","protocol":"#, " protocol=")
                .replace(r#","address":""#, " address=")
                .replace("\"}\n", "\n")
                .split_inclusive('\n')
                .filter(|line| line.ends_with('\n'))
                .filter(|line| line.contains("listening") && line.contains(&protocol))
                .flat_map(str::split_whitespace)
                .find_map(|field| field.strip_prefix("address="))
                .map(str::to_owned)
        })
    }

    fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the child can be waited for")
    }

    fn poll<T>(&mut self, what: &str, probe: impl Fn(&mut Self) -> Option<T>) -> T {
        let start = Instant::now();
        loop {
            if let Some(found) = probe(self) {
                return found;
            }
            assert!(start.elapsed() < TIMEOUT, "gave up waiting until {what}");
            thread::sleep(POLL_INTERVAL);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // These fail only when the child is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
        // The test runner shows this only for a test that fails.
        eprintln!("--- log of broker {} ---\n{}", self.child.id(), self.log());
    }
}
