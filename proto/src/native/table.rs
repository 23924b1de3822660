//! Builds and reads tables from plain Rust values.

use bytes::Bytes;

use super::{Array, Field, Table, Value};

impl Table {
    /// Adds a field at the end.
    ///
    /// ```
    /// use mq_proto::native::{Table, Value};
    ///
    /// let table = Table::default().with("region", "eu").with("attempt", 3_u8);
    /// assert_eq!(table.get("attempt"), Some(&Value::U8(3)));
    /// ```
    #[must_use]
    pub fn with(mut self, name: impl AsRef<[u8]>, value: impl Into<Value>) -> Self {
        self.fields.push(Field {
            name: Bytes::copy_from_slice(name.as_ref()),
            value: Some(value.into()),
        });
        self
    }

    /// The value of the first field of that name.
    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&Value> {
        let field = self.fields.iter().find(|f| f.name == name.as_ref())?;
        field.value.as_ref()
    }
}

impl<V: Into<Value>> FromIterator<V> for Array {
    fn from_iter<I: IntoIterator<Item = V>>(values: I) -> Self {
        let items = values.into_iter().map(|value| Field {
            name: Bytes::new(),
            value: Some(value.into()),
        });
        Self {
            items: items.collect(),
        }
    }
}

macro_rules! value_from {
    ($($type:ty => $case:ident),*) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Self::$case(value.into())
            }
        }
    )*};
}

value_from!(
    bool => Boolean, i8 => I8, u8 => U8, i16 => I16, u16 => U16, i32 => I32, u32 => U32,
    i64 => I64, f32 => F32, f64 => F64, String => Text, Vec<u8> => Binary,
    Array => Array, Table => Table
);

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}
