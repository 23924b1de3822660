//! The wait for a client's answer, once the broker has ended its connection.
//!
//! A client that is busy reads the reason only when it next uses the connection. If the socket is closed
//! by then, its write fails first, and it never learns why.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, timeout};

use super::reader::{LastWord, Reader};
use super::writer::Writer;
use super::{Decoder, Encoder, LINGER};
use crate::core::Core;
use crate::hub::Hub;

/// As long as RabbitMQ waits.
const ANSWER_TIME: Duration = Duration::from_secs(30);

pub(super) async fn await_answer(
    hub: &Hub,
    mut reader: Reader<impl AsyncRead + Unpin>,
    mut writer: Writer<impl AsyncWrite + Unpin, impl Encoder>,
    mut decoder: impl Decoder,
) -> io::Result<()> {
    let deadline = Instant::now() + ANSWER_TIME;
    decoder.wind_down();
    // The core has forgotten the connection, and so has to be asked whether it is stopping.
    let last_word = loop {
        if let Ok(last_word) = timeout(LINGER, reader.last_word(&mut decoder)).await {
            break last_word?;
        }
        if decoder.is_broken() || hub.view(Core::is_stopping) || Instant::now() >= deadline {
            return Ok(());
        }
    };
    if let LastWord::Close(token) = last_word {
        // Both sides closed at once, and each answers the other.
        let exchange = async {
            writer.answer_close(token).await?;
            reader.last_word(&mut decoder).await
        };
        let _ = timeout(LINGER, exchange).await;
    }
    Ok(())
}
