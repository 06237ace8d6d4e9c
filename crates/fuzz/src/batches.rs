//! A batch that the broker admits must be one that every later reader can read.

use bytes::{Bytes, BytesMut};
use fastrand::Rng;
use ottla_protocol::records::{self, BatchBuilder, BatchHeader, Codec, HEADER_BYTES, Marker, RecordReader, Rules};

use crate::mutate::{among, mutate};

const MAX_INFLATED_BYTES: usize = 1 << 20;

pub fn builder(random: &mut Rng) -> BatchBuilder {
    let mut builder = BatchBuilder::default();
    for _ in 0..random.usize(1..5) {
        let [key, value, header] =
            [8, 400, 8].map(|max| (random.u8(..8) > 0).then(|| vec![random.u8(..); random.usize(..max)]));
        let headers = vec![("name".to_owned(), header.map(Bytes::from)); random.usize(..3)];
        builder.push(random.i64(0..2000), key.as_deref(), value.as_deref(), &headers);
    }
    builder
}

/// Mostly with a right length and checksum, since nothing else is looked at otherwise.
pub fn damaged(random: &mut Rng) -> BytesMut {
    let (codec, plain) = (*among(random, &Codec::ALL), builder(random).finish(Codec::None));
    let header = BatchHeader::parse(&plain).expect("it was just made");
    let mut records = plain[HEADER_BYTES..].to_vec();
    if random.bool() {
        mutate(random, &mut records);
        return BatchBuilder::from_encoded(header, &records).finish(codec);
    }
    let mut batch = BatchBuilder::from_encoded(header, &records).finish(codec).to_vec();
    mutate(random, &mut batch);
    if let Ok(mut header) = BatchHeader::parse(&batch)
        && random.u8(..10) > 0
    {
        header.size = batch.len();
        header.seal(&mut batch);
    }
    batch[..].into()
}

fn read(batch: &[u8]) -> Result<Vec<i64>, records::BatchError> {
    let header = BatchHeader::parse(batch)?;
    _ = Marker::from_batch(&header, batch);
    let plain = records::inflate(&header, batch, MAX_INFLATED_BYTES)?;
    RecordReader::new(&header, &plain)
        .map(|record| record.inspect(|record| record.headers.for_each(drop)).map(|record| record.offset))
        .collect()
}

pub fn case(random: &mut Rng) {
    let mut batch = damaged(random);
    for (_, unchecked) in records::batches(&batch).flatten() {
        _ = read(unchecked);
    }
    let rules = Rules {
        max_bytes: 1 << 20,
        max_inflated_bytes: MAX_INFLATED_BYTES,
        codec: (random.u8(..4) == 0).then(|| *among(random, &Codec::ALL)),
        log_append_time: random.bool().then_some(5),
        allowed_timestamps: i64::MIN..=i64::MAX,
        keys_required: false,
    };
    if let Ok(header) = records::admit(&mut batch, &rules) {
        records::set_offset_and_epoch(&mut batch, 0, 0);
        assert_eq!(records::check_crc(&batch), Ok(()));
        assert_eq!(read(&batch), Ok((0..header.record_count.into()).collect()));
    }
}
