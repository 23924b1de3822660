//! Speaks the native protocol frame by frame, where the client would hide or refuse the point.

use bytes::BytesMut;
use mq_proto::native::*;
use mq_tests::{Broker, soon};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub(crate) struct Wire {
    socket: TcpStream,
    input: BytesMut,
}

/// Makes a request from its type and those fields that matter.
macro_rules! request {
    ($type:ident $(, $field:ident: $value:expr)*) => {
        mq_proto::native::Request::from(mq_proto::native::$type {
            $($field: $value,)*
            ..Default::default()
        })
    };
}
pub(crate) use request;

pub(crate) fn guest() -> Login {
    Login {
        protocol_version: PROTOCOL_VERSION,
        user: "guest".into(),
        password: "guest".into(),
        ..Login::default()
    }
}

pub(crate) fn encode(request_id: u64, channel_id: u32, mut request: Request) -> Vec<u8> {
    let mut frame = Vec::new();
    request.set_ids(request_id, channel_id);
    request.encode(&mut frame);
    frame
}

pub(crate) fn message(key: &'static str, body: &'static str) -> Message {
    Message {
        routing_key: key.into(),
        body: body.into(),
        ..Message::default()
    }
}

impl Wire {
    pub(crate) async fn dial(broker: &Broker) -> Self {
        let socket = TcpStream::connect(broker.native_address()).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let input = BytesMut::new();
        Self { socket, input }
    }

    /// Logs in, and opens channel 1.
    pub(crate) async fn open(broker: &Broker) -> Self {
        let mut wire = Self::dial(broker).await;
        wire.call(0, guest().into()).await;
        let opened = wire.call(1, request!(OpenChannel, vhost: "/".into())).await;
        assert!(matches!(opened, Response::Done(_)), "{opened:?}");
        wire
    }

    pub(crate) async fn write(&mut self, bytes: &[u8]) {
        soon(self.socket.write_all(bytes)).await.unwrap();
    }

    /// `None` once the broker has hung up.
    pub(crate) async fn next(&mut self) -> Option<Response> {
        loop {
            if let Some(response) = Response::decode(&mut self.input, MAX_FRAME_BYTES).unwrap() {
                return Some(response);
            }
            self.input.reserve(64 << 10);
            if soon(self.socket.read_buf(&mut self.input)).await.unwrap() == 0 {
                return None;
            }
        }
    }

    /// The next frame must answer this request.
    pub(crate) async fn call(&mut self, channel_id: u32, request: Request) -> Response {
        self.write(&encode(77, channel_id, request)).await;
        let answer = self.next().await.unwrap();
        assert_eq!(answer.ids(), Some((77, channel_id)), "{answer:?}");
        answer
    }

    pub(crate) async fn expect_end(mut self, code: u32, text: &str) {
        let last = self.next().await;
        let Some(Response::ConnectionClosing(notice)) = &last else {
            panic!("expected {code} {text}, got {last:?}");
        };
        assert!(
            notice.code == code && notice.reason.contains(text),
            "{notice:?}"
        );
        assert_eq!(self.next().await, None);
    }
}
