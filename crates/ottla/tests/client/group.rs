use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use ottla_client::{ConsumedRecord, Consumer, Error, Event, Position, Rebalance};
use tokio::time::{Instant, sleep, timeout};

use crate::{Fixtures, Node, Settings, places};

const fn classic(assignor: &str) -> [(&str, &str); 3] {
    [("partition.assignment.strategy", assignor), ("heartbeat.interval.ms", "50"), ("session.timeout.ms", "2000")]
}

const COOPERATIVE: Settings = &classic("cooperative-sticky");
const KIP_848: Settings = &[("group.protocol", "consumer")];
const BOTH_PROTOCOLS: [Settings; 2] = [&classic("range"), KIP_848];

/// Polls each in turn until the condition holds, and checks all along that no partition has two owners.
async fn poll_until(
    members: &mut [Consumer],
    records: &mut Vec<ConsumedRecord>,
    condition: impl Fn(&[Consumer], &[ConsumedRecord]) -> bool,
) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition(members, records) {
        assert!(Instant::now() < deadline, "{:?}", members.iter().map(Consumer::assignment).collect::<Vec<_>>());
        for index in 0..members.len() {
            let polled = timeout(Duration::from_millis(5), members[index].poll()).await;
            records.extend(polled.map_or(Vec::new(), Result::unwrap));
            let mut owned: Vec<_> = members.iter().flat_map(Consumer::assignment).collect();
            owned.sort();
            assert!(owned.windows(2).all(|pair| pair[0] != pair[1]));
        }
    }
}

fn have_shares(size: usize) -> impl Fn(&[Consumer], &[ConsumedRecord]) -> bool {
    move |members, _| members.iter().all(|member| member.assignment().len() == size)
}

fn log_rebalances(member: &mut Consumer) -> Arc<Mutex<Vec<Rebalance>>> {
    let log = Arc::new(Mutex::new(Vec::new()));
    let written = log.clone();
    member.on_rebalance(move |_, rebalance| written.lock().unwrap().push(rebalance.clone()));
    log
}

#[tokio::test]
async fn members_come_and_go_and_each_record_is_read_once() {
    for (kind, revoked) in [(&classic("range")[..], 4), (&classic("roundrobin"), 4), (COOPERATIVE, 2), (KIP_848, 2)] {
        let node = Node::start();
        node.create("t", 4, &[]).await;
        node.fill("t", 4, 300).await;
        let settings = [kind, &[("max.poll.records", "1")]].concat();
        let (mut members, mut records) = (vec![node.member("t", &settings).await], Vec::new());
        let log = log_rebalances(&mut members[0]);
        poll_until(&mut members, &mut records, |_, records| records.len() > 5).await;
        members.push(node.member("t", &settings).await);
        poll_until(&mut members, &mut records, have_shares(2)).await;
        assert!(matches!(&log.lock().unwrap()[1], Rebalance::Revoking(given_up) if given_up.len() == revoked));

        node.fill("t", 4, 10).await;
        members.remove(0).close().await.unwrap();
        poll_until(&mut members, &mut records, |_, records| records.len() >= 1240).await;
        members.remove(0).close().await.unwrap();
        let mut places = places(&records);
        places.sort_by_key(|(partition, _)| *partition);
        assert_eq!(places, (0..4).flat_map(|index| (0..310).map(move |at| (index, at))).collect::<Vec<_>>());
        assert_eq!(node.committed().await, [310; 4]);
    }
}

#[tokio::test]
async fn a_pattern_takes_in_new_topics_and_partitions() {
    for kind in [BOTH_PROTOCOLS[0], KIP_848, &[]] {
        let node = Node::start();
        node.fill("cars-a", 1, 1).await;
        node.fill("old-cars-a", 1, 1).await;
        let group: Settings = if kind.is_empty() { &[] } else { &[("group.id", "g")] };
        let mut members = [node.consumer(&[kind, group, &[("metadata.max.age.ms", "50")]].concat()).await];
        assert!(members[0].subscribe_pattern("cars-(").is_err());
        members[0].subscribe_pattern("cars-.*|__.*").unwrap();
        let mut records = Vec::new();
        poll_until(&mut members, &mut records, |_, records| records.len() == 1).await;
        node.fill("cars-b", 1, 1).await;
        node.admin().await.add_partitions("cars-a", 2, false).await.unwrap();
        poll_until(&mut members, &mut records, |members, records| {
            have_shares(3)(members, records) && records.len() == 2
        })
        .await;
        members[0].subscribe(&["old-cars-a"]).unwrap();
        poll_until(&mut members, &mut records, |_, records| records.len() == 3).await;
        let topics: Vec<_> = records.iter().map(|record| &*record.partition.topic).collect();
        assert_eq!((topics, members[0].assignment().len()), (vec!["cars-a", "cars-b", "old-cars-a"], 1));
    }
}

#[tokio::test]
async fn an_automatic_commit_covers_only_what_earlier_polls_gave() {
    let node = Node::start();
    node.fill("t", 1, 10).await;
    let mut member = node.member("t", &[("auto.commit.interval.ms", "0"), ("max.poll.records", "4")]).await;
    for given in [0, 4, 8] {
        member.poll().await.unwrap();
        // An empty commit waits for those before it.
        member.commit_offsets(&Default::default()).await.unwrap();
        assert_eq!(node.committed().await, [given]);
    }
}

