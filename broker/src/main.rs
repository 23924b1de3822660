//! The `mq-broker` command.

mod settings;

use std::io::{IsTerminal, Write, stderr};
use std::process::ExitCode;

use mq_broker::{Broker, Config, Error};
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use settings::{LogFormat, Settings};

/// For reads from disk, which take 8 at most, password hashes and the HTTP API's longer jobs.
const BLOCKING_THREADS: usize = 32;

/// Tunes glibc's allocator; see mallopt(3).
#[cfg(target_env = "gnu")]
#[expect(unsafe_code, reason = "no safe wrapper offers this call")]
fn tune_allocator() {
    // Each thread that ever runs a step would otherwise keep a heap of its own, with its largest batch.
    let arenas = workers().try_into().unwrap_or(i32::MAX);
    // SAFETY: the call takes no pointer, and no other thread runs yet.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, arenas) };
    // The top of a heap is given back once 128 KiB are free there, so each batch's buffers would be
    // faulted in anew. Freeing one larger block raises that to twice its size.
    drop(std::hint::black_box(Vec::<u8>::with_capacity(2 << 20)));
}

/// One core is left to the store's threads.
fn workers() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| (cores.get() - 1).max(1))
}

fn main() -> ExitCode {
    #[cfg(target_env = "gnu")]
    tune_allocator();
    let mut format = LogFormat::Text;
    let outcome = Settings::load().and_then(|settings| {
        format = settings.log_format;
        start_log(settings.log_level, format);
        run(&settings.into_config()?)
    });
    match (outcome, format) {
        (Ok(()), _) => return ExitCode::SUCCESS,
        (Err(error), LogFormat::Text) => _ = writeln!(stderr(), "mq-broker: {error}"),
        (Err(error), LogFormat::Json) => tracing::error!("{error}"),
    }
    ExitCode::FAILURE
}

fn start_log(level: tracing::Level, format: LogFormat) {
    let log = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        // It would report a log that cannot be written to that same log, and panic.
        .log_internal_errors(false)
        .with_writer(stderr);
    match format {
        LogFormat::Text => log.with_ansi(stderr().is_terminal()).init(),
        LogFormat::Json => log.json().flatten_event(true).with_span_list(false).init(),
    }
}

/// The usual soft limit of 1024 exists only for programs that use `select`.
fn raise_descriptor_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    if let Err(error) = setrlimit(Resource::Nofile, limit) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}

fn run(config: &Config) -> Result<(), Error> {
    raise_descriptor_limit();
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime
        .worker_threads(workers())
        .max_blocking_threads(BLOCKING_THREADS)
        .enable_all()
        .build();
    runtime
        .map_err(|cause| Error::system("start the runtime", cause))?
        .block_on(async {
            let listen_for =
                |kind| signal(kind).map_err(|cause| Error::system("listen for signals", cause));
            let (mut terminate, mut interrupt) = (
                listen_for(SignalKind::terminate())?,
                listen_for(SignalKind::interrupt())?,
            );
            let stop = async {
                tokio::select! {
                    _ = terminate.recv() => {}
                    _ = interrupt.recv() => {}
                }
            };
            Broker::open(config)?.run(stop).await
        })
}
