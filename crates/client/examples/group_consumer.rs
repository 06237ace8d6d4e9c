//! Prints positions at least once each, sharing the topic with other runs, until Enter is pressed:
//! `cargo run --example group_consumer [BOOTSTRAP]`

use ottla_client::{Config, Consumer, Error, Json};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ottla_client::Result<()> {
    let config = Config::new()
        .set("bootstrap.servers", std::env::args().nth(1).unwrap_or("localhost:9092".into()))
        .set("group.id", "dispatch")
        .set("auto.offset.reset", "earliest");
    let mut consumer = Consumer::connect(&config).await?;
    consumer.on_rebalance(|_, rebalance| eprintln!("{rebalance:?}"));
    consumer.subscribe(&["positions"])?;

    let handle = consumer.wakeup_handle();
    std::thread::spawn(move || std::io::stdin().read_line(&mut String::new()).map(|_| handle.wakeup()));
    loop {
        let records = match consumer.poll().await {
            Err(Error::Wakeup) => return consumer.close().await,
            polled => polled?,
        };
        for record in records {
            match (record.key_as::<i64>(), record.value_as::<Json<[f64; 2]>>()) {
                (Ok(driver), Ok(Json(position))) => println!("driver {driver} is at {position:?}"),
                (Err(error), _) | (_, Err(error)) => eprintln!("skipped: {error}"),
            }
        }
    }
}
