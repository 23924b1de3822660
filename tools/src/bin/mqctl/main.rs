//! `mqctl`: sends and receives messages, and declares queues and exchanges, from the command line.

mod cli;
mod error;
mod lines;
mod publish;
mod receive;
mod topology;

use std::io::{self, Write};
use std::process;

use clap::Parser;
use mq_client::{Connection, Options};

use cli::{Cli, Command};
use error::{Error, Result};

// One thread does it all: handing each message to another would cost more than sending it.
#[tokio::main(flavor = "current_thread")]
async fn main() {
    let status = match run(Cli::parse()).await {
        Ok(()) => 0,
        // As a shell reports these signals, and as quietly.
        Err(Error::Interrupted) => 130,
        Err(Error::Output(cause)) if cause.kind() == io::ErrorKind::BrokenPipe => 141,
        Err(error) => {
            let _ = writeln!(io::stderr(), "mqctl: {error}");
            1
        }
    };
    // Returning would wait for a write to standard output that may be stuck.
    process::exit(status);
}

async fn run(cli: Cli) -> Result<()> {
    // A script is better served by a failure than by a reconnect that prints messages twice.
    let options = Options::new(&cli.url)?
        .name("mqctl")
        .timeout(cli.timeout)
        .reconnect(false);
    let connection = options.connect().await?;
    match cli.command {
        Command::Publish(arguments) => publish::run(&connection.channel().await?, &arguments).await,
        Command::Consume(arguments) => receive::run(&connection, &arguments, None).await,
        Command::Pull { arguments, wait } => {
            receive::run(&connection, &arguments, Some(wait)).await
        }
        Command::Topology(change) => topology::run(&connection, change).await,
    }?;
    hang_up(&connection).await;
    Ok(())
}

/// The work is confirmed by now, so a failure here would only mislead a script into repeating it.
async fn hang_up(connection: &Connection) {
    let _ = connection.close().await;
}
