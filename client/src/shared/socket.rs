//! Connects to the broker, or to the best node of a cluster, and logs in.

use std::io;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::stream::{FuturesUnordered, StreamExt};
use mq_proto::native::{LoginOk, MAX_LOGIN_FRAME_BYTES, Request, Response, code};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::options::Endpoint;
use crate::{Error, Options, Result};

/// How long an endpoint that does not answer holds up the next one, or the use of a follower.
const PATIENCE: Duration = Duration::from_millis(200);

/// TCP, with or without TLS. What is written may stay buffered until a flush.
pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// A socket that is logged in.
pub(super) struct Socket {
    pub(super) stream: Box<dyn Stream>,
    /// Read, but not yet decoded.
    pub(super) input: BytesMut,
    pub(super) negotiated: LoginOk,
}

/// Tries the endpoints in order, and prefers one that does not relay.
pub(super) async fn open(options: &Options) -> Result<Socket> {
    let mut untried = options.endpoints.iter();
    let mut attempts = FuturesUnordered::new();
    let mut best = Err(Error::timed_out());
    loop {
        attempts.extend(untried.next().map(|endpoint| open_at(options, endpoint)));
        match timeout(PATIENCE, attempts.next()).await {
            Ok(Some(Ok(socket))) if !socket.negotiated.relayed => return Ok(socket),
            Ok(Some(outcome)) if rank(&outcome) > rank(&best) => best = outcome,
            Ok(Some(_)) => {}
            Ok(None) => return best,
            Err(_) if untried.len() == 0 && rank(&best) >= Rank::LoginRefused => return best,
            Err(_) => {}
        }
    }
}

/// How much an attempt's outcome is worth. From `LoginRefused` on, the leader has answered.
#[derive(PartialEq, PartialOrd)]
enum Rank {
    None,
    Unreachable,
    Refused,
    LoginRefused,
    Relayed,
}

fn rank(outcome: &Result<Socket>) -> Rank {
    match outcome {
        Ok(_) => Rank::Relayed,
        Err(Error::Refused {
            code: code::ACCESS_REFUSED,
            ..
        }) => Rank::LoginRefused,
        Err(Error::Refused { .. }) => Rank::Refused,
        Err(Error::Connect { .. }) => Rank::Unreachable,
        Err(_) => Rank::None,
    }
}

async fn open_at(options: &Options, endpoint: &Endpoint) -> Result<Socket> {
    let attempt = timeout(options.timeout, log_in(options, endpoint)).await;
    let attempt = attempt.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
    attempt.map_err(|cause| Error::Connect {
        address: endpoint.address.clone(),
        cause: cause.into(),
    })?
}

#[cfg_attr(not(feature = "tls"), expect(unused_variables))]
async fn connect(options: &Options, endpoint: &Endpoint) -> io::Result<Box<dyn Stream>> {
    let socket = TcpStream::connect(&endpoint.address).await?;
    socket.set_nodelay(true)?;
    match &endpoint.tls_host {
        None => Ok(Box::new(socket)),
        #[cfg(feature = "tls")]
        Some(host) => {
            let secured = crate::tls::secure(socket, host, options);
            Ok(Box::new(secured.await?))
        }
        #[cfg(not(feature = "tls"))]
        Some(_) => Err(io::Error::other(
            "mq-client was built without its tls feature",
        )),
    }
}

/// The inner error is the broker's refusal.
async fn log_in(options: &Options, endpoint: &Endpoint) -> io::Result<Result<Socket>> {
    let mut stream = connect(options, endpoint).await?;
    let mut frame = Vec::new();
    Request::from(options.login.clone()).encode(&mut frame);
    stream.write_all(&frame).await?;
    stream.flush().await?;
    let mut input = BytesMut::new();
    loop {
        let answer = Response::decode(&mut input, MAX_LOGIN_FRAME_BYTES);
        match answer.map_err(|_| not_native("its answer is not a frame"))? {
            Some(Response::LoginOk(negotiated)) => {
                return Ok(Ok(Socket {
                    stream,
                    input,
                    negotiated,
                }));
            }
            Some(Response::Failure(failure)) => return Ok(Err(Error::refused(failure))),
            Some(Response::ConnectionClosing(notice)) => {
                return Err(io::Error::other(notice.reason));
            }
            Some(_) => return Err(not_native("it did not answer the login")),
            None if stream.read_buf(&mut input).await? == 0 => {
                return Err(not_native("it hung up"));
            }
            None => {}
        }
    }
}

fn not_native(symptom: &str) -> io::Error {
    io::Error::other(format!(
        "{symptom}; is this the port of the broker's native protocol? One with TLS needs mqs://"
    ))
}
