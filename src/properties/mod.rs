//! Seeded property tests of every parser: valid samples with known frames, and then mutations of them.

#[cfg(feature = "oauth")]
mod callers;
mod checks;
mod tool_rules;

use crate::config::model::Config;
use crate::config::settings::Settings;
use fastrand::Rng;

const ROUNDS: usize = 2000;

fn mutations(sample: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let mut random = Rng::with_seed(sample.len() as u64);
    (0..ROUNDS).map(move |_| {
        let mut bytes = sample.to_vec();
        for _ in 0..random.usize(1..5) {
            let at = random.usize(..bytes.len());
            let from = random.usize(..sample.len());
            match random.u8(..5) {
                0 => bytes[at] = random.u8(..),
                1 => bytes[at] = sample[from],
                2 => drop(bytes.drain(at..(at + random.usize(1..6)).min(bytes.len()))),
                3 => drop(bytes.splice(at..at, sample[from..].iter().copied().take(random.usize(1..40)))),
                _ => drop(bytes.splice(at..at, std::iter::repeat_n(sample[from], random.usize(..400)))),
            }
        }
        bytes
    })
}

fn check(property: fn(&[u8]) -> Vec<checks::ParserStep>, sample: &[u8], frames: &[&str]) {
    assert_eq!(property(sample), frames.iter().map(|frame| Ok(Some(frame.as_bytes().to_vec()))).collect::<Vec<_>>());
    mutations(sample).for_each(|bytes| drop(property(&bytes)));
}

#[test]
fn lines() {
    let sample = format!("one\r\n\n{{\"result\":\"{}\",\"jsonrpc\":\"2.0\",\"id\":12}}\n🌊\n", "x".repeat(400));
    check(checks::lines, sample.as_bytes(), &["one\r", "", "overflow Unknown", "skipped Reply(12)", "🌊"]);
}

#[test]
fn heads() {
    let heads = ["GET / HTTP/1.1\r\nHost: a\r\n\r\n", "POST /mcp HTTP/1.0\nAccept: */*\n\n"];
    check(checks::heads, heads.join("\r\n").as_bytes(), &heads);
}

#[test]
fn chunks() {
    check(
        checks::chunks,
        b"3;name=value\r\nabc\r\nA \r\n0123456789\r\n0\r\nTrailer: x\r\n\r\n0\r\n\r\n",
        &["abc0123456789", ""],
    );
}

#[test]
fn events() {
    let sample =
        "\u{feff}id: 1\rretry: 20\r\ndata\n\n: comment\nevent: endpoint\ndata:a\r\ndata:  b\n\nid\ndata: c\r\r";
    check(checks::events, sample.as_bytes(), &["endpoint Some(\"1\") Some(20ms) a\n b", " None Some(20ms) c"]);
}

#[test]
fn websocket() {
    // A fragment, a ping in between, the last fragment with a 16-bit length, and a close.
    let sample = b"\x01\x83\x01\x02\x03\x04iwn\x89\x80\0\0\0\0\x80\xFE\0\x02\0\0\0\0an\x88\x82\0\0\0\0\x03\xE8";
    check(checks::websocket, sample, &["9 [] Closure(1000, \"\")", "human", "8 [3, 232] Closure(1000, \"\")"]);
}

#[test]
fn responses() {
    let sample = "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 404 Not Found\r\nContent-Length: 2\r\nKeep-Alive: timeout=5\r\n\r\n{}\
        HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\ne\r\ndata: a\n\ndata:\r\n3\r\nb\n\n\r\n0\r\n\r\n";
    check(checks::response, sample.as_bytes(), &["404 {}", "200 ab"]);
}

#[test]
fn gzip() {
    let text = "data: a line that comes again\n".repeat(9);
    let deflated = miniz_oxide::deflate::compress_to_vec(text.as_bytes(), 6);
    let member = [&b"\x1F\x8B\x08\x1E\0\0\0\0\0\x03\x01\0xname\0note\0cc"[..], &deflated, &[0; 8]].concat();
    check(checks::gzip, &member.repeat(2), &[&text.repeat(2)]);
}

#[cfg(feature = "oauth")]
#[test]
fn tokens_logins_and_callers_files() {
    let check = |is_accepted: fn(&[u8]) -> bool, sample: &[u8]| {
        assert!(is_accepted(sample));
        assert!(mutations(sample).take(300).filter(|bytes| !is_accepted(bytes)).count() > 100);
    };
    check(callers::jwt, include_bytes!("../../tests/fuzz/seeds/jwt"));
    check(callers::login, include_bytes!("../../tests/fuzz/seeds/login"));
    check(|bytes| callers::callers_file(bytes) > 0, include_bytes!("../../tests/fuzz/seeds/callers"));
}

fn random_json(random: &mut Rng, depth: u8) -> String {
    let keys = [
        "id",
        r"\u0069d",
        "method",
        "params",
        "_meta",
        "result",
        "error",
        "code",
        "progressToken",
        "task",
        "ttlMs",
        "é",
    ];
    let scalars = [
        "null",
        "1e2",
        "-0.0",
        "12345678901234567890123",
        r#""tools/call""#,
        r#""a\"\\}],""#,
        "\"\u{2028}\u{2029}\"",
        "{}",
        "[]",
    ];
    let blank = |random: &mut Rng| ["", "", " ", "\r\n\t"][random.usize(..4)];
    let members: Vec<String> = (0..random.usize(..5) * usize::from(depth > 0))
        .map(|_| {
            format!(
                "{}\"{}\"{}:{}",
                blank(random),
                keys[random.usize(..keys.len())],
                blank(random),
                random_json(random, depth - 1)
            )
        })
        .collect();
    let value = match random.u8(..8) {
        _ if depth == 3 => format!("{{{}}}", [vec![r#""jsonrpc":"2.0""#.into()], members].concat().join(",")),
        0 => format!("\"{}\u{2028}\"", "long ".repeat(60)),
        1 if depth > 0 => format!("[{},{}]", random_json(random, depth - 1), random_json(random, depth - 1)),
        _ if members.is_empty() => scalars[random.usize(..scalars.len())].into(),
        _ => format!("{{{}}}", members.join(",")),
    };
    format!("{}{value}{}", blank(random), blank(random))
}

#[test]
fn messages() {
    let mut random = Rng::with_seed(1);
    (0..ROUNDS).for_each(|_| checks::message(random_json(&mut random, 3).as_bytes()));
    let sample = br#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","_meta":{"progressToken":"\ud83c\udf0a"},"x":[1,{}]}}"#;
    mutations(sample).for_each(|bytes| checks::message(&bytes));
}

#[test]
fn a_command_line_gives_a_configuration_or_a_message() {
    let sample = "--stdio=A='b\u{a0}c'\tserver\\$x --port 5e3 --cors /a+/ b --header=X:y --maxMemory 1.5GiB --sessionTimeout 2m --baseUrl http://h/p/ --stateful";
    let build = |line: &str| {
        Settings::parse(line.split(' ').map(str::to_owned).collect(), Default::default()).and_then(Config::new)
    };
    assert_eq!(build(sample).map(|config| (config.http.port, config.limits.memory)), Ok((Some(5000), 3 << 29)));
    for bytes in mutations(sample.as_bytes()).take(500) {
        assert_ne!(build(&String::from_utf8_lossy(&bytes)).err().as_deref(), Some(""));
    }
}
