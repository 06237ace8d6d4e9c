//! From a place such as "the end" or "what the group committed" to an offset.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Position;
use super::settings::Settings;
use crate::admin::OffsetAt;
use crate::coordinator::{Coordinator, Mark};
use crate::{Admin, Error, Result, TopicPartition};

/// A partition with no leader holds up the others of its round for this long.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Sought {
    /// The group's offset if there is one, and otherwise this.
    Committed(Option<Position>),
    Position(Position),
}

pub async fn locate(
    admin: &Admin,
    coordinator: Option<&Coordinator>,
    settings: &Settings,
    wanted: Vec<(TopicPartition, Sought)>,
) -> Vec<(TopicPartition, Result<Mark>)> {
    // By name, so that another member's open transaction holds nothing up.
    let asked = wanted.iter().filter(|(_, at)| matches!(at, Sought::Committed(_)));
    let asked: Vec<_> = asked.map(|(partition, _)| partition.clone()).collect();
    let committed = match coordinator.filter(|_| !asked.is_empty()) {
        Some(coordinator) => coordinator.committed(Some(asked), true).await,
        None => Ok(BTreeMap::new()),
    };
    let (mut found, mut open) = (Vec::new(), BTreeMap::<Position, Vec<TopicPartition>>::new());
    for (partition, sought) in wanted {
        match (sought, committed.as_ref().map(|marks| marks.get(&partition))) {
            (Sought::Committed(_), Err(error)) => found.push((partition, Err(error.clone()))),
            (Sought::Committed(_), Ok(Some(mark))) => found.push((partition, Ok(*mark))),
            (Sought::Committed(None), _) => found.push((partition.clone(), Err(Error::NoPosition { partition }))),
            (Sought::Committed(Some(position)) | Sought::Position(position), _) => {
                open.entry(position).or_default().push(partition);
            }
        }
    }
    for (position, partitions) in open {
        let list = |at| admin.offsets(&partitions, at, PATIENCE);
        let offsets = match position {
            Position::Offset(offset) => partitions.iter().map(|key| (key.clone(), Ok(offset))).collect(),
            Position::Beginning => list(OffsetAt::Earliest).await,
            Position::End => list(settings.fetch.end()).await,
            Position::Time(time) => {
                // The ends first, so that a record which comes between the two questions is not skipped.
                let mut offsets = list(settings.fetch.end()).await;
                offsets.extend(list(OffsetAt::Time(time)).await.into_iter().filter(|(_, found)| *found != Ok(-1)));
                offsets
            }
        };
        found.extend(offsets.into_iter().map(|(partition, offset)| (partition, offset.map(Mark::at))));
    }
    found
}
