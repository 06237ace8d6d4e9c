//! Replacing a voter that lost its store, one change at a time, and handing leadership over.

use ottla_rpc::controller::{QuorumMember, QuorumState};
use raft::StateRole;
use raft::prelude::{ConfChange, ConfChangeType};

use super::{Durable, Quorum, node_of};

impl<Store: Durable, Ticket> Quorum<Store, Ticket> {
    /// Takes the next step towards `raft_id` being a learner. True once it is a voter; `None` if this one does not lead.
    pub fn admit(&mut self, raft_id: u64) -> Option<bool> {
        self.leading.as_ref()?;
        let members = &self.raft.store().members;
        let is_voter = members.voters.contains(&raft_id);
        match members.learners.iter().find(|id| node_of(**id) == node_of(raft_id)) {
            _ if is_voter => {}
            Some(&earlier) if earlier != raft_id => self.change_members(ConfChangeType::RemoveNode, earlier),
            Some(_) => {}
            None => self.change_members(ConfChangeType::AddLearnerNode, raft_id),
        }
        Some(is_voter)
    }

    /// A learner that has caught up first unseats the old identity of its node, then becomes a voter.
    pub(super) fn tend_members(&mut self, now: u64) {
        let Some(leading) = &self.leading else { return };
        let (raft, members) = (&self.raft.raft, &self.raft.store().members);
        let is_caught_up = |id: &&u64| {
            let is_alive =
                leading.heard_at.get(id).is_some_and(|heard_at| now < heard_at + self.options.election_timeout_ms);
            is_alive && raft.prs().get(**id).is_some_and(|progress| progress.matched >= raft.raft_log.committed)
        };
        let Some(&learner) = members.learners.iter().find(is_caught_up) else { return };
        match members.voters.iter().find(|id| node_of(**id) == node_of(learner)) {
            Some(&old) => self.change_members(ConfChangeType::RemoveNode, old),
            None => self.change_members(ConfChangeType::AddNode, learner),
        }
    }

    fn change_members(&mut self, change_type: ConfChangeType, node_id: u64) {
        if !self.raft.raft.has_pending_conf() && node_id != self.raft.raft.id {
            // A proposal that is dropped is made again at the next tick or request.
            drop(
                self.raft.propose_conf_change(Vec::new(), ConfChange { change_type, node_id, ..ConfChange::default() }),
            );
        }
    }

    /// Asks the best other voter to take over. True once there is nothing more to wait for.
    pub fn hand_over(&mut self, now: u64) -> bool {
        self.hurry_until = 0;
        let raft = &self.raft.raft;
        if raft.state != StateRole::Leader {
            return true;
        }
        let heard_at = |id: &u64| {
            self.leading.as_ref()?.heard_at.get(id).copied().filter(|at| now < at + self.options.election_timeout_ms)
        };
        let voters = self.raft.store().members.voters.iter().filter(|id| heard_at(id).is_some());
        let heir =
            voters.max_by_key(|id| (raft.prs().get(**id).map(|progress| progress.matched), heard_at(id))).copied();
        if let Some(heir) = heir.filter(|_| raft.lead_transferee.is_none()) {
            self.raft.transfer_leader(heir);
        }
        heir.is_none()
    }

    /// Without the members' addresses. `None` if this voter does not lead.
    pub fn describe(&self, now: u64) -> Option<QuorumState> {
        let (leading, raft) = (self.leading.as_ref()?, &self.raft.raft);
        let member = |(&raft_id, progress): (&u64, &raft::Progress)| QuorumMember {
            node_id: node_of(raft_id),
            raft_id,
            learner: self.raft.store().members.learners.contains(&raft_id),
            matched_index: progress.matched,
            silent_ms: if raft_id == raft.id {
                Some(0)
            } else {
                leading.heard_at.get(&raft_id).map(|at| now.saturating_sub(*at))
            },
            address: String::new(),
        };
        let mut members: Vec<_> = raft.prs().iter().map(member).collect();
        members.sort_by_key(|member| (member.node_id, member.learner));
        Some(QuorumState { leader: node_of(raft.id), term: raft.term, commit_index: raft.raft_log.committed, members })
    }
}
