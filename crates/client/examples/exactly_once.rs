//! Copies `poems` to `shouts` in capitals, each line once however often it is killed:
//! `cargo run --example exactly_once [BOOTSTRAP]`

use ottla_client::{Config, Consumer, Producer, Record};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ottla_client::Result<()> {
    let cluster = Config::new().set("bootstrap.servers", std::env::args().nth(1).unwrap_or("localhost:9092".into()));
    let producer = Producer::connect(&cluster.clone().set("transactional.id", "shouter")).await?;
    let reading = cluster
        .set("group.id", "shouters")
        // The next run takes this one's place at once, rather than when its session ends.
        .set("group.instance.id", "shouter")
        .set("enable.auto.commit", false)
        .set("isolation.level", "read_committed")
        .set("auto.offset.reset", "earliest");
    let mut consumer = Consumer::connect(&reading).await?;
    consumer.subscribe(&["poems"])?;
    // Any error ends the program. Its next run aborts what was open, and goes on from the last commit.
    loop {
        let records = consumer.poll().await?;
        producer.begin_transaction()?;
        for record in records {
            let shout = record.value.map(|line| line.to_ascii_uppercase());
            producer.send(Record::new("shouts", shout).key(record.key)).await?;
        }
        producer.send_offsets_to_transaction(&consumer.positions(), &consumer.member()?).await?;
        producer.commit_transaction().await?;
    }
}
