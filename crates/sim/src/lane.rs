//! One of tokio's runtimes, which runs only when told to, and then until it has nothing left to do.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use futures_util::task::AtomicWaker;
use tokio::runtime::{Builder, Handle, Runtime};

pub struct Lane {
    runtime: Runtime,
    idle: Arc<(AtomicBool, AtomicWaker)>,
}

impl Lane {
    pub fn new() -> Self {
        let idle = Arc::<(AtomicBool, AtomicWaker)>::default();
        let shared = idle.clone();
        let on_idle = move || {
            shared.0.store(true, Ordering::Relaxed);
            shared.1.wake();
        };
        let runtime = Builder::new_current_thread().enable_time().on_thread_park(on_idle).build();
        Self { runtime: runtime.expect("timers need no resources"), idle }
    }

    pub fn handle(&self) -> &Handle {
        self.runtime.handle()
    }

    pub fn is_woken(&self) -> bool {
        self.runtime.metrics().global_queue_depth() > 0
    }

    pub fn run(&self) {
        self.runtime.block_on(async {
            // The runtime looks at its timers whenever something yields.
            tokio::task::yield_now().await;
            self.idle.0.store(false, Ordering::Relaxed);
            std::future::poll_fn(|context| {
                self.idle.1.register(context.waker());
                if self.idle.0.load(Ordering::Relaxed) { Poll::Ready(()) } else { Poll::Pending }
            })
            .await
        })
    }
}
