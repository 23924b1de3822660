//! The comparison of two brokers finds nothing between equals, and does find a planted fault.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use mq_tests::Broker;
use mq_tests::differential::{Recipe, compare};

fn recipe(seed: u64) -> Recipe {
    Recipe {
        seed,
        steps: 100,
        consistent_hash: true,
    }
}

/// The address of a relay to `broker`, through which each "body" that it sends reads "BODY".
fn garbling_relay(broker: &Broker) -> String {
    let listener = TcpListener::bind(Broker::ANY_PORT).expect("a free port");
    let address = listener.local_addr().expect("an address").to_string();
    let upstream = broker.address().to_owned();
    thread::spawn(move || -> io::Result<()> {
        loop {
            let (client, server) = (listener.accept()?.0, TcpStream::connect(&upstream)?);
            let (requests, answers) = (client.try_clone()?, server.try_clone()?);
            thread::spawn(move || relay(requests, server, b"body"));
            thread::spawn(move || relay(answers, client, b"BODY"));
        }
    });
    address
}

fn relay(mut from: TcpStream, mut to: TcpStream, body: &[u8; 4]) -> io::Result<()> {
    to.set_nodelay(true)?;
    let mut chunk = [0; 16_384];
    while let len @ 1.. = from.read(&mut chunk)? {
        while let Some(at) = chunk[..len]
            .windows(4)
            .position(|word| word == b"body" && word != body)
        {
            chunk[at..at + 4].copy_from_slice(body);
        }
        to.write_all(&chunk[..len])?;
    }
    to.shutdown(Shutdown::Write)
}

#[test]
fn two_of_our_brokers_answer_random_scripts_alike() {
    let (left, right) = (Broker::start(), Broker::start_with(&["--fsync", "never"]));
    for seed in 0..2 {
        if let Some(difference) = compare([left.address(), right.address()], recipe(seed)) {
            panic!("seed {seed} differs after:\n{difference}");
        }
    }
}

#[test]
fn a_changed_body_is_found_and_traced_to_a_few_steps() {
    let broker = Broker::start_with(&["--fsync", "never"]);
    let relay = garbling_relay(&broker);
    let difference = compare([broker.address(), &relay], recipe(0)).expect("a difference");
    let report = difference.to_string();
    assert!(
        report.contains("BasicPublish") && report.contains("BODY"),
        "{report}"
    );
    assert!(difference.step_count() <= 6, "{report}");
}
