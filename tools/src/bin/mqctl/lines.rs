//! Reads standard input as runs of whole lines, on a thread, so that waiting for input holds up
//! neither heartbeats nor the report of a failure.

use std::io::{self, BufRead, BufReader, Read};
use std::thread;

use mq_tools::text::decoded;
use tokio::sync::mpsc;

const CHUNK_BYTES: usize = 256 << 10;
/// Room for the largest body in base64.
const MAX_LINE_BYTES: usize = 2 * mq_client::MAX_MESSAGE_BYTES;

pub(crate) fn from_stdin() -> mpsc::Receiver<io::Result<Vec<u8>>> {
    let (chunks, receiver) = mpsc::channel(1);
    thread::spawn(move || {
        if let Err(error) = forward(&chunks) {
            let _ = chunks.blocking_send(Err(error));
        }
    });
    receiver
}

/// The lines of a chunk, without their endings.
pub(crate) fn split(chunk: &[u8]) -> impl Iterator<Item = &[u8]> {
    chunk.split_inclusive(|&byte| byte == b'\n').map(|line| {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        line.strip_suffix(b"\r").unwrap_or(line)
    })
}

fn forward(chunks: &mpsc::Sender<io::Result<Vec<u8>>>) -> io::Result<()> {
    let mut stdin = io::stdin().lock();
    // The decoder waits for three bytes, which would hold back a short first line on a live pipe.
    let input: Box<dyn Read> = match stdin.fill_buf()?.first() {
        None => return Ok(()),
        Some(byte) if byte.is_ascii() => Box::new(stdin),
        Some(_) => Box::new(decoded(stdin)),
    };
    let mut input = BufReader::with_capacity(CHUNK_BYTES, input);
    loop {
        let chunk = next_chunk(&mut input)?;
        if chunk.is_empty() || chunks.blocking_send(Ok(chunk)).is_err() {
            return Ok(());
        }
    }
}

/// Waits for one line, and adds all the others that have arrived whole.
fn next_chunk(input: &mut BufReader<impl Read>) -> io::Result<Vec<u8>> {
    let mut chunk = Vec::new();
    let mut limited = input.take(MAX_LINE_BYTES as u64 + 1);
    if limited.read_until(b'\n', &mut chunk)? > MAX_LINE_BYTES {
        let reason = format!("a line is longer than {MAX_LINE_BYTES} bytes");
        return Err(io::Error::other(reason));
    }
    if let Some(end) = input.buffer().iter().rposition(|&byte| byte == b'\n') {
        chunk.extend_from_slice(&input.buffer()[..=end]);
        input.consume(end + 1);
    }
    Ok(chunk)
}
