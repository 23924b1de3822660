//! Runs `mqctl` as a person at a shell would.

use std::path::Path;
use std::process::{Output, Stdio};

use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::{Broker, soon};

/// A login, and the broker that it is for.
#[derive(Clone)]
pub struct Operator {
    /// As `user:password`.
    login: String,
    /// Where the API is, as `host:port`, or several of those with commas between them.
    pub api: String,
}

/// Starts a broker with all three listeners.
pub fn start() -> (Broker, Operator) {
    let mut broker = Broker::start_http();
    let operator = Operator::at(&broker.http_address());
    (broker, operator)
}

impl Operator {
    /// Logs in as `guest`.
    pub fn at(api: &str) -> Self {
        Self {
            login: "guest:guest".to_owned(),
            api: api.to_owned(),
        }
    }

    /// Takes `user:password`.
    pub fn logged_in(&self, login: &str) -> Self {
        Self {
            login: login.to_owned(),
            ..self.clone()
        }
    }

    /// Starts `mqctl`, and does not wait for it.
    pub fn spawn(&self, arguments: &[&str]) -> Child {
        let mut command = Command::new(crate::mqctl());
        command
            .args(arguments)
            .env("MQ_URL", format!("mq://{}@{}", self.login, self.api))
            .env(
                "MQ_API",
                format!("http://{}", self.api.replace(',', ",http://")),
            )
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command.kill_on_drop(true).spawn().expect("mqctl runs")
    }

    /// Starts a backup, and does not wait for it.
    pub fn back_up(&self, directory: &Path) -> Child {
        self.spawn(&["backup", directory.to_str().expect("a UTF-8 path")])
    }

    /// Runs a command line with this input, and returns its [`outcome`].
    pub async fn feed(&self, line: &str, input: &[u8]) -> Result<String, String> {
        let mut child = self.spawn(&line.split(' ').collect::<Vec<_>>());
        // It need not read its input.
        let _ = child.stdin.take().expect("a pipe").write_all(input).await;
        outcome(child).await
    }

    /// What a command line prints. It must succeed.
    pub async fn run(&self, line: &str) -> String {
        self.feed(line, b"").await.expect(line)
    }

    /// The complaint must contain `cause`.
    pub async fn assert_fails(&self, line: &str, cause: &str) {
        let complaint = self.feed(line, b"").await.expect_err(line);
        assert!(complaint.contains(cause), "{line}: {complaint}");
    }

    /// What a command line prints with `--json`.
    pub async fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json")).await).expect("it prints JSON")
    }

    /// The lines that it prints, with one space between their cells.
    pub async fn table(&self, line: &str) -> Vec<String> {
        let squeeze = |row: &str| row.split_whitespace().collect::<Vec<_>>().join(" ");
        self.run(line).await.lines().map(squeeze).collect()
    }
}

/// Waits for the end of `mqctl`.
pub async fn output(child: Child) -> Output {
    soon(child.wait_with_output()).await.expect("mqctl ends")
}

/// What it printed if it succeeded, or else its complaint, which must be one line with status 1.
pub async fn outcome(child: Child) -> Result<String, String> {
    let output = output(child).await;
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    match (output.status.code(), text(&output.stderr)) {
        (Some(0), _) => Ok(text(&output.stdout)),
        (Some(1), complaint) if complaint.lines().count() == 1 => Err(complaint),
        _ => panic!("{output:?}"),
    }
}
