//! Stands between `mqctl` and the API, to hold an answer back, cut it short, or make one up.

use mq_tests::{Broker, soon};
use tokio::io::{self, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use mq_tests::operator::Operator;

pub(crate) struct Relay(TcpListener);

/// An answer that the broker has begun, and of which no more is read. Dropping it cuts both sides off.
pub(crate) struct Held {
    client: TcpStream,
    broker: TcpStream,
}

impl Relay {
    /// With an operator whose requests come here.
    pub(crate) async fn new() -> (Self, Operator) {
        let listener = TcpListener::bind(Broker::ANY_PORT).await.unwrap();
        let operator = Operator::at(&listener.local_addr().unwrap().to_string());
        (Self(listener), operator)
    }

    /// Waits for a request that has no body.
    pub(crate) async fn accept(&self) -> (TcpStream, String) {
        let mut client = BufReader::new(soon(self.0.accept()).await.unwrap().0);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(soon(client.read_line(&mut head)).await.unwrap(), 0);
        }
        (client.into_inner(), head)
    }

    /// Passes on one request, and the first mebibyte of its answer.
    pub(crate) async fn hold(&self, api: &str) -> Held {
        let (mut client, head) = self.accept().await;
        let mut broker = TcpStream::connect(api).await.unwrap();
        broker.write_all(head.as_bytes()).await.unwrap();
        let mut first = (&mut broker).take(1 << 20);
        soon(io::copy(&mut first, &mut client)).await.unwrap();
        Held { client, broker }
    }

    /// The body ends with the connection, so only its contents can show that it is short.
    pub(crate) async fn answer(&self, status: &str, body: &[u8]) {
        let head = format!("HTTP/1.1 {status}\r\nconnection: close\r\n\r\n");
        let mut client = self.accept().await.0;
        // The client may leave early.
        let _ = client.write_all(&[head.as_bytes(), body].concat()).await;
    }
}

impl Held {
    /// Passes on the rest, until either side leaves.
    pub(crate) async fn release(mut self) {
        let _ = soon(io::copy_bidirectional(&mut self.client, &mut self.broker)).await;
    }
}
