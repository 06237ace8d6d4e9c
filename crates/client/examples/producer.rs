//! Writes a few positions, each driver's in order: `cargo run --example producer [BOOTSTRAP]`

use ottla_client::{Config, Json, Producer, Record};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ottla_client::Result<()> {
    let servers = std::env::args().nth(1).unwrap_or("localhost:9092".into());
    let producer =
        Producer::connect(&Config::new().set("bootstrap.servers", servers).set("compression.type", "lz4")).await?;
    let mut deliveries = Vec::new();
    for (driver, position) in [(7_i64, [48.85, 2.35]), (9, [51.51, -0.13]), (7, [48.86, 2.34])] {
        deliveries
            .push(producer.send(Record::new("positions", Json(position)).key(driver).header("source", "gps")).await?);
    }
    for delivery in deliveries {
        let stored = delivery.await?;
        println!("partition {}, offset {}", stored.partition, stored.offset);
    }
    producer.close().await
}
