//! The log. Lines wait in bounded queues that the loop empties, so a sink that nobody reads stalls nothing.

use super::text::clip;
use crate::limits::{LAST_LOG_WAIT, LOG_LINE_BYTES, LOG_QUEUE_BYTES};
use crate::sys::stdio::Inherited;
use log::kv::{self, Key, Value, VisitSource};
use log::{Level, LevelFilter, Log, Metadata, Record};
use std::backtrace::Backtrace;
use std::fmt::{self, Write as _};
use std::io::{self, IoSlice, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy)]
pub enum Sink {
    Stdout,
    Stderr,
}

struct Queue {
    bytes: Vec<u8>,
    dropped_lines: u64,
}

static QUEUES: [Mutex<Queue>; 2] = [const { Mutex::new(Queue { bytes: Vec::new(), dropped_lines: 0 }) }; 2];

impl Sink {
    fn queue(self) -> MutexGuard<'static, Queue> {
        QUEUES[self as usize].lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Queues a whole line, or drops it.
    pub fn push(self, line: &[u8]) {
        let mut queue = self.queue();
        if queue.bytes.len() + line.len() > LOG_QUEUE_BYTES {
            queue.dropped_lines += 1;
        } else {
            queue.bytes.extend_from_slice(line);
        }
    }

    /// Offers the queue to `write` until that blocks. Returns whether it is empty.
    pub fn flush_with(self, mut write: impl FnMut(&[u8]) -> io::Result<usize>) -> bool {
        let bytes = &mut self.queue().bytes;
        let mut start = 0;
        while start < bytes.len() {
            match write(&bytes[start..]) {
                Ok(count) if count > 0 => start += count,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                // A closed sink loses the log and nothing else.
                Ok(_) | Err(_) => start = bytes.len(),
            }
        }
        bytes.drain(..start);
        if bytes.is_empty() {
            bytes.shrink_to(4 * LOG_LINE_BYTES);
        }
        bytes.is_empty()
    }
}

pub fn dropped_lines() -> u64 {
    Sink::Stdout.queue().dropped_lines + Sink::Stderr.queue().dropped_lines
}

impl Write for Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes a peer's text so that it cannot end a line or a quoted value, or command a terminal.
struct Escaped<'a, W> {
    out: &'a mut W,
    quoted: bool,
    room: usize,
}

impl<W: Write> fmt::Write for Escaped<'_, W> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let mut rest = clip(text, self.room);
        self.room -= rest.len();
        let special = |c: char| {
            c.is_control() || matches!(c, '\u{2028}' | '\u{2029}') || (self.quoted && matches!(c, '"' | '\\'))
        };
        while let Some((at, special)) = rest.char_indices().find(|&(_, c)| special(c)) {
            match special {
                '\n' => write!(self.out, "{}\\n", &rest[..at]),
                '"' | '\\' => write!(self.out, "{}\\{special}", &rest[..at]),
                _ => write!(self.out, "{}\\u{:04x}", &rest[..at], u32::from(special)),
            }
            .map_err(|_| fmt::Error)?;
            rest = &rest[at + special.len_utf8()..];
        }
        self.out.write_all(rest.as_bytes()).map_err(|_| fmt::Error)
    }
}

fn write_escaped(out: &mut impl Write, text: impl fmt::Display, quoted: bool) -> io::Result<()> {
    let quote: &[u8] = if quoted { b"\"" } else { b"" };
    out.write_all(quote)?;
    write!(Escaped { out, quoted, room: LOG_LINE_BYTES }, "{text}").ok();
    out.write_all(quote)
}

struct Fields<'a, W>(&'a mut W, Format);

impl<W: Write> VisitSource<'_> for Fields<'_, W> {
    fn visit_pair(&mut self, key: Key, value: Value) -> Result<(), kv::Error> {
        // A field that does not apply to this line.
        if value.to_borrowed_str() == Some("") {
            return Ok(());
        }
        let Self(out, format) = self;
        let is_word = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/_-.".contains(&byte));
        let quoted = value.to_borrowed_str().is_some_and(|text| *format == Format::Json || !is_word(text));
        match format {
            Format::Text => write!(out, " {key}="),
            Format::Json => write!(out, ",\"{key}\":"),
        }
        .and_then(|()| write_escaped(out, value, quoted))
        .map_err(|_| kv::Error::msg("the log line could not be written"))
    }
}

