//! Checks the limits that protobuf's types cannot state, so that whatever passes also fits AMQP.

use super::{Error, Field, MAX_NAME_BYTES, MAX_NESTING, MessageRef, Properties, Table, Value};

/// Checks the length of a name, key or tag, which the error calls `what`.
#[inline]
pub fn check_name(what: &'static str, name: impl AsRef<[u8]>) -> Result<(), Error> {
    if name.as_ref().len() > MAX_NAME_BYTES {
        return Err(Error::TooLong(what));
    }
    Ok(())
}

impl MessageRef<'_> {
    /// Checks all but the size of the body, whose limit belongs to the connection.
    #[inline]
    pub fn check(&self) -> Result<(), Error> {
        check_name("routing key", self.routing_key)?;
        check_name("message id", self.message_id.unwrap_or_default())?;
        self.properties.map_or(Ok(()), Properties::check)
    }
}

impl Properties {
    /// Checks lengths, the priority and the headers.
    pub fn check(&self) -> Result<(), Error> {
        for (what, value) in [
            ("content type", &self.content_type),
            ("content encoding", &self.content_encoding),
            ("correlation id", &self.correlation_id),
            ("reply-to", &self.reply_to),
            ("expiration", &self.expiration),
            ("type", &self.r#type),
            ("user id", &self.user_id),
            ("app id", &self.app_id),
            ("cluster id", &self.cluster_id),
        ] {
            check_name(what, value.as_deref().unwrap_or_default())?;
        }
        fits::<u8>("priority", self.priority())?;
        self.headers.as_ref().map_or(Ok(()), Table::check)
    }
}

impl Table {
    /// Checks names, widths and nesting.
    pub fn check(&self) -> Result<(), Error> {
        check_fields(&self.fields, 1)
    }
}

fn check_fields(fields: &[Field], depth: usize) -> Result<(), Error> {
    if depth > MAX_NESTING {
        return Err(Error::TooDeep);
    }
    fields.iter().try_for_each(|field| {
        check_name("name of a field", &field.name)?;
        match &field.value {
            None => Err(Error::OutOfRange("value of a field")),
            Some(Value::I8(n)) => fits::<i8>("value of an i8 field", *n),
            Some(Value::U8(n)) => fits::<u8>("value of a u8 field", *n),
            Some(Value::I16(n)) => fits::<i16>("value of an i16 field", *n),
            Some(Value::U16(n)) => fits::<u16>("value of a u16 field", *n),
            Some(Value::Decimal(decimal)) => fits::<u8>("scale of a decimal", decimal.scale),
            Some(Value::Array(array)) => check_fields(&array.items, depth + 1),
            Some(Value::Table(table)) => check_fields(&table.fields, depth + 1),
            Some(_) => Ok(()),
        }
    })
}

fn fits<T: TryFrom<i64>>(what: &'static str, number: impl Into<i64>) -> Result<(), Error> {
    let narrowed = T::try_from(number.into());
    narrowed.map(drop).map_err(|_| Error::OutOfRange(what))
}
