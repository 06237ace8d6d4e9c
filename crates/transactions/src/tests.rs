//! The coordinator is replaced by a replay of its records after every step, so nothing can rest on memory.

use ottla_protocol::Uuid;

use crate::*;

const PARTITION: PartitionKey = PartitionKey { topic_id: Uuid([1; 16]), index: 0 };
const FENCED: Obstacle = Obstacle::Refused(ErrorCode::PRODUCER_FENCED);
const ILLEGAL: Obstacle = Obstacle::Refused(ErrorCode::INVALID_TXN_STATE);

#[derive(Default)]
struct World {
    log: BTreeMap<Bytes, Option<Bytes>>,
    now_ms: i64,
    last_id: i64,
}

impl World {
    fn load(&self) -> (Transactions, Vec<Ending>) {
        let mut loader = Loader::default();
        self.log.iter().for_each(|(key, value)| loader.replay(key, value.as_deref()).unwrap());
        loader.finish(Settings::resolve(Layers::default()))
    }

    fn turn<T>(&mut self, work: impl FnOnce(&mut Transactions, &mut Turn) -> T) -> T {
        self.last_id += 1;
        let mut turn = Turn { unix_ms: self.now_ms, spare_id: Some(self.last_id), ..Turn::default() };
        let result = work(&mut self.load().0, &mut turn);
        self.log.extend(turn.records);
        result
    }

    fn init(&mut self, claimed: Option<Identity>) -> Result<Identity, Obstacle> {
        self.turn(|all, turn| all.init(turn, "t", 1000, claimed))
    }

    fn add(&mut self, identity: Identity, verify_only: bool) -> Result<(), Obstacle> {
        self.turn(|all, turn| all.add(turn, "t", identity, &[PARTITION], verify_only)).map(drop)
    }

    fn end(&mut self, identity: Identity, commit: bool, bumps: bool) -> Result<Identity, Obstacle> {
        self.turn(|all, turn| all.end(turn, "t", identity, commit, bumps))
    }

    fn write_markers(&mut self) -> Decision {
        let ending = self.load().1.pop().unwrap();
        self.turn(|all, turn| all.complete(turn, &ending));
        assert_eq!(ending.partitions, [PARTITION]);
        ending.decision
    }

    fn begin() -> (Self, Identity) {
        let mut world = Self::default();
        let identity = world.init(None).unwrap();
        world.add(identity, false).unwrap();
        (world, identity)
    }
}

#[test]
fn a_new_producer_aborts_and_fences_the_old_one() {
    let (mut world, old) = World::begin();
    assert_eq!(world.init(None), Err(Obstacle::Ending));
    let decision = world.write_markers();
    assert!(!decision.commit && decision.identity.epoch > old.epoch);
    assert!(world.init(None).unwrap().epoch > decision.identity.epoch);
    assert_eq!(
        (world.add(old, false), world.end(old, true, false), world.init(Some(old))),
        (Err(FENCED), Err(FENCED), Err(FENCED))
    );
}

#[test]
fn kip_360_a_repeated_bump_gives_the_same_epoch() {
    let mut world = World::default();
    let first = world.init(None).unwrap();
    let second = world.init(Some(first)).unwrap();
    assert_eq!((second.epoch, world.init(Some(first))), (1, Ok(second)));
}

#[test]
fn a_repeated_commit_succeeds_before_and_after_its_markers() {
    for bumps in [false, true] {
        let (mut world, identity) = World::begin();
        let next = world.end(identity, true, bumps).unwrap();
        assert_eq!((world.end(identity, true, bumps), world.add(next, false)), (Ok(next), Err(Obstacle::Ending)));
        assert!(world.write_markers().commit);
        assert_eq!(world.end(identity, true, bumps), Ok(next));
        assert!(world.end(identity, false, bumps).is_err());
    }
}

#[test]
fn kafka_17754_a_late_end_does_not_end_the_next_transaction() {
    let (mut world, first) = World::begin();
    let second = world.end(first, true, true).unwrap();
    world.write_markers();
    world.add(second, false).unwrap();
    assert_eq!(
        (world.end(first, true, true), world.add(first, false), world.load().1),
        (Err(FENCED), Err(FENCED), vec![])
    );
}

#[test]
fn kip_890_a_write_is_vouched_for_only_inside_its_transaction() {
    let (mut world, identity) = World::begin();
    assert_eq!(world.add(identity, true), Ok(()));
    world.end(identity, false, false).unwrap();
    assert_eq!(world.add(identity, true), Err(ILLEGAL));
    let first = world.write_markers();
    assert_eq!((world.add(identity, true), world.end(identity, true, false)), (Err(ILLEGAL), Err(ILLEGAL)));

    world.now_ms = -5000;
    world.add(identity, false).unwrap();
    world.end(identity, true, false).unwrap();
    assert!(world.write_markers().decided_at_ms > first.decided_at_ms, "even though the clock went back");
}

#[test]
fn a_timeout_aborts_and_an_idle_id_expires() {
    let (mut world, identity) = World::begin();
    world.now_ms = 1000;
    world.turn(Transactions::tick);
    assert!(!world.write_markers().commit);
    assert_eq!((world.end(identity, true, false), world.end(identity, true, true)), (Err(FENCED), Err(FENCED)));
    assert_eq!(world.init(Some(identity)).unwrap().epoch, 1);
    assert_eq!(
        world.turn(|all, turn| all.init(turn, "t", 900_001, None)),
        Err(Obstacle::Refused(ErrorCode::INVALID_TRANSACTION_TIMEOUT))
    );

    world.now_ms += 7 * 86_400_000;
    world.turn(Transactions::tick);
    assert_eq!(world.add(identity, false), Err(Obstacle::Refused(ErrorCode::INVALID_PRODUCER_ID_MAPPING)));
}

#[test]
fn when_the_epochs_run_out_the_producer_gets_a_new_id() {
    let (mut world, first) = World::begin();
    let mut identity = first;
    while identity.producer_id == first.producer_id {
        let next = world.end(identity, true, true).unwrap();
        assert_eq!(world.end(identity, true, true), Ok(next));
        assert_eq!(world.write_markers().identity, Identity { epoch: identity.epoch + 1, ..identity });
        world.add(next, false).unwrap();
        identity = next;
    }
    assert_eq!(identity.epoch, 0);
}
