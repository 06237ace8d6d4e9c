//! Where the records come from: given partitions, or a group's share.

use std::time::Duration;

use ottla_cli::Failure;
use ottla_client::admin::OffsetAt;
use ottla_client::{Admin, Client, ConsumedRecord, Consumer, GroupConsumer, Offsets, Start, TopicPartition};

use crate::args::{Args, Settings};

const OFFSETS_PATIENCE: Duration = Duration::from_secs(10);

pub enum Source {
    /// With the ends that are still to be reached, if it stops at them.
    Alone(Consumer, Option<Offsets>),
    InGroup(GroupConsumer),
}

impl Source {
    pub async fn open(client: &Client, args: &Args, settings: &Settings) -> Result<Self, Failure> {
        let mut partitions = match client.partitions(&args.topic).await {
            Ok(partitions) => partitions,
            Err(error) => return Err(ottla_cli::explain_topic(client, &args.topic, error).await),
        };
        if let Some(group) = &settings.group {
            return Ok(Self::InGroup(GroupConsumer::join(
                client,
                group,
                &[&args.topic],
                settings.start,
                settings.isolation,
            )));
        }
        if let Some(index) = args.partition {
            let missing = || {
                Failure::new(format!("{} has the partitions 0 to {}, not {index}", args.topic, partitions.len() - 1))
            };
            partitions = vec![partitions.get(index).cloned().ok_or_else(missing)?];
        }
        let listed = async |at, is_needed: bool| {
            let offsets =
                Admin::new(client).offsets(if is_needed { &partitions } else { &[] }, at, OFFSETS_PATIENCE).await;
            offsets.into_iter().map(|(key, offset)| Ok((key, offset?))).collect::<Result<Offsets, Failure>>()
        };
        let is_placed = args.last.is_some() || args.from_time.is_some();
        // The ends first, so that a record which comes between the two questions is not skipped.
        let ends = listed(settings.isolation.end(), is_placed || args.until_end).await?;
        let timed = listed(OffsetAt::Time(args.from_time.unwrap_or(0)), args.from_time.is_some()).await?;
        let starts = listed(OffsetAt::Earliest, args.last.is_some()).await?;
        let start = |key: &TopicPartition| match (args.last, timed.get(key)) {
            (Some(count), _) => Start::Offset(starts[key].max(ends[key] - i64::from(count))),
            (_, Some(offset)) => Start::Offset(if *offset < 0 { ends[key] } else { *offset }),
            _ => settings.start,
        };
        // An offset that was typed and is out of range is an error. Any other goes on with what is left.
        let reset = if matches!(settings.start, Start::Offset(_)) { settings.start } else { Start::Beginning };
        let mut consumer = Consumer::new(client, reset, settings.isolation);
        partitions.iter().for_each(|key| consumer.assign(key.clone(), start(key)));
        Ok(Self::Alone(consumer, args.until_end.then_some(ends)))
    }

    /// No records means that the ends have been reached. Safe to cancel.
    pub async fn poll(&mut self) -> ottla_client::Result<Vec<ConsumedRecord>> {
        let (consumer, ends) = match self {
            Self::InGroup(member) => return member.poll().await,
            Self::Alone(consumer, None) => return consumer.poll().await,
            Self::Alone(consumer, Some(ends)) => (consumer, ends),
        };
        loop {
            let reached: Vec<_> = ends
                .extract_if(.., |key, end| consumer.position(key).is_some_and(|position| position >= *end))
                .collect();
            reached.iter().for_each(|(key, _)| consumer.unassign(key));
            if ends.is_empty() {
                return Ok(Vec::new());
            }
            let mut records = consumer.advance().await?;
            records.retain(|record| ends.get(&record.partition).is_some_and(|end| record.offset < *end));
            if !records.is_empty() {
                return Ok(records);
            }
        }
    }

    pub fn check_complete(&self) -> Result<(), Failure> {
        let stalled = match self {
            Self::Alone(consumer, _) => consumer.stalled().next(),
            Self::InGroup(member) => member.stalled().next(),
        };
        stalled.map_or(Ok(()), |(partition, error)| {
            Err(Failure::new(format!("the output may be incomplete, because {partition} cannot be read: {error}")))
        })
    }
}
