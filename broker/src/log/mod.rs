//! Writes the log to stderr from a thread of its own, so that a reader that stalls blocks nothing else.

mod repeats;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::collections::VecDeque;
use std::io::{self, ErrorKind, IsTerminal, Write, stderr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use mq_broker::Error;
use parking_lot::{Condvar, Mutex};
use rustix::fs::{FileType, fstat};

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::settings::LogFormat;
use repeats::Repeats;

/// While this much is unwritten, further lines are dropped.
const BUFFER_BYTES: usize = 1 << 20;

/// How long an exit waits for the unwritten lines.
const FLUSH_TIME: Duration = Duration::from_secs(2);

/// The pause between attempts to write to a full stderr that was inherited in non-blocking mode.
const RETRY_TIME: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub(crate) struct Log(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// A regular file waits for no reader. It is written at once, so that a kill loses no line.
    is_file: bool,
    buffer: Mutex<Buffer>,
    changed: Condvar,
    format: OnceLock<LogFormat>,
    repeats: Repeats,
}

#[derive(Default)]
struct Buffer {
    lines: VecDeque<Vec<u8>>,
    /// The size of `lines`, and of the line that is being written.
    bytes: usize,
    /// How many lines have been dropped since the last report of that.
    dropped: u64,
    /// The last lines say why the process ends, and are taken whatever the buffer holds.
    is_closing: bool,
}

impl Log {
    pub(crate) fn start() -> io::Result<Self> {
        let kind = fstat(stderr()).map(|status| FileType::from_raw_mode(status.st_mode));
        let log = Self(Arc::new(Shared {
            is_file: kind == Ok(FileType::RegularFile),
            ..Shared::default()
        }));
        let writer = log.clone();
        std::thread::Builder::new()
            .name("mq-log".to_owned())
            .spawn(move || writer.write_lines())?;
        // The standard hook writes to stderr itself, and a release build aborts right after it.
        let for_panics = log.clone();
        std::panic::set_hook(Box::new(move |panic| {
            let trace = Backtrace::capture();
            match trace.status() {
                BacktraceStatus::Captured => for_panics.push(format!("{panic}\n{trace}\n"), true),
                _ => for_panics.push(format!("{panic}\n"), true),
            }
            for_panics.flush();
        }));
        Ok(log)
    }

    /// Makes this the destination of all events. It must be called within a tokio runtime.
    pub(crate) fn subscribe(&self, level: tracing::Level, format: LogFormat) {
        let log = self.clone();
        let events = tracing_subscriber::fmt()
            .with_max_level(level)
            .with_target(false)
            // The subscriber would write its internal errors straight to stderr.
            .log_internal_errors(false)
            .with_writer(move || log.clone());
        // openraft logs each failed request as an error. The cluster says what matters by itself.
        let targets = Targets::new()
            .with_default(level)
            .with_target("openraft", LevelFilter::OFF);
        let repeats = self.0.repeats.clone();
        tokio::spawn(repeats.clone().report_regularly());
        match self.0.format.get_or_init(|| format) {
            LogFormat::Text => events
                .with_ansi(stderr().is_terminal())
                .finish()
                .with(targets)
                .with(repeats)
                .init(),
            LogFormat::Json => events
                .json()
                .flatten_event(true)
                .with_span_list(false)
                .finish()
                .with(targets)
                .with(repeats)
                .init(),
        }
    }

    /// Adds the error that ends the process, if any, and waits a bounded time for all to be written.
    pub(crate) fn close(self, error: Option<&Error>) {
        self.0.buffer.lock().is_closing = true;
        self.0.repeats.report();
        match (error, self.0.format.get()) {
            (Some(error), Some(LogFormat::Json)) => tracing::error!("{error}"),
            (Some(error), _) => self.push(format!("mq-broker: {error}\n"), true),
            (None, _) => {}
        }
        self.flush();
    }

    fn push(&self, line: impl Into<Vec<u8>>, is_vital: bool) {
        let line = line.into();
        if self.0.is_file {
            _ = write_line(&line);
            return;
        }
        let mut buffer = self.0.buffer.lock();
        if buffer.bytes >= BUFFER_BYTES && !is_vital && !buffer.is_closing {
            buffer.dropped += 1;
            return;
        }
        buffer.bytes += line.len();
        buffer.lines.push_back(line);
        self.0.changed.notify_all();
    }

    fn flush(&self) {
        let buffer = &self.0.buffer;
        let changed = &self.0.changed;
        changed.wait_while_for(&mut buffer.lock(), |buffer| buffer.bytes > 0, FLUSH_TIME);
    }

    fn write_lines(&self) {
        let buffer = &self.0.buffer;
        let changed = &self.0.changed;
        loop {
            let line = {
                let mut buffer = buffer.lock();
                changed.wait_while(&mut buffer, |buffer| buffer.lines.is_empty());
                buffer.lines.pop_front().unwrap_or_default()
            };
            if write_line(&line).is_ok() {
                self.report_dropped();
            } else {
                buffer.lock().dropped += 1;
            }
            buffer.lock().bytes -= line.len();
            changed.notify_all();
        }
    }

    /// Waits until the buffer has room, so that the report is not dropped too.
    fn report_dropped(&self) {
        let mut buffer = self.0.buffer.lock();
        if buffer.dropped > 0 && buffer.bytes < BUFFER_BYTES / 2 {
            let count = std::mem::take(&mut buffer.dropped);
            drop(buffer);
            tracing::error!(count, "dropped log lines that stderr did not take");
        }
    }
}

/// The subscriber writes each event with one call.
impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(line, false);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_line(mut line: &[u8]) -> io::Result<()> {
    let mut stderr = stderr().lock();
    while !line.is_empty() {
        match stderr.write(line) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => line = &line[written..],
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                std::thread::sleep(RETRY_TIME);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
