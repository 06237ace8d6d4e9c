//! A replica looks for damage, and acts on what it meets.

use std::path::PathBuf;
use std::sync::Arc;

use ottla_log::{LogError, Scrub};
use ottla_metadata::NodeId;
use ottla_metadata::schema::{ReportDamage, command};
use ottla_protocol::{ErrorCode, Refusal};
use ottla_rpc::admin::finding::Remedy;
use ottla_rpc::admin::{Finding, ScrubReport};
use ottla_server::{Fatal, clock};

use super::{Partition, Role, State};

/// How far a scrub of one replica has come.
#[derive(Default)]
pub struct Cursor {
    segment: Option<Scrub>,
    offset: i64,
    /// The log's end when the scrub began, so that it ends however fast the log grows.
    until: Option<i64>,
    was_quarantined: bool,
    has_met_a_fault: bool,
}

impl State {
    /// No checksum covers a batch's epoch, and one from the future would pass for the best log.
    pub(super) fn check_epochs(&mut self) {
        let (last, path) = (self.log.epochs().last(), self.log.path().display());
        if last > self.metadata.leader_epoch && self.damage.is_none() {
            let damage = format!("{path} is damaged: it has a batch of epoch {last}, which is still to come");
            tracing::error!("{damage}");
            self.damage = Some(damage);
        }
    }
}

impl Partition {
    /// The error for a client. A sync that failed ends the process, and damage is never served again.
    pub(super) fn fault(self: &Arc<Self>, state: &mut State, error: LogError) -> Refusal {
        let message = error.to_string();
        if state.schedule.may_complain(clock::uptime_ms()) {
            tracing::error!("{}: {message}", state.log.path().display());
        }
        match error {
            LogError::NotDurable { .. } => {
                Fatal(format!("{message}; check the disk, then start the node again")).exit()
            }
            LogError::Damaged { .. } if state.damage.is_none() => {
                state.log.quarantine(&error);
                state.quarantined.get_or_insert_with(|| message.clone());
                self.give_up_if_replaceable(state);
            }
            _ => {}
        }
        ErrorCode::KAFKA_STORAGE_ERROR.because(message)
    }

    /// Takes a damaged replica out of service, unless it may be the only copy: that goes on serving what it can.
    pub(super) fn give_up_if_replaceable(self: &Arc<Self>, state: &mut State) {
        if state.quarantined.is_none() || !self.is_replaceable(state) {
            return;
        }
        state.damage = state.quarantined.take();
        if let Role::Leading(_) = state.role {
            self.change_role(state, Role::Idle);
        }
        let (node, key) = (self.node.clone(), self.key);
        let report = ReportDamage { broker: node.link.identity(), topic_id: key.topic_id.to_bytes(), index: key.index };
        self.node.data.spawn(async move { node.link.execute_eventually(command::Kind::ReportDamage(report)).await });
    }

    /// A replica that restarted may be unable to catch up past the damage. It will do if it has shown that it holds all
    /// that is known to be committed.
    fn is_replaceable(&self, state: &State) -> bool {
        let holds_enough = |id: &&NodeId| matches!(&state.role, Role::Leading(leading) if leading.leader.held_by(**id) >= Some(state.log.high_watermark()));
        let (metadata, is_up) = (&state.metadata, |id: &&NodeId| self.node.link.live_epoch(**id).is_some());
        let mut heirs = metadata
            .isr
            .iter()
            .chain(metadata.eligible.iter().filter(is_up))
            .chain(metadata.restarted.iter().filter(holds_enough));
        heirs.any(|id| *id != self.node.id)
    }

    /// For a read that ran without the lock in `leader_epoch`. If that has ended, the log may have been cut under it.
    pub fn read_failed(self: &Arc<Self>, leader_epoch: i32, offset: i64, error: LogError) -> ErrorCode {
        let state = &mut *self.state.lock();
        match state.role {
            Role::Leading(_) if offset < state.log.start_offset() => ErrorCode::OFFSET_OUT_OF_RANGE,
            Role::Leading(_) if state.metadata.leader_epoch == leader_epoch => self.fault(state, error).code,
            _ => ErrorCode::NOT_LEADER_OR_FOLLOWER,
        }
    }

    /// Checks the next stretch, and adds to `report`. False once there is no more. Waits for the disk.
    pub fn scrub(self: &Arc<Self>, cursor: &mut Cursor, report: &mut ScrubReport) -> bool {
        let Some(mut scrub) = cursor.segment.take().or_else(|| self.scrub_next_segment(cursor, report)) else {
            return false;
        };
        let step = scrub.step();
        cursor.offset = scrub.offset;
        match step {
            Ok(None) => {}
            Ok(Some(bytes)) => {
                report.checked_bytes += bytes as u64;
                cursor.segment = Some(scrub);
            }
            Err(error) => {
                let state = &mut *self.state.lock();
                cursor.has_met_a_fault = true;
                if state.log.still_holds(&scrub) && !matches!(state.role, Role::Closed) {
                    let unreadable = state.log.quarantine(&error);
                    let fault = self.fault(state, error).message;
                    let finding = self.finding(state, fault);
                    report.findings.extend(Some(finding).filter(|new| report.findings.last() != Some(new)));
                    let Some(unreadable) = unreadable.filter(|_| state.damage.is_none()) else { return false };
                    cursor.offset = if unreadable.end > scrub.offset { unreadable.end } else { scrub.end_offset() };
                }
            }
        }
        true
    }

    fn scrub_next_segment(self: &Arc<Self>, cursor: &mut Cursor, report: &mut ScrubReport) -> Option<Scrub> {
        let _turn = self.sync_turn.lock();
        let scrub = {
            let state = &mut *self.state.lock();
            if let Some(damage) = state.damage.clone() {
                report.findings.push(self.finding(state, damage));
                return None;
            } else if matches!(state.role, Role::Closed) {
                return None;
            } else if cursor.until.is_none() {
                cursor.was_quarantined = state.quarantined.is_some();
                match state.log.mend_checkpoints() {
                    Ok(mended) => report.findings.extend(mended.map(rewritten)),
                    Err(error) => {
                        let message = self.fault(state, error).message;
                        let fault = format!("{} cannot be written: {message}", state.log.path().display());
                        report.findings.push(self.finding(state, fault));
                    }
                }
            }
            let until = *cursor.until.get_or_insert(state.log.end_offset());
            let next = state.log.begin_scrub(cursor.offset).filter(|scrub| scrub.offset < until);
            if next.is_none() && cursor.was_quarantined && !cursor.has_met_a_fault {
                state.quarantined = None;
                state.log.lift_quarantine();
            }
            next?
        };
        // Compaction and retention take no turn, and remove the index of a segment that they replace.
        let broken = scrub.broken_index().filter(|_| self.state.lock().log.still_holds(&scrub));
        report.findings.extend(broken.map(rewritten));
        Some(scrub)
    }

    fn finding(&self, state: &State, fault: String) -> Finding {
        let is_refilled = state.damage.is_some() && state.metadata.replicas.len() > 1;
        Finding { fault, remedy: if is_refilled { Remedy::Refill } else { Remedy::None }.into() }
    }
}

fn rewritten(path: PathBuf) -> Finding {
    let fault = format!("{} was damaged", path.display());
    tracing::warn!("{fault}; it is written anew");
    Finding { fault, remedy: Remedy::Rewritten.into() }
}
