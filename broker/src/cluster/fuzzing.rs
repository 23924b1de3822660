//! The decoders of a link, for the fuzz targets.

use std::io;

use futures_util::FutureExt;
use mq_storage::replication::Batch;
use prost::Message;

use super::link::{self, Stream};
use super::raft::decode_append;
use super::wire::*;
use crate::catalog;

impl Stream for tokio::io::Empty {}

/// What a node could read from its links: a relay's greeting, a status, and an append of two entries.
pub fn sample_link() -> Vec<u8> {
    let members = Members {
        nodes: [(1, "a"), (2, "b")]
            .map(|(id, name)| {
                (
                    id,
                    Member {
                        name: name.into(),
                        address: "host:1".into(),
                        version: 1,
                    },
                )
            })
            .into(),
        voters: vec![1, 2],
        ..Members::default()
    };
    let batches = [
        Batch::default(),
        Batch::from_attachment(catalog::members_record(members.encode_to_vec())),
    ];
    let client = Preamble {
        term: 1,
        protocol: "amqps".into(),
        remote: "[::1]:9".into(),
        local: "127.0.0.1:5671".into(),
        certified: Some("CN=ann".into()),
    };
    let append = Append {
        previous: Some(EntryId { term: 1, index: 7 }),
        terms: vec![1, 2],
        lengths: batches
            .iter()
            .map(|batch| batch.encoded_bytes() as u32)
            .collect(),
        ..Append::default()
    };
    let messages = [
        link::encode(&Hello {
            client: Some(client),
            members: members.clone(),
            ..Hello::default()
        }),
        link::encode(&Status {
            names: vec!["a".into()],
            logins: vec![7; 64],
            ..Status::default()
        }),
        link::encode(&append),
    ];
    messages
        .into_iter()
        .chain(batches.iter().flat_map(Batch::encode))
        .flatten()
        .collect()
}

/// Decodes bytes that are laid out as [`sample_link`] is, and returns how many entries they hold.
pub fn decode_link(mut bytes: &[u8]) -> io::Result<usize> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()?;
    let _timers = runtime.enter();
    let decode = async {
        let hello: Hello = link::receive(&mut bytes).await?;
        let client = hello
            .client
            .and_then(|client| client.into_client(Box::new(tokio::io::empty())));
        client.ok_or(io::ErrorKind::InvalidData)?;
        let status: Status = link::receive(&mut bytes).await?;
        crate::login::Logins::new(&Default::default(), [0; 16]).import(&status.logins);
        Ok(decode_append(&mut bytes, async |batch| (batch, None))
            .await?
            .0
            .entries
            .len())
    };
    decode.now_or_never().expect("all bytes are there")
}
