use ottla_protocol::messages::*;

use super::Admin;
use super::topics::only;
use crate::client::{Lane, REQUEST_TIMEOUT, retry};
use crate::coordinator::Coordinator;
use crate::{Error, Result, TopicPartition};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct TransactionListing {
    pub id: String,
    pub producer_id: i64,
    /// `Empty`, `Ongoing`, `PrepareCommit`, `PrepareAbort`, `CompleteCommit` or `CompleteAbort`.
    pub state: String,
}

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TransactionInfo {
    pub listing: TransactionListing,
    pub producer_epoch: i16,
    pub timeout_ms: i32,
    /// Of the present or last transaction, in milliseconds since 1970.
    pub started_at_ms: Option<i64>,
    pub partitions: Vec<TopicPartition>,
}

/// A transaction as one of its partitions sees it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct OpenTransaction {
    pub partition: TopicPartition,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub coordinator_epoch: i32,
    pub start_offset: i64,
}

impl Admin {
    /// All transactional ids, in order.
    pub async fn transactions(&self) -> Result<Vec<TransactionListing>> {
        let read = |response: ListTransactionsResponse| {
            Error::check(response.error_code, None, "listing transactions")?;
            let listing = |each: ListedTransaction| TransactionListing {
                id: each.transactional_id,
                producer_id: each.producer_id,
                state: each.transaction_state,
            };
            Ok(response.transaction_states.into_iter().map(listing).collect())
        };
        self.gather(&ListTransactionsRequest::default(), read).await
    }

    pub async fn transaction(&self, id: &str) -> Result<TransactionInfo> {
        let read = |response: DescribeTransactionsResponse| {
            let found = only(response.transaction_states, id)?;
            let message = (!found.error_code.is_retriable()).then(|| format!("there is no transactional id {id:?}"));
            Error::check(found.error_code, message, id)?;
            let partitions = found
                .topics
                .iter()
                .flat_map(|topic| topic.partitions.iter().map(|index| TopicPartition::new(&topic.topic, *index)));
            Ok(TransactionInfo {
                partitions: partitions.collect(),
                listing: TransactionListing {
                    id: found.transactional_id,
                    producer_id: found.producer_id,
                    state: found.transaction_state,
                },
                producer_epoch: found.producer_epoch,
                timeout_ms: found.transaction_timeout_ms,
                started_at_ms: Some(found.transaction_start_time_ms).filter(|time| *time >= 0),
            })
        };
        Coordinator::of_transaction(&self.client, id)
            .ask(&DescribeTransactionsRequest { transactional_ids: vec![id.into()] }, read)
            .await
    }

    /// Aborts the id's open transaction in all its partitions, and fences its producer.
    pub async fn fence(&self, transaction: &TransactionInfo) -> Result<()> {
        let id = &transaction.listing.id;
        let request = InitProducerIdRequest {
            transactional_id: Some(id.clone()),
            transaction_timeout_ms: transaction.timeout_ms,
            ..Default::default()
        };
        Coordinator::of_transaction(&self.client, id)
            .ask(&request, |response| Error::check(response.error_code, None, id))
            .await
    }

    /// The oldest first.
    pub async fn open_transactions(&self, partition: &TopicPartition) -> Result<Vec<OpenTransaction>> {
        let read = |response: DescribeProducersResponse| {
            let found = only(only(response.topics, &partition.topic)?.partitions, &partition.topic)?;
            Error::check(found.error_code, found.error_message, partition).map(|()| found.active_producers)
        };
        let producers =
            self.ask_leader_of(partition, &DescribeProducersRequest { topics: indexes(partition) }, read).await?;
        let open = producers.into_iter().filter(|producer| producer.current_txn_start_offset >= 0).map(|producer| {
            OpenTransaction {
                partition: partition.clone(),
                producer_id: producer.producer_id,
                producer_epoch: producer.producer_epoch as i16,
                coordinator_epoch: producer.coordinator_epoch,
                start_offset: producer.current_txn_start_offset,
            }
        });
        let mut open: Vec<_> = open.collect();
        open.sort_by_key(|transaction| transaction.start_offset);
        Ok(open)
    }

    /// Aborts it in this partition alone. Only for one that its coordinator no longer knows.
    pub async fn abort_hanging(&self, open: &OpenTransaction) -> Result<()> {
        let OpenTransaction { ref partition, producer_id, producer_epoch, coordinator_epoch, .. } = *open;
        let marker = WantedMarker {
            producer_id,
            producer_epoch,
            coordinator_epoch,
            topics: indexes(partition),
            ..Default::default()
        };
        let read = |response: WriteTxnMarkersResponse| {
            let outcome = only(
                only(only(response.markers, &partition.topic)?.topics, &partition.topic)?.partitions,
                &partition.topic,
            )?;
            Error::check(outcome.error_code, None, partition)
        };
        self.ask_leader_of(partition, &WriteTxnMarkersRequest { markers: vec![marker] }, read).await
    }

    async fn ask_leader_of<R: ottla_protocol::Request, T>(
        &self,
        partition: &TopicPartition,
        request: &R,
        read: impl Fn(R::Response) -> Result<T>,
    ) -> Result<T> {
        let attempt = || async {
            self.client.refresh([partition]).await;
            let leader = self.client.routes().leader(partition)?;
            read(self.client.ask_leader(leader, Lane::Admin, partition, request, REQUEST_TIMEOUT).await?)
        };
        retry(REQUEST_TIMEOUT, attempt).await
    }
}

fn indexes(partition: &TopicPartition) -> Vec<TopicIndexes> {
    vec![TopicIndexes { name: partition.topic.to_string(), partition_indexes: vec![partition.partition] }]
}
