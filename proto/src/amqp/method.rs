//! Every method that RabbitMQ speaks, as one table.

use std::fmt;

use bytes::BytesMut;

use super::frame::write_frame;
use super::method_macro::methods;
use super::reader::{Reader, rust_type};
use super::{Error, FrameKind};

/// The pair of numbers that identifies a method. The default, two zeroes, stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct MethodId {
    /// The class, such as 60 for `basic`.
    pub class: u16,
    /// The method within its class.
    pub method: u16,
}

impl fmt::Display for MethodId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => f.write_str(name),
            None => write!(f, "method {} of class {}", self.method, self.class),
        }
    }
}

methods! {
    10 10 "connection.start" CONNECTION_START ConnectionStart {
        version_major: octet, version_minor: octet, server_properties: table, mechanisms: longstr,
        locales: longstr
    };
    10 11 "connection.start-ok" CONNECTION_START_OK ConnectionStartOk {
        client_properties: table, mechanism: shortstr, response: longstr, locale: shortstr
    };
    10 20 "connection.secure" CONNECTION_SECURE ConnectionSecure { challenge: longstr };
    10 21 "connection.secure-ok" CONNECTION_SECURE_OK ConnectionSecureOk { response: longstr };
    10 30 "connection.tune" CONNECTION_TUNE ConnectionTune {
        channel_max: short, frame_max: long, heartbeat: short
    };
    10 31 "connection.tune-ok" CONNECTION_TUNE_OK ConnectionTuneOk {
        channel_max: short, frame_max: long, heartbeat: short
    };
    10 40 "connection.open" CONNECTION_OPEN ConnectionOpen {
        virtual_host: shortstr
    } [shortstr, bit];
    10 41 "connection.open-ok" CONNECTION_OPEN_OK ConnectionOpenOk [shortstr] {};
    10 50 "connection.close" CONNECTION_CLOSE ConnectionClose {
        reply_code: short, reply_text: shortstr, class_id: short, method_id: short
    };
    10 51 "connection.close-ok" CONNECTION_CLOSE_OK ConnectionCloseOk {};
    10 60 "connection.blocked" CONNECTION_BLOCKED ConnectionBlocked { reason: shortstr };
    10 61 "connection.unblocked" CONNECTION_UNBLOCKED ConnectionUnblocked {};
    10 70 "connection.update-secret" CONNECTION_UPDATE_SECRET ConnectionUpdateSecret {
        new_secret: longstr, reason: shortstr
    };
    10 71 "connection.update-secret-ok" CONNECTION_UPDATE_SECRET_OK ConnectionUpdateSecretOk {};

    20 10 "channel.open" CHANNEL_OPEN ChannelOpen [shortstr] {};
    20 11 "channel.open-ok" CHANNEL_OPEN_OK ChannelOpenOk [longstr] {};
    20 20 "channel.flow" CHANNEL_FLOW ChannelFlow { active: bit };
    20 21 "channel.flow-ok" CHANNEL_FLOW_OK ChannelFlowOk { active: bit };
    20 40 "channel.close" CHANNEL_CLOSE ChannelClose {
        reply_code: short, reply_text: shortstr, class_id: short, method_id: short
    };
    20 41 "channel.close-ok" CHANNEL_CLOSE_OK ChannelCloseOk {};

    30 10 "access.request" ACCESS_REQUEST AccessRequest {
        realm: shortstr, exclusive: bit, passive: bit, active: bit, write: bit, read: bit
    };
    30 11 "access.request-ok" ACCESS_REQUEST_OK AccessRequestOk { ticket: short };

    40 10 "exchange.declare" EXCHANGE_DECLARE ExchangeDeclare [short] {
        exchange: shortstr, kind: shortstr, passive: bit, durable: bit, auto_delete: bit,
        internal: bit, no_wait: bit, arguments: table
    };
    40 11 "exchange.declare-ok" EXCHANGE_DECLARE_OK ExchangeDeclareOk {};
    40 20 "exchange.delete" EXCHANGE_DELETE ExchangeDelete [short] {
        exchange: shortstr, if_unused: bit, no_wait: bit
    };
    40 21 "exchange.delete-ok" EXCHANGE_DELETE_OK ExchangeDeleteOk {};
    40 30 "exchange.bind" EXCHANGE_BIND ExchangeBind [short] {
        destination: shortstr, source: shortstr, routing_key: shortstr, no_wait: bit,
        arguments: table
    };
    40 31 "exchange.bind-ok" EXCHANGE_BIND_OK ExchangeBindOk {};
    40 40 "exchange.unbind" EXCHANGE_UNBIND ExchangeUnbind [short] {
        destination: shortstr, source: shortstr, routing_key: shortstr, no_wait: bit,
        arguments: table
    };
    40 51 "exchange.unbind-ok" EXCHANGE_UNBIND_OK ExchangeUnbindOk {};

    50 10 "queue.declare" QUEUE_DECLARE QueueDeclare [short] {
        queue: shortstr, passive: bit, durable: bit, exclusive: bit, auto_delete: bit, no_wait: bit,
        arguments: table
    };
    50 11 "queue.declare-ok" QUEUE_DECLARE_OK QueueDeclareOk {
        queue: shortstr, message_count: long, consumer_count: long
    };
    50 20 "queue.bind" QUEUE_BIND QueueBind [short] {
        queue: shortstr, exchange: shortstr, routing_key: shortstr, no_wait: bit, arguments: table
    };
    50 21 "queue.bind-ok" QUEUE_BIND_OK QueueBindOk {};
    50 30 "queue.purge" QUEUE_PURGE QueuePurge [short] { queue: shortstr, no_wait: bit };
    50 31 "queue.purge-ok" QUEUE_PURGE_OK QueuePurgeOk { message_count: long };
    50 40 "queue.delete" QUEUE_DELETE QueueDelete [short] {
        queue: shortstr, if_unused: bit, if_empty: bit, no_wait: bit
    };
    50 41 "queue.delete-ok" QUEUE_DELETE_OK QueueDeleteOk { message_count: long };
    50 50 "queue.unbind" QUEUE_UNBIND QueueUnbind [short] {
        queue: shortstr, exchange: shortstr, routing_key: shortstr, arguments: table
    };
    50 51 "queue.unbind-ok" QUEUE_UNBIND_OK QueueUnbindOk {};

    60 10 "basic.qos" BASIC_QOS BasicQos {
        prefetch_size: long, prefetch_count: short, global: bit
    };
    60 11 "basic.qos-ok" BASIC_QOS_OK BasicQosOk {};
    60 20 "basic.consume" BASIC_CONSUME BasicConsume [short] {
        queue: shortstr, consumer_tag: shortstr, no_local: bit, no_ack: bit, exclusive: bit,
        no_wait: bit, arguments: table
    };
    60 21 "basic.consume-ok" BASIC_CONSUME_OK BasicConsumeOk { consumer_tag: shortstr };
    60 30 "basic.cancel" BASIC_CANCEL BasicCancel { consumer_tag: shortstr, no_wait: bit };
    60 31 "basic.cancel-ok" BASIC_CANCEL_OK BasicCancelOk { consumer_tag: shortstr };
    60 40 "basic.publish" BASIC_PUBLISH BasicPublish [short] {
        exchange: shortstr, routing_key: shortstr, mandatory: bit, immediate: bit
    };
    60 50 "basic.return" BASIC_RETURN BasicReturn {
        reply_code: short, reply_text: shortstr, exchange: shortstr, routing_key: shortstr
    };
    60 60 "basic.deliver" BASIC_DELIVER BasicDeliver {
        consumer_tag: shortstr, delivery_tag: longlong, redelivered: bit, exchange: shortstr,
        routing_key: shortstr
    };
    60 70 "basic.get" BASIC_GET BasicGet [short] { queue: shortstr, no_ack: bit };
    60 71 "basic.get-ok" BASIC_GET_OK BasicGetOk {
        delivery_tag: longlong, redelivered: bit, exchange: shortstr, routing_key: shortstr,
        message_count: long
    };
    60 72 "basic.get-empty" BASIC_GET_EMPTY BasicGetEmpty [shortstr] {};
    60 80 "basic.ack" BASIC_ACK BasicAck { delivery_tag: longlong, multiple: bit };
    60 90 "basic.reject" BASIC_REJECT BasicReject { delivery_tag: longlong, requeue: bit };
    60 100 "basic.recover-async" BASIC_RECOVER_ASYNC BasicRecoverAsync { requeue: bit };
    60 110 "basic.recover" BASIC_RECOVER BasicRecover { requeue: bit };
    60 111 "basic.recover-ok" BASIC_RECOVER_OK BasicRecoverOk {};
    60 120 "basic.nack" BASIC_NACK BasicNack {
        delivery_tag: longlong, multiple: bit, requeue: bit
    };

    85 10 "confirm.select" CONFIRM_SELECT ConfirmSelect { no_wait: bit };
    85 11 "confirm.select-ok" CONFIRM_SELECT_OK ConfirmSelectOk {};

    90 10 "tx.select" TX_SELECT TxSelect {};
    90 11 "tx.select-ok" TX_SELECT_OK TxSelectOk {};
    90 20 "tx.commit" TX_COMMIT TxCommit {};
    90 21 "tx.commit-ok" TX_COMMIT_OK TxCommitOk {};
    90 30 "tx.rollback" TX_ROLLBACK TxRollback {};
    90 31 "tx.rollback-ok" TX_ROLLBACK_OK TxRollbackOk {};
}
