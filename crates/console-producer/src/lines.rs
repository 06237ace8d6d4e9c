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
    let mut input = BufReader::with_capacity(READ_BYTES, input);
    // A group's lines share one allocation, since freeing each on another thread is slow.
    let (mut text, mut spans) = (Vec::new(), Vec::new());
    for number in 1_u64.. {
        let start = text.len();
        let length = (&mut input).take(MAX_LINE_BYTES as u64 + 2).read_until(b'\n', &mut text);
        if length.map_err(|error| format!("cannot read line {number}: {error}"))? == 0 {
            break;
        }
        let line = &text[start..];
        if number == 1 && (line.starts_with(b"\xff\xfe") || line.starts_with(b"\xfe\xff")) {
            return Err("the input is UTF-16; save it as UTF-8, or pipe it through `iconv -f UTF-16 -t UTF-8`".into());
        }
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        if line.len() > MAX_LINE_BYTES {
            return Err(format!("line {number} is longer than {MAX_LINE_BYTES} bytes"));
        }
        let skipped = if number == 1 && line.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        spans.push(start + skipped..start + line.len());
        if input.buffer().contains(&b'\n') {
            text.reserve_exact(input.buffer().len());
            continue;
        }
        // The next read may wait, and what has been typed should not wait with it.
        let whole = Bytes::from(std::mem::take(&mut text));
        if !deliver(spans.drain(..).map(|span| whole.slice(span)).collect()) {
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

#[test]
fn lines_are_whole_wherever_a_read_ends() {
    let input = b"one\r\ntwo\n\nthree\r\n";
    for cut in 0..input.len() {
        let mut lines = Vec::new();
        let keep = |group| {
            lines.extend(group);
            true
        };
        read(input[..cut].chain(&input[cut..]), keep).unwrap();
        assert_eq!(lines, ["one", "two", "", "three"], "cut at {cut}");
    }
}
