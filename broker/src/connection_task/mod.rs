//! The task that serves a socket after its handshake, in either protocol. It has a reading and a
//! writing half.
//!
//! Back-pressure comes from the socket. While the core takes no more requests the socket is not
//! read, and while the client does not read the core makes no more deliveries.

mod close_handshake;
mod codec;
mod heartbeat;
mod output;
mod reader;
mod socket;
mod spill;
mod submitter;
mod writer;

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use bytes::BytesMut;
use mq_proto::amqp::ReplyCode;
use tokio::time::timeout;

pub(crate) use codec::{Decoded, Decoder, Encoder};
pub(crate) use output::Output;
pub(crate) use socket::{LINGER, PendingConnection, Socket, before_deadline};

use crate::core::{BrokerError, Client, Command, Request, Token};
use crate::driver::{ConnectionHandle, Driver};
use reader::Reader;
use submitter::submit;
use writer::{Ending, Writer};

/// How long the outstanding answers may take, once the client has shut down its sending side.
const LAST_ANSWERS: Duration = Duration::from_secs(5);

/// What a handshake yields: all that is needed to serve the connection.
pub(crate) struct ConnectionTask<D, E> {
    pub client: Client,
    /// What the handshake read beyond its end.
    pub input: BytesMut,
    pub decoder: D,
    pub encoder: E,
}

impl<D: Decoder, E: Encoder> ConnectionTask<D, E> {
    /// Registers the connection with the core, and serves it to its end.
    pub(crate) async fn run(
        self,
        driver: &Arc<Driver>,
        socket: &mut impl Socket,
    ) -> io::Result<()> {
        let Self {
            client,
            input,
            mut decoder,
            encoder,
        } = self;
        let (user, vhost, name) = (&*client.user, client.vhost.as_deref(), client.name());
        tracing::record_all!(
            tracing::Span::current(),
            user = user,
            vhost = vhost,
            client = name
        );
        tracing::info!("opened a connection");
        let heartbeat = client.heartbeat;
        let connection = driver.connect(client);
        let (reader, writer) = socket.halves();
        let received_input = AtomicBool::new(false);
        let mut reader = Reader::new(reader, input);
        let mut writer = Writer::new(driver, writer, encoder);
        let ending = {
            let reading = pin!(reader.run(&connection, heartbeat, &received_input, &mut decoder));
            let writing = pin!(writer.run(&connection, heartbeat, &received_input));
            run_halves(&connection, reading, writing).await
        };
        let reason = ending.as_ref().err().map(io::Error::to_string);
        tracing::info!(reason, "a connection has ended");
        let Ending::Handshake(closer) = ending? else {
            return Ok(());
        };
        drop(connection);
        // Boxed, so that it adds nothing to the size of an open connection's task.
        let handshake = close_handshake::run(driver, closer, heartbeat, reader, writer, decoder);
        Box::pin(handshake).await
    }
}

/// Runs both halves until the connection's last event is written, or the client has gone.
async fn run_halves(
    connection: &ConnectionHandle,
    mut reading: Pin<&mut impl Future<Output = io::Result<()>>>,
    mut writing: Pin<&mut impl Future<Output = io::Result<Ending>>>,
) -> io::Result<Ending> {
    // The reader goes first, so that the writer sends in the same poll what the requests led to.
    let written = tokio::select! {
        biased;
        read = &mut reading => read.map(|()| None)?,
        written = &mut writing => Some(written),
    };
    let Some(written) = written else {
        let ending =
            async { tokio::try_join!(end_quietly(connection), writing).map(|((), ending)| ending) };
        return timeout(LAST_ANSWERS, ending)
            .await
            .unwrap_or(Ok(Ending::HangUp));
    };
    if !matches!(written, Ok(Ending::Handshake(_))) {
        // This also follows a failed write, since the client's last requests may still be in the
        // socket.
        let _ = timeout(LINGER, reading).await;
    }
    written
}

/// Ends the connection in the core, so that its last event follows all outstanding answers.
async fn end_quietly(connection: &ConnectionHandle) -> io::Result<()> {
    let request = Request {
        channel: 0,
        token: Token::default(),
        quiet: true,
        command: Command::Abort(BrokerError::new(ReplyCode::Success, "")),
    };
    submit(connection, &[request], 0).await;
    Ok(())
}
