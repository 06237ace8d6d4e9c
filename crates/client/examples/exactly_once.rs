//! Copies `poems` to `shouts` in capitals, each line once however often it is killed:
//! `cargo run --example exactly_once [BOOTSTRAP]`

use ottla_client::{Config, GroupConsumer, Isolation, Offsets, Producer, Record, Start};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ottla_client::Result<()> {
    let servers = std::env::args().nth(1).unwrap_or("localhost:9092".into());
    let producer =
        Producer::connect(&Config::new().set("bootstrap.servers", servers).set("transactional.id", "shouter")).await?;
    let mut consumer =
        GroupConsumer::join(producer.client(), "shouters", &["poems"], Start::Beginning, Isolation::ReadCommitted);
    // Any error ends the program. Its next run aborts what was open, and goes on from the last commit.
    loop {
        let (records, mut offsets) = (consumer.poll().await?, Offsets::new());
        producer.begin_transaction()?;
        for record in records {
            producer
                .send(Record::new("shouts", record.value.map(|line| line.to_ascii_uppercase())).key(record.key))
                .await?;
            offsets.insert(record.partition, record.offset + 1);
        }
        producer.send_offsets_to_transaction(&offsets, &consumer.member()).await?;
        producer.commit_transaction().await?;
    }
}
