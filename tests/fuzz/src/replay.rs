//! Runs each target over its regression inputs and some seeded inputs, and requires that they reach
//! the marked places.

use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use mq_storage::simulation::{EventCounts, explore};

use crate::TALLY;
use crate::connection::samples;

struct Target {
    name: &'static str,
    run: fn(&[u8]),
    /// How many seeded inputs it gets, and the most random bytes that one is made from.
    seeded: (u64, usize),
    shape: fn(&[u8]) -> Vec<u8>,
    places: &'static [&'static str],
}

fn directory(kind: &str, target: &Target) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("fuzz")
        .join(kind)
        .join(target.name)
}

impl Target {
    fn input(&self, seed: u64) -> Vec<u8> {
        let mut random = Rng::with_seed(seed);
        let mut bytes = vec![0; random.usize(..=self.seeded.1)];
        random.fill(&mut bytes);
        (self.shape)(&bytes)
    }

    /// Runs the files of a directory. A target has no such directory until it has found a bug.
    fn run_files(&self, kind: &str) -> EventCounts {
        for entry in fs::read_dir(directory(kind, self)).into_iter().flatten() {
            let path = entry.unwrap().path();
            println!("{}", path.display());
            (self.run)(&fs::read(path).unwrap());
        }
        TALLY.take()
    }

    fn check(&self) {
        self.run_files("inputs");
        let scenario = |seed| {
            (self.run)(&self.input(seed));
            let mut tally = TALLY.take();
            tally.note("input", self.name);
            tally
        };
        explore(
            scenario,
            ("input", self.seeded.0),
            &[("reached", self.places)],
        );
    }

    fn seed_corpus(&self) {
        let corpus = directory("corpus", self);
        fs::create_dir_all(&corpus).unwrap();
        for seed in 0..self.seeded.0.min(300) {
            fs::write(corpus.join(format!("seed-{seed}")), self.input(seed)).unwrap();
        }
        let tally = self.run_files("corpus");
        println!("{}: {tally:?}", self.name);
        assert!(tally.has("reached", self.places[0]));
    }
}

macro_rules! targets {
    ($($name:ident: $seeded:expr, $shape:expr, $places:expr;)*) => {$(
        mod $name {
            use super::*;

            const TARGET: Target = Target {
                name: stringify!($name),
                run: crate::$name,
                seeded: $seeded,
                shape: $shape,
                places: $places,
            };

            #[test]
            fn regression_and_seeded_inputs_pass() {
                TARGET.check();
            }

            #[test]
            #[ignore = "writes the seeded inputs to the fuzzer's corpus, and runs all of that"]
            fn the_corpus_reaches_the_marked_places() {
                TARGET.seed_corpus();
            }
        }
    )*};
}

targets! {
    amqp: (2000, 200), samples::amqp, &["table", "frame", "method", "properties", "bad table"];
    native: (2000, 200), samples::native, &[
        "delivered message", "request", "headers", "refused message", "bad publish", "received delivery",
        "refused delivery",
    ];
    wal: (120, 50), <[u8]>::to_vec, &["repaired", "opened", "sound", "refused", "opened a replica"];
    segment: (40, 50), <[u8]>::to_vec, &["repaired", "opened", "sound", "damaged record"];
    manifest: (120, 50), <[u8]>::to_vec, &[
        "repaired", "opened", "sound", "refused", "damaged record", "opened a replica",
    ];
    batch: (40, 48), <[u8]>::to_vec, &["applied", "malformed", "diverged"];
    snapshot: (40, 48), <[u8]>::to_vec, &["installed", "refused"];
    cluster: (300, 8), <[u8]>::to_vec, &["decoded", "refused"];
    connection: (80, 2000), <[u8]>::to_vec, &[
        "basic.deliver", "basic.get-ok", "basic.return", "tx.select-ok", "channel.close",
        "connection.close", "mq.v1.Deliver", "mq.v1.PullOk", "mq.v1.BrowseOk", "mq.v1.RedriveOk",
        "mq.v1.ConnectionClosing", "dead letter", "turned away", "restart",
    ];
    records: (40, 600), <[u8]>::to_vec, &["restart", "mq.v1.PullOk", "basic.deliver"];
}
