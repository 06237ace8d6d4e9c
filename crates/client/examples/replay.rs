//! Prints the last hour of `positions` and then follows it, with no group: `cargo run --example replay [BOOTSTRAP]`

use std::time::{SystemTime, UNIX_EPOCH};

use futures_util::TryStreamExt;
use ottla_client::{Config, Consumer, Position};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ottla_client::Result<()> {
    let servers = std::env::args().nth(1).unwrap_or("localhost:9092".into());
    let mut consumer = Consumer::connect(&Config::new().set("bootstrap.servers", servers)).await?;
    let an_hour_ago = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64 - 3_600_000;
    let partitions = consumer.client().partitions("positions").await?;
    consumer.assign(&partitions)?;
    for partition in &partitions {
        consumer.seek(partition, Position::Time(an_hour_ago))?;
    }
    let mut records = consumer.stream();
    while let Some(record) = records.try_next().await? {
        println!("{} at offset {}: {}", record.partition, record.offset, record.value_as::<String>()?);
    }
    Ok(())
}
