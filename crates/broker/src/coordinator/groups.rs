//! The group coordinator, as a machine on `__consumer_offsets`.

use std::collections::HashMap;
use std::sync::Arc;

use ottla_groups::{Answer, Groups, Loader, Ticket, Turn};
use ottla_metadata::OFFSETS_TOPIC;
use ottla_protocol::ErrorCode;
use ottla_protocol::records::{BatchHeader, Record};
use ottla_server::clock;
use tokio::sync::oneshot;

use super::{Machine, Shard, batch_of, committed};
use crate::Broker;
use crate::partition::Appended;

pub struct GroupMachine {
    groups: Groups,
    /// JoinGroup and SyncGroup requests that wait for the other members.
    held: HashMap<Ticket, oneshot::Sender<Answer>>,
    last_ticket: Ticket,
}

impl Machine for GroupMachine {
    const TOPIC: &'static str = OFFSETS_TOPIC;
    type Loader = Loader;

    fn replay(loader: &mut Loader, _: &BatchHeader, record: &Record) -> Result<(), String> {
        loader
            .replay(record.key.unwrap_or_default(), record.value)
            .map_err(|error| format!("at offset {}, {error}", record.offset))
    }

    fn loaded(loader: Loader, broker: &Broker) -> Self {
        let view = broker.view.load();
        let groups =
            loader.finish(&Turn::new(clock::uptime_ms(), clock::unix_ms(), &view.image, &broker.group_settings));
        Self { groups, held: HashMap::new(), last_ticket: 0 }
    }

    fn tick(shard: &Arc<Shard<Self>>, broker: &Arc<Broker>) {
        drop(shard.turn(broker, |machine, turn| machine.groups.tick(turn)));
    }
}

impl Shard<GroupMachine> {
    fn turn<T>(
        &self,
        broker: &Broker,
        work: impl FnOnce(&mut GroupMachine, &mut Turn) -> T,
    ) -> Result<(T, Appended), ErrorCode> {
        self.step(|machine| {
            // Inside the lock, so that neither the time nor the metadata goes back between turns.
            let view = broker.view.load();
            let mut turn = Turn::new(clock::uptime_ms(), clock::unix_ms(), &view.image, &broker.group_settings);
            let result = work(machine, &mut turn);
            for (ticket, answer) in turn.answers {
                if let Some(reply) = machine.held.remove(&ticket) {
                    drop(reply.send(answer));
                }
            }
            (result, batch_of(BatchHeader::default(), &turn.records))
        })
    }

    pub async fn ask<T>(
        &self,
        broker: &Broker,
        work: impl FnOnce(&mut Groups, &mut Turn) -> T,
    ) -> Result<T, ErrorCode> {
        committed(self.turn(broker, |machine, turn| work(&mut machine.groups, turn))).await
    }

    /// For a request whose answer may come in a later turn.
    pub async fn hold(
        &self,
        broker: &Broker,
        work: impl FnOnce(&mut Groups, &mut Turn, Ticket),
    ) -> Result<Answer, ErrorCode> {
        let (reply, answer) = oneshot::channel();
        self.turn(broker, |machine, turn| {
            machine.last_ticket += 1;
            machine.held.insert(machine.last_ticket, reply);
            work(&mut machine.groups, turn, machine.last_ticket);
        })?;
        let answer = answer.await.map_err(|_| ErrorCode::NOT_COORDINATOR)?;
        // That turn has appended its records by the time this one has the lock.
        self.ask(broker, |_, _| answer).await
    }
}
