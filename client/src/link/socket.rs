//! Dials the broker and logs in.

use std::io;

use bytes::BytesMut;
use mq_proto::native::{LoginOk, MAX_LOGIN_FRAME_BYTES, Request, Response};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{Error, Options, Result};

/// A socket that is logged in.
pub(super) struct Socket {
    pub(super) stream: TcpStream,
    /// Read, but not yet decoded.
    pub(super) input: BytesMut,
    pub(super) terms: LoginOk,
}

pub(super) async fn dial(options: &Options) -> Result<Socket> {
    let attempt = tokio::time::timeout(options.timeout, log_in(options)).await;
    let attempt = attempt.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
    attempt.map_err(|cause| Error::Connect {
        address: options.address.clone(),
        cause: cause.into(),
    })?
}

/// The inner error is the broker's refusal.
async fn log_in(options: &Options) -> io::Result<Result<Socket>> {
    let mut stream = TcpStream::connect(&options.address).await?;
    stream.set_nodelay(true)?;
    let mut frame = Vec::new();
    Request::from(options.login.clone()).encode(&mut frame);
    stream.write_all(&frame).await?;
    let mut input = BytesMut::new();
    loop {
        let answer = Response::decode(&mut input, MAX_LOGIN_FRAME_BYTES);
        match answer.map_err(|_| not_native("its answer is not a frame"))? {
            Some(Response::LoginOk(terms)) => {
                return Ok(Ok(Socket {
                    stream,
                    input,
                    terms,
                }));
            }
            Some(Response::Failure(failure)) => return Ok(Err(failure.into())),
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
        "{symptom}; is this the port of the broker's native protocol?"
    ))
}
