//! Compares two AMQP brokers on seeded random scripts.

use std::process::ExitCode;

use clap::Parser;
use mq_tests::differential::{Recipe, compare};

/// Sends the same random requests to two AMQP 0-9-1 brokers, and shows where their answers differ.
///
/// It logs in as guest to the virtual host "/", uses only names that begin with "mq-diff-", and
/// deletes them afterwards. In its output, "1/2" is channel 2 of connection 1, and "!" marks what
/// only one broker said.
#[derive(Parser)]
struct Arguments {
    /// One broker, as host:port
    left: String,
    /// The other, which may be the same
    right: String,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many seeds to run, counting up
    #[arg(long, default_value_t = 100)]
    runs: u64,
    /// The number of requests in a run
    #[arg(long, default_value_t = 200)]
    steps: usize,
    /// Stop after this many runs have differed
    #[arg(long, default_value_t = 5)]
    max_differences: usize,
    /// Use consistent-hash exchanges too, for which RabbitMQ needs its plugin
    #[arg(long)]
    consistent_hash: bool,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let (mut runs, mut differences) = (0, 0);
    while runs < arguments.runs && differences < arguments.max_differences {
        let recipe = Recipe {
            seed: arguments.seed.wrapping_add(runs),
            steps: arguments.steps,
            consistent_hash: arguments.consistent_hash,
        };
        runs += 1;
        if let Some(difference) = compare([&arguments.left, &arguments.right], recipe) {
            differences += 1;
            println!("Seed {} differs after:\n{difference}", recipe.seed);
        }
    }
    println!("{differences} of {runs} runs differed.");
    ExitCode::from(u8::from(differences > 0))
}
