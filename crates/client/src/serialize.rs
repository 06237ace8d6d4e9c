//! Keys and values as bytes, in the forms of Kafka's own serializers.

use bytes::Bytes;

use crate::{Error, Result};

/// Implement this for a type of your own. `None` is a null, which as a value deletes the key of a compacted topic.
pub trait Serialize {
    fn serialize(self) -> Result<Option<Bytes>>;
}

/// Anything that serde can write or read, as JSON.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Json<T>(pub T);

impl<T: serde::Serialize> Serialize for Json<T> {
    fn serialize(self) -> Result<Option<Bytes>> {
        serde_json::to_vec(&self.0)
            .map_err(|error| Error::Invalid(format!("it cannot be written as JSON: {error}")))?
            .serialize()
    }
}

impl<T: Serialize> Serialize for Option<T> {
    fn serialize(self) -> Result<Option<Bytes>> {
        self.map_or(Ok(None), T::serialize)
    }
}

macro_rules! serializers {
    ($($type:ty => |$value:ident| $bytes:expr,)*) => {
        $(impl Serialize for $type {
            fn serialize(self) -> Result<Option<Bytes>> {
                let $value = self;
                Ok(Some($bytes))
            }
        })*
    };
}

serializers! {
    Bytes => |value| value,
    Vec<u8> => |value| value.into(),
    String => |value| value.into(),
    &[u8] => |value| Bytes::copy_from_slice(value),
    &str => |value| Bytes::copy_from_slice(value.as_bytes()),
    i16 => |value| Bytes::copy_from_slice(&value.to_be_bytes()),
    i32 => |value| Bytes::copy_from_slice(&value.to_be_bytes()),
    i64 => |value| Bytes::copy_from_slice(&value.to_be_bytes()),
}
