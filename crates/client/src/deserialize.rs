//! Keys and values from bytes, in the forms of Kafka's own deserializers.

use bytes::Bytes;

use crate::{ConsumedRecord, Error, Json, Result};

/// Implement this for a type of your own. Ask for an `Option` of a type to allow nulls.
pub trait Deserialize: Sized {
    /// The error says in a few words what is wrong with the bytes.
    fn deserialize(bytes: &Bytes) -> std::result::Result<Self, String>;

    fn from_null() -> std::result::Result<Self, String> {
        Err("it is null".into())
    }
}

impl ConsumedRecord {
    /// A failure concerns this record alone. It carries the position and the bytes, and the consumer can go on.
    pub fn key_as<T: Deserialize>(&self) -> Result<T> {
        self.part_as(&self.key)
    }

    /// See [`key_as`](Self::key_as).
    pub fn value_as<T: Deserialize>(&self) -> Result<T> {
        self.part_as(&self.value)
    }

    fn part_as<T: Deserialize>(&self, part: &Option<Bytes>) -> Result<T> {
        let unreadable = |reason| Error::Unreadable {
            partition: self.partition.clone(),
            offset: self.offset,
            bytes: part.clone(),
            reason,
        };
        part.as_ref().map_or_else(T::from_null, T::deserialize).map_err(unreadable)
    }
}

impl<T: Deserialize> Deserialize for Option<T> {
    fn deserialize(bytes: &Bytes) -> std::result::Result<Self, String> {
        T::deserialize(bytes).map(Some)
    }

    fn from_null() -> std::result::Result<Self, String> {
        Ok(None)
    }
}

impl<T: serde::de::DeserializeOwned> Deserialize for Json<T> {
    fn deserialize(bytes: &Bytes) -> std::result::Result<Self, String> {
        serde_json::from_slice(bytes).map(Json).map_err(|error| error.to_string())
    }
}

impl Deserialize for Bytes {
    fn deserialize(bytes: &Bytes) -> std::result::Result<Self, String> {
        Ok(bytes.clone())
    }
}

impl Deserialize for String {
    fn deserialize(bytes: &Bytes) -> std::result::Result<Self, String> {
        str::from_utf8(bytes).map(str::to_owned).map_err(|error| error.to_string())
    }
}

macro_rules! integers {
    ($($type:ty),*) => {
        $(impl Deserialize for $type {
            fn deserialize(bytes: &Bytes) -> std::result::Result<Self, String> {
                let wrong_size = |_| format!("it has {} bytes, not {}", bytes.len(), size_of::<Self>());
                bytes[..].try_into().map(Self::from_be_bytes).map_err(wrong_size)
            }
        })*
    };
}
integers!(i16, i32, i64);
