//! Checks the AMQP codec against an independent implementation, and against arbitrary input.

mod frames;
mod generated;
mod methods;
mod oracle;
mod properties;
mod tables;
