//! The consumer's side of a rebalance: taking partitions up and letting them go.

use super::{Consumer, Position};
use crate::coordinator::Marks;
use crate::{Error, Result, TopicPartition};

#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Rebalance {
    /// These are new. None of their records has been given yet.
    Assigned(Vec<TopicPartition>),
    /// These are about to go. It is the last moment to commit for them.
    Revoking(Vec<TopicPartition>),
    /// The group went on without this member. Others may be reading these already, so nothing can be committed.
    Lost(Vec<TopicPartition>),
}

impl Consumer {
    /// One step towards what the group wants. Safe to cancel.
    pub(super) async fn follow_group(&mut self) -> Result<Option<Rebalance>> {
        if !self.revoking.is_empty() {
            match self.commit_before_leaving().await {
                Ok(()) | Err(Error::CommitFailed(_)) => {}
                Err(error) => tracing::warn!("some records will be read again, since a commit failed: {error}"),
            }
            let revoked = std::mem::take(&mut self.revoking);
            revoked.iter().for_each(|partition| self.readings.remove(partition));
            self.membership
                .standing
                .send_modify(|standing| revoked.iter().for_each(|key| _ = standing.held.remove(key)));
        }
        if !self.membership.news.has_changed().unwrap_or(false) {
            return Ok(None);
        }
        self.membership.news.mark_unchanged();
        let (mut step, mut is_late) = (Ok(None), false);
        // Under the channel's lock, so that the group never hands on what is being taken up.
        self.membership.standing.send_if_modified(|standing| {
            let leaving: Vec<_> = standing.held.difference(&standing.assigned).cloned().collect();
            let gained: Vec<_> = standing.assigned.difference(&standing.held).cloned().collect();
            step = if standing.held_in != standing.life {
                standing.held_in = standing.life;
                Ok(Some(Rebalance::Lost(std::mem::take(&mut standing.held).into_iter().collect())))
            } else if let Some(failure) = &standing.failure {
                Err(failure.clone())
            } else if !leaving.is_empty() {
                Ok(Some(Rebalance::Revoking(leaving)))
            } else {
                standing.held.extend(gained.iter().cloned());
                is_late = standing.are_new_partitions;
                Ok((!gained.is_empty()).then_some(Rebalance::Assigned(gained)))
            };
            step != Ok(None)
        });
        match step? {
            Some(Rebalance::Lost(lost)) if lost.is_empty() => Ok(None),
            step => {
                let first = if is_late { Some(Position::Beginning) } else { self.first };
                match &step {
                    Some(Rebalance::Assigned(all)) => all.iter().for_each(|key| self.readings.add(key.clone(), first)),
                    Some(Rebalance::Revoking(all)) => self.revoking.clone_from(all),
                    Some(Rebalance::Lost(all)) => all.iter().for_each(|key| self.readings.remove(key)),
                    None => {}
                }
                Ok(step)
            }
        }
    }

    pub(super) fn tell_listener(&mut self, rebalance: &Rebalance) {
        if let Some(mut listener) = self.listener.take() {
            listener(self, rebalance);
            self.listener.get_or_insert(listener);
        }
    }

    async fn commit_before_leaving(&mut self) -> Result<()> {
        let Some(commits) = &self.commits else { return Ok(()) };
        let marks = || self.settings.auto_commit_interval.map_or(Marks::new(), |_| self.readings.positions());
        let outcome = self.parting_commit.get_or_insert_with(|| commits.wait_for(marks())).await;
        self.parting_commit = None;
        outcome
    }

    /// A static member that is closing keeps its place for its successor.
    pub(super) async fn let_go(&mut self, is_closing: bool) -> Result<()> {
        let mut held = self.assignment();
        held.retain(|partition| !self.revoking.contains(partition));
        if self.membership.is_subscribed() && !held.is_empty() {
            let is_lost = self.membership.standing.borrow().is_lost();
            self.tell_listener(&if is_lost { Rebalance::Lost(held) } else { Rebalance::Revoking(held) });
        }
        self.parting_commit = None;
        let committed = self.commit_before_leaving().await;
        self.revoking.clear();
        self.assignment().iter().for_each(|partition| self.readings.remove(partition));
        let left = self.membership.leave(is_closing).await;
        committed.and(left)
    }
}
