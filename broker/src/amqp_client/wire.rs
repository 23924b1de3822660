//! A socket with a buffer in each direction. It reads while it writes, so that the two ends cannot
//! deadlock.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use super::{Error, Result};
use bytes::{Buf, BytesMut};
use mq_proto::amqp::{Frame, FrameKind, Method, MethodId};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

/// The largest frame that is asked for, which is also RabbitMQ's default.
pub(super) const FRAME_MAX: u32 = 128 << 10;
const READ_BYTES: usize = 256 << 10;

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// A connection to a broker.
pub struct Wire {
    stream: Box<dyn Stream>,
    output: BytesMut,
    input: Vec<u8>,
    /// How much of the input has been handed out.
    taken: usize,
}

impl Wire {
    /// Nothing is sent yet.
    pub fn new(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Self {
        Self {
            stream: Box::new(stream),
            output: BytesMut::new(),
            input: Vec::new(),
            taken: 0,
        }
    }

    /// What is yet to be sent. Each call that waits sends some of it.
    #[inline(always)]
    pub fn output(&mut self) -> &mut BytesMut {
        &mut self.output
    }

    /// Sends a method, and waits for its answer.
    pub async fn call(&mut self, channel: u16, method: Method<'_>, answer: MethodId) -> Result<()> {
        method.encode(channel, &mut self.output);
        self.answer(|method| (method.id() == answer).then_some(()))
            .await
    }

    /// The next frame that has already been read.
    #[inline(always)]
    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>> {
        let frame = Frame::parse(&self.input[self.taken..], FRAME_MAX)?;
        self.taken += frame.map_or(0, |frame| frame.wire_len());
        Ok(frame)
    }

    /// Waits for the first method that `pick` accepts.
    pub async fn answer<T>(&mut self, pick: impl Fn(Method<'_>) -> Option<T>) -> Result<T> {
        loop {
            match self.next_frame()? {
                Some(frame) if frame.kind == FrameKind::Method => {
                    let method = Method::decode(frame.payload)?;
                    check_open(&method)?;
                    if let Some(picked) = pick(method) {
                        return Ok(picked);
                    }
                }
                Some(_) => {}
                None => self.wait().await?,
            }
        }
    }

    /// Sends all of the output, and reads meanwhile.
    pub async fn flush(&mut self) -> Result<()> {
        let flushed = poll_fn(|context| {
            loop {
                let (sent, read) = (self.poll_send(context)?, self.poll_read(context)?);
                if sent.is_ready() || read.is_pending() {
                    return sent.map(Ok);
                }
            }
        });
        flushed.await.map_err(|cause| self.explain(cause))
    }

    /// Sends all of the output, and reads nothing.
    pub(crate) async fn send(&mut self) -> Result<()> {
        let sent = poll_fn(|context| self.poll_send(context)).await;
        sent.map_err(|cause| self.explain(cause))
    }

    /// Waits until more has been read.
    pub async fn wait(&mut self) -> Result<()> {
        let read = poll_fn(|context| {
            let _sent = self.poll_send(context)?;
            self.poll_read(context)
        });
        read.await.map_err(|cause| self.explain(cause))
    }

    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(context, &self.output))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                all if all == self.output.len() => self.output.clear(),
                some => self.output.advance(some),
            }
        }
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.input.drain(..std::mem::take(&mut self.taken));
        self.input.reserve(READ_BYTES);
        match ready!(pin!(self.stream.read_buf(&mut self.input)).poll(context))? {
            0 => Poll::Ready(Err(io::Error::other("the broker hung up"))),
            _ => Poll::Ready(Ok(())),
        }
    }

    /// A broker that hangs up has often said why, in a frame that is still unread.
    fn explain(&mut self, cause: io::Error) -> Error {
        while let Ok(Some(frame)) = self.next_frame() {
            if frame.kind == FrameKind::Method
                && let Ok(Err(reason)) = Method::decode(frame.payload).map(|m| check_open(&m))
            {
                return reason;
            }
        }
        Error::Lost(cause)
    }
}

/// Fails if the method ends the connection, the channel or a consumer.
pub fn check_open(method: &Method<'_>) -> Result<()> {
    match *method {
        Method::ConnectionClose {
            reply_code,
            reply_text,
            ..
        }
        | Method::ChannelClose {
            reply_code,
            reply_text,
            ..
        } => Err(Error::Refused {
            code: reply_code,
            reason: String::from_utf8_lossy(reply_text).into(),
        }),
        Method::BasicCancel { .. } => Err(Error::Unexpected("cancelled a consumer")),
        _ => Ok(()),
    }
}
