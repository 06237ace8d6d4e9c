//! The transaction coordinator, as a machine on `__transaction_state`.

use std::sync::Arc;
use std::time::Duration;

use ottla_metadata::TRANSACTIONS_TOPIC;
use ottla_protocol::ErrorCode;
use ottla_protocol::records::{BatchHeader, Marker, Record};
use ottla_server::clock;
use ottla_transactions::{Decision, Ending, Loader, Obstacle, Settings, Transactions, Turn};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Machine, PATIENCE, Shard, batch_of, committed, markers};
use crate::Broker;
use crate::partition::Appended;

const RETRY_DELAY: Duration = Duration::from_millis(20);

pub struct TransactionMachine {
    transactions: Transactions,
    /// Left by the last coordinator, and taken up at the first turn.
    inherited: Vec<Ending>,
    /// Tells requests that wait for markers that some transaction is complete.
    completions: watch::Sender<()>,
}

impl Machine for TransactionMachine {
    const TOPIC: &'static str = TRANSACTIONS_TOPIC;
    type Loader = Loader;

    fn replay(loader: &mut Loader, _: &BatchHeader, record: &Record) -> Result<(), String> {
        loader.replay(record.key.unwrap_or_default(), record.value)
    }

    fn loaded(loader: Loader, broker: &Broker) -> Self {
        let (transactions, inherited) = loader.finish(Settings::resolve(broker.node.config.layers()));
        Self { transactions, inherited, completions: watch::Sender::new(()) }
    }

    fn tick(shard: &Arc<Shard<Self>>, broker: &Arc<Broker>) {
        drop(shard.turn(broker, None, |machine, turn| {
            let inherited = turn.endings.len();
            machine.transactions.tick(turn);
            for ending in &turn.endings[inherited..] {
                tracing::info!(
                    "the transaction of {:?} timed out; it is aborted and its producer fenced",
                    ending.transactional_id
                );
            }
        }));
    }
}

impl Shard<TransactionMachine> {
    fn turn<T>(
        self: &Arc<Self>,
        broker: &Arc<Broker>,
        spare_id: Option<i64>,
        work: impl FnOnce(&mut TransactionMachine, &mut Turn) -> T,
    ) -> Result<(T, Appended), ErrorCode> {
        let ((result, endings), appended) = self.step(|machine| {
            let mut turn = Turn {
                unix_ms: clock::unix_ms(),
                spare_id,
                endings: std::mem::take(&mut machine.inherited),
                records: Vec::new(),
            };
            let result = work(machine, &mut turn);
            ((result, turn.endings), batch_of(BatchHeader::default(), &turn.records))
        })?;
        endings
            .into_iter()
            .for_each(|ending| drop(broker.node.data.spawn(self.clone().finish(broker.clone(), ending))));
        Ok((result, appended))
    }

    pub async fn look<T>(
        self: &Arc<Self>,
        broker: &Arc<Broker>,
        look: impl FnOnce(&Transactions) -> T,
    ) -> Result<T, ErrorCode> {
        committed(self.turn(broker, None, |machine, _| look(&machine.transactions))).await
    }

    /// Waits here for the last transaction's markers, so that the client has no need to back off and ask again.
    pub async fn ask<T>(
        self: &Arc<Self>,
        broker: &Arc<Broker>,
        work: impl Fn(&mut Transactions, &mut Turn) -> Result<T, Obstacle>,
    ) -> Result<T, ErrorCode> {
        let (deadline, mut spare_id) = (Instant::now() + PATIENCE, None);
        loop {
            let ((result, mut completions), appended) = self.turn(broker, spare_id, |machine, turn| {
                let result = work(&mut machine.transactions, turn);
                if matches!(result, Err(Obstacle::Refused(_))) {
                    turn.prove_leadership();
                }
                (result, machine.completions.subscribe())
            })?;
            match result {
                Ok(value) => return committed(Ok((value, appended))).await,
                Err(Obstacle::Refused(code)) => return committed(Ok(((), appended))).await.and(Err(code)),
                Err(Obstacle::NeedsId) => spare_id = Some(broker.producer_ids.next(&broker.node.link).await?),
                Err(Obstacle::Ending) => drop(
                    timeout_at(deadline, completions.changed())
                        .await
                        .map_err(|_| ErrorCode::CONCURRENT_TRANSACTIONS)?,
                ),
            }
        }
    }

    /// Writes the markers once the decision is committed, for as long as this is the coordinator.
    async fn finish(self: Arc<Self>, broker: Arc<Broker>, ending: Ending) {
        let Decision { commit, identity, decided_at_ms } = ending.decision;
        let marker = Marker {
            producer_id: identity.producer_id,
            producer_epoch: identity.epoch,
            commit,
            coordinator_epoch: self.epoch,
            decided_at_ms,
        };
        loop {
            match committed(self.step(|_| ((), None))).await {
                Ok(()) => break,
                Err(ErrorCode::NOT_COORDINATOR) => return,
                Err(_) => sleep(RETRY_DELAY).await,
            }
        }
        let mut unwritten = markers::write_everywhere(&broker, marker, ending.partitions.clone()).await;
        while !unwritten.is_empty() && self.partition.leading_epoch() == Some(self.epoch) {
            sleep(RETRY_DELAY).await;
            unwritten = markers::write_everywhere(&broker, marker, unwritten).await;
        }
        if unwritten.is_empty() {
            self.complete(&broker, &ending);
        }
    }

    fn complete(self: &Arc<Self>, broker: &Arc<Broker>, ending: &Ending) {
        drop(self.turn(broker, None, |machine, turn| {
            machine.transactions.complete(turn, ending);
            machine.completions.send_replace(());
        }));
    }
}
