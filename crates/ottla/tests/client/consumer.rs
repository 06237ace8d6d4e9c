use std::time::Duration;

use futures_util::{FutureExt, StreamExt, TryStreamExt};
use ottla_client::{Config, Consumer, Error, Json, Position, Producer, Record, TopicPartition};
use tokio::time::timeout;

use crate::{Fixtures, Node, places};

fn first() -> TopicPartition {
    TopicPartition::new("t", 0)
}

#[tokio::test]
async fn a_record_that_does_not_deserialize_is_reported_and_the_stream_goes_on() {
    let node = Node::start();
    let producer = Producer::connect(&node.config()).await.unwrap();
    for (key, value) in [(1_i64, Some("[1]")), (2, Some("broken")), (3, None), (4, None)] {
        producer.send(Record::new("t", value).key(key)).await.unwrap();
    }
    producer.close().await.unwrap();
    let mut consumer = node.consumer(&[]).await;
    consumer.assign(&[first()]).unwrap();
    let records: Vec<_> = consumer.stream().take(3).try_collect().await.unwrap();

    assert_eq!((records[0].key_as(), records[0].value_as()), (Ok(1_i64), Ok(Json(vec![1]))));
    let broken = records[1].value_as::<Json<Vec<i32>>>();
    assert!(matches!(broken, Err(Error::Unreadable { offset: 1, bytes: Some(bytes), .. }) if bytes == "broken"));
    assert_eq!((records[2].value_as(), records[2].key_as::<i32>().is_err()), (Ok(None::<String>), true));
    assert_eq!(consumer.position(&first()), Some(3));
}

#[tokio::test]
async fn seeks_of_each_kind_and_a_limit_on_each_poll() {
    let node = Node::start();
    node.fill("t", 1, 10).await;
    let mut consumer = node.consumer(&[("max.poll.records", "2")]).await;
    consumer.assign(&[first()]).unwrap();
    for (position, offset) in [(Position::Offset(7), 7), (Position::Beginning, 0), (Position::Time(350), 4)] {
        consumer.seek(&first(), position).unwrap();
        assert_eq!(places(&consumer.poll().await.unwrap()), [(0, offset), (0, offset + 1)]);
    }
    for position in [Position::End, Position::Time(5000)] {
        consumer.seek(&first(), position).unwrap();
        while consumer.position(&first()).is_none() {
            consumer.next_event(1).await.unwrap();
        }
        assert_eq!(consumer.position(&first()), Some(10));
    }
    assert!(consumer.seek(&TopicPartition::new("t", 1), Position::End).is_err());
}

#[tokio::test]
async fn each_kind_of_auto_offset_reset() {
    let node = Node::start();
    node.fill("t", 1, 3).await;
    for (reset, expected) in [("earliest", 0), ("latest", 3)] {
        let mut consumer = node.consumer(&[("auto.offset.reset", reset)]).await;
        consumer.assign(&[first()]).unwrap();
        consumer.seek(&first(), Position::Offset(50)).unwrap();
        while consumer.position(&first()).is_none_or(|position| position == 50) {
            consumer.next_event(1).await.unwrap();
        }
        assert_eq!(consumer.position(&first()), Some(expected));
    }
    let mut strict = node.consumer(&[("auto.offset.reset", "none"), ("group.id", "g")]).await;
    strict.assign(&[first()]).unwrap();
    assert_eq!(strict.poll().await.unwrap_err(), Error::NoPosition { partition: first() });
    strict.seek(&first(), Position::Offset(50)).unwrap();
    assert_eq!(strict.poll().await.unwrap_err(), Error::OutOfRange { partition: first(), position: 50 });
    strict.seek(&first(), Position::Offset(2)).unwrap();
    assert_eq!(places(&strict.poll().await.unwrap()), [(0, 2)]);
}

#[tokio::test]
async fn a_paused_partition_gives_nothing_and_loses_nothing() {
    let node = Node::start();
    node.create("t", 2, &[]).await;
    node.fill("t", 2, 2).await;
    let mut consumer = node.consumer(&[("max.poll.records", "1")]).await;
    consumer.assign(&consumer.client().partitions("t").await.unwrap()).unwrap();
    // Its second record has been fetched by now.
    let paused = consumer.poll().await.unwrap().remove(0).partition;
    consumer.pause(&paused).unwrap();
    let others: Vec<_> = consumer.stream().take(2).try_collect().await.unwrap();
    assert_eq!(places(&others), [(1 - paused.partition, 0), (1 - paused.partition, 1)]);
    consumer.resume(&paused).unwrap();
    assert_eq!(places(&consumer.poll().await.unwrap()), [(paused.partition, 1)]);
}

#[tokio::test]
async fn polls_and_streams_that_are_cancelled_at_every_wait_lose_nothing() {
    let node = Node::start();
    node.fill("t", 1, 3000).await;
    let (mut member, mut seen) = (node.member("t", &[("max.partition.fetch.bytes", "1")]).await, Vec::new());
    while seen.len() < 3000 {
        seen.extend(timeout(Duration::ZERO, member.poll()).await.map_or(Vec::new(), Result::unwrap));
        seen.extend(member.stream().next().now_or_never().flatten().map(Result::unwrap));
    }
    assert_eq!(places(&seen), (0..3000).map(|offset| (0, offset)).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_fetch_waits_for_its_least_bytes_and_keeps_to_its_most() {
    let node = Node::start();
    node.fill("t", 1, 1).await;
    let mut patient = node.consumer(&[("fetch.min.bytes", "2000"), ("fetch.max.wait.ms", "600000")]).await;
    patient.assign(&[first()]).unwrap();
    assert!(timeout(Duration::from_millis(300), patient.poll()).await.is_err());
    node.fill("t", 1, 200).await;
    assert_eq!(patient.poll().await.unwrap().len(), 201);

    let mut modest = node.consumer(&[("max.partition.fetch.bytes", "100")]).await;
    modest.assign(&[first()]).unwrap();
    assert_eq!(modest.poll().await.unwrap().len(), 1);
}

#[tokio::test]
async fn another_thread_wakes_a_poll_which_can_then_go_on() {
    let node = Node::start();
    let mut consumer = node.consumer(&[]).await;
    consumer.subscribe(&["t"]).unwrap();
    let handle = consumer.wakeup_handle();
    std::thread::spawn(move || handle.wakeup());
    assert_eq!(consumer.poll().await.unwrap_err(), Error::Wakeup);
    node.fill("t", 1, 1).await;
    assert_eq!(places(&consumer.poll().await.unwrap()), [(0, 0)]);
}

#[tokio::test]
async fn a_wrong_setting_gets_the_right_one() {
    let refusal = async |settings: &[(&str, &str)]| {
        let config = settings.iter().fold(Config::new(), |all, (name, value)| all.set(name, value));
        Consumer::connect(&config).await.err().unwrap().to_string()
    };
    for (typed, meant) in [
        ("max.fetch.wait.ms", "fetch.max.wait.ms"),
        ("fetch.wait.max.ms", "fetch.max.wait.ms"),
        ("auto.commit.interval", "auto.commit.interval.ms"),
        ("metadata.broker.list", "bootstrap.servers"),
    ] {
        assert!(refusal(&[(typed, "1")]).await.ends_with(&format!("did you mean {meant}?")), "{typed}");
    }
    assert!(
        refusal(&[("group.protocol", "consumer"), ("session.timeout.ms", "9")]).await.contains("the broker decides")
    );
    assert!(refusal(&[("enable.auto.commit", "true")]).await.contains("group.id"));
}
