//! The control batch that ends a transaction in one partition, in Kafka's layout.

use bytes::BytesMut;

use super::{BatchBuilder, BatchHeader, Codec, HEADER_BYTES, RecordReader};

const VERSION: [u8; 2] = [0, 0];

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Marker {
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub commit: bool,
    pub coordinator_epoch: i32,
    /// The batch's timestamp. It rises with each of a producer's transactions, so a late copy can be told apart.
    pub decided_at_ms: i64,
}

impl Marker {
    pub fn to_batch(self) -> BytesMut {
        let mut builder =
            BatchBuilder::from_encoded(BatchHeader::transactional(self.producer_id, self.producer_epoch), &[]);
        builder.header.set_control();
        let key = [VERSION, i16::from(self.commit).to_be_bytes()].concat();
        let value = [&VERSION[..], &self.coordinator_epoch.to_be_bytes()].concat();
        builder.push(self.decided_at_ms, Some(&key), Some(&value), &[]);
        builder.finish(Codec::None)
    }

    /// `None` for any other kind of batch.
    pub fn from_batch(header: &BatchHeader, batch: &[u8]) -> Option<Self> {
        let record =
            RecordReader::new(header, batch.get(HEADER_BYTES..).filter(|_| header.is_control())?).next()?.ok()?;
        let (&[_, _, 0, kind @ (0 | 1), ..], Some(epoch)) = (record.key?, record.value?.get(2..)?.first_chunk()) else {
            return None;
        };
        let BatchHeader { producer_id, producer_epoch, max_timestamp: decided_at_ms, .. } = *header;
        Some(Self {
            producer_id,
            producer_epoch,
            commit: kind == 1,
            coordinator_epoch: i32::from_be_bytes(*epoch),
            decided_at_ms,
        })
    }
}
