//! The `mq-broker` command.

mod log;
mod settings;
mod signals;

use std::io::{Write, stderr};
use std::process::ExitCode;

use mq_broker::{Broker, Error};
use rustix::process::{Resource, getrlimit, setrlimit};

use log::Log;
use settings::Settings;

/// The size of the blocking pool. It serves read tasks (8 at most), password hashes (16 at most)
/// and the HTTP API's longer jobs.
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
    let log = match Log::start() {
        Ok(log) => log,
        Err(error) => {
            _ = writeln!(
                stderr(),
                "mq-broker: cannot start the log's thread: {error}"
            );
            return ExitCode::FAILURE;
        }
    };
    let outcome = run(&log);
    log.close(outcome.as_ref().err());
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// The usual soft limit of 1024 exists only for programs that use `select`.
fn raise_descriptor_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    if let Err(error) = setrlimit(Resource::Nofile, limit) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}

fn run(log: &Log) -> Result<(), Error> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(workers())
        .max_blocking_threads(BLOCKING_THREADS)
        .enable_all()
        .build()
        .map_err(|cause| Error::system("start the runtime", cause))?;
    let unheard = |cause| Error::system("listen for signals", cause);
    runtime.block_on(async {
        signals::ignore_others().map_err(unheard)?;
        // Until the data directory is opened, a signal to stop can just end the process.
        let settings = Settings::load()?;
        log.subscribe(settings.log_level, settings.log_format);
        settings::report_unknown_variables();
        let config = settings.into_config()?;
        raise_descriptor_limit();
        let stop = signals::stop().map_err(unheard)?;
        let broker = Broker::open(&config)?;
        signals::on_hangup(broker.reloader()).map_err(unheard)?;
        broker.run(stop).await
    })
}
