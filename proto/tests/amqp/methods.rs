//! Every method, encoded by each side and decoded by the other.

use amq_protocol::frame::AMQPFrame;
use amq_protocol::protocol::{self, AMQPClass, AMQPErrorKind, AMQPHardError};
use amq_protocol::types::{FieldTable, LongString, ShortString};
use bytes::BytesMut;
use mq_proto::amqp::{Error, FrameKind, Method, MethodId, RawTable, ReplyCode, short_text};

use crate::oracle::{OUR_TABLE, our_payload, their_bytes, their_frame, their_table};

/// A value that depends on the field's name, so that swapped fields are noticed.
///
/// Of the bits, only the one named `set` is true.
trait Sample {
    fn sample(field: &'static str, set: &str) -> Self;
}

macro_rules! samples {
    ($field:ident, $set:ident; $($kind:ty => $value:expr,)*) => {
        $(impl Sample for $kind {
            #[allow(unused_variables)]
            fn sample($field: &'static str, $set: &str) -> Self {
                $value
            }
        })*
    };
}

samples! {
    field, set;
    bool => field == set,
    u8 => u64::sample(field, set) as u8,
    u16 => u64::sample(field, set) as u16,
    u32 => u64::sample(field, set) as u32,
    u64 => field.bytes().fold(0, |hash, byte| hash.wrapping_mul(131) ^ u64::from(byte)),
    &'static [u8] => field.as_bytes(),
    ShortString => field.into(),
    LongString => field.into(),
    RawTable<'static> => OUR_TABLE,
    FieldTable => their_table(),
}

/// Rows read `Ours = Class(class::Theirs) { fields } + { fields that they lack };`.
macro_rules! compare {
    (@theirs $path:path, [$($done:tt)*] $set:ident) => {{
        use $path as Theirs;
        Theirs { $($done)* }
    }};
    (@theirs $path:path, [$($done:tt)*] $set:ident ($ours:ident $theirs:ident $($_:ident)?) $($rest:tt)*) => {
        compare!(@theirs $path, [$($done)* $theirs: Sample::sample(stringify!($ours), $set),] $set $($rest)*)
    };
    ($(
        $ours:ident = $class:ident($module:ident::$theirs:ident)
        { $($field:ident $(= $renamed:ident)?),* } $(+ { $extra:ident: $value:expr })?;
    )*) => {
        [$({
            for _set in ["", $(stringify!($field)),*] {
                let ours = Method::$ours {
                    $($field: Sample::sample(stringify!($field), _set),)*
                    $($extra: $value)?
                };
                let theirs = compare!(
                    @theirs protocol::$module::$theirs, [] _set $(($field $($renamed)? $field))*
                );
                agree(ours, AMQPClass::$class(protocol::$module::AMQPMethod::$theirs(theirs)));
            }
            stringify!($ours)
        }),*]
    };
}

fn agree(ours: Method<'_>, theirs: AMQPClass) {
    let channel = u16::from(ours.id().class != MethodId::CONNECTION_START.class) * 0x0102;
    let theirs = AMQPFrame::Method(channel, theirs);
    let mut wire = BytesMut::new();
    ours.encode(channel, &mut wire);
    assert_eq!(their_frame(&wire), theirs);

    let wire = their_bytes(&theirs);
    let payload = our_payload(&wire, FrameKind::Method);
    assert_eq!(Method::decode(payload), Ok(ours));

    for len in 0..payload.len() {
        let cut = Method::decode(&payload[..len]);
        assert!(
            matches!(cut, Err(Error::Truncated(_))),
            "{ours:?} cut to {len}"
        );
    }
    let padded = [payload, &[0]].concat();
    assert!(matches!(
        Method::decode(&padded),
        Err(Error::TrailingBytes(_))
    ));
}

#[test]
fn every_method_agrees_with_amq_protocol() {
    let compared = compare! {
        ConnectionStart = Connection(connection::Start) {
            version_major, version_minor, server_properties, mechanisms, locales
        };
        ConnectionStartOk = Connection(connection::StartOk) {
            client_properties, mechanism, response, locale
        };
        ConnectionSecure = Connection(connection::Secure) { challenge };
        ConnectionSecureOk = Connection(connection::SecureOk) { response };
        ConnectionTune = Connection(connection::Tune) { channel_max, frame_max, heartbeat };
        ConnectionTuneOk = Connection(connection::TuneOk) { channel_max, frame_max, heartbeat };
        ConnectionOpen = Connection(connection::Open) { virtual_host };
        ConnectionOpenOk = Connection(connection::OpenOk) {};
        ConnectionClose = Connection(connection::Close) {
            reply_code, reply_text, class_id, method_id
        };
        ConnectionCloseOk = Connection(connection::CloseOk) {};
        ConnectionBlocked = Connection(connection::Blocked) { reason };
        ConnectionUnblocked = Connection(connection::Unblocked) {};
        ConnectionUpdateSecret = Connection(connection::UpdateSecret) { new_secret, reason };
        ConnectionUpdateSecretOk = Connection(connection::UpdateSecretOk) {};
        ChannelOpen = Channel(channel::Open) {};
        ChannelOpenOk = Channel(channel::OpenOk) {};
        ChannelFlow = Channel(channel::Flow) { active };
        ChannelFlowOk = Channel(channel::FlowOk) { active };
        ChannelClose = Channel(channel::Close) { reply_code, reply_text, class_id, method_id };
        ChannelCloseOk = Channel(channel::CloseOk) {};
        AccessRequest = Access(access::Request) { realm, exclusive, passive, active, write, read };
        AccessRequestOk = Access(access::RequestOk) {} + { ticket: 1 };
        ExchangeDeclare = Exchange(exchange::Declare) {
            exchange, kind, passive, durable, auto_delete, internal, no_wait = nowait, arguments
        };
        ExchangeDeclareOk = Exchange(exchange::DeclareOk) {};
        ExchangeDelete = Exchange(exchange::Delete) { exchange, if_unused, no_wait = nowait };
        ExchangeDeleteOk = Exchange(exchange::DeleteOk) {};
        ExchangeBind = Exchange(exchange::Bind) {
            destination, source, routing_key, no_wait = nowait, arguments
        };
        ExchangeBindOk = Exchange(exchange::BindOk) {};
        ExchangeUnbind = Exchange(exchange::Unbind) {
            destination, source, routing_key, no_wait = nowait, arguments
        };
        ExchangeUnbindOk = Exchange(exchange::UnbindOk) {};
        QueueDeclare = Queue(queue::Declare) {
            queue, passive, durable, exclusive, auto_delete, no_wait = nowait, arguments
        };
        QueueDeclareOk = Queue(queue::DeclareOk) { queue, message_count, consumer_count };
        QueueBind = Queue(queue::Bind) {
            queue, exchange, routing_key, no_wait = nowait, arguments
        };
        QueueBindOk = Queue(queue::BindOk) {};
        QueuePurge = Queue(queue::Purge) { queue, no_wait = nowait };
        QueuePurgeOk = Queue(queue::PurgeOk) { message_count };
        QueueDelete = Queue(queue::Delete) { queue, if_unused, if_empty, no_wait = nowait };
        QueueDeleteOk = Queue(queue::DeleteOk) { message_count };
        QueueUnbind = Queue(queue::Unbind) { queue, exchange, routing_key, arguments };
        QueueUnbindOk = Queue(queue::UnbindOk) {};
        BasicQos = Basic(basic::Qos) { prefetch_count, global } + { prefetch_size: 0 };
        BasicQosOk = Basic(basic::QosOk) {};
        BasicConsume = Basic(basic::Consume) {
            queue, consumer_tag, no_local, no_ack, exclusive, no_wait = nowait, arguments
        };
        BasicConsumeOk = Basic(basic::ConsumeOk) { consumer_tag };
        BasicCancel = Basic(basic::Cancel) { consumer_tag, no_wait = nowait };
        BasicCancelOk = Basic(basic::CancelOk) { consumer_tag };
        BasicPublish = Basic(basic::Publish) { exchange, routing_key, mandatory, immediate };
        BasicReturn = Basic(basic::Return) { reply_code, reply_text, exchange, routing_key };
        BasicDeliver = Basic(basic::Deliver) {
            consumer_tag, delivery_tag, redelivered, exchange, routing_key
        };
        BasicGet = Basic(basic::Get) { queue, no_ack };
        BasicGetOk = Basic(basic::GetOk) {
            delivery_tag, redelivered, exchange, routing_key, message_count
        };
        BasicGetEmpty = Basic(basic::GetEmpty) {};
        BasicAck = Basic(basic::Ack) { delivery_tag, multiple };
        BasicReject = Basic(basic::Reject) { delivery_tag, requeue };
        BasicRecoverAsync = Basic(basic::RecoverAsync) { requeue };
        BasicRecover = Basic(basic::Recover) { requeue };
        BasicRecoverOk = Basic(basic::RecoverOk) {};
        BasicNack = Basic(basic::Nack) { delivery_tag, multiple, requeue };
        ConfirmSelect = Confirm(confirm::Select) { no_wait = nowait };
        ConfirmSelectOk = Confirm(confirm::SelectOk) {};
        TxSelect = Tx(tx::Select) {};
        TxSelectOk = Tx(tx::SelectOk) {};
        TxCommit = Tx(tx::Commit) {};
        TxCommitOk = Tx(tx::CommitOk) {};
        TxRollback = Tx(tx::Rollback) {};
        TxRollbackOk = Tx(tx::RollbackOk) {};
    };
    let known = (0..=u8::MAX.into())
        .flat_map(|class| (0..=u8::MAX.into()).map(move |method| MethodId { class, method }))
        .filter_map(MethodId::name)
        .map(|name| name.replace(['.', '-'], ""));
    assert_eq!(known.collect::<Vec<_>>(), compared.map(str::to_lowercase));
}

#[test]
fn an_unknown_method_is_named_by_its_numbers() {
    let error = Method::decode(&[0, 60, 0, 99]).unwrap_err();
    assert_eq!(error.to_string(), "unknown method 99 of class 60");
}

#[test]
fn an_over_long_short_string_is_cut_and_the_frame_stays_whole() {
    let long = [b'q'; 300];
    let get = |queue| Method::BasicGet {
        queue,
        no_ack: true,
    };
    let mut wire = BytesMut::new();
    get(&long).encode(1, &mut wire);
    let decoded = Method::decode(our_payload(&wire, FrameKind::Method));
    assert_eq!(decoded, Ok(get(&long[..255])));
}

#[test]
fn reply_texts_are_cut_between_characters() {
    assert_eq!(short_text("short"), b"short");
    assert_eq!(short_text(&"a".repeat(256)).len(), 255);
    assert_eq!(short_text(&"é".repeat(200)), "é".repeat(127).as_bytes());
}

#[test]
fn error_codes_agree_with_amq_protocol() {
    for number in 201..1000 {
        let ours = ReplyCode::from_code(number).map(|code| (code.code(), code.closes_connection()));
        let theirs = AMQPErrorKind::from_id(number)
            .map(|kind| (kind.get_id(), AMQPHardError::from_id(number).is_some()));
        assert_eq!(ours, theirs);
    }
}
