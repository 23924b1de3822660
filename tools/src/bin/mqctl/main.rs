//! `mqctl`: sends and receives messages, and administers a broker, from the command line.

mod admin;
mod browse;
mod cli;
mod error;
mod form;
mod lines;
mod output;
mod publish;
mod queue_options;
mod receive;
mod redrive;
mod topology;

use std::io::{self, Write};
use std::process;

use mq_client::{Connection, Options};
use tokio::sync::OnceCell;

use admin::{Api, access};
use cli::{Cli, Command, Target, Via};
use error::{Error, Result};

// One thread is enough: handing each message to another thread would cost more than sending it.
#[tokio::main(flavor = "current_thread")]
async fn main() {
    let status = match run(mq_broker::command_line::parse()).await {
        Ok(()) => 0,
        // Exit with the status that a shell reports for these signals, and print nothing.
        Err(Error::Interrupted) => 130,
        Err(Error::Output(cause)) if cause.kind() == io::ErrorKind::BrokenPipe => 141,
        Err(error) => {
            let _ = writeln!(io::stderr(), "mqctl: {error}");
            match error {
                Error::Unhealthy(_) | Error::Unroutable => 3,
                _ => 1,
            }
        }
    };
    // Returning would wait for a write to standard output that may be stuck.
    process::exit(status);
}

async fn run(Cli { target, command }: Cli) -> Result<()> {
    let api = || Api::new(&target);
    let opened = OnceCell::new();
    let connection = || opened.get_or_try_init(|| connect(&target));
    let channel = async || {
        let connection = connection().await?;
        Ok::<_, Error>(match &target.vhost {
            Some(vhost) => connection.channel_in(vhost).await?,
            None => connection.channel().await?,
        })
    };
    match command {
        Command::Publish(arguments) => publish::run(&channel().await?, &arguments).await,
        Command::Consume(arguments) => receive::run(&channel().await?, &arguments, None).await,
        Command::Pull { arguments, wait } => {
            receive::run(&channel().await?, &arguments, Some(wait)).await
        }
        Command::Browse(arguments) => browse::run(&channel().await?, arguments).await,
        Command::Redrive(arguments) => redrive::run(&channel().await?, arguments).await,
        Command::Declare(Via::Native(object)) => {
            topology::declare(connection().await?, channel, object).await
        }
        Command::Delete(Via::Native(object)) => {
            topology::delete(connection().await?, channel, object).await
        }
        Command::Topology(change) => topology::change(&channel().await?, change).await,
        // These commands block, which is harmless because no other task is running.
        Command::Declare(Via::Api(addition)) => access::add(&api()?, addition),
        Command::Delete(Via::Api(removal)) => access::remove(&api()?, removal),
        Command::Admin(task) => admin::run(&api()?, task),
    }?;
    if let Some(connection) = opened.get() {
        // The work is confirmed by now, so a failure would only mislead a script into repeating it.
        let _ = connection.close().await;
    }
    Ok(())
}

/// Connects over the native protocol.
async fn connect(target: &Target) -> Result<Connection> {
    // A script is better served by a failure than by a reconnect that prints messages twice.
    let options = Options::new(&target.url)?
        .name("mqctl")
        .timeout(target.timeout)
        .reconnect(false);
    let options = match &target.ca_file {
        Some(path) if target.url.starts_with("mqs:") => options.ca_file(path),
        _ => options,
    };
    Ok(options.connect().await?)
}
