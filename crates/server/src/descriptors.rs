//! Shares out the process's file descriptors, so that no one use can take those that a sync or a vote needs.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Each busy partition and each client holds a descriptor, and the usual soft limit is 1,024.
pub fn raise_limit() {
    let Rlimit { maximum, current } = getrlimit(Resource::Nofile);
    // macOS reports no maximum, yet refuses more than the second of these.
    let mut wishes = [maximum, Some(10_240).max(current)].into_iter();
    wishes.find(|wish| setrlimit(Resource::Nofile, Rlimit { current: *wish, maximum }).is_ok());
}

fn share(divisor: usize) -> usize {
    getrlimit(Resource::Nofile).current.unwrap_or(u32::MAX.into()).min(u32::MAX.into()) as usize / divisor
}

pub fn for_clients() -> usize {
    share(2)
}

pub fn for_segments() -> usize {
    share(4)
}

pub fn for_nodes() -> usize {
    share(8).min(4096)
}

pub fn for_http() -> usize {
    share(32).clamp(1, 1024)
}
