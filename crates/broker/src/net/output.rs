//! Writes responses. Records go from the page cache to the socket without passing through the process.

use std::io;
use std::time::Duration;

use ottla_log::Slice;
use ottla_protocol::wire::Writer;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::time::timeout;

/// Fewer bytes than this are cheaper to copy than to send by themselves.
const MIN_SENDFILE_BYTES: usize = 32 << 10;
const FULL_BUFFER_BYTES: usize = 256 << 10;

/// A frame, with the records that belong at its splices.
pub struct Response {
    pub frame: Writer,
    pub records: Vec<Slice>,
}

impl From<Writer> for Response {
    fn from(frame: Writer) -> Self {
        Self { frame, records: Vec::new() }
    }
}

pub struct Output<'a> {
    socket: &'a TcpStream,
    /// How long a client may leave its responses unread.
    patience: Duration,
    buffer: Vec<u8>,
}

impl<'a> Output<'a> {
    pub fn new(socket: &'a TcpStream, patience: Duration) -> Self {
        Self { socket, patience, buffer: Vec::new() }
    }

    /// May keep the response's end until [`flush`](Self::flush), so that several share a packet.
    pub async fn write(&mut self, Response { frame, records }: Response) -> io::Result<()> {
        let mut written = 0;
        for (splice, slice) in frame.splices.iter().zip(&records) {
            self.buffer.extend_from_slice(&frame.bytes[written..*splice]);
            written = *splice;
            self.write_records(slice).await?;
        }
        self.buffer.extend_from_slice(&frame.bytes[written..]);
        Ok(())
    }

    async fn write_records(&mut self, slice: &Slice) -> io::Result<()> {
        let (mut position, end) = (slice.position, slice.position + slice.length as u64);
        #[cfg(target_os = "linux")]
        if let Some(file) = slice.file.os_file().filter(|_| slice.length >= MIN_SENDFILE_BYTES) {
            self.send_buffer(rustix::net::SendFlags::MORE).await?;
            while position < end {
                let left = (end - position) as usize;
                self.send(|socket| rustix::fs::sendfile(socket, file, Some(&mut position), left)).await?;
            }
        }
        while position < end {
            let (held, step) =
                (self.buffer.len(), ((end - position) as usize).min(FULL_BUFFER_BYTES.max(MIN_SENDFILE_BYTES)));
            self.buffer.resize(held + step, 0);
            slice.file.read_at(&mut self.buffer[held..], position)?;
            position += step as u64;
            if self.buffer.len() >= FULL_BUFFER_BYTES {
                self.flush().await?;
            }
        }
        Ok(())
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        self.send_buffer(rustix::net::SendFlags::empty()).await
    }

    async fn send_buffer(&mut self, flags: rustix::net::SendFlags) -> io::Result<()> {
        let buffer = std::mem::take(&mut self.buffer);
        let mut rest = &buffer[..];
        while !rest.is_empty() {
            rest = &rest[self.send(|socket| rustix::net::send(socket, rest, flags)).await?..];
        }
        Ok(())
    }

    async fn send(&self, mut call: impl FnMut(&TcpStream) -> rustix::io::Result<usize>) -> io::Result<usize> {
        let attempt = self.socket.async_io(Interest::WRITABLE, || Ok(call(self.socket)?));
        match timeout(self.patience, attempt).await? {
            // The segment was cut meanwhile, and the frame's length can no longer be kept.
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            result => result,
        }
    }
}
