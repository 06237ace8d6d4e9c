//! Requests from members. Each goes to the kind of group that it finds, which may first have to change its kind.

use ottla_protocol::messages::*;
use ottla_protocol::{ErrorCode, Refusal};

use crate::classic::{ClassicGroup, refused_join, refused_sync};
use crate::{Caller, Groups, Members, Ticket, Turn, consumer, stored};

/// All that one member says of itself is stored in one record, with that of the others.
const MAX_MEMBER_METADATA_BYTES: usize = 1 << 20;

impl Groups {
    /// The answer comes in this turn's answers or a later one's.
    pub fn join(&mut self, turn: &mut Turn, caller: &Caller, ticket: Ticket, mut request: JoinGroupRequest) {
        if request.rebalance_timeout_ms < 0 {
            request.rebalance_timeout_ms = request.session_timeout_ms;
        }
        let (id, member_id) = (std::mem::take(&mut request.group_id), request.member_id.clone());
        let result = check_join(turn, &id, &request).and_then(|()| {
            self.check_room(&id, turn).map_err(|refusal| refusal.code)?;
            self.change(&id, turn, |members, scope| {
                if let Members::Consumer(group) = members
                    && group.members.is_empty()
                {
                    let classic = ClassicGroup::empty_at(group.epoch, scope.turn.unix_ms);
                    scope.write(stored::consumer_group(scope.id, None));
                    classic.store(scope);
                    *members = Members::Classic(classic);
                }
                match members {
                    Members::Classic(group) => group.join(scope, caller, ticket, request),
                    Members::Consumer(group) => group.classic_join(scope, caller, ticket, request),
                }
            })
        });
        if let Err(code) = result {
            turn.answers.push((ticket, refused_join(code, member_id)));
        }
    }

    /// The answer comes in this turn's answers or a later one's.
    pub fn sync(&mut self, turn: &mut Turn, ticket: Ticket, request: &SyncGroupRequest) {
        let result = check_id(&request.group_id).and_then(|()| {
            self.change(&request.group_id, turn, |members, scope| match members {
                Members::Classic(group) => group.sync(scope, ticket, request),
                Members::Consumer(group) => group.classic_sync(scope, ticket, request),
            })
        });
        if let Err(code) = result {
            turn.answers.push((ticket, refused_sync(code)));
        }
    }

    pub fn heartbeat(&mut self, turn: &mut Turn, request: &HeartbeatRequest) -> Result<(), ErrorCode> {
        check_id(&request.group_id)?;
        self.change(&request.group_id, turn, |members, scope| match members {
            Members::Classic(group) => group.heartbeat(scope, request),
            Members::Consumer(group) => group.classic_heartbeat(scope, request),
        })
    }

    /// Also how an operator removes a static member, by its instance id alone.
    pub fn leave(&mut self, turn: &mut Turn, group_id: &str, leaving: &LeavingMember) -> Result<(), ErrorCode> {
        check_id(group_id)?;
        self.change(group_id, turn, |members, scope| match members {
            Members::Classic(group) => group.leave(scope, leaving),
            Members::Consumer(group) => group.classic_leave(scope, leaving),
        })
    }

    pub fn consumer_heartbeat(
        &mut self,
        turn: &mut Turn,
        caller: &Caller,
        request: &ConsumerGroupHeartbeatRequest,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        consumer::check_heartbeat(caller, request)?;
        self.check_room(&request.group_id, turn)?;
        self.change(&request.group_id, turn, |members, scope| {
            if request.member_epoch == member_epoch::JOIN {
                consumer::upgrade(members, scope)?;
            }
            match members {
                Members::Consumer(group) => group.heartbeat(scope, caller, request),
                Members::Classic(_) => {
                    Err(ErrorCode::UNKNOWN_MEMBER_ID.because("the group has no such member; join again"))
                }
            }
        })
    }
}

pub(crate) fn check_id(group_id: &str) -> Result<(), ErrorCode> {
    if group_id.is_empty() { Err(ErrorCode::INVALID_GROUP_ID) } else { Ok(()) }
}

fn check_join(turn: &Turn, group_id: &str, request: &JoinGroupRequest) -> Result<(), ErrorCode> {
    check_id(group_id)?;
    if !turn.settings.session_timeouts_ms.contains(&request.session_timeout_ms) {
        Err(ErrorCode::INVALID_SESSION_TIMEOUT)
    } else if request.protocol_type.is_empty() || request.protocols.is_empty() {
        Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)
    } else if request.protocols.len() > 64
        || request.protocols.iter().map(|p| p.metadata.len()).sum::<usize>() > MAX_MEMBER_METADATA_BYTES
    {
        Err(ErrorCode::MESSAGE_TOO_LARGE)
    } else {
        Ok(())
    }
}

/// A new member's id begins with a name that its owner will recognise.
pub(crate) fn new_member_id(caller: &Caller, instance_id: Option<&str>) -> String {
    let name = instance_id.unwrap_or(&caller.client_id);
    format!("{}-{}", &name[..name.floor_char_boundary(255)], caller.fresh_id)
}

/// Checks a member's claim against `holder`, the member that has its instance id if it gave one.
pub(crate) fn check_instance(member_id: &str, holder: Option<Option<&String>>) -> Result<(), ErrorCode> {
    match holder {
        Some(None) => Err(ErrorCode::UNKNOWN_MEMBER_ID),
        Some(Some(holder)) if holder != member_id => Err(ErrorCode::FENCED_INSTANCE_ID),
        _ => Ok(()),
    }
}
