//! `mq-fsck`: verifies, repairs, compacts and exports a data directory while no broker has it open.

mod cli;
mod dump;
mod recover;
mod report;
mod text;

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::CommandFactory;
use clap::error::ErrorKind;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use mq_broker::offline::Inspection;
use mq_storage::Options;
use mq_storage::offline::ClosedStore;
use mq_tools::terminal::escape;

use cli::{Cli, Command};
use report::{Report, Status};

const DAMAGED: u8 = 1;
const COULD_NOT_RUN: u8 = 2;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Directory(#[from] mq_broker::Error),
    #[error(transparent)]
    Store(#[from] mq_storage::Error),
    #[error("cannot write to standard output: {0}")]
    Output(#[from] io::Error),
    #[error("cannot read the password: {0}")]
    Password(io::Error),
    #[error("{} belongs to user {}; run this as that user, or the broker could not open the new files", .0.display(), .1)]
    OtherOwner(PathBuf, u32),
    #[error(
        "there is no {0} '{1}' there; `mq-fsck check` lists the queues and the delayed exchanges"
    )]
    NoSuchSource(&'static str, String),
    #[error("there is more than one {0} '{1}'; choose a virtual host with --vhost")]
    AmbiguousSource(&'static str, String),
}

fn main() -> ExitCode {
    let cli: Cli = mq_broker::command_line::parse();
    let command = match (cli.command, cli.dir) {
        (Some(command), None) => command,
        (None, Some(dir)) => Command::Check { dir },
        _ => {
            let reason = "the command comes before the directory";
            Cli::command()
                .error(ErrorKind::ArgumentConflict, reason)
                .exit()
        }
    };
    match run(command, cli.json) {
        Ok(Status::Damaged) => DAMAGED.into(),
        Ok(Status::Healthy | Status::Repaired) => ExitCode::SUCCESS,
        Err(Error::Output(cause)) if cause.kind() == io::ErrorKind::BrokenPipe => {
            COULD_NOT_RUN.into()
        }
        Err(error) => {
            complain(&error.to_string());
            COULD_NOT_RUN.into()
        }
    }
}

fn complain(message: &str) {
    let _ = writeln!(io::stderr(), "mq-fsck: {}", escape(message));
}

fn run(command: Command, json: bool) -> Result<Status, Error> {
    let (Command::Check { dir }
    | Command::Repair { dir, .. }
    | Command::Compact { dir }
    | Command::Recover { dir, .. }
    | Command::SetAdmin { dir, .. }
    | Command::Dump { dir, .. }) = &command;
    let store = ClosedStore::lock(dir, Options::default())?;
    let inspection = inspect(&store)?;
    let mut report = Report::new(&inspection);
    match command {
        Command::Dump {
            queue,
            exchange,
            vhost,
            ..
        } => {
            let (kind, name) = match exchange {
                Some(name) => ("exchange", name),
                None => ("queue", queue.unwrap_or_default()),
            };
            dump::run(&inspection, kind, &name, vhost.as_deref())?;
            if report.status == Status::Damaged {
                complain(
                    "the directory is damaged, so messages may be missing; `mq-fsck check` says which",
                );
            }
            return Ok(report.status);
        }
        Command::Repair { dry_run: false, .. } => {
            let spinner = begin_changes(store.path(), "repairing")?;
            inspection.repair()?;
            drop(spinner);
            if report.status == Status::Damaged {
                report.note_repair(&inspect(&store)?, store.quarantine_path());
            }
        }
        Command::Compact { .. } if report.status == Status::Healthy => {
            let spinner = begin_changes(store.path(), "compacting")?;
            let sizes = inspection.compact()?;
            drop(spinner);
            report = Report::new(&inspect(&store)?);
            report.note_compaction(sizes);
        }
        Command::SetAdmin { dir, user } if report.status == Status::Healthy => {
            check_owner(&dir)?;
            let password = mq_tools::password::read().map_err(Error::Password)?;
            drop(inspection);
            drop(store);
            mq_broker::offline::set_administrator(&dir, &user, &password)?;
            return Ok(Status::Healthy);
        }
        Command::Recover { dir, dry_run } if report.status == Status::Healthy => {
            check_owner(&dir)?;
            drop(inspection);
            drop(store);
            recover::run(&dir, dry_run, json)?;
            return Ok(Status::Healthy);
        }
        _ => {}
    }
    let mut out = io::stdout().lock();
    if json {
        serde_json::to_writer(&mut out, &report).map_err(io::Error::from)?;
        writeln!(out)?;
    } else {
        text::write(&report, &mut out)?;
    }
    Ok(report.status)
}

fn inspect(store: &ClosedStore) -> Result<Inspection<'_>, Error> {
    let style =
        ProgressStyle::with_template("checking {wide_bar} {bytes}/{total_bytes}, {eta} left");
    let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    Ok(Inspection::new(store, &|bytes, total| {
        bar.set_length(total);
        bar.inc(bytes);
    })?)
}

fn check_owner(directory: &Path) -> Result<(), Error> {
    // New files are private to whoever makes them, so `sudo` would lock the broker out.
    if let Ok(owner) = directory.metadata().map(|metadata| metadata.uid())
        && owner != 0
        && owner != rustix::process::geteuid().as_raw()
    {
        return Err(Error::OtherOwner(directory.to_owned(), owner));
    }
    Ok(())
}

/// Returns a spinner that turns until it is dropped.
fn begin_changes(directory: &Path, activity: &'static str) -> Result<ProgressBar, Error> {
    check_owner(directory)?;
    let spinner = ProgressBar::new_spinner().with_message(activity);
    spinner.enable_steady_tick(Duration::from_millis(100));
    Ok(spinner.with_finish(ProgressFinish::AndClear))
}