fn write_line(out: &mut impl Write, record: &Record, format: Format) -> io::Result<()> {
    let level = ["", "error", "warn", "info", "debug", "trace"][record.level() as usize];
    match format {
        Format::Text if record.level() <= Level::Warn => write!(out, "[tidegate] {level}: ")?,
        Format::Text => out.write_all(b"[tidegate] ")?,
        Format::Json => {
            let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            write!(out, r#"{{"time":{}.{:03},"level":"{level}","message":"#, time.as_secs(), time.subsec_millis())?;
        }
    }
    write_escaped(out, record.args(), format == Format::Json)?;
    record.key_values().visit(&mut Fields(out, format)).ok();
    out.write_all(if format == Format::Json { b"}\n" } else { b"\n" })
}

/// Writes a line to stderr past the queue, when the gateway is about to exit without having run.
pub fn write_now(level: Level, text: &str, format: Format) {
    let mut line = Vec::new();
    write_line(&mut line, &Record::builder().level(level).args(format_args!("{text}")).build(), format).ok();
    io::stderr().write_all(&line).ok();
}

/// Gives up on a stream that nobody reads.
pub fn write_briefly(stream: BorrowedFd, mut bytes: &[u8]) {
    let Ok(mut stream) = Inherited::open(stream, true) else { return };
    while !bytes.is_empty()
        && stream.wait(libc::POLLOUT, LAST_LOG_WAIT.as_millis() as i32).is_ok()
        && let Ok(count @ 1..) = stream.write(&[IoSlice::new(bytes)])
    {
        bytes = &bytes[count..];
    }
}

/// Writes what waits in the queues, for an exit that the loop does not make.
pub fn flush_now() {
    for (sink, stream) in [(Sink::Stdout, io::stdout().as_fd()), (Sink::Stderr, io::stderr().as_fd())] {
        // A panic may have come while the queue was in use.
        if let Ok(mut queue) = QUEUES[sink as usize].try_lock() {
            write_briefly(stream, &std::mem::take(&mut queue.bytes));
        }
    }
}

/// A panic aborts. Before that, the log gets its last lines, the cause and a backtrace.
pub fn report_panics() {
    std::panic::set_hook(Box::new(|panic| {
        flush_now();
        let version = env!("CARGO_PKG_VERSION");
        // The system may load the program anywhere, so the addresses need one that has a name.
        let landmark: fn() = report_panics;
        let backtrace = Backtrace::force_capture();
        let report = format!("tidegate {version} {panic}\nreport_panics is at {landmark:p}\n{backtrace:#}\n");
        write_briefly(io::stderr().as_fd(), report.as_bytes());
    }));
}

/// The target of what a server writes to its own stderr, which goes to ours.
pub const SERVER_OUTPUT: &str = "server";

struct Split {
    information: env_logger::Logger,
    trouble: env_logger::Logger,
}

impl Log for Split {
    fn enabled(&self, metadata: &Metadata) -> bool {
        self.information.enabled(metadata)
    }

    fn log(&self, record: &Record) {
        let is_trouble = record.level() <= Level::Warn || record.target() == SERVER_OUTPUT;
        if is_trouble { self.trouble.log(record) } else { self.information.log(record) }
    }

    fn flush(&self) {}
}

/// Warnings and errors go to stderr, and the rest to `information`.
pub fn init(level: LevelFilter, format: Format, information: Sink) {
    let logger = |sink: Sink| {
        let mut builder = env_logger::Builder::new();
        builder.filter_level(level).format(move |out, record| write_line(out, record, format));
        builder.target(env_logger::Target::Pipe(Box::new(sink))).build()
    };
    log::set_boxed_logger(Box::new(Split { information: logger(information), trouble: logger(Sink::Stderr) })).ok();
    log::set_max_level(level);
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{env, process::Command};

    #[test]
    fn a_panic_writes_the_waiting_lines_and_then_its_cause_and_a_backtrace() {
        // The hook is the whole process's, so the test runs again in a process of its own.
        if env::var_os("IS_DOOMED").is_some() {
            report_panics();
            Sink::Stderr.push(b"the last line\n");
            panic!("the cause");
        }
        let mut doomed = Command::new(env::current_exe().unwrap());
        let output = doomed.arg("a_panic_writes_the_waiting_lines").env("IS_DOOMED", "1").output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        let places = ["the last line", "the cause", "tests::a_panic_writes"].map(|part| stderr.find(part).expect(part));
        assert!(places.is_sorted(), "{stderr}");
    }
}
