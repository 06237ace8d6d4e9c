//! Reads the input as lines, on a thread of its own.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use bytes::Bytes;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::sync::mpsc;

/// Less than the producer's buffer, and more than any topic takes unless its limit is raised.
const MAX_LINE_BYTES: usize = 30 << 20;
const READ_BYTES: usize = 256 << 10;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

const PROGRESS_TEMPLATE: &str = "{wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left";

type Groups = mpsc::Receiver<Result<Vec<Bytes>, String>>;

/// Lines without their endings, in the groups in which they arrived. An error is the last item.
pub fn read_in_background(file: Option<&Path>) -> Result<(Groups, ProgressBar), String> {
    let (input, progress): (Box<dyn Read + Send>, _) = match file {
        Some(path) => {
            let file = File::open(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            // It draws only on a terminal.
            let progress = ProgressBar::new(file.metadata().map_or(0, |about| about.len()));
            let style = ProgressStyle::with_template(PROGRESS_TEMPLATE).expect("the template is sound");
            (Box::new(progress.wrap_read(file)), progress.with_style(style))
        }
        None => (Box::new(io::stdin()), ProgressBar::hidden()),
    };
    let (groups, receiver) = mpsc::channel(2);
    std::thread::spawn(move || {
        let result = read(input, |group| groups.blocking_send(Ok(group)).is_ok());
        drop(result.map_err(|fault| groups.blocking_send(Err(fault))));
    });
    Ok((receiver, progress))
}

fn read(input: impl Read, mut deliver: impl FnMut(Vec<Bytes>) -> bool) -> Result<(), String> {
    let (mut input, mut group) = (BufReader::with_capacity(READ_BYTES, input), Vec::new());
    for number in 1.. {
        let mut line = Vec::new();
        let length = (&mut input).take(MAX_LINE_BYTES as u64 + 2).read_until(b'\n', &mut line);
        if length.map_err(|error| format!("cannot read line {number}: {error}"))? == 0 {
            break;
        }
        if number == 1 && (line.starts_with(b"\xff\xfe") || line.starts_with(b"\xfe\xff")) {
            return Err("the input is UTF-16; save it as UTF-8, or pipe it through `iconv -f UTF-16 -t UTF-8`".into());
        }
        line.pop_if(|last| *last == b'\n');
        line.pop_if(|last| *last == b'\r');
        if line.len() > MAX_LINE_BYTES {
            return Err(format!("line {number} is longer than {MAX_LINE_BYTES} bytes"));
        }
        let start = if number == 1 && line.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        group.push(Bytes::from(line).slice(start..));
        // The next read may wait, and what has been typed should not wait with it.
        if !input.buffer().contains(&b'\n') && !deliver(std::mem::take(&mut group)) {
            break;
        }
    }
    Ok(())
}

#[test]
fn line_endings_and_a_byte_order_mark_are_not_content() {
    let mut lines = Vec::new();
    let keep = |group| {
        lines.extend(group);
        true
    };
    read(&b"\xef\xbb\xbfa\r\n\n\xffb"[..], keep).unwrap();
    assert_eq!(lines, [&b"a"[..], b"", b"\xffb"]);
}
