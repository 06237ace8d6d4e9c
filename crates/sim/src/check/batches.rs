//! The checker's own reader of Kafka's uncompressed record batches.

use bytes::Buf;

use super::Record;

const HEADER_BYTES: usize = 61;

pub struct Batch {
    pub base_offset: i64,
    pub end_offset: i64,
    pub leader_epoch: i32,
    pub producer_id: i64,
    pub is_transactional: bool,
    pub is_control: bool,
    /// With their offsets. A marker's key is 0 for an abort and 1 for a commit.
    pub records: Vec<(i64, Record)>,
}

/// Takes batches off the front until one is cut or damaged.
pub fn take(bytes: &mut &[u8]) -> Vec<Batch> {
    std::iter::from_fn(|| take_one(bytes)).collect()
}

fn take_one(bytes: &mut &[u8]) -> Option<Batch> {
    let size = bytes.get(8..HEADER_BYTES)?.get_u32() as usize + 12;
    let mut batch = bytes.get(..size).filter(|batch| batch.len() >= HEADER_BYTES)?;
    let (base_offset, _, leader_epoch, magic) = (batch.get_i64(), batch.get_i32(), batch.get_i32(), batch.get_u8());
    if magic != 2 || batch.get_u32() != crc_fast::crc32_iscsi(batch) {
        return None;
    }
    let (attributes, last_delta, _times, producer_id) =
        (batch.get_u16(), batch.get_i32(), batch.get_u128(), batch.get_i64());
    let (_epoch_and_sequence, count) = (batch.get_uint(6), batch.get_u32());
    let records = (0..count).map(|_| {
        let mut record = field(&mut batch)?;
        let (_attributes, _time, delta) = (record.get_u8(), varint(&mut record), varint(&mut record));
        let key = field(&mut record)?.try_get_u32().ok()?;
        let value = field(&mut record).and_then(|mut value| value.try_get_u64().ok());
        Some((base_offset.wrapping_add(delta), Record { key, value }))
    });
    let records = records.collect::<Option<_>>()?;
    bytes.advance(size);
    let (is_transactional, is_control) = (attributes & 0x10 != 0, attributes & 0x20 != 0);
    let end_offset = base_offset.wrapping_add(i64::from(last_delta) + 1);
    Some(Batch { base_offset, end_offset, leader_epoch, producer_id, is_transactional, is_control, records })
}

fn varint(bytes: &mut &[u8]) -> i64 {
    let mut zigzag = 0;
    for shift in (0..).step_by(7) {
        let byte = bytes.get_u8();
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}

fn field<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(varint(bytes)).ok()?;
    bytes.split_off(..length)
}
