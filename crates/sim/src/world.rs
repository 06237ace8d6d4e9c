//! The time, the dice, and what is due when.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;

use tokio::sync::oneshot;

/// The machine of all the clients. Nodes count from 1.
pub const CLIENTS: i32 = 0;
const START_UNIX_MS: i64 = 1_800_000_000_000;

/// By time, then by the order in which they were planned.
type Deeds = BTreeMap<(u64, u64), Box<dyn FnOnce()>>;

thread_local! {
    static NOW: Cell<u64> = const { Cell::new(0) };
    static SEED: Cell<u64> = const { Cell::new(0) };
    static DICE: Cell<u64> = const { Cell::new(0) };
    static DIGEST: Cell<u64> = const { Cell::new(0) };
    /// The machine whose code is running, and how wrong its wall clock is.
    static PLACE: Cell<(i32, i64)> = const { Cell::new((CLIENTS, 0)) };
    /// With the count of all that were ever planned.
    static AGENDA: RefCell<(Deeds, u64)> = const { RefCell::new((BTreeMap::new(), 0)) };
}

pub fn begin(seed: u64) {
    SEED.set(seed);
    DICE.set(seed);
}

pub fn now() -> u64 {
    NOW.get()
}

pub fn wall_ms() -> i64 {
    START_UNIX_MS + now() as i64 + PLACE.get().1
}

pub fn enter(machine: i32, clock_error_ms: i64) {
    PLACE.set((machine, clock_error_ms));
}

pub fn machine() -> i32 {
    PLACE.get().0
}

pub fn pick(range: RangeInclusive<u64>) -> u64 {
    let mut dice = fastrand::Rng::with_seed(DICE.get());
    let number = dice.u64(range);
    DICE.set(dice.get_seed());
    number
}

pub fn one_in(count: u64) -> bool {
    pick(1..=count) == 1
}

pub fn below(count: usize) -> usize {
    pick(0..=count as u64 - 1) as usize
}

pub fn among<T: Clone>(choices: &[T]) -> T {
    choices[below(choices.len())].clone()
}

/// Mostly short, and now and then up to `max_ms`.
pub fn span(max_ms: u64) -> u64 {
    pick(1..=(max_ms >> pick(0..=4)).max(1))
}

pub fn plan(delay_ms: u64, deed: impl FnOnce() + 'static) {
    AGENDA.with_borrow_mut(|(deeds, count)| {
        *count += 1;
        deeds.insert((now() + delay_ms, *count), Box::new(deed));
    });
}

/// Exact, where tokio's timers wait for the next tick.
pub fn after(delay_ms: u64) -> impl Future<Output = ()> + Send {
    let (wake, woken) = oneshot::channel();
    plan(delay_ms, || _ = wake.send(()));
    async { _ = woken.await }
}

/// Moves on to the next deed, but not beyond `limit`, and does all that is due.
pub fn advance(limit: u64) {
    let next = || AGENDA.with_borrow(|(deeds, _)| deeds.first_key_value().map_or(u64::MAX, |((time, _), _)| *time));
    NOW.set(next().min(limit));
    while next() <= now() {
        AGENDA.with_borrow_mut(|(deeds, _)| deeds.pop_first()).into_iter().for_each(|(_, deed)| deed());
    }
}

/// Makes the bytes and the time part of the run's digest.
pub fn absorb(bytes: &[u8]) {
    DIGEST.set((DIGEST.get() ^ now()).wrapping_mul(0x100_0000_01b3) ^ u64::from(crc_fast::crc32_iscsi(bytes)));
}

pub fn digest() -> u64 {
    DIGEST.get()
}

pub fn fail(what: impl Display) -> ! {
    eprintln!("at {} ms: {what}\nreplay: {}", now(), crate::run::replay_command(SEED.get()));
    std::process::exit(1)
}
