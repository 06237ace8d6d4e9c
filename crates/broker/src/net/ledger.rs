//! Bounds the memory of connections that wait for their clients, by closing those that have waited longest.

use std::collections::BTreeMap;
use std::io;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;

pub struct Ledger {
    limit: usize,
    book: Mutex<Book>,
}

#[derive(Default)]
struct Book {
    /// Oldest first. Dropping the sender ends the wait.
    waits: BTreeMap<u64, (usize, oneshot::Sender<()>)>,
    next_id: u64,
    bytes: usize,
}

struct Line<'a>(&'a Ledger, u64);

impl Drop for Line<'_> {
    fn drop(&mut self) {
        let book = &mut *self.0.book.lock();
        book.bytes -= book.waits.remove(&self.1).map_or(0, |(bytes, _)| bytes);
    }
}

impl Ledger {
    pub fn new(limit: usize) -> Self {
        Self { limit, book: Mutex::default() }
    }

    /// Waits for `work` with `bytes` in hand. Work that is ready at once costs nothing.
    pub async fn holding<T>(&self, bytes: usize, work: impl Future<Output = T>) -> io::Result<T> {
        let mut work = std::pin::pin!(work);
        if let Some(result) = work.as_mut().now_or_never() {
            return Ok(result);
        }
        let (_line, evicted) = self.enter(bytes);
        tokio::select! {
            biased;
            result = work => Ok(result),
            _ = evicted => Err(io::Error::other("it is slow, and its memory is needed; see queued.max.request.bytes")),
        }
    }

    fn enter(&self, bytes: usize) -> (Line<'_>, oneshot::Receiver<()>) {
        let (book, (sender, evicted)) = (&mut *self.book.lock(), oneshot::channel());
        while book.bytes + bytes > self.limit
            && let Some((_, (freed, _))) = book.waits.pop_first()
        {
            book.bytes -= freed;
        }
        (book.bytes, book.next_id) = (book.bytes + bytes, book.next_id + 1);
        book.waits.insert(book.next_id, (bytes, sender));
        (Line(self, book.next_id), evicted)
    }
}

#[test]
fn the_oldest_waits_make_room() {
    let ledger = Ledger::new(100);
    let wait = |bytes| Box::pin(ledger.holding(bytes, std::future::pending::<()>()));
    let mut waits = [wait(40), wait(40), wait(40)];
    assert!(waits.iter_mut().all(|wait| wait.now_or_never().is_none()));
    assert_eq!(waits.each_mut().map(|wait| wait.now_or_never().is_some()), [true, false, false]);
    drop(waits);
    assert_eq!(ledger.book.lock().bytes, 0);
}
