//! Shares out the process's file descriptors, so that no one use can take those that a sync or a vote needs.

use std::sync::LazyLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{Semaphore, SemaphorePermit};

/// Each busy partition and each client holds a descriptor, and the usual soft limit is 1,024.
pub fn raise_limit() {
    let Rlimit { maximum, current } = getrlimit(Resource::Nofile);
    // macOS reports no maximum, yet refuses more than the second of these.
    let mut wishes = [maximum, Some(10_240).max(current)].into_iter();
    wishes.find(|wish| setrlimit(Resource::Nofile, Rlimit { current: *wish, maximum }).is_ok());
}

fn share(sixty_fourths: usize) -> usize {
    getrlimit(Resource::Nofile).current.unwrap_or(u32::MAX.into()).min(u32::MAX.into()) as usize * sixty_fourths / 64
}

/// The most that clients may hold, and likewise segments. Each also needs a [`lease`].
pub fn for_clients_or_segments() -> usize {
    share(48)
}

/// One of the descriptors that clients and segments share, until it is dropped.
pub fn lease() -> Option<SemaphorePermit<'static>> {
    static SHARED: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(share(54)));
    SHARED.try_acquire().ok()
}

pub fn for_nodes() -> usize {
    share(4).clamp(16, 4096)
}

pub fn for_http() -> usize {
    share(1).clamp(1, 1024)
}
