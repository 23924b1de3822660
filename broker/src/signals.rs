//! Handles signals. A handler stays installed for the life of the process, even if nothing listens
//! to it.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

/// Completes on a signal to stop, also on one that comes before it is first polled.
pub(crate) fn stop() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut quit = signal(SignalKind::quit())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = quit.recv() => {}
        }
    })
}

/// Keeps signals that are not meant to stop a server from killing it. Rust does so for SIGPIPE.
pub(crate) fn ignore_others() -> io::Result<()> {
    // With SIGXFSZ caught, the write fails with an error that names the file. The signal is not
    // logged, since writing the log could raise it again.
    drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
    // `on_hangup` listens once the broker is open.
    drop(signal(SignalKind::hangup())?);
    // These ask other servers to reload their settings or to reopen their logs.
    on(SignalKind::user_defined1(), || ignore("SIGUSR1"))?;
    on(SignalKind::user_defined2(), || ignore("SIGUSR2"))
}

pub(crate) fn on_hangup(reload: Option<impl Fn() + Send + 'static>) -> io::Result<()> {
    on(SignalKind::hangup(), move || {
        reload
            .as_ref()
            .map_or_else(|| ignore("SIGHUP"), |reload| reload())
    })
}

fn ignore(name: &str) {
    tracing::info!("ignoring {name}; a change of settings takes a restart");
}

fn on(kind: SignalKind, act: impl Fn() + Send + 'static) -> io::Result<()> {
    let mut signals = signal(kind)?;
    tokio::spawn(async move {
        while signals.recv().await.is_some() {
            act();
        }
    });
    Ok(())
}
