//! `mq-bench`: loads a broker over AMQP or the native protocol, and verifies what comes back.

mod cli;
mod error;
mod interrupt;
mod load;
mod plan;
mod progress;
mod report;
mod resume_file;
mod topology;
mod transport;
mod verify;
mod workloads;

use std::io::{self, Write};
use std::process;

use mq_tools::terminal::escape;
use rustix::process::{Resource, getrlimit, setrlimit};

use cli::Cli;
use error::{Error, Result};
use plan::Plan;
use report::Report;
use transport::{Amqp, Native, Protocol, Target, Transport};

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let outcome = run(Cli::read()).await.inspect_err(complain);
    // Returning would wait for a name look-up that may be stuck.
    process::exit(outcome.map_or_else(|error| error.exit_status(), |()| 0));
}

fn complain(error: &Error) {
    let _ = writeln!(io::stderr(), "mq-bench: {}", escape(&error.to_string()));
}

async fn run(cli: Cli) -> Result<()> {
    if cli.list {
        return print(&workloads::listing());
    }
    let targets = Target::all(&cli.url, cli.ca_file.as_deref(), cli.timeout)?;
    let plan = Plan::new(&cli, targets[0].clone())?;
    cli.keep.as_deref().map_or(Ok(()), resume_file::probe)?;
    interrupt::listen()?;
    // If this is refused, the connection that finds no descriptor says so.
    let mut descriptors = getrlimit(Resource::Nofile);
    descriptors.current = descriptors.maximum;
    let _ = setrlimit(Resource::Nofile, descriptors);
    match plan.target.protocol {
        Protocol::Amqp => visit::<Amqp>(&cli, plan, &targets).await,
        Protocol::Native => visit::<Native>(&cli, plan, &targets).await,
    }
}

/// Measures, and then removes the queues whatever the outcome.
async fn visit<L: Transport>(cli: &Cli, mut plan: Plan, targets: &[Target]) -> Result<()> {
    let transport;
    (transport, plan.target) = interrupt::or(transport::open_best::<L>(targets)).await?;
    let outcome = measure(cli, transport, plan.clone()).await;
    if cli.keep.is_some() {
        let name = &plan.name;
        let _ = writeln!(io::stderr(), "mq-bench: kept everything named {name}*");
        return outcome;
    }
    let removal = topology::remove::<L>(&plan).await;
    if let (Err(_), Err(error)) = (&outcome, &removal) {
        complain(error);
    }
    outcome.and(removal)
}

async fn measure<L: Transport>(cli: &Cli, mut transport: L, mut plan: Plan) -> Result<()> {
    if cli.resume.is_none() {
        topology::declare(&mut transport, &plan).await?;
    }
    transport.close().await?;
    if let Some(prefill) = plan.prefill() {
        let filled = load::run::<L>(&prefill).await?;
        filled.faults.into_result()?;
        plan.backlog = filled.backlog;
    }
    let outcome = load::run::<L>(&plan).await?;
    let report = Report::new(&cli.workload, &plan, &outcome);
    print(&if cli.json {
        format!("{:#}\n", serde_json::json!(report))
    } else {
        report.to_string()
    })?;
    if let Some(path) = &cli.keep {
        resume_file::write(path, &plan, outcome.backlog)?;
    }
    outcome.faults.into_result()
}

fn print(text: &str) -> Result<()> {
    let written = io::stdout().write_all(text.as_bytes());
    written.map_err(Error::system("write to standard output"))
}