#[tokio::test]
async fn a_waiting_commit_retries_and_one_with_a_callback_does_not() {
    let node = Node::start();
    node.fill("t", 1, 10).await;
    let mut member = node.member("t", &[("enable.auto.commit", "false"), ("default.api.timeout.ms", "300")]).await;
    let commit_async = async |member: &Consumer| {
        let (done, outcome) = tokio::sync::oneshot::channel();
        member.commit_async(None, |result| drop(done.send(result)));
        outcome.await.unwrap()
    };
    member.stream().take(3).try_collect::<Vec<_>>().await.unwrap();
    assert_eq!((commit_async(&member).await, node.committed().await), (Ok(()), vec![3]));
    member.poll().await.unwrap();
    assert_eq!((member.commit().await, member.committed().await), (Ok(()), Ok(member.positions())));

    drop(node);
    assert!(matches!(commit_async(&member).await, Err(Error::Unreachable { .. })));
    assert!(matches!(member.commit().await, Err(Error::TimedOut { .. })));
    // The broker's death is no error.
    assert!(timeout(Duration::from_millis(300), member.poll()).await.is_err());
}

#[tokio::test]
async fn heartbeats_outlast_a_slow_caller_but_max_poll_interval_does_not() {
    for kind in BOTH_PROTOCOLS {
        let node = Node::start();
        node.fill("t", 1, 2).await;
        let settings = [kind, &[("max.poll.records", "1"), ("max.poll.interval.ms", "5000")]].concat();
        let mut member = node.member("t", &settings).await;
        let (log, admin) = (log_rebalances(&mut member), node.admin().await);
        member.poll().await.unwrap();
        // Longer than the classic session.
        sleep(Duration::from_millis(2500)).await;
        member.commit().await.unwrap();
        member.poll().await.unwrap();
        while !admin.group("g").await.unwrap().members.is_empty() {
            sleep(Duration::from_millis(50)).await;
        }
        assert!(matches!(member.commit().await, Err(Error::CommitFailed(why)) if why.contains("max.poll.interval.ms")));
        assert_eq!(places(&member.poll().await.unwrap()), [(0, 1)]);
        assert!(matches!(
            log.lock().unwrap()[..],
            [Rebalance::Assigned(_), Rebalance::Lost(_), Rebalance::Assigned(_)]
        ));
    }
}

#[tokio::test]
async fn a_listener_seeks_and_commits_and_an_event_holds_partitions_until_the_next_call() {
    for kind in BOTH_PROTOCOLS {
        let node = Node::start();
        node.create("t", 2, &[]).await;
        node.fill("t", 2, 5).await;
        let settings = [kind, &[("enable.auto.commit", "false")]].concat();
        let mut member = node.member("t", &settings).await;
        member.on_rebalance(|member, rebalance| match rebalance {
            Rebalance::Assigned(all) => all.iter().for_each(|key| member.seek(key, Position::Offset(4)).unwrap()),
            _ => member.commit_async(None, |result| result.unwrap()),
        });
        let records: Vec<_> = member.stream().take(2).try_collect().await.unwrap();
        assert!(records.iter().all(|record| record.offset == 4));

        let mut other = node.member("t", &settings).await;
        while !matches!(member.next_event(1).await.unwrap(), Event::Rebalance(Rebalance::Revoking(_))) {}
        assert!(timeout(Duration::from_millis(300), other.next_event(1)).await.is_err());
        poll_until(&mut [member, other], &mut Vec::new(), have_shares(1)).await;
        assert_eq!(node.committed().await, [5, 5]);
    }
}

#[tokio::test]
async fn a_static_member_returns_to_its_partitions_and_disturbs_nobody() {
    for kind in [&[classic("range")[1]][..], KIP_848] {
        let node = Node::start();
        node.create("t", 2, &[]).await;
        let named = async |name| node.member("t", &[kind, &[("group.instance.id", name)]].concat()).await;
        let mut members = vec![named("a").await, named("b").await];
        poll_until(&mut members, &mut Vec::new(), have_shares(1)).await;
        let (log, share) = (log_rebalances(&mut members[0]), members[1].assignment());
        members.remove(1).close().await.unwrap();
        members.push(named("b").await);
        poll_until(&mut members, &mut Vec::new(), have_shares(1)).await;
        assert_eq!((members[1].assignment(), log.lock().unwrap().len()), (share, 0));
    }
}

#[tokio::test]
async fn a_deleted_topic_holds_up_no_commit() {
    let node = Node::start();
    node.fill("kept", 1, 2).await;
    node.fill("gone", 1, 2).await;
    let mut members = [node.consumer(&[("group.id", "g"), ("default.api.timeout.ms", "2000")]).await];
    members[0].subscribe(&["kept", "gone"]).unwrap();
    poll_until(&mut members, &mut Vec::new(), |_, records| records.len() == 4).await;
    node.admin().await.delete_topic("gone").await.unwrap();
    assert_eq!((members[0].commit().await, node.committed().await), (Ok(()), vec![2]));
}

#[tokio::test]
async fn polls_that_never_wait_still_hand_partitions_over() {
    let node = Node::start();
    node.create("t", 2, &[]).await;
    node.fill("t", 2, 2).await;
    let mut members = vec![node.member("t", COOPERATIVE).await];
    poll_until(&mut members, &mut Vec::new(), |_, records| records.len() == 4).await;
    members.push(node.member("t", COOPERATIVE).await);
    let deadline = Instant::now() + Duration::from_secs(60);
    while members[1].assignment().is_empty() {
        assert!(Instant::now() < deadline);
        members.iter_mut().for_each(|member| drop(futures_util::FutureExt::now_or_never(member.next_event(1))));
        tokio::task::yield_now().await;
    }
    assert_eq!(node.committed().await, [2, 2]);
}
